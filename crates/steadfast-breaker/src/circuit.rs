//! One origin's breaker, as a state machine that is told the time.

use std::sync::Arc;

use steadfast_core::BreakerState;
use steadfast_core::kit::atomic::{AtomicBool, AtomicU64, Ordering};
use steadfast_core::kit::{AtomicMoment, Dice, Entry, Moment, Span, Worth};
use steadfast_core::protocol::Health;

use crate::rule::{RECENT, Run, Sample};
use crate::shared::BreakerSettings;
use crate::window::Window;

/// How long a circuit is kept after it last mattered. Calls from before a transition may still be
/// running, and their results must be known for stale.
const MEMORY: Span = Span::millis(300_000);
/// Calls dropped for this long with no success between them mean a hang under someone's timeout.
const ABANDONED_FOR: Span = Span::millis(10_000);
const ABANDONED_CALLS: u32 = 3;

/// What calls read and count without the circuit's lock.
#[derive(Debug, Default)]
pub(crate) struct Hot {
    /// `Moment::PAST` while every call may pass. Otherwise none may before this.
    pub(crate) blocked_until: AtomicMoment,
    /// A probe is out, so the block may lift at any moment.
    pub(crate) probing: AtomicBool,
    /// It failed lately.
    pub(crate) shaky: AtomicBool,
    /// The epoch of the latest transition. Calls admitted before it no longer count.
    pub(crate) since: AtomicU64,
    /// Successes in the closed state, which the circuit gathers when it next has its lock.
    pub(crate) successes: AtomicU64,
}

/// A call's right to be counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) epoch: u64,
    /// Which probe it is, or zero.
    pub(crate) probe: u32,
}

/// How an admitted call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Result(Health, Span),
    Abandoned,
}

/// What a circuit needs of its layer for one step.
pub(crate) struct Step<'a> {
    pub(crate) now: Moment,
    pub(crate) settings: &'a BreakerSettings,
    pub(crate) dice: &'a Dice,
    pub(crate) epochs: &'a AtomicU64,
    pub(crate) hot: &'a Hot,
    /// The transition that the step made, and its epoch.
    pub(crate) transition: Option<(BreakerState, BreakerState, u64)>,
}

#[derive(Debug)]
pub(crate) struct Circuit {
    pub(crate) name: Arc<str>,
    pub(crate) state: BreakerState,
    /// Outside the closed states: when the next probe may go.
    next_probe: Moment,
    probes: u32,
    /// The present open period, before jitter.
    period: Span,
    failures: Run,
    abandoned: Run,
    /// One for each rule.
    windows: Vec<Window>,
    gathered: u64,
    last_failure: Moment,
    touched: Moment,
    keep_until: Moment,
}

