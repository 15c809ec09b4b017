//! Runs a scenario on each seed, and holds the worst of its figures to a target.

use std::env::{self, VarError};
use std::fmt::Debug;
use std::io::{Write, stderr};
use std::num::NonZero;
use std::ops::{Bound, RangeBounds};

use crate::lab::Lab;
use crate::ours;

pub const OURS: Lab<'_> = Lab { build: &ours::defaults, on_tick: || (), seed: 1 };

fn asked_for() -> Option<u64> {
    match env::var("SIM_SEEDS") {
        Err(VarError::NotPresent) => None,
        value => {
            let count = value.ok().and_then(|value| value.parse::<NonZero<u64>>().ok());
            Some(count.expect("SIM_SEEDS must be a whole number, 1 or more").get())
        }
    }
}

/// `SIM_SEEDS`, or 1.
pub fn seeds() -> u64 {
    asked_for().unwrap_or(1)
}

/// A size that is `quick` in a debug build, or on many seeds the benchmarks' `full` one: the worst of
/// many short runs would miss a target by chance alone.
pub fn sized<T>(quick: T, full: T) -> T {
    if seeds() == 1 { quick } else { full }
}

/// What a scenario gave, by seed.
pub struct Runs<T> {
    scenario: String,
    results: Vec<(u64, T)>,
}

/// Runs a scenario on seeds 1 to `SIM_SEEDS`.
pub fn runs<T>(scenario: impl Into<String>, run: impl Fn(Lab<'_>) -> T) -> Runs<T> {
    runs_on(1..=seeds(), scenario, run)
}

pub fn runs_on<T>(
    seeds: impl IntoIterator<Item = u64>,
    scenario: impl Into<String>,
    run: impl Fn(Lab<'_>) -> T,
) -> Runs<T> {
    let results = seeds.into_iter().map(|seed| (seed, run(Lab { seed, ..OURS }))).collect();
    Runs { scenario: scenario.into(), results }
}

/// One line of the results.
#[must_use = "pass it to `check`"]
pub struct Figure {
    line: String,
    met: bool,
}

impl<T> Runs<T> {
    /// The worst of `measure`: the lowest if `target` has a lower bound, and otherwise the highest.
    pub fn worst(
        &self,
        name: &str,
        measure: impl Fn(&T) -> f64,
        target: impl RangeBounds<f64> + Debug,
    ) -> Figure {
        let sign = if target.start_bound() == Bound::Unbounded { 1.0 } else { -1.0 };
        let met = self.results.iter().all(|(_, result)| target.contains(&measure(result)));
        let verdict = if met { "met" } else { "MISSED" };
        Figure { line: format!("{verdict:6} {}, target {target:?}", self.extreme(name, measure, sign)), met }
    }

    /// The highest of a figure that has no target, but helps to read the others.
    pub fn highest(&self, name: &str, measure: impl Fn(&T) -> f64) -> Figure {
        Figure { line: format!("{:6} {}", "", self.extreme(name, measure, 1.0)), met: true }
    }

    /// The lowest of such a figure.
    pub fn lowest(&self, name: &str, measure: impl Fn(&T) -> f64) -> Figure {
        Figure { line: format!("{:6} {}", "", self.extreme(name, measure, -1.0)), met: true }
    }

    fn extreme(&self, name: &str, measure: impl Fn(&T) -> f64, sign: f64) -> String {
        let values = self.results.iter().map(|(seed, result)| (seed, measure(result)));
        let (seed, value) = values.max_by(|a, b| (a.1 * sign).total_cmp(&(b.1 * sign))).unwrap();
        format!("{}: {name} {} (seed {seed})", self.scenario, (value * 1e5).round() / 1e5)
    }
}

/// Prints every figure, and then fails if any has missed its target.
#[track_caller]
pub fn check(figures: impl IntoIterator<Item = Figure>) {
    let figures: Vec<_> = figures.into_iter().collect();
    let lines: String = figures.iter().map(|figure| format!("{}\n", figure.line)).collect();
    if asked_for().is_some() {
        // The test harness would hide what `print!` prints in a test that passes.
        stderr().write_all(lines.as_bytes()).unwrap();
    }
    assert!(figures.iter().all(|figure| figure.met), "a target was missed:\n{lines}");
}
