//! One breaker, as a state machine that is told the time.

use std::time::Duration;

use steadfast_core::kit::atomic::{AtomicU64, Ordering};
use steadfast_core::kit::{Entry, Instant, Rng, Worth, after, scale, spread};
use steadfast_core::{BreakerState, RouteKey};

use crate::rule::{RECENT, Run, Sample};
use crate::settings::BreakerSettings;
use crate::window::Window;

/// How long a circuit is kept after it last mattered. Calls from before a transition may still be
/// running, and their results must be known for stale.
const MEMORY: Duration = Duration::from_mins(5);
/// Calls dropped for this long with no success between them mean a hang under someone's timeout.
const ABANDONED_FOR: Duration = Duration::from_secs(10);
const ABANDONED_CALLS: u32 = 3;
/// A probe that has run for this long, and for twice as long as the last failure took, is good news.
const PROMISING_PROBE: Duration = Duration::from_secs(1);
/// The longest gap between probes of a hung endpoint.
const RAREST_PROBE: Duration = Duration::from_mins(5);

/// A call's right to be counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    /// How many transitions the layer had made when the call was admitted.
    pub(crate) epoch: u64,
    /// For a probe: when it was admitted, which tells it from the others.
    pub(crate) probe: Option<Instant>,
}

/// How a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// No connection could be made, which is no one route's doing.
    Unreachable,
    /// No answer came in time.
    Hang,
    /// Its caller stopped waiting.
    Abandoned,
    /// The response began well, and its body broke off.
    BrokenBody,
    /// The server answered that it failed, or the connection broke.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) fault: Fault,
    pub(crate) took: Duration,
    pub(crate) hint: Option<Duration>,
}

/// Who is asking to pass.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Caller {
    /// Another endpoint could serve it, so it need not be risked on one that hangs.
    pub(crate) has_alternative: bool,
    /// If it hangs, it can be sent elsewhere.
    pub(crate) is_repeatable: bool,
    /// A probe is making this call, and can't succeed without it.
    pub(crate) is_inside_probe: bool,
}

/// A call was turned away.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    /// When to ask again. `None` if it is held open by hand.
    pub(crate) until: Option<Instant>,
    /// A probe is out, whose success would let calls through sooner.
    pub(crate) is_probing: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Transition {
    pub(crate) from: BreakerState,
    pub(crate) to: BreakerState,
    pub(crate) epoch: u64,
    pub(crate) route: Option<RouteKey>,
}

/// What a circuit needs of its layer for one step, and what it has to tell afterwards.
pub(crate) struct Step<'a> {
    pub(crate) now: Instant,
    pub(crate) settings: &'a BreakerSettings,
    pub(crate) rng: &'a Rng,
    pub(crate) epochs: &'a AtomicU64,
    pub(crate) transitions: Vec<Transition>,
    /// A probe ended without deciding anything, so another may go.
    pub(crate) freed_probe: bool,
}

/// The probes of a half-open circuit that are still out.
#[derive(Clone, Copy, Debug)]
struct Probes {
    first: Instant,
    latest: Instant,
}

#[derive(Debug)]
pub(crate) struct Circuit {
    /// `None` for an origin's own.
    route: Option<RouteKey>,
    pub(crate) state: BreakerState,
    /// The epoch of the latest transition. Calls admitted before it no longer count.
    since: u64,
    /// Outside the closed states: when the next probe may go.
    next_probe: Instant,
    probes: Option<Probes>,
    failed_probes: u32,
    failures: Run,
    abandoned: Run,
    /// One for each rule.
    windows: Vec<Window>,
    last_failure: Option<(Instant, Failure)>,
    touched: Instant,
    keep_until: Instant,
}

impl Circuit {
    pub(crate) fn new(route: Option<RouteKey>, now: Instant) -> Self {
        Self {
            route,
            state: BreakerState::Closed,
            since: 0,
            next_probe: now,
            probes: None,
            failed_probes: 0,
            failures: Run::default(),
            abandoned: Run::default(),
            windows: Vec::new(),
            last_failure: None,
            touched: now,
            keep_until: now - Duration::from_nanos(1),
        }
    }

