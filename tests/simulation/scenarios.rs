//! The scenarios, and what is measured in each. Each gives `None` if the contender lacks the layers.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadfast_test::Reply;

use super::lab::{Arrival, Call, Dice, Ending, Lab, Load, Plan, Record, Shape};

const LATENCY: Duration = Duration::from_millis(10);
const SHORT_LIMIT: Option<Duration> = Some(Duration::from_secs(1));

fn answer(well: bool) -> Reply {
    Reply::status(if well { 200 } else { 503 }).delay(LATENCY)
}

fn random(per_second: f64, seconds: f64) -> Plan {
    Plan::new(Load::Random { per_second, calls: (per_second * seconds) as usize })
}

pub struct Payments {
    pub ran_twice: usize,
    /// They ran, and the caller was told that they did not.
    pub misreported: usize,
    /// Refused on their first attempt, and not tried again.
    pub not_retried: usize,
}

/// Unkeyed POSTs at 1,000 a second: 3% refused, 2% reset unread, 2% run with the reply lost.
pub fn payments(lab: Lab<'_>, calls: usize) -> Option<Payments> {
    let plan = Plan { method: http::Method::POST, ..Plan::new(Load::Random { per_second: 1000.0, calls }) };
    let refusals = Arc::new(Mutex::new(Vec::new()));
    let noted = refusals.clone();
    let record = lab.run(plan, move |Arrival { roll, .. }| {
        noted.lock().unwrap().push(roll < 0.03);
        match roll {
            ..0.03 => Reply::refused(),
            ..0.05 => Reply::hang_up(),
            ..0.07 => Reply::lost(),
            _ => Reply::ok(),
        }
        .delay(LATENCY)
    })?;
    let (mut runs, mut refused) = (vec![0; calls], vec![Vec::new(); calls]);
    for (attempt, refusal) in record.attempts.iter().zip(refusals.lock().unwrap().iter()) {
        runs[attempt.call] += usize::from(attempt.ran);
        refused[attempt.call].push(*refusal);
    }
    let denied = |ending| matches!(ending, Ending::Failed | Ending::Shed);
    Some(Payments {
        ran_twice: runs.iter().filter(|runs| **runs > 1).count(),
        misreported: record
            .calls
            .iter()
            .zip(&runs)
            .filter(|(call, runs)| **runs > 0 && denied(call.ending))
            .count(),
        not_retried: refused.iter().filter(|attempts| **attempts == [true]).count(),
    })
}

/// A share of attempts fail at random.
pub fn flaky(lab: Lab<'_>, failing: f64, per_second: f64, calls: usize) -> Option<Record> {
    lab.run(Plan::new(Load::Random { per_second, calls }), move |it| answer(it.roll >= failing))
}

/// The rates of the brownout, each with enough calls to show a share of 1%.
pub const BROWNOUTS: [(f64, usize); 4] = [(1.0, 5000), (5.0, 5000), (50.0, 5000), (1000.0, 20_000)];

pub const OUTAGE: Range<f64> = 5.0..65.0;

pub struct Outage {
    /// Attempts that reached the server while it was down, for each call begun meanwhile.
    pub load: f64,
    /// Seconds from its end until a call has succeeded and no more fail.
    pub recovery: Option<f64>,
    #[allow(dead_code, reason = "only the benchmarks draw it")]
    pub record: Record,
}

/// Every attempt gets a 503 for a minute. The run goes on for `after` seconds more.
pub fn outage(lab: Lab<'_>, shape: Shape, per_second: f64, after: f64) -> Option<Outage> {
    let load = Load::Even { per_second, calls: (per_second * (OUTAGE.end + after)) as usize };
    let record = lab.run(Plan { shape, ..Plan::new(load) }, |it| answer(!OUTAGE.contains(&it.now)))?;
    let attempts = record.attempts.iter().filter(|attempt| OUTAGE.contains(&attempt.at)).count();
    let calls = record.calls.iter().filter(|call| OUTAGE.contains(&call.began)).count();
    let failures = record.calls.iter().filter(|call| call.ending != Ending::Succeeded).map(|call| call.ended);
    let recovery =
        record.first(Ending::Succeeded, OUTAGE.end).map(|at| failures.fold(at, f64::max) - OUTAGE.end);
    Some(Outage { load: attempts as f64 / calls as f64, recovery, record })
}

