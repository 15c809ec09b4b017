use steadfast_core::BreakerState::{Closed, ForcedClosed, ForcedOpen, HalfOpen, Open};

use super::*;
use crate::rule::OpenRule;

/// How a call ends.
#[derive(Clone, Copy, Debug)]
enum Ending {
    Success(Duration),
    Neutral,
    Failure(Failure),
}

const SUCCESS: Ending = Ending::Success(Duration::ZERO);
const NEUTRAL: Ending = Ending::Neutral;
const FAILURE: Ending = failure(Fault::Other, 0);
const ABANDONED: Ending = failure(Fault::Abandoned, 0);
/// A repeatable call that another endpoint could serve.
const SPARED: Caller = Caller { has_alternative: true, is_repeatable: true, is_inside_probe: false };

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn failure(fault: Fault, took: u64) -> Ending {
    Ending::Failure(Failure { fault, took: ms(took), hint: None })
}

fn hinted(hint: u64) -> Ending {
    Ending::Failure(Failure { fault: Fault::Other, took: Duration::ZERO, hint: Some(ms(hint)) })
}

/// A circuit, what its layer would give it, and a clock.
struct Rig {
    circuit: Circuit,
    settings: BreakerSettings,
    rng: Rng,
    epochs: AtomicU64,
    now: Instant,
    caller: Caller,
    transitions: Vec<(BreakerState, BreakerState, u64)>,
}

impl Rig {
    fn new(rules: &[OpenRule]) -> Self {
        let now = Instant::now();
        Self {
            circuit: Circuit::new(None, now),
            settings: BreakerSettings { rules: rules.to_vec(), ..BreakerSettings::default() },
            rng: Rng::seeded(1),
            epochs: AtomicU64::default(),
            now,
            caller: Caller::default(),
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

    /// One that the default rule has just opened.
    fn opened_by(ending: Ending) -> Self {
        let mut rig = Self::new(&[OpenRule::BeyondChance]);
        assert!((0..20).any(|_| rig.call(ending) == Open));
        rig
    }

    fn step<R>(&mut self, run: impl FnOnce(&mut Circuit, &mut Step<'_>) -> R) -> R {
        let Self { settings, rng, epochs, .. } = self;
        let mut step =
            Step { now: self.now, settings, rng, epochs, transitions: Vec::new(), freed_probe: false };
        let result = run(&mut self.circuit, &mut step);
        self.transitions.extend(step.transitions.iter().map(|it| (it.from, it.to, it.epoch)));
        result
    }

    fn wait(&mut self, millis: u64) -> &mut Self {
        self.now += ms(millis);
        self
    }

    fn admit(&mut self) -> Result<Ticket, Blocked> {
        let caller = self.caller;
        self.step(|circuit, step| {
            circuit.check(caller, step)?;
            let probe = circuit.is_tripped().then_some(step.now);
            if probe.is_some() {
                circuit.send_probe(step);
            }
            Ok(Ticket { epoch: step.epochs.load(Ordering::Acquire), probe })
        })
    }

    /// How long a call is told to stay away.
    fn blocked_for(&mut self) -> Duration {
        self.admit().unwrap_err().until.unwrap() - self.now
    }

    /// Waits as long as a call is told to, and says how long that was.
    fn wait_out(&mut self) -> Duration {
        let wait = self.blocked_for();
        self.now += wait;
        wait
    }

    fn record(&mut self, ticket: Ticket, ending: Ending) -> BreakerState {
        self.step(|circuit, step| match ending {
            Ending::Success(took) => circuit.succeed(ticket, took, step),
            Ending::Neutral => circuit.waive(ticket, step),
            Ending::Failure(failure) => {
                if circuit.fail(ticket, failure, step) {
                    circuit.enter(Open, step);
                }
            }
        });
        self.circuit.state
    }

    fn call(&mut self, ending: Ending) -> BreakerState {
        let ticket = self.admit().unwrap();
        self.record(ticket, ending)
    }

    fn worth(&self) -> Worth {
        self.circuit.worth(self.now)
    }
}

fn half_of(min_calls: u32) -> OpenRule {
    OpenRule::FailureRate { rate: 0.5, min_calls, window: Duration::from_secs(60) }
}

fn any_slower_than(millis: u64) -> OpenRule {
    OpenRule::SlowCalls { slower_than: ms(millis), rate: 1.0, min_calls: 1, window: ms(1000) }
}

#[test]
fn a_cycle_reports_each_transition_once_and_in_order() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    rig.call(FAILURE);
    assert!(!rig.admit().unwrap_err().is_probing);
    let probe = rig.wait(1000).admit().unwrap();
    assert!(rig.admit().unwrap_err().is_probing);
    rig.record(probe, SUCCESS);
    rig.step(|circuit, step| circuit.enter(Closed, step));
    assert_eq!(rig.transitions, [(Closed, Open, 1), (Open, HalfOpen, 2), (HalfOpen, Closed, 3)]);
    assert_eq!(rig.admit().unwrap().probe, None);
}

#[test]
fn each_open_period_is_jittered_and_ends_on_the_dot() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    for period in [1000, 2000, 4000, 5000, 5000] {
        assert_eq!(rig.call(FAILURE), Open);
        assert!((ms(period / 2)..ms(period)).contains(&rig.wait_out()), "{period}");
    }
    assert_eq!((rig.call(SUCCESS), rig.call(FAILURE)), (Closed, Open));
    assert!(rig.blocked_for() <= ms(1000));
}

#[test]
fn only_the_latest_probe_can_free_the_slot_but_any_can_decide() {
    for undecided in [NEUTRAL, ABANDONED] {
        let (mut rig, hung) = Rig::probing(&[]);
        assert_eq!(rig.blocked_for(), ms(1000));
        let latest = rig.wait(1000).admit().unwrap();
        assert_eq!(rig.record(hung, undecided), HalfOpen);
        assert!(rig.admit().is_err());
        rig.record(latest, undecided);
        assert!(rig.admit().is_ok());
        assert_eq!(rig.record(hung, SUCCESS), Closed);
    }
}

#[test]
fn a_failure_that_is_no_probe_or_a_result_from_an_earlier_state_does_not_count() {
    let (mut rig, probe) = Rig::probing(&[OpenRule::Consecutive(1)]);
    assert_eq!(rig.record(Ticket { probe: None, ..probe }, FAILURE), HalfOpen);
    assert_eq!(rig.record(Ticket { epoch: 0, probe: None }, SUCCESS), HalfOpen);
    assert_eq!(rig.record(probe, SUCCESS), Closed);
    assert_eq!(rig.record(probe, FAILURE), Closed);
}

#[test]
fn a_slow_probe_opens_it_again() {
    for (took, state) in [(100, Closed), (101, Open)] {
        let (mut rig, probe) = Rig::probing(&[any_slower_than(100)]);
        assert_eq!(rig.record(probe, Ending::Success(ms(took))), state);
    }
}

#[test]
fn a_forced_state_outlasts_time_and_results() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    rig.step(|circuit, step| circuit.enter(ForcedOpen, step));
    assert_eq!((rig.wait(1 << 30).admit().unwrap_err().until, rig.worth()), (None, Worth::Pinned));
    rig.step(|circuit, step| circuit.enter(ForcedClosed, step));
    assert_eq!([FAILURE, SUCCESS].map(|ending| rig.call(ending)), [ForcedClosed; 2]);
    assert_eq!(rig.wait(1 << 30).worth(), Worth::Pinned);
}

