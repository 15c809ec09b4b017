//! Healthy calls, with something added to the request or the layer.

use std::hint::black_box;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use steadfast::{EventKind, Hedging, ResilienceLayer};
use steadfast_benches::exchange::{Exchange, Http};
use steadfast_benches::wake::pending_once;
use tower::Layer;

use crate::row::{Row, bare, checked, healthy_backend, repeat, succeeding, through};

fn headers(count: usize) -> Row {
    let mut request = Http::template(1);
    for at in request.headers().len()..count {
        let name = HeaderName::try_from(format!("x-request-field-{at}")).expect("the name is valid");
        let value = HeaderValue::try_from(format!("{at:032}")).expect("the value is valid");
        request.headers_mut().insert(name, value);
    }
    let ours = succeeding(ResilienceLayer::default().layer(healthy_backend()), request.clone());
    Row::new(format!("healthy: {count} headers"), ours, succeeding(healthy_backend(), request))
}

fn listener() -> Row {
    let heard: &AtomicU64 = Box::leak(Box::default());
    let layer = ResilienceLayer::default().on_event(|event| {
        if matches!(event.kind, EventKind::Attempt { .. }) {
            heard.fetch_add(1, Relaxed);
        }
    });
    let ours = checked(through(&layer, healthy_backend()), |calls| assert_eq!(heard.load(Relaxed), calls));
    Row::new("healthy: with a listener", ours, bare())
}

/// The backend answers before any hedge is due, so this is what being ready to hedge costs.
fn hedging(name: &str, hedging: Hedging) -> Row {
    let layer = ResilienceLayer::default().try_retry(|retry| retry.hedge(hedging)).expect("it is valid");
    let backend = healthy_backend();
    // A quantile hedges the few calls during which the thread lost the processor.
    let few_hedges = move |calls| assert!(backend.attempts() <= calls + calls / 10 + 20);
    Row::new(format!("hedging on: {name}"), checked(through(&layer, backend), few_hedges), bare())
}

async fn operation() -> io::Result<u64> {
    pending_once().await;
    Ok(black_box(7))
}

fn closures() -> [Row; 2] {
    let check = |result: Option<u64>| assert_eq!(result, Some(7));
    let bare = || repeat(async move || check(operation().await.ok()));
    let [many, once] = [(); 2].map(|()| ResilienceLayer::default());
    [
        Row::new("execute", repeat(async move || check(many.execute(operation).await.ok())), bare()),
        Row::new(
            "execute_once",
            repeat(async move || check(once.execute_once(operation).await.ok())),
            bare(),
        ),
    ]
}

pub fn rows() -> Vec<Row> {
    let mut rows = vec![
        headers(4),
        headers(40),
        listener(),
        hedging("after a fixed delay", Hedging::after(Duration::from_secs(10))),
        hedging("after a quantile", Hedging::default()),
    ];
    rows.extend(closures());
    rows
}
