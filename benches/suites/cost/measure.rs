//! Runs contenders under criterion, and keeps the figures that the report needs.

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use steadfast_benches::allocations;
use steadfast_benches::load::{Load, Shape};

use crate::contender::Contender;

const SAMPLES: usize = 10;

/// What one call costs the thread that makes it.
#[derive(Clone, Copy)]
pub struct Cost {
    pub nanos: f64,
    pub allocations: f64,
}

/// One contender in one shape.
pub struct Row<'a> {
    pub shape: Shape,
    pub contender: &'a Contender,
    pub total: Cost,
    /// The total less the bare backend's, in the same shape and with the same types.
    pub net: Cost,
}

/// Short runs, as there are hundreds. Criterion's own flags, such as `--measurement-time`, override them.
pub fn criterion() -> Criterion {
    Criterion::default()
        .sample_size(SAMPLES)
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(250))
        .nresamples(2_000)
        .configure_from_args()
}

/// Measures the contenders that criterion's filter lets through.
pub fn shape<'a>(criterion: &mut Criterion, shape: Shape, contenders: &'a [Contender]) -> Vec<Row<'a>> {
    let mut group = criterion.benchmark_group(shape.to_string());
    group.sampling_mode(SamplingMode::Flat);
    let mut totals = Vec::new();
    for contender in contenders.iter().filter(|contender| contender.runs_in(shape)) {
        let mut sampler = None;
        group.bench_function(contender.to_string(), |bencher| {
            let sampler = sampler.get_or_insert_with(|| Sampler::new(contender, shape));
            bencher.iter_custom(|calls| sampler.sample(calls));
        });
        totals.extend(sampler.map(|sampler| (contender, sampler.cost())));
    }
    group.finish();

    let mut rows = Vec::new();
    for (contender, total) in totals.clone() {
        let known = totals.iter().find(|(other, _)| other.is_floor_of(contender)).map(|&(_, cost)| cost);
        let floor = known.unwrap_or_else(|| {
            let bare = contenders.iter().find(|other| other.is_floor_of(contender));
            let bare = bare.expect("every exchange has a bare contender");
            let cost = Sampler::new(bare, shape).quick_cost();
            totals.push((bare, cost));
            cost
        });
        let net =
            Cost { nanos: total.nanos - floor.nanos, allocations: total.allocations - floor.allocations };
        rows.push(Row { shape, contender, total, net });
    }
    rows
}

struct Sampler {
    shape: Shape,
    load: Load,
    /// Nanoseconds per call of each run so far, warm-up included.
    samples: Vec<f64>,
}

impl Sampler {
    fn new(contender: &Contender, shape: Shape) -> Self {
        Self { shape, load: contender.prepare(shape), samples: Vec::new() }
    }

    /// The time of `calls` calls, scaled down from a longer run if so few would miss the steady state.
    fn sample(&mut self, calls: u64) -> Duration {
        let made = calls.max(self.shape.min_calls());
        let seconds = (self.load)(made).as_secs_f64() / made as f64;
        self.samples.push(seconds * 1e9);
        Duration::from_secs_f64(seconds * calls as f64)
    }

    /// Measures without criterion, for a floor that the filter left out.
    fn quick_cost(mut self) -> Cost {
        for _ in 0..SAMPLES {
            self.sample(20_000);
        }
        self.cost()
    }

    /// The median of the last samples, and the allocations of a separate, untimed pass.
    fn cost(mut self) -> Cost {
        let mut last = self.samples.split_off(self.samples.len().saturating_sub(SAMPLES));
        last.sort_by(f64::total_cmp);
        // A run's set-up allocates too, and cancels out between a long run and a short one.
        let calls = self.shape.min_calls();
        let [short, long] = [calls, 2 * calls].map(|calls| allocations::count(|| (self.load)(calls)));
        let allocations = long.saturating_sub(short) as f64 / (calls as f64 * self.shape.threads as f64);
        Cost { nanos: last[last.len() / 2], allocations }
    }
}
