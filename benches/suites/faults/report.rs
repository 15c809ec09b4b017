//! Runs each scenario over each contender.

use std::error::Error;
use std::time::Duration;

use steadfast_benches::table;
use steadfast_test::Reply;

use crate::lab::{Client, Ending, Lab, Record, Setup, Shape};
use crate::peers::seatbelt::Seatbelt;
use crate::peers::tower::Tower;
use crate::peers::tower_resilience::TowerResilience;
use crate::peers::{self, Tuning};
use crate::plot::{self, Figure};
use crate::{clock, ours, scenarios};

type Contender = (String, Box<dyn Fn(&Setup) -> Option<Client>>);
type Build = fn(Tuning, &Setup) -> Option<Client>;
type Drawn = Result<(), Box<dyn Error>>;

/// steadfast, then `control` if the scenario has one, then each peer in each of `tunings`.
fn contenders(control: Option<Contender>, tunings: &[Tuning]) -> Vec<Contender> {
    let peers: [(_, Build); 3] = [
        ("tower", peers::client::<Tower>),
        ("tower-resilience", peers::client::<TowerResilience>),
        ("seatbelt", peers::client::<Seatbelt>),
    ];
    let mut all: Vec<Contender> = vec![("steadfast".into(), Box::new(ours::defaults))];
    all.extend(control);
    for (name, build) in peers {
        for &tuning in tunings {
            all.push((
                format!("{name}, {tuning:?}").to_lowercase(),
                Box::new(move |setup| build(tuning, setup)),
            ));
        }
    }
    all
}

const USUAL: &[Tuning] = &[Tuning::Defaults, Tuning::Tuned];

