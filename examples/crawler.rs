//! A crawler that behaves as one client. Of its four hosts, one is healthy, one throttles, one bans
//! it, and one has no end of pages, so the crawl has to be stopped.
//!
//! `cargo run --example crawler`

use std::sync::Mutex;
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use steadfast::{BoxError, ErrorKind, Outcome, ResilienceLayer};
use steadfast_test::{Reply, Script, Server};
use tokio::time::Instant;
use tower::{ServiceBuilder, ServiceExt};

const PAGES: usize = 80;
const PER_HOST: usize = 6;
const IN_ALL: usize = 12;

/// What became of one host's pages.
#[derive(Debug, Default)]
struct Tally {
    fetched: usize,
    failed: usize,
    /// Never sent, because the host was aborted or the crawl was stopped.
    skipped: usize,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let healthy = Server::start(page()).await;
    let throttling = Server::start(twenty_pages_then_a_rest()).await;
    let banning =
        Server::start(Script::from_fn(|it| if it.index < 15 { page() } else { Reply::status(403) })).await;
    let endless = Server::start(page()).await;

    // A 429 with a hint pauses its host with no help from us. Only the ban needs a rule.
    let layer = ResilienceLayer::default().retry(|retry| {
        retry.classify(|attempt| (attempt.status() == Some(StatusCode::FORBIDDEN)).then(Outcome::abort))
    });
    let control = layer.control();
    // The limit is below the retry layer, so calls that wait out a pause hold none of it.
    let hyper = Client::builder(TokioExecutor::new()).build_http();
    let client = ServiceBuilder::new().layer(layer).concurrency_limit(IN_ALL).service(hyper);

    let fetch = async |url: String| {
        let request = Request::get(url).body(String::new()).expect("the URL is valid");
        let (head, body) = client.clone().oneshot(request).await?.into_parts();
        Ok::<_, steadfast::Error>(head.status.is_success() && body.collect().await.is_ok())
    };
    let (bars, style) =
        (MultiProgress::new(), ProgressStyle::with_template("{prefix:>10} {bar:30} {pos:>4} {msg}")?);
    let crawl = async |name: &'static str, host: &Server, pages: Option<usize>| {
        let bar = pages.map_or_else(ProgressBar::no_length, |pages| ProgressBar::new(pages as u64));
        let bar = bars.add(bar.with_style(style.clone()).with_prefix(name));
        let mut results = stream::iter(0..pages.unwrap_or(usize::MAX))
            .take_while(|_| future::ready(!control.is_stopped()))
            .map(|number| fetch(host.url(&format!("/page/{number}"))))
            .buffer_unordered(PER_HOST);
        let mut tally = Tally::default();
        while let Some(result) = results.next().await {
            match result.map_err(|error| error.kind()) {
                Ok(true) => tally.fetched += 1,
                Err(ErrorKind::Aborted | ErrorKind::Stopped) => tally.skipped += 1,
                Ok(false) | Err(_) => tally.failed += 1,
            }
            bar.inc(1);
            bar.set_message(format!("{} failed, {} skipped", tally.failed, tally.skipped));
        }
        bar.abandon();
        tally
    };

    let finite = async {
        let tallies = tokio::join!(
            crawl("healthy", &healthy, Some(PAGES)),
            crawl("throttling", &throttling, Some(PAGES)),
            crawl("banning", &banning, Some(PAGES)),
        );
        // What a Ctrl-C handler would do: requests in flight finish, and nothing new is sent.
        control.stop();
        control.drained().await.map(|()| tallies)
    };
    let (finite, unending) = tokio::join!(finite, crawl("endless", &endless, None));
    let (easy, slowed, banned) = finite?;

    println!("{:<10} {:>8} {:>8} {:>8} {:>8}", "host", "fetched", "failed", "skipped", "requests");
    for (name, host, Tally { fetched, failed, skipped }) in [
        ("healthy", &healthy, &easy),
        ("throttling", &throttling, &slowed),
        ("banning", &banning, &banned),
        ("endless", &endless, &unending),
    ] {
        println!("{name:<10} {fetched:>8} {failed:>8} {skipped:>8} {:>8}", host.ledger().arrived());
    }
    assert_eq!((easy.fetched, slowed.fetched), (PAGES, PAGES), "throttling loses no page");
    assert!(throttling.ledger().arrived() > PAGES, "the host did throttle");
    assert!(banned.fetched == 15 && banned.failed <= PER_HOST, "nothing is sent after the ban is known");
    assert_eq!(endless.ledger().arrived(), unending.fetched, "the stop cuts no request short");
    Ok(())
}

fn page() -> Reply {
    Reply::ok().body("<html></html>").delay(Duration::from_millis(30))
}

fn twenty_pages_then_a_rest() -> Script {
    const REST: Duration = Duration::from_millis(500);
    let quota = Mutex::new((20, None));
    Script::from_fn(move |_| {
        let (left, refill) = &mut *quota.lock().unwrap();
        if refill.take_if(|at| *at <= Instant::now()).is_some() {
            *left = 20;
        }
        if *left == 0 {
            refill.get_or_insert(Instant::now() + REST);
            return Reply::status(429).header("retry-after-ms", REST.as_millis());
        }
        *left -= 1;
        page()
    })
}
