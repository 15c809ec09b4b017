use std::time::Duration;

use steadfast_core::BreakerState::{Closed, ForcedClosed, ForcedOpen, HalfOpen, Open};

use super::*;
use crate::rule::OpenRule;

const FAILURE: Ending = Ending::Result(Health::Failure, Span::ZERO);
const SUCCESS: Ending = Ending::Result(Health::Success, Span::ZERO);
const NEUTRAL: Ending = Ending::Result(Health::Neutral, Span::ZERO);

/// A circuit, what its layer would give it, and a clock.
struct Rig {
    circuit: Circuit,
    settings: BreakerSettings,
    dice: Dice,
    epochs: AtomicU64,
    hot: Hot,
    now: Moment,
    transitions: Vec<(BreakerState, BreakerState, u64)>,
}

impl Rig {
    fn new(rules: &[OpenRule]) -> Self {
        Self {
            circuit: Circuit::new("origin".into()),
            settings: BreakerSettings { rules: rules.to_vec(), ..BreakerSettings::default() },
            dice: Dice::seeded(1),
            epochs: AtomicU64::default(),
            hot: Hot::default(),
            now: Moment::now(),
            transitions: Vec::new(),
        }
    }

    /// One whose first probe has just gone.
    fn probing(rules: &[OpenRule]) -> (Self, Ticket) {
        let mut rig = Self::new(rules);
        rig.step(|circuit, step| circuit.enter(Open, step));
        let probe = rig.wait(1000).admit().unwrap();
        (rig, probe)
    }

    fn step<R>(&mut self, run: impl FnOnce(&mut Circuit, &mut Step<'_>) -> R) -> R {
        let Self { settings, dice, epochs, hot, .. } = self;
        let mut step = Step { now: self.now, settings, dice, epochs, hot, transition: None };
        let result = run(&mut self.circuit, &mut step);
        self.transitions.extend(step.transition);
        result
    }

    fn wait(&mut self, millis: u64) -> &mut Self {
        self.now = self.now + Span::millis(millis);
        self
    }

    fn admit(&mut self) -> Result<Ticket, Moment> {
        self.step(Circuit::admit)
    }

    fn record(&mut self, ticket: Ticket, ending: Ending) -> BreakerState {
        self.step(|circuit, step| circuit.record(ticket, ending, step));
        self.circuit.state
    }

    fn call(&mut self, ending: Ending) -> BreakerState {
        let ticket = self.admit().unwrap();
        self.record(ticket, ending)
    }

    fn succeed_without_the_lock(&mut self, calls: u64) -> &mut Self {
        self.hot.successes.fetch_add(calls, Ordering::Relaxed);
        self
    }

    fn worth(&self) -> Worth {
        self.circuit.worth(&self.hot, self.now)
    }
}

fn half_of(min_calls: u32) -> OpenRule {
    OpenRule::FailureRate { rate: 0.5, min_calls, window: Duration::from_secs(60) }
}

#[test]
fn a_cycle_reports_each_transition_once_and_in_order() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    rig.call(FAILURE);
    let probe = rig.wait(1000).admit().unwrap();
    assert!(rig.hot.probing.load(Ordering::Relaxed));
    rig.record(probe, SUCCESS);
    rig.step(|circuit, step| circuit.enter(Closed, step));
    assert_eq!(rig.transitions, [(Closed, Open, 1), (Open, HalfOpen, 2), (HalfOpen, Closed, 3)]);
    assert!(!rig.hot.probing.load(Ordering::Relaxed));
    assert_eq!(rig.hot.blocked_until.load(), Moment::PAST);
}

#[test]
fn calls_that_take_no_lock_never_see_a_half_open_circuit_as_clear() {
    let mut rig = Rig::new(&[]);
    rig.step(|circuit, step| circuit.enter(HalfOpen, step));
    assert_ne!(rig.hot.blocked_until.load(), Moment::PAST);
}

#[test]
fn each_open_period_is_jittered_and_ends_on_the_dot() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    for period in [1000, 2000, 4000, 5000, 5000] {
        assert_eq!(rig.call(FAILURE), Open);
        let until = rig.admit().unwrap_err();
        assert!((Span::millis(period / 2)..Span::millis(period)).contains(&(until - rig.now)), "{period}");
        assert_eq!(rig.hot.blocked_until.load(), until);
        rig.now = until;
    }
    assert_eq!((rig.call(SUCCESS), rig.call(FAILURE)), (Closed, Open));
    assert!(rig.admit().unwrap_err() - rig.now <= Span::millis(1000));
}

#[test]
fn only_the_latest_probe_can_free_the_slot_but_any_can_decide() {
    for undecided in [NEUTRAL, Ending::Abandoned] {
        let (mut rig, hung) = Rig::probing(&[]);
        assert_eq!(rig.admit().unwrap_err(), rig.now + Span::millis(1000));
        let latest = rig.wait(1000).admit().unwrap();
        assert_eq!(rig.record(hung, undecided), HalfOpen);
        assert!(rig.admit().is_err());
        rig.record(latest, undecided);
        assert!(rig.admit().is_ok());
        assert_eq!(rig.record(hung, SUCCESS), Closed);
    }
}

