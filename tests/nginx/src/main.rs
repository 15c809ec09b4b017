//! Puts nginx between steadfast and a backend that keeps the truth, and checks that what callers were
//! told agrees with it, through rate limits, closing connections, reloads and a dying backend.
//!
//! ```sh
//! tests/nginx/run              # 30 s, as CI does
//! tests/nginx/run 10m 300ms    # a soak, at a gentler pace
//! ```
//!
//! The arguments are how long to run (at least 10s), and how long each of the 32 workers rests between
//! calls on average (160ms). It needs Linux and nginx, starts its own nginx in a temporary folder, and
//! uses loopback only. It prints memory, sockets and tasks as it goes. It exits non-zero if a caller was
//! told something untrue, if one of those three grew, or if a fault that it means to cause never happened.

mod books;
mod callers;
mod gauges;
mod nginx;
mod tunnel;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use steadfast::{BoxError, DEFAULT_TIMEOUT, EventKind, ResilienceLayer};
use steadfast_test::Server;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use books::{Books, Totals};
use gauges::Gauges;
use nginx::Nginx;

const WORKERS_PER_CLIENT: usize = 4;
const SAMPLES: u32 = 15;
const SHORTEST_RUN: Duration = Duration::from_secs(10);
/// How long after its caller has left a request might still reach the backend.
const SETTLE: Duration = Duration::from_secs(3);

/// How many attempts ended with each status or kind of error.
type Attempts = Arc<Mutex<BTreeMap<String, u64>>>;

fn counting(attempts: &Attempts) -> ResilienceLayer {
    let attempts = attempts.clone();
    ResilienceLayer::default().on_event(move |event| {
        let result = match event.kind {
            EventKind::Attempt { error: Some(kind), .. } | EventKind::Rejected(kind) => {
                kind.as_str().to_owned()
            }
            EventKind::Attempt { code: Some(code), .. } => code.to_string(),
            _ => return,
        };
        *attempts.lock().unwrap().entry(result).or_default() += 1;
    })
}

/// Reloads nginx every second or so, and kills the backend on every fifth. Gives how often it did each.
async fn disturb(nginx: &Nginx, backend: &Server, end: Instant) -> Result<(u32, u32), BoxError> {
    let (mut reloads, mut kills) = (0, 0);
    while Instant::now() < end {
        sleep(Duration::from_millis(1100)).await;
        tokio::task::block_in_place(|| nginx.reload())?;
        reloads += 1;
        if reloads % 5 == 3 {
            backend.go_down().await;
            // Every other outage is long enough to open the breakers.
            sleep(Duration::from_millis(if kills % 2 == 0 { 200 } else { 1500 })).await;
            backend.come_back().await;
            kills += 1;
        }
    }
    Ok((reloads, kills))
}

/// Audits the books as it goes, and prints the gauges.
async fn watch(books: &Mutex<Books>, duration: Duration) -> Result<Vec<Gauges>, BoxError> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    for sample in 1..=SAMPLES {
        while start.elapsed() < duration * sample / SAMPLES {
            sleep(Duration::from_millis(100)).await;
            books.lock().unwrap().audit(SETTLE);
        }
        let gauges = Gauges::read()?;
        println!("{:5}s {gauges}", start.elapsed().as_secs());
        samples.push(gauges);
    }
    Ok(samples)
}

/// Gives every fault found.
async fn run(duration: Duration, pace: Duration) -> Result<Vec<String>, BoxError> {
    let (books, attempts) = (Arc::<Mutex<Books>>::default(), Attempts::default());
    let backend = Server::start(books::backend(books.clone())).await;
    backend.ledger().keep_requests(false);
    let nginx = Nginx::start(backend.addr()).await?;
    let before = Gauges::read()?;
    println!("before {before}");

    let end = Instant::now() + duration;
    let callers = callers::all(&nginx, || counting(&attempts))?;
    let workers = callers.into_iter().flat_map(|caller| vec![caller; WORKERS_PER_CLIENT]).zip(0..);
    let workers =
        try_join_all(workers.map(|(caller, seed)| tokio::spawn(caller.work(seed, pace, end, books.clone()))));
    let load = async {
        timeout(duration + 2 * DEFAULT_TIMEOUT, workers).await.map_err(|_| "a call never ended")??;
        Ok(())
    };
    let ((), (reloads, kills), samples) =
        tokio::try_join!(load, disturb(&nginx, &backend, end), watch(&books, duration))?;

    // The clients are gone with their workers. This closes nginx's idle connections to the backend.
    nginx.reload()?;
    sleep(SETTLE).await;
    let after = Gauges::read()?;
    println!(" after {after}");

    let (mut books, attempts) = (books.lock().unwrap(), attempts.lock().unwrap());
    books.audit(Duration::ZERO);
    println!("\n{reloads} reloads, {kills} backend kills; attempts by result: {attempts:?}\n");
    print_totals(&books.totals);

    let mut faults = [std::mem::take(&mut books.faults), gauges::growth(&samples)].concat();
    if !after.is_back_to(&before) {
        faults.push("sockets or tasks outlived their clients".into());
    }
    // A run in which nothing went wrong, or nothing worked, proves nothing.
    let unseen = ["429", "502", "503"].into_iter().filter(|status| !attempts.contains_key(*status));
    faults.extend(unseen.map(|status| format!("no attempt got a {status}")));
    if books.totals.values().all(|totals| totals.resent_on_proof == 0) {
        faults.push("no unkeyed POST was turned away and sent again".into());
    }
    let failing = books.totals.iter().filter(|(_, totals)| totals.succeeded <= totals.ambiguous);
    faults.extend(failing.map(|(client, _)| format!("too few calls succeeded through {client}")));
    Ok(faults)
}

fn print_totals(totals: &BTreeMap<&str, Totals>) {
    println!("{:22}succeeded  failed  ambiguous  (of which ran)  retried  (unkeyed POSTs)", "");
    for (client, Totals { succeeded, failed, ambiguous, ambiguous_and_ran, retried, resent_on_proof }) in
        totals
    {
        println!(
            "{client:22}{succeeded:9}{failed:8}{ambiguous:11}{ambiguous_and_ran:16}{retried:9}{resent_on_proof:17}"
        );
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let argument = |at, default: &str| {
        let text = std::env::args().nth(at).unwrap_or(default.into());
        humantime::parse_duration(&text).map_err(|_| format!("`{text}` is not a duration such as 30s or 10m"))
    };
    let (duration, pace) = (argument(1, "30s")?, argument(2, "160ms")?);
    if duration < SHORTEST_RUN {
        return Err(format!("a run needs at least {SHORTEST_RUN:?} to meet every fault").into());
    }
    // Returning, unlike dying of the signal, stops nginx and removes its folder.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let checks = async { Ok::<_, BoxError>([run(duration, pace).await?, tunnel::check().await?].concat()) };
    let faults = tokio::select! {
        faults = checks => faults?,
        _ = interrupt.recv() => return Err("interrupted".into()),
        _ = terminate.recv() => return Err("terminated".into()),
    };
    faults.iter().take(20).for_each(|fault| eprintln!("FAULT: {fault}"));
    if !faults.is_empty() {
        return Err(format!("{} faults", faults.len()).into());
    }
    println!("\nThe backend's ledger agrees with what every caller was told.");
    Ok(())
}