#[test]
fn any_success_ends_a_run_and_nothing_else_does() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(2), half_of(100)]);
    assert_eq!([FAILURE, SUCCESS, FAILURE].map(|ending| rig.call(ending)), [Closed; 3]);
    assert_eq!([NEUTRAL, ABANDONED, FAILURE].map(|ending| rig.call(ending)), [Closed, Closed, Open]);
}

#[test]
fn a_change_of_window_starts_the_count_again() {
    let mut rig = Rig::new(&[half_of(2)]);
    rig.call(FAILURE);
    rig.settings.rules = vec![OpenRule::FailureRate { rate: 0.5, min_calls: 2, window: ms(5000) }];
    assert_eq!([FAILURE; 2].map(|ending| rig.call(ending)), [Closed, Open]);
}

#[test]
fn abandoned_calls_open_it_only_when_there_are_three_over_ten_seconds() {
    for (gaps, state) in [(&[0, 5000, 5000][..], Open), (&[0, 5000, 4999], Closed), (&[0, 60_000], Closed)] {
        let mut rig = Rig::new(&[OpenRule::BeyondChance]);
        let states: Vec<_> = gaps.iter().map(|gap| rig.wait(*gap).call(ABANDONED)).collect();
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
        assert_eq!(rig.circuit.failed_lately(rig.now), shaky);
    }
}

#[test]
fn it_is_kept_while_a_window_or_a_run_needs_it() {
    for (endings, kept) in [
        (&[SUCCESS][..], 60_000),
        (&[FAILURE, SUCCESS], 60_000),
        (&[FAILURE], 300_000),
        (&[SUCCESS, ABANDONED], 300_000),
    ] {
        let mut rig = Rig::new(&[half_of(100)]);
        let touched = rig.now;
        endings.iter().for_each(|ending| assert_eq!(rig.call(*ending), Closed));
        assert_eq!(rig.wait(kept).worth(), Worth::Healthy(touched));
        assert_eq!(rig.wait(1).worth(), Worth::Idle, "{endings:?}");
    }
}