/// The mean and the worst recovery from the outage, over this many seeds.
pub fn recovery(lab: Lab<'_>, per_second: f64, after: f64, seeds: u64) -> Option<(f64, f64)> {
    let once = |seed| outage(Lab { seed: lab.seed + seed, ..lab }, Shape::Whole, per_second, after)?.recovery;
    let times = (0..seeds).map(once).collect::<Option<Vec<_>>>()?;
    Some((times.iter().sum::<f64>() / seeds as f64, times.into_iter().fold(0.0, f64::max)))
}

/// What it took for the breaker to shed a call.
pub struct SlowClient {
    pub failed_calls: usize,
    pub attempts: usize,
}

/// Five minutes of outage at one call in 2 s.
pub fn slow_client(lab: Lab<'_>) -> Option<SlowClient> {
    let record = lab.run(Plan::new(Load::Even { per_second: 0.5, calls: 150 }), |_| answer(false))?;
    let opened = record.first(Ending::Shed, 0.0)?;
    Some(SlowClient {
        failed_calls: record.calls.iter().filter(|call| call.ended < opened).count(),
        attempts: record.attempts.iter().filter(|attempt| attempt.at < opened).count(),
    })
}

/// Nothing answers, at 50 calls a second with a 1 s timeout: when the breaker first sheds a call.
pub fn hang(lab: Lab<'_>, shape: Shape) -> Option<f64> {
    let plan = Plan { shape, attempt_limit: SHORT_LIMIT, ..random(50.0, 60.0) };
    lab.run(plan, |_| Reply::stall())?.first(Ending::Shed, 0.0)
}

pub const STALL: Range<f64> = 10.0..20.0;

pub struct Metastable {
    /// Seconds from the stall's end until, in every second that follows, 95% of calls succeed.
    pub recovery: Option<f64>,
    #[allow(dead_code, reason = "only the benchmarks draw it")]
    pub record: Record,
}

/// A server that does 300 a second gets 280, and stalls for 10 s. Its queue has no bound, and it
/// serves requests whose callers have gone. The run goes on for about `after` seconds more.
pub fn metastable(lab: Lab<'_>, after: f64) -> Option<Metastable> {
    let mut free_at = 0.0_f64;
    let plan = Plan { attempt_limit: SHORT_LIMIT, ..random(280.0, STALL.end + after) };
    let record = lab.run(plan, move |Arrival { now, .. }| {
        let begins = free_at.max(now);
        free_at = if STALL.contains(&begins) { STALL.end } else { begins } + 1.0 / 300.0;
        Reply::ok().delay(Duration::from_secs_f64(free_at - now))
    })?;
    let seconds: Vec<_> = record.calls.chunk_by(|a, b| a.began.floor() == b.began.floor()).collect();
    let is_bad = |calls: &[Call]| {
        calls.iter().filter(|call| call.ending == Ending::Succeeded).count() * 100 < calls.len() * 95
    };
    let good_from = seconds.iter().rposition(|calls| is_bad(calls)).map_or(0, |last| last + 1);
    // Good seconds at the very end may only mean that the load has stopped.
    let recovery = (good_from + 10 < seconds.len()).then(|| (good_from as f64 - STALL.end).max(0.0));
    Some(Metastable { recovery, record })
}

pub struct RateLimit {
    /// The time taken over the least that the limit allows.
    pub slowdown: f64,
    pub throttled: usize,
    /// Attempts sent after a 429 had come back and before its `Retry-After` was over.
    pub sent_in_pause: usize,
    pub record: Record,
}

/// 200 workers make 5,000 calls to a server that takes 100 in each second of its clock.
pub fn rate_limit(lab: Lab<'_>, latency: Duration) -> Option<RateLimit> {
    const CALLS: usize = 5000;
    const QUOTA: usize = 100;
    let (mut window, mut taken) = (0.0, 0);
    let plan = Plan::new(Load::Workers { workers: 200, calls: CALLS, until: None });
    let record = lab.run(plan, move |Arrival { now, .. }| {
        (window, taken) = (now.floor(), if now.floor() == window { taken + 1 } else { 1 });
        // The header counts whole seconds, so what is left of the window always rounds up to one.
        if taken <= QUOTA { Reply::ok() } else { Reply::status(429).header("retry-after", 1) }.delay(latency)
    })?;
    let latency = latency.as_secs_f64();
    let told: Vec<_> = record.attempts.iter().filter(|it| !it.ran).map(|it| it.at + latency).collect();
    // Half a millisecond either side leaves out what happens in the same tick of the clock.
    let in_pause = |at: f64| {
        told[..told.partition_point(|told| *told < at - 5e-4)]
            .last()
            .is_some_and(|told| at < told + 1.0 - 5e-4)
    };
    let took = record.calls.iter().map(|call| call.ended).fold(0.0, f64::max);
    Some(RateLimit {
        slowdown: took / ((CALLS / QUOTA - 1) as f64 + latency),
        throttled: told.len(),
        sent_in_pause: record.attempts.iter().filter(|attempt| in_pause(attempt.at)).count(),
        record,
    })
}