    /// Whether it opened by itself and has not closed since.
    pub(crate) fn is_tripped(&self) -> bool {
        matches!(self.state, BreakerState::Open | BreakerState::HalfOpen)
    }

    pub(crate) fn is_stale(&self, ticket: Ticket) -> bool {
        ticket.epoch < self.since
    }

    pub(crate) fn last_fault(&self) -> Option<Fault> {
        self.last_failure.map(|(_, failure)| failure.fault)
    }

    pub(crate) fn failed_lately(&self, now: Instant) -> bool {
        self.last_failure.is_some_and(|(at, _)| now - at <= RECENT)
    }

    /// The present open period, before jitter.
    fn period(&self, settings: &BreakerSettings) -> Duration {
        scale(settings.open_for, f64::from(self.failed_probes).exp2()).min(settings.open_for_max)
    }

    /// Says whether `caller` may pass now. If it may and the circuit is tripped, it is the probe.
    pub(crate) fn check(&mut self, caller: Caller, step: &mut Step<'_>) -> Result<(), Blocked> {
        if self.state == BreakerState::ForcedOpen {
            return Err(Blocked { until: None, is_probing: false });
        }
        if !self.is_tripped() {
            return Ok(());
        }
        let mut until = self.next_probe;
        match self.last_failure.filter(|_| step.settings.has_default_rule()) {
            Some((at, Failure { fault: Fault::Hang | Fault::Abandoned, took, .. }))
                if caller.has_alternative =>
            {
                // Each probe that hangs costs a caller that long, and loses a request that can't be resent.
                let doublings = self.failed_probes + u32::from(!caller.is_repeatable);
                let gap = scale(took, f64::from(doublings).exp2()).min(RAREST_PROBE);
                until = until.max(self.probes.map_or(at + gap, |probes| probes.latest + RAREST_PROBE));
            }
            Some((_, Failure { fault: Fault::Hang | Fault::Abandoned, .. })) | None => {}
            Some((_, Failure { took, .. })) => {
                let promising =
                    self.probes.map(|probes| after(probes.first, (took * 2).max(PROMISING_PROBE)));
                if promising.is_some_and(|at| step.now >= at) {
                    self.enter(BreakerState::Closed, step);
                    return Ok(());
                }
                until = promising.map_or(until, |at| at.min(until));
            }
        }
        let is_probing = self.state == BreakerState::HalfOpen;
        (step.now >= until).ok_or(Blocked { until: Some(until), is_probing })
    }

    /// Sends a probe. One that hangs gives up its slot, but its result still counts if it comes first.
    pub(crate) fn send_probe(&mut self, step: &mut Step<'_>) {
        if self.state == BreakerState::Open {
            self.enter(BreakerState::HalfOpen, step);
        }
        self.probes.get_or_insert(Probes { first: step.now, latest: step.now }).latest = step.now;
        self.block_until(after(step.now, self.period(step.settings)), step);
    }

    /// Notes a call that says nothing of the server.
    pub(crate) fn waive(&mut self, ticket: Ticket, step: &mut Step<'_>) {
        let Some(probes) = self.probes.filter(|_| !self.is_stale(ticket)) else { return };
        if ticket.probe == Some(probes.latest) {
            (self.probes, step.freed_probe) = (None, true);
            self.block_until(step.now, step);
        } else if ticket.probe == Some(probes.first) {
            self.probes = Some(Probes { first: probes.latest, ..probes });
        }
    }

    pub(crate) fn succeed(&mut self, ticket: Ticket, took: Duration, step: &mut Step<'_>) {
        if self.is_stale(ticket) {
            return;
        }
        self.last_failure.iter_mut().for_each(|(_, failure)| failure.hint = None);
        match self.state {
            BreakerState::Closed => {
                (self.failures, self.abandoned) = (Run::default(), Run::default());
                if self.count(Sample { run: None, took }, step) {
                    self.enter(BreakerState::Open, step);
                }
            }
            BreakerState::HalfOpen if step.settings.is_slow(took) => self.enter(BreakerState::Open, step),
            BreakerState::Open | BreakerState::HalfOpen => self.enter(BreakerState::Closed, step),
            _ => {}
        }
    }

