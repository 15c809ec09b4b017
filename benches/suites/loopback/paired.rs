//! Compares two clients in short alternating rounds, so that a noisy machine treats them alike.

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
    pub async fn sample(mut self, lanes: u32, span: Duration) -> Vec<Sample> {
        let calls = ROUND.div_duration_f64(self.bare.warm_up(lanes).await).ceil() as u32;
        self.ours.warm_up(lanes).await;

        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() < span {
            // Each side goes first in turn, since the one that ran last has the warmer caches.
            let bare = self.bare.micros_per_call(lanes, calls).await;
            samples.push(Sample { bare, ours: self.ours.micros_per_call(lanes, calls).await });
            let ours = self.ours.micros_per_call(lanes, calls).await;
            samples.push(Sample { bare: self.bare.micros_per_call(lanes, calls).await, ours });
        }
        samples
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
        let quantile = |of: fn(&Sample) -> f64, fraction: f64| {
            let mut values: Vec<_> = samples.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            values[((values.len() - 1) as f64 * fraction.clamp(0.0, 1.0)).round() as usize]
        };
        let share = |fraction| quantile(|sample| sample.bare / sample.ours, fraction);
        // The rank of a sample's median is binomial, whatever the noise looks like.
        let reach = 1.96 * 0.5 / (samples.len() as f64).sqrt();
        Self {
            median: share(0.5),
            interval: [0.5 - reach, 0.5 + reach].map(share),
            quartiles: [0.25, 0.75].map(share),
            pairs: samples.len(),
            bare_micros: quantile(|sample| sample.bare, 0.5),
            ours_micros: quantile(|sample| sample.ours, 0.5),
        }
    }
}