pub struct Failover {
    pub errors: usize,
    /// The share of attempts that go to the bad endpoint, from 30 s on.
    pub wasted: f64,
}

/// The first of three endpoints gives `fault` for a minute, at 200 calls a second.
pub fn failover(lab: Lab<'_>, fault: Reply) -> Option<Failover> {
    let plan = Plan { shape: Shape::Failover, servers: 3, ..random(200.0, 60.0) };
    let record = lab.run(plan, move |it| if it.server == 0 { fault.clone() } else { answer(true) })?;
    let late: Vec<_> = record.attempts.iter().filter(|attempt| attempt.at >= 30.0).collect();
    Some(Failover {
        errors: record.calls.iter().filter(|call| call.ending != Ending::Succeeded).count(),
        wasted: late.iter().filter(|attempt| attempt.server == 0).count() as f64 / late.len() as f64,
    })
}

pub struct Tail {
    /// In seconds.
    pub p999: f64,
    pub attempts_per_call: f64,
}

/// Replies take 8 to 12 ms, and 1% take a hundred times that; 20,000 calls at 200 a second.
pub fn tail(lab: Lab<'_>, shape: Shape) -> Option<Tail> {
    let record = lab.run(Plan { shape, ..random(200.0, 100.0) }, |Arrival { roll, .. }| {
        let usual = LATENCY.mul_f64(0.8 + 0.4 * (roll * 100.0).fract());
        Reply::ok().delay(if roll < 0.01 { usual * 100 } else { usual })
    })?;
    let took =
        |call: &Call| if call.ending == Ending::Succeeded { call.ended - call.began } else { f64::INFINITY };
    let mut times: Vec<_> = record.calls.iter().map(took).collect();
    times.sort_by(f64::total_cmp);
    Some(Tail { p999: times[times.len() * 999 / 1000], attempts_per_call: record.attempts_per_call() })
}

