use steadfast_core::GaveUp::*;
use steadfast_core::protocol::{Health, Plan, Routed, Schedule, Unsent, Verdict};
use steadfast_core::{Code, Error, OwnedOrigin, Report};

use super::Decision::{AwaitOthers, Finish};
use super::Destination::{After, Any, Untried};
use super::*;
use crate::policy::GrpcPolicy;
use crate::settings::RetrySettings;

const FAILED: Verdict = Verdict::new(Delivery::Failed, Health::Failure, Advice::Retry);
const UNAVAILABLE: u8 = 14;
const INTERNAL: u8 = 13;

/// The arguments of [`decide`]. Each method changes one thing.
#[derive(Clone)]
struct Case {
    evidence: Evidence,
    history: History,
    settings: RetrySettings,
    situation: Situation,
    plan: Option<Plan>,
    is_throttled: bool,
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The first attempt of a repeatable call, under the default settings. The least backoff is 250 ms.
fn case(verdict: Verdict) -> Case {
    let situation = Situation {
        now: Instant::now(),
        deadline: None,
        repeat: Repeat::Safe,
        is_replayable: true,
        others_in_flight: false,
        can_tie_key: true,
        has_paused: false,
        held_until: Ok(None),
        roll: 0.0,
    };
    let evidence = Evidence { verdict, error: None, code: None, below: None, routed: None, asked: None };
    let history = History { launched: 1, ..History::default() };
    Case { evidence, history, settings: RetrySettings::default(), situation, plan: None, is_throttled: false }
}

fn rejected(kind: ErrorKind, wait: Option<u64>) -> Case {
    let error = Error::rejected(kind, wait.map(ms));
    case(error.verdict()).with(|c| (c.evidence.error, c.evidence.below) = (Some(kind), Some(error.report())))
}

/// A call that is not marked repeatable, under a policy of three attempts that lists UNAVAILABLE.
fn grpc(verdict: Verdict, code: u8) -> Case {
    let schedule = Schedule::Retry { initial: ms(100), max: ms(300), multiplier: 2.0 };
    let mut case = case(verdict).repeat(Repeat::Unsafe);
    case.plan = Some(Plan { max_attempts: 3, schedule, codes: 1 << UNAVAILABLE });
    (case.evidence.code, case.evidence.verdict.code) = (Some(Code::Grpc(code)), Some(Code::Grpc(code)));
    case
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn repeat(self, repeat: Repeat) -> Self {
        self.with(|c| c.situation.repeat = repeat)
    }

    fn advice(self, advice: Advice) -> Self {
        self.with(|c| c.evidence.verdict.advice = advice)
    }

    fn hint(self, millis: u64) -> Self {
        self.with(|c| c.evidence.verdict.hint = Some(ms(millis)))
    }

    fn deadline(self, millis: u64) -> Self {
        self.with(|c| c.situation.deadline = Some(c.situation.now + ms(millis)))
    }

    fn roll(self, roll: f64) -> Self {
        self.with(|c| c.situation.roll = roll)
    }

    fn retries(self, count: u32) -> Self {
        self.with(|c| (c.history.retries, c.history.backoffs, c.history.launched) = (count, count, count + 1))
    }

    fn asked(self, asked: Asked) -> Self {
        self.with(|c| c.evidence.asked = Some(asked))
    }

    fn racing(self) -> Self {
        self.with(|c| c.situation.others_in_flight = true)
    }

    /// A layer below made two attempts, of which the first may have run.
    fn after_doubt_below(self) -> Self {
        let mut report = Report::default();
        (report.attempts, report.ambiguous) = (2, true);
        self.with(|c| c.evidence.below = Some(report))
    }

    fn given_up_below(self, why: GaveUp) -> Self {
        let mut report = Report::default();
        (report.attempts, report.gave_up) = (2, Some(why));
        self.with(|c| c.evidence.below = Some(report))
    }

    /// The attempt went to endpoint `a`, unless it was rejected, and `b` is free after `other_free_in`.
    fn routed(mut self, alternative: Alternative, other_free_in: u64) -> Self {
        self.evidence.routed = Some(Box::new(Routed {
            tried: Default::default(),
            endpoint: (!self.evidence.is_rejection()).then(|| OwnedOrigin::parse("a")),
            alternative,
            soonest_other: Some((OwnedOrigin::parse("b"), self.situation.now + ms(other_free_in))),
            shared_keys: false,
            shared_quota: false,
        }));
        self
    }

    fn sharing(self, change: impl FnOnce(&mut Routed)) -> Self {
        self.with(|c| change(c.evidence.routed.as_mut().unwrap()))
    }

    fn decide(&self) -> Decision {
        let Self { evidence, history, settings, situation, plan, is_throttled } = self;
        let grpc = plan.as_ref().map(|plan| GrpcPolicy { plan, is_throttled: *is_throttled, settings });
        decide(evidence, history, grpc.as_ref().map_or(settings, |grpc| grpc as &dyn Policy), situation)
    }

    fn retry(&self) -> Result<Retry, GaveUp> {
        match self.decide() {
            Decision::Retry(retry) => Ok(retry),
            Finish(Some(why)) => Err(why),
            other => panic!("neither retried nor gave up: {other:?}"),
        }
    }

    /// Milliseconds until the retry.
    fn wait(&self) -> Result<u128, GaveUp> {
        self.retry().map(|retry| (retry.at - self.situation.now).as_millis())
    }
}

#[track_caller]
fn assert_rows<T: PartialEq + std::fmt::Debug>(read: impl Fn(&Case) -> T, rows: &[(Case, T)]) {
    for (row, (case, expected)) in rows.iter().enumerate() {
        let (repeat, delivery) = (case.situation.repeat, case.evidence.verdict.delivery);
        assert_eq!(read(case), *expected, "row {row}: {repeat:?}, {delivery:?}");
    }
}

#[track_caller]
fn assert_waits(rows: &[(Case, Result<u128, GaveUp>)]) {
    assert_rows(Case::wait, rows);
}

#[test]
fn a_request_that_may_have_run_goes_again_only_if_it_is_repeatable() {
    let (free, tied, never) = (Ok(false), Ok(true), Err(NotRepeatable));
    for (repeat, plain, vouched) in [
        (Repeat::Safe, free, free),
        (Repeat::Keyed, tied, free),
        (Repeat::Unsafe, never, free),
        (Repeat::Forbidden, never, never),
    ] {
        for delivery in [Delivery::NotProcessed, Delivery::Failed, Delivery::Ambiguous, Delivery::Succeeded] {
            let vary = |case: Case| {
                let case = case.repeat(repeat).with(|c| c.evidence.verdict.delivery = delivery);
                // Only a classifier wants a success again, and its wish vouches for nothing.
                if delivery == Delivery::Succeeded { case.asked(Asked::Retry(None)) } else { case }
            };
            let (plain, vouched) =
                if delivery == Delivery::NotProcessed { (free, free) } else { (plain, vouched) };
            let throttled = if delivery == Delivery::Failed { vouched } else { plain };
            let resending = |verdict| case(verdict).with(|c| c.settings.resend_rate_limited = true);
            let rows = [
                (case(FAILED), plain),
                (case(FAILED).asked(Asked::Retry(None)), plain),
                (case(Verdict::RATE_LIMITED), plain),
                (resending(FAILED), plain),
                (resending(Verdict::RATE_LIMITED), throttled),
                (case(FAILED).advice(Advice::Authorised), vouched),
                (case(FAILED).advice(Advice::Authorised).after_doubt_below(), plain),
            ];
            let ties_key = |case: &Case| case.retry().map(|retry| retry.ties_key);
            assert_rows(ties_key, &rows.map(|(case, expected)| (vary(case), expected)));
        }
    }
}

#[test]
fn a_failure_that_may_pass_is_retried_with_backoff_until_the_retries_are_spent() {
    assert_eq!(case(Verdict::SUCCESS).decide(), Finish(None));
    let conflict = || case(FAILED).advice(Advice::RetryIfAmbiguous);
    assert_waits(&[
        (case(FAILED), Ok(250)),
        (case(FAILED).retries(2).roll(1.0), Ok(2000)),
        (case(FAILED).retries(3), Err(Exhausted)),
        (case(Verdict::UNREACHABLE).retries(3), Err(Exhausted)),
        (case(FAILED).deadline(251), Ok(250)),
        (case(FAILED).deadline(250), Err(Deadline)),
        (case(Verdict::DECLINED), Err(NotRetryable)),
        (case(FAILED).advice(Advice::Later), Err(NotRetryable)),
        (case(FAILED).advice(Advice::Refused), Err(ServerRefused)),
        (case(FAILED).with(|c| c.history.was_refused = true), Err(ServerRefused)),
        (conflict(), Err(NotRetryable)),
        (conflict().with(|c| c.history.is_ambiguous = true), Ok(250)),
        (case(Verdict::UNREACHABLE).with(|c| c.situation.is_replayable = false), Err(NotReplayable)),
        (case(FAILED).with(|c| c.situation.held_until = Err(ErrorKind::Stopped)), Err(Rejected)),
        (
            case(FAILED).deadline(900).with(|c| c.situation.held_until = Ok(c.situation.deadline)),
            Err(Deadline),
        ),
    ]);
}

#[test]
fn a_hint_is_waited_out_in_full_or_not_at_all() {
    let told = |millis| case(FAILED).hint(millis);
    let having_waited = |millis| told(millis).with(|c| c.history.waited = ms(50_000));
    assert_waits(&[
        (told(100), Ok(100)),
        (told(0), Ok(250)),
        (told(60_000), Ok(60_000)),
        (told(60_001).deadline(900_000), Err(HintTooLong)),
        (told(u64::MAX), Err(HintTooLong)),
        (told(90_000).with(|c| c.settings.cap_hints = true), Ok(8000)),
        (told(100).with(|c| c.history.not_before = Some(c.situation.now + ms(700))), Ok(700)),
        // With no deadline, `max_hint` bounds all of a call's waits together.
        (having_waited(10_000), Ok(10_000)),
        (having_waited(10_001), Err(HintTooLong)),
        (having_waited(10_001).deadline(20_000), Ok(10_001)),
        (told(2000).deadline(2000), Err(Deadline)),
        // Jitter only lengthens the wait, and never costs the call its retry.
        (told(2000).roll(1.0), Ok(2100)),
        (told(2000).roll(1.0).deadline(2001), Ok(2000)),
        (told(60_000).roll(1.0), Ok(60_000)),
        (told(2000).roll(1.0).with(|c| c.situation.has_paused = true), Ok(2000)),
    ]);
    assert_eq!([0, 1].map(|millis| told(millis).retry().unwrap().is_hinted), [false, true]);
}

#[test]
fn a_classifier_chooses_whether_and_when_but_within_the_limits() {
    let after = |millis| Asked::Retry(Some(ms(millis)));
    assert_eq!(case(Verdict::SUCCESS).asked(Asked::Finish(NotRetryable)).decide(), Finish(None));
    assert_waits(&[
        (case(FAILED).asked(Asked::Finish(Rejected)), Err(Rejected)),
        (case(Verdict::DECLINED).asked(Asked::Retry(None)), Ok(250)),
        (case(Verdict::SUCCESS).asked(after(40)), Ok(40)),
        (case(FAILED).asked(after(40)).routed(Alternative::Healthy, 0), Ok(40)),
        (case(FAILED).asked(after(40)).hint(900), Ok(900)),
        (case(FAILED).asked(after(40)).retries(3), Err(Exhausted)),
        (case(FAILED).asked(after(40)).deadline(40), Err(Deadline)),
        (case(FAILED).asked(Asked::Backoff(ms(700))), Ok(700)),
        // The pause does the waiting, so that a resume can cut it short.
        (case(FAILED).asked(Asked::Backoff(ms(700))).with(|c| c.situation.has_paused = true), Ok(0)),
    ]);
}

#[test]
fn an_answer_ends_a_race_and_a_failure_does_not() {
    let rows = [
        (case(Verdict::SUCCESS), Finish(None)),
        (case(Verdict::DECLINED), Finish(Some(NotRetryable))),
        (case(FAILED).asked(Asked::Finish(Rejected)), Finish(Some(Rejected))),
        (case(FAILED).retries(3), AwaitOthers),
        (case(FAILED).advice(Advice::Refused), AwaitOthers),
        (case(FAILED).given_up_below(Exhausted), AwaitOthers),
        (case(Verdict::DECLINED).advice(Advice::RetryIfAmbiguous), AwaitOthers),
        (case(Verdict::SUCCESS).asked(Asked::Retry(None)), AwaitOthers),
        (rejected(ErrorKind::CircuitOpen, Some(900)), AwaitOthers),
        (grpc(FAILED, UNAVAILABLE), AwaitOthers),
        (grpc(FAILED, INTERNAL), Finish(Some(NotRetryable))),
    ];
    assert_rows(Case::decide, &rows.map(|(case, decision)| (case.racing(), decision)));
}

#[test]
fn stacked_retry_layers_do_not_multiply_their_attempts() {
    assert_waits(&[
        (case(FAILED).given_up_below(Exhausted), Err(Exhausted)),
        (case(FAILED).given_up_below(Budget).asked(Asked::Retry(None)), Err(Budget)),
        (case(FAILED).given_up_below(Exhausted).routed(Alternative::Healthy, 0), Err(Exhausted)),
        (case(FAILED).given_up_below(NotRetryable), Ok(250)),
    ]);
}

#[test]
fn an_open_breaker_fails_a_new_call_and_delays_one_that_is_retrying() {
    let open = |wait| rejected(ErrorKind::CircuitOpen, wait);
    assert_waits(&[
        (open(Some(900)), Err(Rejected)),
        (open(Some(900)).retries(1), Ok(900)),
        (open(Some(100)).retries(1), Ok(500)),
        (open(Some(900)).retries(3), Err(Rejected)),
        (open(Some(900)).retries(1).deadline(900), Err(Rejected)),
        (open(None).retries(1), Err(Rejected)),
        (open(Some(900)).routed(Alternative::Healthy, 0), Ok(0)),
        (rejected(ErrorKind::Aborted, None).retries(1), Err(Rejected)),
    ]);
}

#[test]
fn a_retry_moves_to_another_endpoint_unless_a_key_or_a_shared_quota_holds_it() {
    let at = |name| After(OwnedOrigin::parse(name));
    let spare = |verdict| case(verdict).routed(Alternative::Healthy, 0);
    let keyed = |verdict| spare(verdict).repeat(Repeat::Keyed);
    let all_tried = |other_free_in| case(FAILED).routed(Alternative::None, other_free_in);
    let untiable = |case: Case| case.with(|c| c.situation.can_tie_key = false);
    let rows = [
        (spare(FAILED), Ok((Untried, 0, false))),
        (spare(FAILED).retries(3), Err(Exhausted)),
        (spare(Verdict::BROKEN).repeat(Repeat::Unsafe), Err(NotRepeatable)),
        (spare(Verdict::RATE_LIMITED).hint(90_000), Ok((Untried, 0, false))),
        (spare(Verdict::RATE_LIMITED).hint(900).sharing(|r| r.shared_quota = true), Ok((Any, 900, false))),
        (spare(Verdict::RATE_LIMITED).sharing(|r| r.shared_quota = true), Ok((Any, 250, false))),
        (spare(FAILED).hint(900).sharing(|r| r.shared_quota = true), Ok((Untried, 0, false))),
        (all_tried(0).hint(900), Ok((Any, 250, false))),
        (all_tried(600).hint(900), Ok((at("b"), 600, false))),
        (all_tried(2000).hint(900), Ok((at("a"), 900, false))),
        (keyed(Verdict::UNREACHABLE), Ok((Untried, 0, false))),
        (keyed(Verdict::UNREACHABLE).with(|c| c.history.is_key_tied = true), Ok((Any, 250, false))),
        (keyed(Verdict::BROKEN), Ok((Any, 250, true))),
        (keyed(FAILED).hint(900), Ok((at("a"), 900, true))),
        (keyed(Verdict::BROKEN).sharing(|r| r.shared_keys = true), Ok((Untried, 0, true))),
        (untiable(keyed(Verdict::BROKEN)), Err(NotRepeatable)),
        (untiable(keyed(Verdict::BROKEN)).sharing(|r| r.shared_keys = true), Ok((Untried, 0, true))),
    ];
    assert_rows(
        |case| case.retry().and_then(|retry| Ok((retry.destination, case.wait()?, retry.ties_key))),
        &rows,
    );
}

#[test]
fn only_a_retry_that_could_add_to_an_overload_costs_a_token() {
    let timed_out = |verdict| case(verdict).with(|c| c.evidence.error = Some(ErrorKind::Timeout));
    let throttled = |verdict| grpc(verdict, UNAVAILABLE).with(|c| c.is_throttled = true);
    let rows = [
        (case(FAILED).hint(900), false),
        (case(Verdict::RATE_LIMITED), false),
        (case(Verdict::RATE_LIMITED).hint(900).with(|c| c.situation.has_paused = true), true),
        (case(FAILED).asked(Asked::Retry(None)), false),
        (case(FAILED).asked(Asked::Backoff(ms(700))), true),
        (case(FAILED).routed(Alternative::Healthy, 0), true),
        (case(FAILED).routed(Alternative::Healthy, 0).repeat(Repeat::Keyed), false),
        (case(FAILED).routed(Alternative::Shaky, 0), false),
        (case(Verdict::RATE_LIMITED).routed(Alternative::Shaky, 0), true),
        (timed_out(Verdict::HELD_BACK), true),
        (timed_out(Verdict::UNREACHABLE), false),
        (grpc(FAILED, UNAVAILABLE), false),
        (throttled(FAILED), true),
        (throttled(Verdict::UNREACHABLE), false),
    ];
    assert_rows(|case| case.retry().unwrap().is_free, &rows);
    assert!(rows.iter().all(|(case, _)| case.retry().unwrap().is_counted));
}

#[test]
fn waiting_for_paused_endpoints_is_free_and_the_first_time_is_no_retry() {
    let paused = rejected(ErrorKind::Paused, Some(900)).routed(Alternative::None, 900);
    let Retry { destination, is_free, is_counted, .. } = paused.retry().unwrap();
    assert_eq!((destination, is_free, is_counted), (After(OwnedOrigin::parse("b")), true, false));
    let spent = paused.retries(3);
    assert_waits(&[
        (spent.clone(), Ok(900)),
        (spent.with(|c| c.history.met_paused_endpoints = true), Err(Rejected)),
    ]);
}

#[test]
fn a_grpc_policy_retries_its_listed_codes_on_its_own_schedule() {
    let listed = || grpc(Verdict::BROKEN, UNAVAILABLE).roll(0.5);
    let refused = |code| {
        grpc(Verdict::UNREACHABLE, code).with(|c| c.evidence.verdict.unsent = Some(Unsent::TurnedAway))
    };
    assert_waits(&[
        (listed(), Ok(100)),
        (listed().roll(0.0), Ok(80)),
        (listed().roll(1.0), Ok(120)),
        (listed().retries(1), Ok(200)),
        (listed().with(|c| c.history.backoffs = 9), Ok(300)),
        (listed().retries(2), Err(Exhausted)),
        (listed().retries(2).with(|c| c.history.transparent = 1), Ok(300)),
        (listed().with(|c| c.settings.policy.max_retries = 0), Ok(100)),
        (listed().routed(Alternative::Healthy, 0), Ok(100)),
        (listed().repeat(Repeat::Forbidden), Err(NotRepeatable)),
        (grpc(Verdict::DECLINED, UNAVAILABLE), Ok(80)),
        (grpc(FAILED, INTERNAL).repeat(Repeat::Safe), Err(NotRetryable)),
        // Pushback is exact.
        (listed().hint(2000), Ok(2000)),
        (listed().hint(0), Ok(0)),
        (listed().advice(Advice::Refused), Err(ServerRefused)),
        // What never reached the server goes again whatever the list, but a refused stream only once.
        (grpc(Verdict::UNREACHABLE, INTERNAL), Ok(250)),
        (
            grpc(Verdict::UNREACHABLE, INTERNAL).retries(3).with(|c| c.history.transparent = 3),
            Err(NotRetryable),
        ),
        (refused(INTERNAL), Ok(0)),
        (refused(INTERNAL).with(|c| c.history.was_turned_away = true), Err(NotRetryable)),
        (refused(UNAVAILABLE).with(|c| c.history.was_turned_away = true), Ok(80)),
    ]);
}
