//! Reading and steering breakers by hand.

use std::sync::Arc;

use steadfast_core::kit::atomic::Ordering;
use steadfast_core::kit::{Entry, Moment, Worth};
use steadfast_core::{BreakerState, EventKind, Origin};

use crate::shared::{Shared, State, forced};

/// Reads and steers the breakers of one layer.
///
/// An origin is named by a URL (`"https://api.example.com"`), a route template, an endpoint's name
/// or, for requests with none of those, `"service-1"` for the first service that the layer wrapped.
#[derive(Clone, Debug)]
pub struct BreakerHandle(pub(crate) Arc<State>);

impl BreakerHandle {
    /// The state of one origin's breaker. An open one turns half-open when a call takes the probe.
    pub fn state(&self, origin: &str) -> BreakerState {
        let now = Moment::now();
        let own = || {
            self.0.circuits.visit(Origin::parse(origin).key(), now, |circuit, hot| {
                (circuit.worth(hot, now) != Worth::Idle).then_some(circuit.state)
            })?
        };
        forced_state(self.0.forced.load(Ordering::Relaxed)).or_else(own).unwrap_or_default()
    }

    /// Every origin that is being tracked, by name. Those left out are closed, with no recent failure.
    pub fn states(&self) -> Vec<(String, BreakerState)> {
        let (mut states, all) = (Vec::new(), forced_state(self.0.forced.load(Ordering::Relaxed)));
        let now = Moment::now();
        self.0.circuits.visit_all(now, |_, circuit, hot| {
            // This visit removes an idle one.
            if circuit.worth(hot, now) != Worth::Idle {
                states.push((circuit.name.to_string(), all.unwrap_or(circuit.state)));
            }
        });
        states.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        states
    }

    /// Rejects every call to `origin` until it is reset.
    pub fn force_open(&self, origin: &str) {
        self.enter(origin, BreakerState::ForcedOpen);
    }

    /// Passes every call to `origin` until it is reset.
    pub fn force_closed(&self, origin: &str) {
        self.enter(origin, BreakerState::ForcedClosed);
    }

    /// Closes the breaker of `origin`, forgets its failures, and lets it work by itself again.
    pub fn reset(&self, origin: &str) {
        self.enter(origin, BreakerState::Closed);
    }

    /// Rejects every call, to any origin, until [`reset_all`](Self::reset_all).
    pub fn force_open_all(&self) {
        self.force_all(forced::OPEN);
    }

    /// Passes every call, to any origin, until [`reset_all`](Self::reset_all).
    pub fn force_closed_all(&self) {
        self.force_all(forced::CLOSED);
    }

    /// Resets every breaker.
    pub fn reset_all(&self) {
        self.states().iter().for_each(|(origin, _)| self.reset(origin));
        self.force_all(forced::NOT);
    }

    fn enter(&self, origin: &str, state: BreakerState) {
        let shared = Shared { state: self.0.clone(), events: self.0.audience.events(), ..Shared::default() };
        shared.step(Origin::parse(origin), &shared.settings, |circuit, step| circuit.enter(state, step));
    }

    fn force_all(&self, hold: u8) {
        let [from, to] = [self.0.forced.swap(hold, Ordering::Relaxed), hold]
            .map(|hold| forced_state(hold).unwrap_or_default());
        if from != to {
            let sequence = self.0.epochs.fetch_add(1, Ordering::AcqRel) + 1;
            self.0.changed.raise();
            self.0.audience.events().emit(None, EventKind::breaker(from, to, sequence));
        }
    }
}

fn forced_state(hold: u8) -> Option<BreakerState> {
    match hold {
        forced::OPEN => Some(BreakerState::ForcedOpen),
        forced::CLOSED => Some(BreakerState::ForcedClosed),
        _ => None,
    }
}
