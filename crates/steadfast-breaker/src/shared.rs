//! What a layer's clones and calls share.

use std::sync::Arc;

use steadfast_core::kit::atomic::{AtomicU8, AtomicU64, Ordering};
use steadfast_core::kit::{
    Audience, Dice, Events, Lease, Linger, Live, Moment, ServiceIds, Signal, Span, Table, Tunable,
};
use steadfast_core::{BreakerState, EventKind, InvalidSetting, Origin};

use crate::circuit::{Circuit, Step, Ticket};
use crate::rule::OpenRule;

/// Everything about a breaker layer that a config can set.
#[derive(Clone, Debug, PartialEq)]
pub struct BreakerSettings {
    /// It opens when any of these says so. With none, the layer does nothing.
    pub rules: Vec<OpenRule>,
    /// The first open period, before jitter.
    pub open_for: Span,
    /// The longest.
    pub open_for_max: Span,
    /// How long a call may wait for the breaker in place of being rejected.
    pub wait: Span,
    /// The route that these settings are for, which then has circuits of its own.
    pub partition: Option<Arc<str>>,
}

impl Linger for BreakerSettings {
    steadfast_core::shelf!(with_shelf, BreakerSettings);
}

impl Tunable for BreakerSettings {
    steadfast_core::shelf!(with_live_shelf, Live<BreakerSettings>);
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self {
            rules: vec![OpenRule::BeyondChance],
            open_for: Span::millis(1000),
            open_for_max: Span::millis(5000),
            wait: Span::ZERO,
            partition: None,
        }
    }
}

impl BreakerSettings {
    /// Refuses settings that can't work.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::unless(self.open_for > Span::ZERO, "open_for", "must be above zero")?;
        InvalidSetting::unless(
            self.open_for <= self.open_for_max,
            "open_for_max",
            "must be at least `open_for`",
        )?;
        self.rules.iter().try_for_each(OpenRule::validate)
    }

    #[inline]
    pub(crate) fn counts_every_call(&self) -> bool {
        self.rules.iter().any(OpenRule::counts_every_call)
    }

    pub(crate) fn is_slow(&self, took: Span) -> bool {
        self.rules.iter().any(
            |rule| matches!(rule, OpenRule::SlowCalls { slower_than, .. } if took > Span::new(*slower_than)),
        )
    }
}

/// A hold placed by hand on every origin at once.
pub(crate) mod forced {
    pub(crate) const NOT: u8 = 0;
    pub(crate) const OPEN: u8 = 1;
    pub(crate) const CLOSED: u8 = 2;
}

/// The circuits. It is made with the layer, and outlives changes to the settings.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) circuits: Table<Circuit>,
    /// Counts transitions. A call notes it when admitted, so its result can be known for stale.
    pub(crate) epochs: AtomicU64,
    pub(crate) forced: AtomicU8,
    pub(crate) changed: Signal,
    pub(crate) audience: Audience,
    pub(crate) services: ServiceIds,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Shared {
    pub(crate) settings: BreakerSettings,
    pub(crate) live: Option<Lease<Live<BreakerSettings>>>,
    pub(crate) state: Arc<State>,
    pub(crate) events: Events,
    pub(crate) dice: Dice,
}

impl Linger for Shared {
    steadfast_core::shelf!(with_shelf, Shared);

    #[inline]
    fn may_linger(&self) -> bool {
        !self.events.has_listeners()
    }
}

/// A call was turned away.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    /// When the next probe may go.
    pub(crate) until: Moment,
    /// A probe is out, whose success would let calls through sooner.
    pub(crate) probing: bool,
}

impl Shared {
    /// Whether every call has the same rules, and none of them needs to hear of a success.
    pub(crate) fn is_simple(&self) -> bool {
        self.live.is_none() && !self.settings.rules.is_empty() && !self.settings.counts_every_call()
    }

    /// For a layer that [is simple](Self::is_simple), the ticket of a call that can go with no look at
    /// its origin or the clock.
    #[inline(always)]
    pub(crate) fn pass(&self) -> Option<Ticket> {
        let ticket = Ticket { epoch: self.state.epochs.load(Ordering::Acquire), probe: 0 };
        let quiet =
            self.state.forced.load(Ordering::Relaxed) == forced::NOT && self.state.circuits.is_empty();
        quiet.then_some(ticket)
    }

    /// Lets a call through or turns it away. While no origin is in trouble, `origin` is not asked.
    #[inline]
    pub(crate) fn admit<'a>(
        &self,
        settings: &BreakerSettings,
        origin: impl FnOnce() -> Origin<'a>,
    ) -> Result<Ticket, Blocked> {
        let ticket = Ticket { epoch: self.state.epochs.load(Ordering::Acquire), probe: 0 };
        match self.state.forced.load(Ordering::Relaxed) {
            forced::NOT if self.state.circuits.is_empty() => Ok(ticket),
            forced::NOT => self.admit_to(origin(), settings).map(|own| own.unwrap_or(ticket)),
            forced::OPEN => Err(Blocked { until: Moment::NEVER, probing: false }),
            _ => Ok(ticket),
        }
    }

    fn admit_to(&self, origin: Origin<'_>, settings: &BreakerSettings) -> Result<Option<Ticket>, Blocked> {
        let seen = self.state.circuits.peek(origin.key(), |hot| Blocked {
            until: hot.blocked_until.load(),
            probing: hot.probing.load(Ordering::Relaxed),
        });
        let Some(blocked) = seen.filter(|seen| seen.until != Moment::PAST) else { return Ok(None) };
        if Moment::now() < blocked.until {
            return Err(blocked);
        }
        self.step(origin, settings, |circuit, step| {
            let admitted = circuit.admit(step).map(Some);
            admitted.map_err(|until| Blocked { until, probing: circuit.state == BreakerState::HalfOpen })
        })
    }

    /// Runs one step of an origin's circuit, then tells of its transition outside the lock.
    pub(crate) fn step<R>(
        &self,
        origin: Origin<'_>,
        settings: &BreakerSettings,
        run: impl FnOnce(&mut Circuit, &mut Step<'_>) -> R,
    ) -> R {
        let (now, state) = (Moment::now(), &*self.state);
        let new = || Circuit::new(origin.to_string().into());
        let (result, transition, unblocked) =
            state.circuits.update(origin.key(), now, new, |circuit, hot| {
                let mut step =
                    Step { now, settings, dice: &self.dice, epochs: &state.epochs, hot, transition: None };
                let before = hot.blocked_until.load();
                let result = run(circuit, &mut step);
                (result, step.transition, hot.blocked_until.load() < before)
            });
        if unblocked || transition.is_some() {
            state.changed.raise();
        }
        if let Some((from, to, sequence)) = transition {
            self.events.emit(Some(origin), EventKind::breaker(from, to, sequence));
        }
        result
    }
}
