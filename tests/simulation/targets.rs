//! What the defaults must achieve in each scenario.
//!
//! On one seed, some make fewer calls than the benchmarks do, to stay quick in a debug build.

use std::time::Duration;

use steadfast_test::Reply;

use crate::lab::{Ending, Lab, Shape};
use crate::seeds::{OURS, check, runs, runs_on, seeds, sized};
use crate::{ours, scenarios};

const NEVER: f64 = f64::INFINITY;
const STRATEGIES: [(&str, Shape); 2] = [("round-robin", Shape::Failover), ("by priority", Shape::Standby)];

#[test]
fn no_payment_runs_twice_or_is_misreported() {
    let runs = runs("payments", |lab| scenarios::payments(lab, sized(10_000, 100_000)).unwrap());
    check([
        runs.worst("ran twice", |it| it.ran_twice as f64, ..=0.0),
        runs.worst("misreported", |it| it.misreported as f64, ..=0.0),
        runs.worst("not retried", |it| it.not_retried as f64, ..=0.0),
    ]);
}

#[test]
fn a_flaky_server_costs_few_failures_and_few_attempts() {
    let runs = runs("flaky", |lab| scenarios::flaky(lab, 0.1, 200.0, sized(20_000, 100_000)).unwrap());
    check([
        runs.worst("succeed", |it| it.share(Ending::Succeeded), 0.9998..),
        runs.worst("attempts per call", |it| it.attempts_per_call(), ..=1.12),
    ]);
}

#[test]
fn nearly_every_call_gets_through_a_brownout_at_any_rate() {
    check(scenarios::BROWNOUTS.into_iter().flat_map(|(rate, calls)| {
        let calls = sized(calls / 2, calls);
        let runs =
            runs(format!("brownout at {rate}/s"), |lab| scenarios::flaky(lab, 0.3, rate, calls).unwrap());
        [
            runs.worst("shed", |it| it.share(Ending::Shed), ..0.01),
            runs.worst("succeed", |it| it.share(Ending::Succeeded), 0.985..),
        ]
    }));
}

#[test]
fn a_server_that_is_down_is_left_alone() {
    check([(Shape::Whole, 0.01), (Shape::RetryAlone, 1.02)].map(|(shape, most)| {
        let runs =
            runs(format!("outage, {shape:?}"), |lab| scenarios::outage(lab, shape, 200.0, 0.0).unwrap().load);
        runs.worst("attempts per call", |load| *load, ..=most)
    }));
}

/// Recovery hangs on the breaker's jitter, so this trades the rate of calls for more seeds. The mean is
/// taken over all of them.
#[test]
fn service_resumes_soon_after_an_outage() {
    let count = 25 * seeds();
    let runs = runs_on([OURS.seed], format!("outage, over {count} seeds"), |lab| {
        scenarios::recovery(lab, 10.0, 6.0, count).unwrap_or((NEVER, NEVER))
    });
    check([runs.worst("mean recovery", |it| it.0, ..=2.0), runs.worst("worst recovery", |it| it.1, ..=5.0)]);
}

#[test]
fn a_slow_clients_breaker_opens_too() {
    let runs = runs_on(0..10 * seeds(), "slow client", scenarios::slow_client);
    check([
        runs.worst("failed calls", |it| it.as_ref().map_or(NEVER, |it| it.failed_calls as f64), ..=5.0),
        runs.highest("attempts", |it| it.as_ref().map_or(NEVER, |it| it.attempts as f64)),
    ]);
}

#[test]
fn a_hang_opens_the_breaker_whichever_side_the_timeout_is_on() {
    check([Shape::TimeoutInsideBreaker, Shape::TimeoutOutsideBreaker].map(|shape| {
        let runs = runs(format!("hang, {shape:?}"), |lab| scenarios::hang(lab, shape));
        runs.worst("opens after", |it| it.unwrap_or(NEVER), ..2.0)
    }));
}

#[test]
fn an_overloaded_server_recovers_where_plain_retries_keep_it_down() {
    let recovery =
        |lab: Lab<'_>| scenarios::metastable(lab, sized(21.0, 100.0)).unwrap().recovery.unwrap_or(NEVER);
    let control = runs("metastable, plain retries", |lab| recovery(Lab { build: &ours::unbudgeted, ..lab }));
    check([
        runs("metastable", recovery).worst("recovery", |it| *it, ..=10.0),
        control.worst("recovery", |it| *it, NEVER..),
    ]);
}

/// The control stands in for the peers, which also leave each call to find the limit for itself.
#[test]
fn a_rate_limit_is_used_in_full_and_seldom_hit() {
    let run = |lab: Lab<'_>| scenarios::rate_limit(lab, Duration::from_millis(20)).unwrap();
    let runs = runs("rate limit", |lab| (run(lab), run(Lab { build: &ours::unshared, ..lab }).throttled));
    check([
        runs.worst("succeed", |(it, _)| it.record.share(Ending::Succeeded), 1.0..),
        runs.worst("sent in a pause", |(it, _)| it.sent_in_pause as f64, ..=0.0),
        runs.worst("time over the least", |(it, _)| it.slowdown, ..=1.15),
        runs.worst("429s over the control's", |(it, apart)| it.throttled as f64 / *apart as f64, ..=0.5),
    ]);
}

