//! Calls that fail, are rejected or move elsewhere, and healthy calls beside those.

use std::fmt::Debug;
use std::hint::black_box;
use std::pin::pin;

use http::StatusCode;
use steadfast::{BreakerState, CircuitBreakerLayer, Failover, ResilienceLayer, RetryBudget, RetryLayer};
use steadfast_benches::exchange::{Exchange, Http};
use steadfast_benches::local::{HOUR, call};
use steadfast_benches::scripted::Scripted;
use steadfast_benches::settings::AT_ONCE;
use steadfast_benches::wake::finish;
use tower::{Layer, Service};

use crate::peers;
use crate::row::{Put, Row, Side, bare, checked, flaky, healthy_backend, repeat, succeeding, through};

const DOWN: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
const FIRST_ORIGIN: &str = "https://api-0.example.com";

/// Lets every call make a retry.
const GENEROUS: RetryBudget = RetryBudget { tokens: 100, per_success: 2.0, per_second: 1.0 };

fn stays_open(breaker: CircuitBreakerLayer) -> CircuitBreakerLayer {
    breaker.open_for(HOUR, HOUR).expect("the periods are valid")
}

fn stack() -> ResilienceLayer {
    ResilienceLayer::default().retry_policy(AT_ONCE).breaker(stays_open)
}

/// Calls the first origin until a call is rejected.
async fn open(service: &mut impl Service<Put, Error: Debug>) {
    for _ in 0..10_000 {
        if finish(pin!(call(service, Http::template(0)))).await.is_err() {
            return;
        }
    }
    panic!("the breaker never opened");
}

fn retries() -> [Row; 2] {
    let [ours, theirs] = [(); 2].map(|()| Scripted::failing_one_in(2));
    let twice =
        |side, backend: Scripted| checked(side, move |calls| assert_eq!(backend.attempts(), 2 * calls));
    let layer = RetryLayer::new(AT_ONCE).budget(GENEROUS).expect("the budget is valid");
    [
        Row::new(
            "retry: fail, then succeed (retry layer alone)",
            twice(succeeding(layer.layer(ours), Http::template(1)), ours),
            twice(succeeding(peers::tower_retry(theirs), Http::template(1)), theirs),
        )
        .beside("tower"),
        Row::new("retry: one call in 10 fails once", flaky(ResilienceLayer::default()), bare()),
    ]
}

async fn rejected<S: Service<Put, Error: Debug> + 'static>(wrap: impl FnOnce(Scripted) -> S) -> Side {
    let backend = Scripted::always(DOWN);
    let (mut service, request) = (wrap(backend), Http::template(0));
    open(&mut service).await;
    let sent = backend.attempts();
    let side = repeat(async move || assert!(black_box(call(&mut service, request.clone()).await).is_err()));
    checked(side, move |_| assert_eq!(backend.attempts(), sent))
}

async fn rejections() -> [Row; 2] {
    let alone = rejected(|backend| stays_open(CircuitBreakerLayer::default()).layer(backend)).await;
    let seatbelt = rejected(peers::seatbelt_breaker).await;
    [
        Row::new("open breaker: rejection (breaker alone)", alone, seatbelt).beside("seatbelt"),
        Row::new("open breaker: rejection", rejected(|backend| stack().layer(backend)).await, bare()),
    ]
}

async fn neighbours() -> [Row; 2] {
    let (layer, backend) = (stack(), Scripted::first_origin_answers(DOWN));
    open(&mut layer.layer(backend)).await;
    let handle = layer.breaker_handle();
    let still_open = move |_| assert_eq!(handle.state(FIRST_ORIGIN), BreakerState::Open);
    let troubled = checked(through(&layer, backend), still_open);

    let layer = stack();
    let control = layer.control();
    control.pause(FIRST_ORIGIN, HOUR);
    let paused = checked(through(&layer, healthy_backend()), move |_| assert_eq!(control.inspect().len(), 1));
    [
        Row::new("healthy while another origin is open", troubled, bare()),
        Row::new("healthy while another origin is paused", paused, bare()),
    ]
}

/// Calls that go to the first of `count` endpoints whose breaker is closed, when the first `down` are open.
fn failover(count: usize, down: usize) -> Row {
    let urls: Vec<_> = (0..count).map(|at| format!("https://api-{at}.example.com")).collect();
    let expected = format!("api-{down}.example.com");
    let backend = Scripted::new(move |_, uri| match uri.authority() {
        Some(authority) if authority.as_str() == expected => StatusCode::OK,
        _ => StatusCode::NOT_FOUND,
    });
    let failover = Failover::from_urls(&urls, backend).expect("the URLs are valid");
    urls[..down].iter().for_each(|url| failover.handle().force_open(url));
    let ours = succeeding(ResilienceLayer::default().layer(failover), Http::template(1));
    let ours = checked(ours, move |calls| assert_eq!(backend.attempts(), calls));
    Row::new(format!("failover: {count} endpoints, {down} open"), ours, bare())
}

pub async fn rows() -> Vec<Row> {
    let mut rows = Vec::from(retries());
    rows.extend(rejections().await);
    rows.extend(neighbours().await);
    rows.extend([(3, 0), (3, 1), (30, 0), (30, 1), (30, 29)].map(|(count, down)| failover(count, down)));
    rows
}
