//! Real calls over loopback: the time that the layers add to one, and throughput as a share of the bare
//! client's.
//!
//! ```text
//! cargo bench --manifest-path benches/Cargo.toml --features loopback --bench loopback
//! cargo bench --manifest-path benches/Cargo.toml --features loopback --bench loopback -- added
//! cargo bench --manifest-path benches/Cargo.toml --features loopback --bench loopback -- tonic/unary
//! ```
//!
//! The rows named `added/...` are the headline: see [`added`]. They take about half a minute.
//!
//! Any other row is named `interface/size/calls in flight`, and a filter is any part of a name. The client
//! and the server share one thread, so no idle time hides what the layers cost. The body goes both ways,
//! and every request is repeatable, so steadfast has to keep it for a retry.
//!
//! For a profiler, `--bare` or `--ours` makes a fixed number of calls on that side alone.

mod added;
mod grpc;
mod paired;
mod servers;
#[path = "../../../examples/support/shop/mod.rs"]
mod shop;
mod web;

use std::time::Duration;

use bytes::Bytes;
use steadfast_benches::filter::Filter;
use steadfast_benches::table;

use crate::paired::{Pair, Share};

const TARGET: f64 = 0.97;
/// One connection can be luckier than another in its buffers, so a row pools several fresh ones.
const SETUPS: usize = 8;
const PER_SETUP: Duration = Duration::from_millis(450);
const CALLS_ALONE: u32 = 5_000;
const CONTROL: &str = "control";
const SIZES: [(&str, usize); 3] = [("0B", 0), ("1KiB", 1 << 10), ("1MiB", 1 << 20)];
/// Calls in flight.
const LANES: [u32; 2] = [1, 25];

type Setup = fn(Bytes) -> Pair;

const INTERFACES: [(&str, Setup); 9] = [
    (CONTROL, web::control),
    ("control/tower", web::tower_timeouts),
    ("hyper", web::hyper),
    ("hyper/four-layers", web::hyper_four_layers),
    ("tonic/unary", grpc::unary),
    ("tonic/streaming", grpc::streaming),
    ("reqwest/tower", web::reqwest_tower),
    ("reqwest/middleware", web::reqwest_middleware),
    ("axum/server", web::axum_server),
];

const LEGEND: &str = "
\"share\" is the median, over pairs of adjacent rounds, of our throughput over the bare one. \"95% interval\" is
where that median lies, and \"quartiles\" how single pairs spread. The control is bare hyper against a second
bare hyper: its distance from 100% is this run's error. \"control/tower\" is hyper under tower's timeout, and
tower-http's on the response body: the least that a client with any time limit does.";

fn main() {
    let filter = Filter::from_args();
    let alone = std::env::args().find(|flag| flag == "--bare" || flag == "--ours");
    if alone.is_none() {
        added::report(&filter);
    }
    let mut rows = Vec::new();
    for (interface, setup) in INTERFACES {
        for ((size, bytes), lanes) in SIZES.into_iter().flat_map(|size| LANES.map(|lanes| (size, lanes))) {
            let name = format!("{interface}/{size}/x{lanes}");
            if !filter.admits(&name) {
                continue;
            }
            eprintln!("{name}");
            let pair = move || setup(vec![b'x'; bytes].into());
            match &alone {
                Some(side) => run_alone(pair, lanes, side == "--ours"),
                None => rows.push(line(name, &measure(pair, lanes))),
            }
        }
    }
    let header = ["row", "bare us", "ours us", "share", "95% interval", "quartiles", "pairs", "97% target"];
    table::print("Throughput on loopback", header, &rows);
    if !rows.is_empty() {
        println!("{LEGEND}");
    }
}

/// Runs `work` on a runtime of its own, which takes the servers with it.
fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    // Waking the future in `block_on` costs a system call, which would pad both sides. Waking a task does not.
    runtime.block_on(runtime.spawn(work)).expect("every call succeeds")
}

fn measure(pair: impl Fn() -> Pair + Copy + Send + 'static, lanes: u32) -> Share {
    let samples = (0..SETUPS).flat_map(|_| run(async move { pair().sample(lanes, PER_SETUP).await }));
    Share::of(&samples.collect::<Vec<_>>())
}

fn run_alone(pair: impl Fn() -> Pair + Send + 'static, lanes: u32, ours: bool) {
    let micros = run(async move {
        let mut side = if ours { pair().ours } else { pair().bare };
        side.micros_per_call(lanes, CALLS_ALONE / lanes).await
    });
    println!("{CALLS_ALONE} calls, {micros:.1} us each");
}

fn line(name: String, share: &Share) -> [String; 8] {
    let range = |[low, high]: [f64; 2]| format!("{:.1} to {:.1}", low * 100.0, high * 100.0);
    let verdict = match share.interval {
        _ if name.starts_with(CONTROL) => "-",
        [low, _] if low >= TARGET => "met",
        [_, high] if high < TARGET => "MISSED",
        _ => "too close to call",
    };
    [
        name,
        format!("{:.1}", share.bare_micros),
        format!("{:.1}", share.ours_micros),
        format!("{:.1}%", share.median * 100.0),
        range(share.interval),
        range(share.quartiles),
        share.pairs.to_string(),
        verdict.into(),
    ]
}