/// One for the 429 to come back, and one for the call that goes first when the pause ends.
#[test]
fn a_pause_costs_about_two_round_trips_more_than_the_server_asked() {
    check([1, 50, 200].map(Duration::from_millis).into_iter().flat_map(|latency| {
        let runs =
            runs(format!("rate limit at {latency:?}"), |lab| scenarios::rate_limit(lab, latency).unwrap());
        [
            runs.worst("succeed", |it| it.record.share(Ending::Succeeded), 1.0..),
            runs.worst("sent in a pause", |it| it.sent_in_pause as f64, ..=0.0),
            runs.worst("time over the least", |it| it.slowdown, ..=1.0 + 2.5 * latency.as_secs_f64()),
        ]
    }));
}

#[test]
fn no_caller_notices_a_bad_endpoint_and_it_gets_little_traffic() {
    check([("refusing", Reply::refused()), ("hanging", Reply::stall())].into_iter().flat_map(
        |(name, fault)| {
            let runs =
                runs(format!("failover, {name}"), |lab| scenarios::failover(lab, fault.clone()).unwrap());
            [
                runs.worst("errors", |it| it.errors as f64, ..=0.0),
                runs.worst("attempts to it", |it| it.wasted, ..0.01),
            ]
        },
    ));
}

#[test]
fn hedging_cuts_the_tail_cheaply() {
    let runs =
        runs("tail", |lab| [Shape::Whole, Shape::Hedged].map(|shape| scenarios::tail(lab, shape).unwrap()));
    check([
        runs.worst("p99.9 unhedged over hedged", |[plain, hedged]| plain.p999 / hedged.p999, 10.0..),
        runs.worst("attempts per call", |[_, hedged]| hedged.attempts_per_call, ..=1.05),
    ]);
}

#[test]
fn poison_items_cost_no_healthy_item() {
    check(scenarios::breakages().map(|(name, fault)| {
        let runs =
            runs(format!("poison items, {name}"), |lab| scenarios::poison_items(lab, fault.clone()).unwrap());
        runs.worst("healthy items that fail", |failed| *failed as f64, ..=0.0)
    }));
}

#[test]
fn a_broken_route_costs_almost_no_healthy_call() {
    let mut figures = Vec::new();
    for (name, fault) in scenarios::breakages() {
        for rate in scenarios::BROKEN_ROUTE_RATES {
            let runs = runs(format!("broken route, {name} at {rate}/s"), |lab| {
                scenarios::broken_route(lab, fault.clone(), rate, sized(2500, 10_000)).unwrap()
            });
            figures.push(runs.worst("healthy calls that fail", |it| it.healthy_failed, ..0.001));
            figures.push(runs.highest("attempts per broken call", |it| it.load));
        }
    }
    check(figures);
}

#[test]
fn a_frozen_endpoint_costs_few_posts_and_little_throughput() {
    check(sized(&STRATEGIES[1..], &STRATEGIES).iter().flat_map(|&(name, shape)| {
        let runs =
            runs(format!("frozen endpoint, {name}"), |lab| scenarios::frozen_endpoint(lab, shape).unwrap());
        [
            runs.worst("throughput", |it| it.throughput, 0.75..),
            runs.worst("calls lost", |it| it.lost as f64, ..=16.0),
            runs.worst("POSTs sent twice", |it| it.resent as f64, ..=0.0),
        ]
    }));
}

/// The slowest call has one answer from each endpoint, of 10 ms, and no wait in between.
#[test]
fn a_throttled_endpoint_costs_no_call_and_no_wait() {
    let mut figures = Vec::new();
    for (name, shape) in STRATEGIES {
        for hint in [None, Some(600)] {
            let runs = runs(format!("throttled endpoint, {name}, hint {hint:?}"), |lab| {
                scenarios::throttled_endpoint(lab, shape, hint).unwrap()
            });
            figures.push(runs.worst("succeed", |it| it.served, 1.0..));
            figures.push(runs.worst("slowest call", |it| it.slowest, ..0.025));
        }
    }
    check(figures);
}

#[test]
fn a_server_that_sheds_its_excess_gets_few_retries() {
    check(scenarios::OVERLOADS.into_iter().flat_map(|overload| {
        let runs = runs(format!("shedding at {overload}x"), |lab| {
            scenarios::shedding(lab, overload, sized(60.0, 120.0)).unwrap()
        });
        [
            runs.worst("attempts per call", |it| it.attempts_per_call, ..=1.35),
            runs.lowest("goodput", |it| it.goodput),
        ]
    }));
}
