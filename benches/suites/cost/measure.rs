//! Runs contenders under criterion, and then again for the report. Criterion times one after another, so
//! a machine that drifts would skew their ratios; the report's short rounds take turns.

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use steadfast_benches::allocations;
use steadfast_benches::load::{Load, Shape};

use crate::contender::Contender;

const SAMPLES: usize = 10;
const ROUNDS: usize = 21;
const ROUND: Duration = Duration::from_millis(5);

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
        .warm_up_time(Duration::from_millis(30))
        .measurement_time(Duration::from_millis(100))
        .nresamples(2_000)
        .configure_from_args()
}

/// Measures the contenders that criterion's filter lets through.
pub fn shape<'a>(criterion: &mut Criterion, shape: Shape, contenders: &'a [Contender]) -> Vec<Row<'a>> {
    let mut group = criterion.benchmark_group(shape.to_string());
    group.sampling_mode(SamplingMode::Flat);
    let mut samplers = Vec::new();
    for contender in contenders.iter().filter(|contender| contender.runs_in(shape)) {
        let mut sampler = None;
        group.bench_function(contender.to_string(), |bencher| {
            let sampler = sampler.get_or_insert_with(|| Sampler::new(contender, shape));
            bencher.iter_custom(|calls| sampler.sample(calls));
        });
        samplers.extend(sampler);
    }
    group.finish();

    // The filter may have left out a floor.
    let chosen = samplers.len();
    for at in 0..chosen {
        let contender = samplers[at].contender;
        if !samplers.iter().any(|other| other.contender.is_floor_of(contender)) {
            let bare = contenders.iter().find(|other| other.is_floor_of(contender));
            samplers.push(Sampler::new(bare.expect("every exchange has a bare contender"), shape));
        }
    }
    for _ in 0..ROUNDS {
        samplers.iter_mut().for_each(Sampler::round);
    }
    let totals: Vec<_> = samplers.into_iter().map(|sampler| (sampler.contender, sampler.cost())).collect();
    let row = |&(contender, total): &(&'a Contender, Cost)| {
        let (_, floor) = totals.iter().find(|(other, _)| other.is_floor_of(contender)).expect("it was added");
        let net =
            Cost { nanos: total.nanos - floor.nanos, allocations: total.allocations - floor.allocations };
        Row { shape, contender, total, net }
    };
    totals[..chosen].iter().map(row).collect()
}

struct Sampler<'a> {
    contender: &'a Contender,
    shape: Shape,
    load: Load,
    /// Nanoseconds per call in each round.
    rounds: Vec<f64>,
}

impl<'a> Sampler<'a> {
    fn new(contender: &'a Contender, shape: Shape) -> Self {
        Self { contender, shape, load: contender.prepare(shape), rounds: Vec::new() }
    }

    /// The time of `calls` calls, scaled down from a longer run if so few would miss the steady state.
    fn sample(&self, calls: u64) -> Duration {
        let made = calls.max(self.shape.min_calls());
        (self.load)(made).mul_f64(calls as f64 / made as f64)
    }

    fn round(&mut self) {
        let last = self.rounds.last().copied().unwrap_or(1_000.0);
        let calls = (ROUND.as_nanos() as f64 / last).ceil();
        self.rounds.push(self.sample(calls as u64).as_nanos() as f64 / calls);
    }

    /// The median round, and the allocations of a separate, untimed pass.
    fn cost(mut self) -> Cost {
        self.rounds.sort_by(f64::total_cmp);
        // A run's set-up allocates too, and cancels out between a long run and a short one.
        let calls = self.shape.min_calls();
        let [short, long] = [calls, 2 * calls].map(|calls| allocations::count(|| (self.load)(calls)));
        let allocations = long.saturating_sub(short) as f64 / (calls as f64 * self.shape.threads as f64);
        Cost { nanos: self.rounds[ROUNDS / 2], allocations }
    }
}
