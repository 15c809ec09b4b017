//! Telemetry's state is process-wide, so each of these tests runs again in a process of its own.

use std::cell::Cell;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::PrometheusBuilder;
use steadfast::ResilienceLayer;
use steadfast_test::Reply;

use crate::scene::total;
use crate::support::{Client, configured};

/// True in the test's own process. In the shared one, it runs that process and checks the result.
fn is_alone(test: &str) -> bool {
    if std::env::var_os("STEADFAST_TEST_ALONE").is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", &format!("telemetry_alone::{test}")])
        .env("STEADFAST_TEST_ALONE", "1")
        .output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
    false
}

async fn healthy_calls(layer: &ResilienceLayer, count: usize) {
    for _ in 0..count {
        layer.execute(|| async { Ok::<_, std::io::Error>(()) }).await.unwrap();
    }
}

fn allocations_once_warm(layer: &ResilienceLayer) -> u64 {
    let calls = |count| healthy_calls(layer, count).now_or_never().unwrap();
    calls(10);
    // Every call allocates its own state and its attempt's.
    allocation_counter::measure(|| calls(1000)).count_total - 2000
}

#[tokio::test]
async fn neither_a_config_nor_a_recorder_makes_a_healthy_call_allocate_more() {
    if is_alone("neither_a_config_nor_a_recorder_makes_a_healthy_call_allocate_more") {
        let layer =
            configured("timeout.call = '9s'\nretry.max_retries = 1\norigins.db.breaker.enabled = false");
        assert_eq!(allocations_once_warm(&layer), 0);

        let asked = Cell::new(0);
        let recorder = OnCounter(|| asked.set(asked.get() + 1));
        let installed = metrics::set_default_local_recorder(&recorder);
        assert_eq!((allocations_once_warm(&layer), asked.get()), (0, 1010));
        drop(installed);

        let metrics = PrometheusBuilder::new().install_recorder().unwrap();
        assert!(allocations_once_warm(&layer) <= 1000, "the exporter boxes each handle that it gives");
        assert_eq!(total(&metrics.render(), &["steadfast_attempts"]), 1010);
    }
}

#[tokio::test]
async fn origins_past_the_limit_are_counted_as_other() {
    if is_alone("origins_past_the_limit_are_counted_as_other") {
        let metrics = PrometheusBuilder::new().install_recorder().unwrap();
        let client = Client::new(&ResilienceLayer::default(), Reply::ok());
        for host in (0..1000).chain([0]) {
            client.call(&format!("GET http://host{host}/")).await.unwrap();
        }
        let scrape = metrics.render();
        assert_eq!(scrape.lines().filter(|line| line.starts_with("steadfast_attempts")).count(), 201);
        assert_eq!(total(&scrape, &[r#"steadfast_origin="other""#]), 800);
        assert_eq!(total(&scrape, &[r#"steadfast_origin="http://host0""#]), 2);
    }
}

static COUNTERS_ASKED_FOR: AtomicUsize = AtomicUsize::new(0);

/// A recorder that runs a closure for each counter that is asked for, and keeps nothing.
struct OnCounter<F>(F);

impl<F: Fn()> Recorder for OnCounter<F> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        self.0();
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test]
async fn a_recorder_of_no_size_is_heard_and_its_panics_are_contained() {
    if is_alone("a_recorder_of_no_size_is_heard_and_its_panics_are_contained") {
        // It has no size, like the stand-in that `metrics` uses when there is no recorder.
        let faulty = OnCounter(|| {
            COUNTERS_ASKED_FOR.fetch_add(1, Ordering::Relaxed);
            panic!("a faulty recorder")
        });
        metrics::set_global_recorder(faulty).ok().unwrap();
        healthy_calls(&ResilienceLayer::default(), 2).await;
        assert_eq!(COUNTERS_ASKED_FOR.load(Ordering::Relaxed), 2);
    }
}
