//! Compares clients in short alternating rounds, so that a noisy machine treats them alike.

use std::pin::Pin;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

const WARM_UP: Duration = Duration::from_millis(50);
const ROUND: Duration = Duration::from_millis(1);

type Lane = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Makes a number of calls, one after another.
pub struct Side(Box<dyn FnMut(u32) -> Lane + Send>);

impl Side {
    /// Each call gets its own clone of `state`, as a handler's would.
    pub fn new<S, F>(state: S, call: fn(S) -> F) -> Self
    where
        S: Clone + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        Self(Box::new(move |calls| {
            let state = state.clone();
            Box::pin(async move {
                for _ in 0..calls {
                    call(state.clone()).await;
                }
            })
        }))
    }

    /// Has `lanes` tasks make `calls` calls each.
    async fn time(&mut self, lanes: u32, calls: u32) -> Duration {
        let start = Instant::now();
        (0..lanes).map(|_| self.0(calls)).collect::<JoinSet<()>>().join_all().await;
        start.elapsed()
    }

    pub async fn micros_per_call(&mut self, lanes: u32, calls: u32) -> f64 {
        self.time(lanes, calls).await.as_secs_f64() * 1e6 / f64::from(lanes * calls)
    }

    /// Opens the connections and fills the caches. Gives the quickest time for one call in each lane.
    async fn warm_up(&mut self, lanes: u32) -> Duration {
        let (start, mut quickest) = (Instant::now(), self.time(lanes, 1).await);
        while start.elapsed() < WARM_UP {
            quickest = quickest.min(self.time(lanes, 1).await);
        }
        quickest
    }
}

/// The same work without steadfast and with it.
pub struct Pair {
    pub bare: Side,
    pub ours: Side,
}

/// Microseconds per call in two adjacent rounds.
pub struct Sample {
    bare: f64,
    ours: f64,
}

impl Pair {
    pub async fn sample(self, lanes: u32, span: Duration) -> Vec<Sample> {
        let [samples] = sample(self.bare, [self.ours], lanes, span).await;
        samples
    }
}

/// Pairs each of `sides` with `bare` in turn, over and over, so that all meet the same noise.
pub async fn sample<const N: usize>(
    mut bare: Side,
    mut sides: [Side; N],
    lanes: u32,
    span: Duration,
) -> [Vec<Sample>; N] {
    let calls = ROUND.div_duration_f64(bare.warm_up(lanes).await).ceil() as u32;
    for side in &mut sides {
        side.warm_up(lanes).await;
    }

    let (start, mut samples) = (Instant::now(), [const { Vec::new() }; N]);
    while start.elapsed() < span {
        for (side, samples) in sides.iter_mut().zip(&mut samples) {
            // Each side goes first in turn, since the one that ran last has the warmer caches.
            let first = bare.micros_per_call(lanes, calls).await;
            samples.push(Sample { bare: first, ours: side.micros_per_call(lanes, calls).await });
            let ours = side.micros_per_call(lanes, calls).await;
            samples.push(Sample { bare: bare.micros_per_call(lanes, calls).await, ours });
        }
    }
    samples
}

fn quantile(samples: &[Sample], of: fn(&Sample) -> f64, fraction: f64) -> f64 {
    let mut values: Vec<_> = samples.iter().map(of).collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * fraction.clamp(0.0, 1.0)).round() as usize]
}

/// The quantiles between which the true median lies, with 95% confidence. The rank of a sample's median is
/// binomial, whatever the noise looks like.
fn around_median(samples: &[Sample]) -> [f64; 2] {
    let reach = 1.96 * 0.5 / (samples.len() as f64).sqrt();
    [0.5 - reach, 0.5 + reach]
}

/// The nanoseconds that a side adds to a bare call.
pub struct Added {
    pub median: f64,
    pub interval: [f64; 2],
    pub pairs: usize,
    pub bare_micros: f64,
}

impl Added {
    pub fn of(samples: &[Sample]) -> Self {
        let added = |fraction| quantile(samples, |sample| (sample.ours - sample.bare) * 1e3, fraction);
        Self {
            median: added(0.5),
            interval: around_median(samples).map(added),
            pairs: samples.len(),
            bare_micros: quantile(samples, |sample| sample.bare, 0.5),
        }
    }
}

/// Our throughput over the bare one.
pub struct Share {
    pub median: f64,
    pub interval: [f64; 2],
    pub quartiles: [f64; 2],
    pub pairs: usize,
    pub bare_micros: f64,
    pub ours_micros: f64,
}

impl Share {
    pub fn of(samples: &[Sample]) -> Self {
        let share = |fraction| quantile(samples, |sample| sample.bare / sample.ours, fraction);
        Self {
            median: share(0.5),
            interval: around_median(samples).map(share),
            quartiles: [0.25, 0.75].map(share),
            pairs: samples.len(),
            bare_micros: quantile(samples, |sample| sample.bare, 0.5),
            ours_micros: quantile(samples, |sample| sample.ours, 0.5),
        }
    }
}