    /// Notes a failure. Says whether a rule would now have the circuit open.
    pub(crate) fn fail(&mut self, ticket: Ticket, failure: Failure, step: &mut Step<'_>) -> bool {
        let (now, is_abandoned) = (step.now, failure.fault == Fault::Abandoned);
        match self.state {
            _ if self.is_stale(ticket) => {}
            BreakerState::Closed if is_abandoned => {
                let opens = self.abandoned.extend(now, now) >= ABANDONED_FOR
                    && self.abandoned.count >= ABANDONED_CALLS;
                self.touched = now;
                self.last_failure = opens.then_some((now, failure)).or(self.last_failure);
                return opens;
            }
            BreakerState::Closed => {
                self.last_failure = Some((now, failure));
                let lasted = self.failures.extend(now - failure.took, now);
                return self
                    .count(Sample { run: Some((self.failures.count, lasted)), took: failure.took }, step);
            }
            BreakerState::HalfOpen if is_abandoned => {
                self.waive(ticket, step);
                if let Some((at, Failure { fault: Fault::Hang | Fault::Abandoned, .. })) =
                    &mut self.last_failure
                {
                    (*at, self.failed_probes) = (now, self.failed_probes.min(99) + 1);
                }
            }
            BreakerState::HalfOpen if ticket.probe.is_some() => {
                self.last_failure = Some((now, failure));
                self.enter(BreakerState::Open, step);
            }
            _ => {}
        }
        false
    }

    fn count(&mut self, sample: Sample, step: &Step<'_>) -> bool {
        let (now, rules) = (step.now, &step.settings.rules);
        self.touched = now;
        if !self.windows.iter().map(Window::span).eq(rules.iter().map(|rule| rule.window())) {
            self.windows = rules.iter().map(|rule| Window::new(rule.window())).collect();
        }
        let mut trips = false;
        for (rule, window) in rules.iter().zip(&mut self.windows) {
            trips |= rule.trips(window, sample, now);
            if sample.run.is_some() || rule.counts_every_call() {
                self.keep_until = self.keep_until.max(after(now, rule.window()));
            }
        }
        trips
    }

    /// Moves to `state`, and forgets what was counted before.
    pub(crate) fn enter(&mut self, state: BreakerState, step: &mut Step<'_>) {
        self.since = step.epochs.fetch_add(1, Ordering::AcqRel) + 1;
        let from = std::mem::replace(&mut self.state, state);
        if from != state {
            step.transitions.push(Transition {
                from,
                to: state,
                epoch: self.since,
                route: self.route.clone(),
            });
        }
        (self.failures, self.abandoned, self.windows) = (Run::default(), Run::default(), Vec::new());
        self.probes = None;
        let mut open_for = Duration::ZERO;
        if state == BreakerState::Open {
            self.failed_probes =
                if from == BreakerState::HalfOpen { self.failed_probes.min(99) + 1 } else { 0 };
            let (roll, hint) = (step.rng.roll(), self.last_failure.and_then(|(_, failure)| failure.hint));
            let hinted = hint.map_or(Duration::ZERO, |hint| spread(hint, roll).min(step.settings.max_hint));
            open_for = scale(self.period(step.settings), 0.5 + 0.4 * roll).max(hinted);
        }
        self.block_until(after(step.now, open_for), step);
    }

    fn block_until(&mut self, until: Instant, step: &Step<'_>) {
        (self.next_probe, self.touched, self.keep_until) = (until, step.now, until + MEMORY);
    }
}

impl Entry for Circuit {
    fn worth(&self, now: Instant) -> Worth {
        let is_in_a_run = self.failures.count > 0 || self.abandoned.count > 0;
        match self.state {
            BreakerState::ForcedOpen | BreakerState::ForcedClosed => Worth::Pinned,
            _ if now > self.keep_until && !(is_in_a_run && now - self.touched <= MEMORY) => Worth::Idle,
            BreakerState::Closed => Worth::Healthy(self.touched),
            _ => Worth::Troubled(self.touched),
        }
    }
}

#[cfg(test)]
mod tests;