#[test]
fn a_call_that_is_no_probe_or_is_from_an_earlier_state_does_not_count() {
    let (mut rig, probe) = Rig::probing(&[OpenRule::Consecutive(1)]);
    assert_eq!(rig.record(Ticket { probe: 0, ..probe }, SUCCESS), HalfOpen);
    assert_eq!(rig.record(probe, SUCCESS), Closed);
    assert_eq!(rig.record(probe, FAILURE), Closed);
}

#[test]
fn a_slow_probe_opens_it_again() {
    let (slower_than, window) = (Duration::from_millis(100), Duration::from_secs(1));
    for (took, state) in [(100, Closed), (101, Open)] {
        let (mut rig, probe) =
            Rig::probing(&[OpenRule::SlowCalls { slower_than, rate: 1.0, min_calls: 1, window }]);
        assert_eq!(rig.record(probe, Ending::Result(Health::Success, Span::millis(took))), state);
    }
}

#[test]
fn a_forced_state_outlasts_time_and_results() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    rig.step(|circuit, step| circuit.enter(ForcedOpen, step));
    assert_eq!((rig.wait(1 << 30).admit().unwrap_err(), rig.worth()), (Moment::NEVER, Worth::Pinned));
    rig.step(|circuit, step| circuit.enter(ForcedClosed, step));
    rig.step(|circuit, step| circuit.count(Some(FAILURE), step));
    assert_eq!((rig.call(FAILURE), rig.wait(1 << 30).worth()), (ForcedClosed, Worth::Pinned));
}

#[test]
fn any_success_ends_a_run_and_nothing_else_does() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(2), half_of(100)]);
    assert_eq!([FAILURE, SUCCESS, FAILURE].map(|ending| rig.call(ending)), [Closed; 3]);
    assert_eq!(rig.succeed_without_the_lock(1).call(FAILURE), Closed);
    assert_eq!([NEUTRAL, Ending::Abandoned, FAILURE].map(|ending| rig.call(ending)), [Closed, Closed, Open]);
}

#[test]
fn successes_counted_without_the_lock_dilute_a_rate_only_while_they_are_recent() {
    for (gap, state) in [(10_000, Closed), (10_001, Open)] {
        let mut rig = Rig::new(&[half_of(2)]);
        rig.call(FAILURE);
        assert_eq!(rig.succeed_without_the_lock(3).wait(gap).call(FAILURE), state);
    }
}

#[test]
fn a_change_of_window_starts_the_count_again() {
    let mut rig = Rig::new(&[half_of(2)]);
    rig.call(FAILURE);
    rig.settings.rules =
        vec![OpenRule::FailureRate { rate: 0.5, min_calls: 2, window: Duration::from_secs(5) }];
    assert_eq!([FAILURE; 2].map(|ending| rig.call(ending)), [Closed, Open]);
}

#[test]
fn abandoned_calls_open_it_only_when_there_are_three_over_ten_seconds() {
    for (gaps, state) in [(&[0, 5000, 5000][..], Open), (&[0, 5000, 4999], Closed), (&[0, 60_000], Closed)] {
        let mut rig = Rig::new(&[OpenRule::BeyondChance]);
        let states: Vec<_> = gaps.iter().map(|gap| rig.wait(*gap).call(Ending::Abandoned)).collect();
        assert_eq!(states.last(), Some(&state), "{gaps:?}");
    }
}

#[test]
fn it_is_shaky_for_ten_seconds_after_a_failure() {
    let mut rig = Rig::new(&[OpenRule::BeyondChance]);
    for (gap, ending, shaky) in
        [(0, SUCCESS, false), (0, FAILURE, true), (10_000, SUCCESS, true), (1, SUCCESS, false)]
    {
        rig.wait(gap).call(ending);
        assert_eq!(rig.hot.shaky.load(Ordering::Relaxed), shaky);
    }
}

#[test]
fn it_is_kept_while_a_window_or_a_run_needs_it() {
    for (endings, later_successes, kept) in [
        (&[SUCCESS][..], 0, 60_000),
        (&[FAILURE], 1, 60_000),
        (&[FAILURE], 0, 300_000),
        (&[SUCCESS, Ending::Abandoned], 0, 300_000),
    ] {
        let mut rig = Rig::new(&[half_of(100)]);
        let touched = rig.now;
        endings.iter().for_each(|ending| assert_eq!(rig.call(*ending), Closed));
        assert_eq!(rig.succeed_without_the_lock(later_successes).wait(kept).worth(), Worth::Healthy(touched));
        assert_eq!(rig.wait(1).worth(), Worth::Idle, "{endings:?}");
    }
}

#[test]
fn an_open_one_is_kept_for_five_minutes_past_its_period() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    let opened = rig.now;
    rig.call(FAILURE);
    rig.now = rig.admit().unwrap_err();
    assert_eq!(rig.wait(300_000).worth(), Worth::Troubled(opened));
    assert_eq!(rig.wait(1).worth(), Worth::Idle);
}
