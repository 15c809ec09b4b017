//! How time and memory grow with ten times the waiters, tags, origins or overrides.
//!
//! ```text
//! cargo bench --manifest-path benches/Cargo.toml --features growth --bench growth
//! cargo bench --manifest-path benches/Cargo.toml --features growth --bench growth -- tenants --large
//! ```
//!
//! It exits non-zero if a row misses its target. Words after `--` pick the rows whose names contain one of
//! them. `--large` makes every size four times as big, which is 400,000 tenants. `--tiny` makes it a
//! hundredth, to see that the suite works, and judges nothing.
//!
//! # Method
//!
//! - Calls are in memory, on one thread and a paused clock, so a wait costs only its bookkeeping. Each
//!   checks how it ended.
//! - Time is processor time. The two sizes take turns, and each keeps its fastest run.
//! - Memory is the peak of live bytes, counted in a run of its own. It includes the callers' tasks.
//! - Ten times the size may take 12 times the time and memory. The rows that make the same number of calls
//!   at both sizes should be flat, which is taken as 1.2 times.

mod calls;
mod measure;
mod overrides;

use std::process::ExitCode;

use steadfast::BoxError;
use steadfast_benches::filter::Filter;
use steadfast_benches::table;

use crate::measure::{Cost, Work};
use crate::overrides::{Origins, Routes, call_matching, call_unmatched, load};

const LINEAR: f64 = 12.0;
const FLAT: f64 = 1.2;
/// A smaller peak counts as this much, since the ratio of two such peaks says nothing of growth.
const LEAST_BYTES: i64 = 8 * 1024;

struct Row {
    name: &'static str,
    /// The smaller size.
    size: usize,
    /// The most that the cost may be multiplied by.
    target: f64,
    work: Work,
}

const fn row(name: &'static str, size: usize, target: f64, work: Work) -> Row {
    Row { name, size, target, work }
}

const ROWS: [Row; 10] = [
    row("tenants waiting out pauses", 10_000, LINEAR, calls::paused_tenants),
    row("waiters, and a tenth as many unrelated aborts", 1_000, LINEAR, calls::unrelated_aborts),
    row("failing origins, up to max_origins", 1_000, LINEAR, calls::failing_origins),
    row("failing origins, beyond max_origins", 20_000, LINEAR, calls::failing_origins),
    row("config routes: load", 200, LINEAR, load::<Routes>),
    row("config routes: a call that matches", 200, FLAT, call_matching::<Routes>),
    row("config routes: a call that matches none", 200, FLAT, call_unmatched::<Routes>),
    row("config origins: load", 200, LINEAR, load::<Origins>),
    row("config origins: a call that matches", 200, FLAT, call_matching::<Origins>),
    row("config origins: a call that matches none", 200, FLAT, call_unmatched::<Origins>),
];

/// The cells for time and memory, and the greater of their two ratios.
fn compare([small, large]: [Cost; 2]) -> ([String; 4], f64) {
    let time = large.time.div_duration_f64(small.time);
    let memory = large.peak_bytes.max(LEAST_BYTES) as f64 / small.peak_bytes.max(LEAST_BYTES) as f64;
    let kib = |cost: &Cost| cost.peak_bytes as f64 / 1024.0;
    let cells = [
        format!("{:.1?} / {:.1?}", small.time, large.time).replace('µ', "u"),
        format!("{time:.2}x"),
        format!("{:.1} / {:.1}", kib(&small), kib(&large)),
        format!("{memory:.2}x"),
    ];
    (cells, time.max(memory))
}

fn refused(row: &Row, error: &BoxError) -> ([String; 4], f64) {
    eprintln!("{}: {error}", row.name);
    (["refused", "-", "-", "-"].map(String::from), f64::INFINITY)
}

fn main() -> ExitCode {
    let filter = Filter::from_args();
    let has_flag = |flag| std::env::args().any(|argument| argument == flag);
    let (large, tiny) = (has_flag("--large"), has_flag("--tiny"));

    let (mut lines, mut missed) = (Vec::new(), false);
    for row in ROWS.iter().filter(|row| filter.admits(row.name)) {
        eprintln!("{}", row.name);
        let size = row.size * if large { 4 } else { 1 } / if tiny { 100 } else { 1 };
        let ([time, time_ratio, memory, memory_ratio], worst) =
            measure::costs(row.work, [size, 10 * size]).map_or_else(|error| refused(row, &error), compare);
        let verdict = match worst {
            _ if tiny => "not judged",
            worst if worst <= row.target => "met",
            _ => "MISSED",
        };
        missed |= verdict == "MISSED";
        let (sizes, target) = (format!("{size} / {}", 10 * size), format!("{}x: {verdict}", row.target));
        lines.push([row.name.into(), sizes, time, time_ratio, memory, memory_ratio, target]);
    }
    let header = ["row", "sizes", "time", "ratio", "peak KiB", "ratio", "target"];
    table::print("One and ten times the size", header, &lines);
    if missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
