//! The same GETs and POSTs through a bare hyper client and through steadfast, against a server that
//! drops connections, stalls, throttles and goes down.
//!
//! `cargo run --example demo`

use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, Request};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use steadfast::{ResilienceLayer, ResponseExt};
use steadfast_test::{Reply, Script, Server};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};

/// Of each method, for each client.
const CALLS: u32 = 100;
const PACE: Duration = Duration::from_millis(40);
const PATIENCE: Duration = Duration::from_secs(1);

/// What a caller was told.
#[derive(Clone, Copy, PartialEq)]
enum Told {
    Succeeded,
    Failed,
    Ambiguous,
}

/// Calls of one method: what their callers were told, beside what the server counted.
#[derive(Default)]
struct Row {
    succeeded: u32,
    failed: u32,
    ambiguous: u32,
    ran_twice: u32,
    failed_but_ran: u32,
    succeeded_but_never_ran: u32,
}

/// The first arrival of a call may meet a fault, chosen by its number, so all clients meet the same.
fn faults() -> Script {
    let seen = std::sync::Mutex::new(std::collections::HashSet::new());
    Script::from_fn(move |request| {
        let first = seen.lock().unwrap().insert((request.method.clone(), request.uri.clone()));
        match request.uri.path()[1..].parse::<u32>().map(|number| number % 20) {
            Ok(3 | 13) if first => Reply::lost(),
            Ok(7) if first => Reply::stall(),
            Ok(17) if first => Reply::status(429).header("retry-after", 1),
            _ => Reply::ok(),
        }
    })
}

/// Makes the calls at a steady pace, with an outage in the middle. Gives the GETs' row and the POSTs'.
async fn trial(send: impl AsyncFn(Request<String>) -> Told) -> [Row; 2] {
    let server = Server::start(faults()).await;
    let (server, send) = (&server, &send);
    let calls = |method: Method| {
        join_all((0..CALLS).map(move |number| {
            let body = if method == Method::POST { "10 EUR" } else { "" };
            let request = Request::builder().method(&method).uri(server.url(&format!("/{number}")));
            async move {
                sleep(PACE * number).await;
                send(request.body(body.into()).unwrap()).await
            }
        }))
    };
    let outage = async {
        sleep(PACE * CALLS / 2 + PACE / 2).await;
        server.go_down().await;
        sleep(PACE * 6).await;
        server.come_back().await;
    };
    let (gets, posts, ()) = tokio::join!(calls(Method::GET), calls(Method::POST), outage);

    let requests = server.ledger().requests();
    [(Method::GET, gets), (Method::POST, posts)].map(|(method, answers)| {
        let mut row = Row::default();
        for (number, told) in answers.into_iter().enumerate() {
            let path = format!("/{number}");
            let runs =
                requests.iter().filter(|it| it.ran && it.method == method && it.uri.path() == path).count();
            row.succeeded += u32::from(told == Told::Succeeded);
            row.failed += u32::from(told == Told::Failed);
            row.ambiguous += u32::from(told == Told::Ambiguous);
            row.ran_twice += u32::from(runs > 1);
            row.failed_but_ran += u32::from(told == Told::Failed && runs > 0);
            row.succeeded_but_never_ran += u32::from(told == Told::Succeeded && runs == 0);
        }
        row
    })
}

#[tokio::main]
async fn main() -> ExitCode {
    let hyper = Client::builder(TokioExecutor::new()).build_http();

    // hyper has no timeout, and its errors don't say whether the request ran.
    let bare = async |request| match timeout(PATIENCE, hyper.request(request)).await {
        Ok(Ok(response)) if response.status().is_success() => Told::Succeeded,
        _ => Told::Failed,
    };
    let naive = async |request: Request<String>| {
        for _ in 0..3 {
            if bare(request.clone()).await == Told::Succeeded {
                return Told::Succeeded;
            }
            sleep(PATIENCE / 2).await;
        }
        bare(request).await
    };

    let layer = ResilienceLayer::default().timeout(PATIENCE * 10).attempt_timeout(PATIENCE);
    let client = layer.layer(hyper.clone());
    let protected = async |request| match client.clone().oneshot(request).await {
        Ok(response) if response.status().is_success() => Told::Succeeded,
        Ok(response) if response.report().ambiguous => Told::Ambiguous,
        Err(error) if error.is_ambiguous() => Told::Ambiguous,
        _ => Told::Failed,
    };

    println!("{CALLS} GETs and {CALLS} POSTs each; the server drops, stalls, throttles and goes down.\n");
    let (bare, naive, ours) = tokio::join!(trial(&bare), trial(naive), trial(protected));

    println!("{:25}succeeded  failed  ambiguous  ran twice  \"failed\" but ran", "");
    for (client, rows) in [("bare hyper", &bare), ("hyper, retry loop", &naive), ("steadfast", &ours)] {
        for (method, row) in ["GET", "POST"].into_iter().zip(rows) {
            let Row { succeeded, failed, ambiguous, ran_twice, failed_but_ran, .. } = row;
            println!(
                "{client:19}{method:6}{succeeded:9}{failed:8}{ambiguous:11}{ran_twice:11}{failed_but_ran:18}"
            );
        }
    }

    println!();
    let [gets, posts] = &ours;
    let promises = [
        ("no POST ran twice", posts.ran_twice == 0),
        ("nothing that ran was called a failure", gets.failed_but_ran + posts.failed_but_ran == 0),
        ("every success ran", gets.succeeded_but_never_ran + posts.succeeded_but_never_ran == 0),
        ("more GETs succeeded than without it", gets.succeeded > bare[0].succeeded),
    ];
    for (promise, kept) in promises {
        println!("{} {promise}", if kept { "kept:  " } else { "BROKEN:" });
    }
    if promises.iter().all(|(_, kept)| *kept) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