impl Circuit {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            state: BreakerState::Closed,
            next_probe: Moment::PAST,
            probes: 0,
            period: Span::ZERO,
            failures: Run::default(),
            abandoned: Run::default(),
            windows: Vec::new(),
            gathered: 0,
            last_failure: Moment::PAST,
            touched: Moment::PAST,
            keep_until: Moment::PAST,
        }
    }

    /// Lets a call through, or says when to ask again.
    pub(crate) fn admit(&mut self, step: &mut Step<'_>) -> Result<Ticket, Moment> {
        let probe = match self.state {
            BreakerState::Closed | BreakerState::ForcedClosed => 0,
            _ if step.now < self.next_probe => return Err(self.next_probe),
            _ => {
                if self.state == BreakerState::Open {
                    self.enter(BreakerState::HalfOpen, step);
                }
                // A probe that hangs gives up its slot, but its result still counts if it comes first.
                self.block_until(step.now + self.period, step);
                self.probes = self.probes.checked_add(1).unwrap_or(1);
                self.probes
            }
        };
        Ok(Ticket { epoch: step.hot.since.load(Ordering::Relaxed), probe })
    }

    pub(crate) fn record(&mut self, ticket: Ticket, ending: Ending, step: &mut Step<'_>) {
        if ticket.epoch < step.hot.since.load(Ordering::Relaxed) {
            return;
        }
        match (self.state, ending) {
            (BreakerState::Closed, _) => self.count(Some(ending), step),
            (BreakerState::HalfOpen, _) if ticket.probe == 0 => {}
            (BreakerState::HalfOpen, Ending::Result(Health::Success, took))
                if !step.settings.is_slow(took) =>
            {
                self.enter(BreakerState::Closed, step);
            }
            (BreakerState::HalfOpen, Ending::Result(Health::Success | Health::Failure, _)) => {
                self.enter(BreakerState::Open, step);
            }
            (BreakerState::HalfOpen, _) if ticket.probe == self.probes => self.block_until(step.now, step),
            _ => {}
        }
    }

    /// In the closed state: gathers the lock-free successes, adds `ending`, and opens if a rule says.
    pub(crate) fn count(&mut self, ending: Option<Ending>, step: &mut Step<'_>) {
        let (now, rules) = (step.now, &step.settings.rules);
        let successes = step.hot.successes.load(Ordering::Relaxed);
        let gathered = successes - std::mem::replace(&mut self.gathered, successes);
        if gathered > 0 || matches!(ending, Some(Ending::Result(Health::Success, _))) {
            (self.failures, self.abandoned) = (Run::default(), Run::default());
        }
        // Their times are unknown, so they are trusted only if the last gathering is still in the window.
        let mut sample =
            Sample { calls: if now - self.touched <= RECENT { gathered } else { 0 }, ..Sample::default() };
        self.touched = now;
        let mut open = false;
        match ending {
            Some(Ending::Result(health @ (Health::Success | Health::Failure), took)) => {
                (sample.calls, sample.took) = (sample.calls + 1, took);
                if health == Health::Failure {
                    let lasted = self.failures.extend(now);
                    (sample.run, self.last_failure) = (Some((self.failures.count, lasted)), now);
                }
                self.keep_until =
                    rules.iter().fold(self.keep_until, |keep, rule| keep.max(now + rule.window()));
            }
            Some(Ending::Abandoned) => {
                open = self.abandoned.extend(now) >= ABANDONED_FOR && self.abandoned.count >= ABANDONED_CALLS;
            }
            _ => {}
        }
        if !self.windows.iter().map(Window::span).eq(rules.iter().map(|rule| rule.window())) {
            self.windows = rules.iter().map(|rule| Window::new(rule.window())).collect();
        }
        for (rule, window) in rules.iter().zip(&mut self.windows) {
            open |= rule.trips(window, sample, now);
        }
        step.hot.shaky.store(now - self.last_failure <= RECENT, Ordering::Relaxed);
        if open && self.state == BreakerState::Closed {
            self.enter(BreakerState::Open, step);
        }
    }

    /// Moves to `state`, and forgets what was counted before.
    pub(crate) fn enter(&mut self, state: BreakerState, step: &mut Step<'_>) {
        let epoch = step.epochs.fetch_add(1, Ordering::AcqRel) + 1;
        let from = std::mem::replace(&mut self.state, state);
        step.transition = (from != state).then_some((from, state, epoch));
        step.hot.since.store(epoch, Ordering::Release);
        step.hot.probing.store(state == BreakerState::HalfOpen, Ordering::Relaxed);
        (self.failures, self.abandoned, self.windows) = (Run::default(), Run::default(), Vec::new());
        self.gathered = step.hot.successes.load(Ordering::Relaxed);
        let until = match state {
            BreakerState::Open => {
                let doubled =
                    if from == BreakerState::HalfOpen { self.period + self.period } else { Span::ZERO };
                self.period = doubled.max(step.settings.open_for).min(step.settings.open_for_max);
                step.now + self.period.scaled(step.dice.between(0.5, 1.0))
            }
            BreakerState::HalfOpen => step.now,
            BreakerState::ForcedOpen => Moment::NEVER,
            _ => Moment::PAST,
        };
        self.block_until(until, step);
    }

    fn block_until(&mut self, until: Moment, step: &Step<'_>) {
        (self.next_probe, self.touched) = (until, step.now);
        self.keep_until = until.max(step.now) + MEMORY;
        step.hot.blocked_until.store(until);
    }
}

impl Entry for Circuit {
    type Hot = Hot;

    fn worth(&self, hot: &Hot, now: Moment) -> Worth {
        let unbroken = hot.successes.load(Ordering::Relaxed) == self.gathered;
        let in_a_run = unbroken && (self.failures.count > 0 || self.abandoned.count > 0);
        match self.state {
            BreakerState::ForcedOpen | BreakerState::ForcedClosed => Worth::Pinned,
            _ if now > self.keep_until && !(in_a_run && now - self.touched <= MEMORY) => Worth::Idle,
            BreakerState::Closed => Worth::Healthy(self.touched),
            _ => Worth::Troubled(self.touched),
        }
    }
}

#[cfg(test)]
mod tests;
