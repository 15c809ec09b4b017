//! Reading and steering breakers by hand.

use std::sync::Arc;

use steadfast_core::kit::Instant;
use steadfast_core::kit::atomic::Ordering;
use steadfast_core::{BreakerState, EventKind, Origin, OwnedOrigin, RouteKey};

use crate::shared::{Breakers, State};

/// Reads and steers the breakers of one layer.
///
/// An origin is named by a URL (`"https://api.example.com"`), a route template, an endpoint's name
/// or, for requests with none of those, `"service-1"` for the first service that the layer wrapped. A
/// route that a config gives a breaker of its own comes after a space: `"https://api.example.com POST /search"`.
#[derive(Clone, Debug)]
pub struct BreakerHandle(pub(crate) Arc<State>);

/// Some of an origin's requests, which are shut out while the rest are served.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenRoute {
    /// The origin.
    pub origin: OwnedOrigin,
    /// Which requests.
    pub route: RouteKey,
    /// Open or half-open.
    pub state: BreakerState,
}

/// The origin that a person means by `name`.
fn parse(name: &str) -> Origin<'_> {
    let Some(path) = name.find(" /") else { return Origin::parse(name) };
    let is_method = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
    let origin = name[..path]
        .rsplit_once(' ')
        .filter(|(_, word)| is_method(word))
        .map_or(&name[..path], |(origin, _)| origin);
    Origin::parse(origin).within(0, Some(&name[origin.len() + 1..]))
}

impl BreakerHandle {
    /// The state of one origin's breaker. An open one turns half-open when a call takes the probe.
    pub fn state(&self, origin: &str) -> BreakerState {
        let now = Instant::now();
        let own = || self.0.origins.visit(&parse(origin).to_owned(), now, |tree| tree.state(now));
        self.0.forced().or_else(own).unwrap_or_default()
    }

    /// Every origin that is being tracked, by name. Those left out are closed, with no recent failure.
    pub fn states(&self) -> Vec<(String, BreakerState)> {
        let (mut states, forced, now) = (Vec::new(), self.0.forced(), Instant::now());
        self.0.origins.visit_all(now, |origin, tree| {
            states.push((origin.to_string(), forced.unwrap_or(tree.state(now))))
        });
        states.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        states
    }

    /// Every route or item that is shut out by a breaker of its own. Resetting its origin closes it.
    pub fn open_routes(&self) -> Vec<OpenRoute> {
        let (mut routes, now) = (Vec::new(), Instant::now());
        self.0.origins.visit_all(now, |origin, tree| {
            let open = tree.open_routes(now);
            routes.extend(open.map(|(route, state)| OpenRoute {
                origin: origin.clone(),
                route: route.clone(),
                state,
            }));
        });
        routes.sort_by_cached_key(|open| open.origin.to_string());
        routes
    }

    /// Rejects every call to `origin` until it is reset.
    pub fn force_open(&self, origin: &str) {
        self.enter(parse(origin), BreakerState::ForcedOpen);
    }

    /// Passes every call to `origin` until it is reset.
    pub fn force_closed(&self, origin: &str) {
        self.enter(parse(origin), BreakerState::ForcedClosed);
    }

    /// Closes the breakers of `origin`, forgets its failures, and lets it work by itself again.
    pub fn reset(&self, origin: &str) {
        self.enter(parse(origin), BreakerState::Closed);
    }

    /// Rejects every call, to any origin, until [`reset_all`](Self::reset_all).
    pub fn force_open_all(&self) {
        self.force_all(BreakerState::ForcedOpen);
    }

    /// Passes every call, to any origin, until [`reset_all`](Self::reset_all).
    pub fn force_closed_all(&self) {
        self.force_all(BreakerState::ForcedClosed);
    }

    /// Resets every breaker.
    pub fn reset_all(&self) {
        let mut origins = Vec::new();
        self.0.origins.visit_all(Instant::now(), |origin, _| origins.push(origin.clone()));
        origins.sort_by_cached_key(OwnedOrigin::to_string);
        origins.iter().for_each(|origin| self.enter(origin.as_origin(), BreakerState::Closed));
        self.force_all(BreakerState::Closed);
    }

    fn enter(&self, origin: Origin<'_>, state: BreakerState) {
        let shared =
            Breakers { state: self.0.clone(), events: self.0.audience.events(), ..Breakers::default() };
        shared.step(origin, &shared.settings, true, |tree, step| tree.force(state, step));
    }

    fn force_all(&self, to: BreakerState) {
        let from = self.0.force(to);
        if from != to {
            let sequence = self.0.epochs.fetch_add(1, Ordering::AcqRel) + 1;
            self.0.changed.raise();
            self.0.audience.events().emit(None, EventKind::breaker(from, to, sequence, None));
        }
    }
}
