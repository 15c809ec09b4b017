//! What the defaults must achieve in each scenario.
//!
//! Some make fewer calls than the benchmarks do, to stay quick in a debug build.

use std::time::Duration;

use steadfast_test::Reply;

use crate::lab::{Ending, Lab, Shape};
use crate::{ours, scenarios};

const OURS: Lab<'_> = Lab { build: &ours::defaults, on_tick: || (), seed: 1 };

#[test]
fn no_payment_runs_twice_or_is_misreported() {
    let payments = scenarios::payments(OURS, 10_000).unwrap();
    assert_eq!((payments.ran_twice, payments.misreported, payments.not_retried), (0, 0, 0));
}

#[test]
fn a_flaky_server_costs_few_failures_and_few_attempts() {
    let record = scenarios::flaky(OURS, 0.1, 200.0, 20_000).unwrap();
    let (succeeded, attempts) = (record.share(Ending::Succeeded), record.attempts_per_call());
    assert!(succeeded >= 0.9998 && attempts <= 1.12, "{succeeded} with {attempts}");
}

#[test]
fn a_brownout_does_not_trip_the_breaker_at_any_rate() {
    for (rate, calls) in scenarios::BROWNOUTS {
        let shed = scenarios::flaky(OURS, 0.3, rate, calls / 4).unwrap().share(Ending::Shed);
        assert!(shed < 0.01, "{shed} at {rate} a second");
    }
}

#[test]
fn a_server_that_is_down_is_left_alone() {
    for (shape, most) in [(Shape::Whole, 0.01), (Shape::RetryAlone, 1.02)] {
        let load = scenarios::outage(OURS, shape, 200.0, 0.0).unwrap().load;
        assert!(load <= most, "{load} for {shape:?}");
    }
}

/// Recovery hangs on the breaker's jitter, so this trades the rate of calls for more seeds.
#[test]
fn service_resumes_soon_after_an_outage() {
    let (mean, worst) = scenarios::recovery(OURS, 10.0, 6.0, 25).unwrap();
    assert!(mean <= 2.0 && worst <= 5.0, "{mean} s on average, {worst} s at worst");
}

#[test]
fn a_slow_clients_breaker_opens_too() {
    for seed in 0..10 {
        let attempts = scenarios::slow_client(Lab { seed, ..OURS }).unwrap();
        assert!(attempts <= 8, "{attempts} with seed {seed}");
    }
}

#[test]
fn a_hang_opens_the_breaker_whichever_side_the_timeout_is_on() {
    for shape in [Shape::TimeoutInsideBreaker, Shape::TimeoutOutsideBreaker] {
        assert!(scenarios::hang(OURS, shape).unwrap() < 2.0, "{shape:?}");
    }
}

#[test]
fn an_overloaded_server_recovers_where_plain_retries_keep_it_down() {
    let recovery = scenarios::metastable(OURS, 21.0).unwrap().recovery;
    assert!(recovery.is_some_and(|seconds| seconds <= 10.0), "{recovery:?}");
    assert_eq!(scenarios::metastable(Lab { build: &ours::unbudgeted, ..OURS }, 21.0).unwrap().recovery, None);
}

/// The control stands in for the peers, which also leave each call to find the limit for itself.
#[test]
fn a_rate_limit_is_used_in_full_and_seldom_hit() {
    let latency = Duration::from_millis(20);
    let shared = scenarios::rate_limit(OURS, latency).unwrap();
    let apart = scenarios::rate_limit(Lab { build: &ours::unshared, ..OURS }, latency).unwrap();
    assert_eq!((shared.record.share(Ending::Succeeded), shared.sent_in_pause), (1.0, 0));
    assert!(shared.slowdown <= 1.15, "{}", shared.slowdown);
    assert!(shared.throttled * 2 <= apart.throttled, "{} against {}", shared.throttled, apart.throttled);
}

/// One for the 429 to come back, and one for the call that goes first when the pause ends.
#[test]
fn a_pause_costs_about_two_round_trips_more_than_the_server_asked() {
    for latency in [1, 50, 200].map(Duration::from_millis) {
        let it = scenarios::rate_limit(OURS, latency).unwrap();
        assert_eq!((it.record.share(Ending::Succeeded), it.sent_in_pause), (1.0, 0), "{latency:?}");
        assert!(it.slowdown <= 1.0 + 2.5 * latency.as_secs_f64(), "{} at {latency:?}", it.slowdown);
    }
}

#[test]
fn no_caller_notices_a_bad_endpoint_and_it_gets_little_traffic() {
    for fault in [Reply::refused(), Reply::stall()] {
        let failover = scenarios::failover(OURS, fault).unwrap();
        assert!(failover.errors == 0 && failover.wasted < 0.01, "{}, {}", failover.errors, failover.wasted);
    }
}

#[test]
fn hedging_cuts_the_tail_cheaply() {
    let [plain, hedged] = [Shape::Whole, Shape::Hedged].map(|shape| scenarios::tail(OURS, shape).unwrap());
    assert!(hedged.p999 * 10.0 <= plain.p999, "{} against {}", hedged.p999, plain.p999);
    assert!(hedged.attempts_per_call <= 1.05, "{}", hedged.attempts_per_call);
}
