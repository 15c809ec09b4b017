//! Calls with a real subscriber or recorder. Either one changes the whole thread, so each set-up is measured
//! by itself, after the other rows. Those rows show the cost with neither.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use metrics_exporter_prometheus::PrometheusBuilder;
use steadfast::ResilienceLayer;
use steadfast_benches::filter::Filter;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::util::SubscriberInitExt;

use crate::measure;
use crate::row::{Meter, Row, Side, bare, checked, flaky, healthy_backend, through};

/// Measures healthy and flaky calls. `check` wraps a side, and is told whether it makes retries.
async fn stage(name: &str, filter: &Filter, check: impl Fn(Side, bool) -> Side) -> Vec<[String; 8]> {
    let healthy = check(through(&ResilienceLayer::default(), healthy_backend()), false);
    let flaky = check(flaky(ResilienceLayer::default()), true);
    let rows = vec![
        Row::new(format!("telemetry: {name}, healthy"), healthy, bare()),
        Row::new(format!("telemetry: {name}, one call in 10 fails once"), flaky, bare()),
    ];
    measure::lines(rows, filter).await
}

/// Events are formatted as text, and then thrown away.
async fn traced(level: LevelFilter, filter: &Filter) -> Vec<[String; 8]> {
    static EVENTS: AtomicU64 = AtomicU64::new(0);
    let writer = || {
        EVENTS.fetch_add(1, Relaxed);
        io::sink()
    };
    let _subscriber =
        tracing_subscriber::fmt().with_max_level(level).with_writer(writer).finish().set_default();
    stage(&format!("tracing at {level}"), filter, |mut side, retries| {
        Box::new(async move |calls: u64, meter: &mut Meter| {
            let before = EVENTS.load(Relaxed);
            side.run(calls, meter).await;
            let events = EVENTS.load(Relaxed) - before;
            match (level, retries) {
                (LevelFilter::TRACE, _) => assert!(events >= calls),
                (_, true) => assert!(events >= calls / 10),
                (_, false) => assert_eq!(events, 0),
            }
        })
    })
    .await
}

async fn recorded(filter: &Filter) -> Vec<[String; 8]> {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recorder = metrics::set_default_local_recorder(&recorder);
    stage("Prometheus recorder", filter, |side, _| {
        let handle = recorder.handle();
        checked(side, move |_| assert!(handle.render().contains("steadfast_attempts")))
    })
    .await
}

pub async fn lines(filter: &Filter) -> Vec<[String; 8]> {
    let mut lines = stage("no subscriber or recorder", filter, |side, _| side).await;
    lines.extend(recorded(filter).await);
    for level in [LevelFilter::INFO, LevelFilter::TRACE] {
        lines.extend(traced(level, filter).await);
    }
    lines
}