/// The ways in which an item or a route is broken.
pub fn breakages() -> [(&'static str, Reply); 2] {
    [("500s", Reply::status(500).delay(LATENCY)), ("hangs", Reply::stall())]
}

/// A loop over 2,000 items, of which three in a row always give `fault`: the healthy items that fail.
pub fn poison_items(lab: Lab<'_>, fault: Reply) -> Option<usize> {
    const POISON: Range<usize> = 100..103;
    let load = Load::Workers { workers: 1, calls: 2000, until: None };
    let plan = Plan { path: Arc::new(|item| format!("/items/{item}")), ..Plan::new(load) };
    let record =
        lab.run(plan, move |it| if POISON.contains(&it.call) { fault.clone() } else { answer(true) })?;
    Some(record.calls.len() - POISON.len() - record.count(Ending::Succeeded))
}

/// The rates at which a broken route is tried, in calls a second.
pub const BROKEN_ROUTE_RATES: [f64; 3] = [1.0, 5.0, 50.0];

pub struct BrokenRoute {
    /// The share of the healthy route's calls that fail.
    pub healthy_failed: f64,
    /// Attempts that reached the broken route, for each call to it.
    pub load: f64,
}

/// Half of the calls, picked at random, go to a path that always gives `fault`.
pub fn broken_route(lab: Lab<'_>, fault: Reply, per_second: f64, calls: usize) -> Option<BrokenRoute> {
    // A seed of its own, so that a call's route does not follow from the gap before it.
    let dice = Dice::new(lab.seed.rotate_left(32));
    let broken: Arc<[bool]> = (0..calls).map(|_| dice.roll() < 0.5).collect();
    let (for_client, for_server) = (broken.clone(), broken.clone());
    let path = Arc::new(move |call: usize| if for_client[call] { "/report" } else { "/items" }.to_owned());
    let plan = Plan { path, ..Plan::new(Load::Random { per_second, calls }) };
    let record = lab.run(plan, move |it| if for_server[it.call] { fault.clone() } else { answer(true) })?;
    let healthy = broken.iter().filter(|broken| !**broken).count();
    let attempts = record.attempts.iter().filter(|attempt| broken[attempt.call]).count();
    Some(BrokenRoute {
        healthy_failed: (healthy - record.count(Ending::Succeeded)) as f64 / healthy as f64,
        load: attempts as f64 / (calls - healthy) as f64,
    })
}

pub struct FrozenEndpoint {
    /// Calls served, over what the healthy endpoint alone would have served.
    pub throughput: f64,
    /// Calls that failed.
    pub lost: usize,
    /// Calls that the frozen endpoint took, and that were sent again although they may have run.
    pub resent: usize,
}

/// 8 workers send unkeyed POSTs for 300 s. The first endpoint never answers, and the second takes 100 ms.
pub fn frozen_endpoint(lab: Lab<'_>, shape: Shape) -> Option<FrozenEndpoint> {
    const IDEAL: usize = 8 * 300 * 10;
    let load = Load::Workers { workers: 8, calls: IDEAL, until: Some(Duration::from_secs(300)) };
    let plan = Plan { shape, method: http::Method::POST, servers: 2, ..Plan::new(load) };
    let record = lab.run(plan, |it| {
        if it.server == 0 { Reply::stall() } else { Reply::ok().delay(Duration::from_millis(100)) }
    })?;
    let mut sends = vec![0; record.calls.len()];
    record.attempts.iter().for_each(|attempt| sends[attempt.call] += 1);
    let served = record.count(Ending::Succeeded);
    Some(FrozenEndpoint {
        throughput: served as f64 / IDEAL as f64,
        lost: record.calls.len() - served,
        resent: sends.iter().filter(|sends| **sends > 1).count(),
    })
}

pub struct ThrottledEndpoint {
    /// The share of calls that succeed.
    pub served: f64,
    /// The longest that any call took, in seconds.
    pub slowest: f64,
}

/// 400 GETs at 20 a second. The first endpoint always gives 429, with `hint` as its `Retry-After`, and
/// the second is healthy.
pub fn throttled_endpoint(lab: Lab<'_>, shape: Shape, hint: Option<u64>) -> Option<ThrottledEndpoint> {
    let throttled = Reply::status(429).delay(LATENCY);
    let throttled = hint.into_iter().fold(throttled, |reply, hint| reply.header("retry-after", hint));
    let plan = Plan { shape, servers: 2, ..random(20.0, 20.0) };
    let record = lab.run(plan, move |it| if it.server == 0 { throttled.clone() } else { answer(true) })?;
    Some(ThrottledEndpoint {
        served: record.share(Ending::Succeeded),
        slowest: record.calls.iter().map(|call| call.ended - call.began).fold(0.0, f64::max),
    })
}

/// The loads on the server that sheds, as multiples of its capacity.
pub const OVERLOADS: [f64; 2] = [1.5, 3.0];

pub struct Shedding {
    pub attempts_per_call: f64,
    /// Calls served while the load lasted, over what the server could have served.
    pub goodput: f64,
}

/// A server that does 100 a second gets `overload` times that. It queues 100 ms of work, and answers
/// the rest with a 503.
pub fn shedding(lab: Lab<'_>, overload: f64, seconds: f64) -> Option<Shedding> {
    const CAPACITY: f64 = 100.0;
    let mut free_at = 0.0_f64;
    let record = lab.run(random(CAPACITY * overload, seconds), move |Arrival { now, .. }| {
        if free_at - now > 0.1 {
            return answer(false);
        }
        free_at = free_at.max(now) + 1.0 / CAPACITY;
        Reply::ok().delay(Duration::from_secs_f64(free_at - now))
    })?;
    let lasted = record.calls.last()?.began;
    let served = record.calls.iter().filter(|call| call.ending == Ending::Succeeded && call.ended <= lasted);
    Some(Shedding {
        attempts_per_call: record.attempts_per_call(),
        goodput: served.count() as f64 / (CAPACITY * lasted),
    })
}