/// Prints a table with a row for each contender. `row` leaves its first cell for the name.
fn compare<const N: usize>(
    title: &str,
    header: [&str; N],
    contenders: Vec<Contender>,
    mut row: impl FnMut(Lab<'_>, &str) -> Vec<String>,
) {
    let rows = contenders.iter().map(|(name, build)| {
        let cells = row(Lab { build, on_tick: clock::tick, seed: 1 }, name);
        [vec![name.clone()], cells].concat().try_into().expect("a cell for each column")
    });
    table::print(title, header, &rows.collect::<Vec<_>>());
}

/// A plot shows steadfast, and each peer in one tuning.
fn is_drawn(name: &str, tuning: &str) -> bool {
    name == "steadfast" || name.ends_with(tuning)
}

fn percent(share: f64, places: usize) -> String {
    format!("{:.places$}%", share * 100.0)
}

fn seconds(time: Option<f64>) -> String {
    time.map_or("never".into(), |time| format!("{time:.2} s"))
}

fn payments() {
    let header = ["client", "ran twice", "ran, reported as failed", "refused, not retried"];
    compare("Payments", header, contenders(None, USUAL), |lab, _| {
        let it = scenarios::payments(lab, 100_000).unwrap();
        [it.ran_twice, it.misreported, it.not_retried].map(|count| count.to_string()).into()
    });
}

fn flaky() {
    compare("Flaky", ["client", "succeed", "attempts per call"], contenders(None, USUAL), |lab, _| {
        let record = scenarios::flaky(lab, 0.1, 200.0, 100_000).unwrap();
        vec![percent(record.share(Ending::Succeeded), 3), format!("{:.3}", record.attempts_per_call())]
    });
    let header = ["client", "1 call/s", "5 calls/s", "50 calls/s", "1,000 calls/s"];
    compare("Brownout: shed (succeed)", header, contenders(None, USUAL), |lab, _| {
        let records =
            scenarios::BROWNOUTS.map(|(rate, calls)| scenarios::flaky(lab, 0.3, rate, calls).unwrap());
        let cell = |record: Record| {
            format!(
                "{} ({})",
                percent(record.share(Ending::Shed), 2),
                percent(record.share(Ending::Succeeded), 1)
            )
        };
        records.map(cell).into()
    });
}

fn outage() -> Drawn {
    let mut runs = Vec::new();
    let header = ["client", "attempts per call", "with retry alone", "mean recovery", "worst recovery"];
    compare("Outage", header, contenders(None, USUAL), |lab, name| {
        let [whole, alone] =
            [Shape::Whole, Shape::RetryAlone].map(|it| scenarios::outage(lab, it, 200.0, 45.0).unwrap());
        let (mean, worst) = scenarios::recovery(lab, 200.0, 45.0, 100).unzip();
        runs.extend(is_drawn(name, "tuned").then(|| (name.to_owned(), whole.record)));
        vec![format!("{:.4}", whole.load), format!("{:.3}", alone.load), seconds(mean), seconds(worst)]
    });
    let title = "A 60 s outage at 200 calls a second";
    plot::draw(Figure { file: "outage.svg", title, seconds: 80, down: Some(scenarios::OUTAGE) }, &runs)
}

fn opening() {
    let header = ["client", "slow client", "hang, timeout inside", "hang, timeout outside"];
    compare("Slow client and hang: opens after", header, contenders(None, USUAL), |lab, _| {
        let slow = scenarios::slow_client(lab).map_or("never".into(), |it| {
            format!("{} failed calls, {} attempts", it.failed_calls, it.attempts)
        });
        let hang = |shape| seconds(scenarios::hang(lab, shape));
        vec![slow, hang(Shape::TimeoutInsideBreaker), hang(Shape::TimeoutOutsideBreaker)]
    });
}

fn metastable() -> Drawn {
    let mut runs = Vec::new();
    let control: Contender = ("control: no budget, no breaker".into(), Box::new(ours::unbudgeted));
    let header = ["client", "95% goodput after", "succeed"];
    compare("Metastable", header, contenders(Some(control), USUAL), |lab, name| {
        let it = scenarios::metastable(lab, 100.0).unwrap();
        let recovery = it.recovery.map_or("never".into(), |time| format!("{time} s"));
        let cells = vec![recovery, percent(it.record.share(Ending::Succeeded), 1)];
        runs.extend(is_drawn(name, "tuned").then(|| (name.to_owned(), it.record)));
        cells
    });
    let title = "A 10 s stall of a server that takes 300 a second and gets 280";
    plot::draw(Figure { file: "metastable.svg", title, seconds: 60, down: Some(scenarios::STALL) }, &runs)
}

fn rate_limit() -> Drawn {
    let mut runs = Vec::new();
    let control: Contender = ("control: no shared pause".into(), Box::new(ours::unshared));
    let all = contenders(Some(control), &[Tuning::Defaults, Tuning::Tuned, Tuning::Patient]);
    let header = ["client", "succeed", "time over the least", "429s", "sent in a pause"];
    compare("Rate limit", header, all, |lab, name| {
        let it = scenarios::rate_limit(lab, Duration::from_millis(20)).unwrap();
        let succeeded = it.record.share(Ending::Succeeded);
        let slowdown = if succeeded == 1.0 { format!("{:.3}", it.slowdown) } else { "-".into() };
        runs.extend(is_drawn(name, "patient").then(|| (name.to_owned(), it.record)));
        vec![percent(succeeded, 1), slowdown, it.throttled.to_string(), it.sent_in_pause.to_string()]
    });
    let title = "200 workers, 5,000 calls, and a limit of 100 a second";
    plot::draw(Figure { file: "rate-limit.svg", title, seconds: 60, down: None }, &runs)
}

fn rate_limit_by_latency() {
    const MILLIS: [u64; 5] = [1, 20, 50, 100, 200];
    let header = ["client", "1 ms", "20 ms", "50 ms", "100 ms", "200 ms"];
    let title = "Rate limit by round trip: time over the least (429s)";
    compare(title, header, contenders(None, &[Tuning::Patient]), |lab, _| {
        let runs = MILLIS.map(|millis| scenarios::rate_limit(lab, Duration::from_millis(millis)).unwrap());
        assert!(runs.iter().all(|it| it.record.share(Ending::Succeeded) == 1.0), "every call completes");
        runs.map(|it| format!("{:.2} ({})", it.slowdown, it.throttled)).into()
    });
}

fn failover() {
    let header = ["client", "refusing: errors", "attempts to it", "hanging: errors", "attempts to it"];
    compare("Failover", header, contenders(None, USUAL), |lab, _| {
        let runs = [Reply::refused(), Reply::stall()].map(|fault| scenarios::failover(lab, fault).unwrap());
        runs.iter().flat_map(|it| [it.errors.to_string(), percent(it.wasted, 2)]).collect()
    });
}

fn tail() {
    let header = ["client", "p99.9 unhedged", "p99.9 hedged", "extra attempts"];
    compare("Tail", header, contenders(None, USUAL), |lab, _| {
        let [plain, hedged] = [Shape::Whole, Shape::Hedged].map(|shape| scenarios::tail(lab, shape).unwrap());
        let millis = |time: f64| format!("{:.0} ms", time * 1000.0);
        vec![millis(plain.p999), millis(hedged.p999), percent(hedged.attempts_per_call - 1.0, 2)]
    });
}

fn poison_items() {
    let header = ["client", "500s", "hangs"];
    compare("Poison items: healthy items that fail", header, contenders(None, USUAL), |lab, _| {
        scenarios::breakages()
            .map(|(_, fault)| scenarios::poison_items(lab, fault).unwrap().to_string())
            .into()
    });
}

fn broken_route() {
    for (name, fault) in scenarios::breakages() {
        let title = format!("Broken route, {name}: healthy calls that fail (attempts per broken call)");
        let header = ["client", "1 call/s", "5 calls/s", "50 calls/s"];
        compare(&title, header, contenders(None, USUAL), |lab, _| {
            let runs = scenarios::BROKEN_ROUTE_RATES
                .map(|rate| scenarios::broken_route(lab, fault.clone(), rate, 10_000).unwrap());
            runs.map(|it| format!("{} ({:.2})", percent(it.healthy_failed, 2), it.load)).into()
        });
    }
}

/// The usual contenders, which go round-robin, and steadfast with its endpoints in order of priority.
fn failover_contenders() -> Vec<Contender> {
    let standby = |setup: &Setup| {
        ours::defaults(&Setup { shape: Shape::Standby, servers: setup.servers.clone(), ..*setup })
    };
    contenders(Some(("steadfast, bad endpoint preferred".into(), Box::new(standby))), USUAL)
}

fn frozen_endpoint() {
    let header = ["client", "of the ideal throughput", "calls lost", "POSTs sent twice"];
    compare("Frozen endpoint", header, failover_contenders(), |lab, _| {
        let it = scenarios::frozen_endpoint(lab, Shape::Failover).unwrap();
        vec![percent(it.throughput, 1), it.lost.to_string(), it.resent.to_string()]
    });
}

fn throttled_endpoint() {
    let header = ["client", "no hint: succeed", "slowest call", "Retry-After 600: succeed", "slowest call"];
    compare("Throttled endpoint", header, failover_contenders(), |lab, _| {
        let runs =
            [None, Some(600)].map(|hint| scenarios::throttled_endpoint(lab, Shape::Failover, hint).unwrap());
        runs.iter().flat_map(|it| [percent(it.served, 1), seconds(Some(it.slowest))]).collect()
    });
}

fn shedding() {
    let header = ["client", "1.5x: attempts per call", "goodput", "3x: attempts per call", "goodput"];
    compare("A server that sheds", header, contenders(None, USUAL), |lab, _| {
        let runs = scenarios::OVERLOADS.map(|overload| scenarios::shedding(lab, overload, 120.0).unwrap());
        runs.iter().flat_map(|it| [format!("{:.3}", it.attempts_per_call), percent(it.goodput, 1)]).collect()
    });
}

pub fn all() -> Drawn {
    payments();
    flaky();
    outage()?;
    opening();
    metastable()?;
    rate_limit()?;
    rate_limit_by_latency();
    failover();
    tail();
    poison_items();
    broken_route();
    frozen_endpoint();
    throttled_endpoint();
    shedding();
    Ok(())
}