#[test]
fn an_open_one_is_kept_for_five_minutes_past_its_period() {
    let mut rig = Rig::new(&[OpenRule::Consecutive(1)]);
    let opened = rig.now;
    rig.call(FAILURE);
    rig.wait_out();
    assert_eq!(rig.wait(300_000).worth(), Worth::Troubled(opened));
    assert_eq!(rig.wait(1).worth(), Worth::Idle);
}

#[test]
fn it_stays_open_for_a_hint_within_max_hint() {
    for (hint, least, most) in [(10, 500, 1000), (20_000, 20_001, 21_000), (u64::MAX, 60_000, 60_000)] {
        let mut rig = Rig::opened_by(hinted(hint));
        assert!((ms(least)..=ms(most)).contains(&rig.wait_out()), "{hint}");
        assert_eq!(rig.call(FAILURE), Open);
        assert!(rig.wait_out() <= ms(2000), "the probe's failure had no hint");
    }
}

#[test]
fn a_hint_from_before_a_recovery_does_not_hold_it_open() {
    let mut rig = Rig::new(&[any_slower_than(100)]);
    assert_eq!((rig.call(hinted(30_000)), rig.wait(40_000).call(SUCCESS)), (Closed, Closed));
    assert_eq!(rig.wait(2000).call(Ending::Success(ms(101))), Open);
    let wait = rig.blocked_for();
    assert!(wait <= ms(1000), "{wait:?}");
}

#[test]
fn a_probe_that_outlasts_quick_failures_closes_it() {
    for (took, promising) in [(0, 1000), (700, 1400)] {
        let mut rig = Rig::opened_by(failure(Fault::Other, took));
        // No second probe is due in the meantime.
        rig.settings.open_for = ms(5000);
        rig.wait(1000).admit().unwrap();
        assert_eq!(rig.wait(promising - 1).blocked_for(), ms(1));
        assert_eq!((rig.wait(1).admit().unwrap().probe, rig.circuit.state), (None, Closed));
    }
}

#[test]
fn a_long_probe_is_no_good_news_after_hangs_or_under_a_chosen_rule_or_once_dropped() {
    for (ending, rule, is_dropped) in [
        (failure(Fault::Hang, 100), OpenRule::BeyondChance, false),
        (FAILURE, OpenRule::Consecutive(1), false),
        (FAILURE, OpenRule::BeyondChance, true),
    ] {
        let mut rig = Rig::opened_by(ending);
        rig.settings.rules = vec![rule];
        let probe = rig.wait(1000).admit().unwrap();
        if is_dropped {
            rig.record(probe, ABANDONED);
        }
        assert!(rig.wait(60_000).admit().unwrap().probe.is_some(), "{ending:?}, {rule:?}");
    }
}

#[test]
fn a_hung_endpoint_with_an_alternative_gets_one_probe_at_a_time_ever_more_rarely() {
    let hang = failure(Fault::Hang, 15_000);
    let mut rig = Rig::opened_by(hang);
    rig.caller = SPARED;
    for seconds in [15, 30, 60, 120, 240, 300, 300] {
        assert_eq!(rig.wait_out(), Duration::from_secs(seconds));
        let probe = rig.admit().unwrap();
        assert!(rig.wait(15_000).admit().is_err());
        assert_eq!(rig.record(probe, hang), Open);
    }
    rig.wait_out();
    assert_eq!(rig.call(SUCCESS), Closed);
}

/// A hedge that wins elsewhere drops the probe before it can time out.
#[test]
fn probes_of_a_hung_endpoint_grow_rarer_when_their_callers_drop_them() {
    let dropped = failure(Fault::Abandoned, 50);
    let mut rig = Rig::new(&[OpenRule::BeyondChance]);
    assert_eq!([5000; 3].map(|gap| rig.wait(gap).call(dropped)), [Closed, Closed, Open]);
    rig.caller = SPARED;
    let gaps = [(); 8].map(|()| {
        let (gap, probe) = (rig.wait_out(), rig.admit().unwrap());
        rig.wait(50).record(probe, dropped);
        gap
    });
    assert!(gaps[7] > gaps[0], "{gaps:?}");
}

#[test]
fn a_hung_endpoint_is_probed_soonest_by_a_call_with_least_to_lose() {
    let mut rig = Rig::opened_by(failure(Fault::Hang, 15_000));
    let callers = [Caller::default(), SPARED, Caller { is_repeatable: false, ..SPARED }];
    let [alone, repeatable, unrepeatable] = callers.map(|caller| {
        rig.caller = caller;
        rig.blocked_for()
    });
    assert!(alone <= ms(1000));
    assert_eq!((repeatable, unrepeatable), (ms(15_000), ms(30_000)));
}
