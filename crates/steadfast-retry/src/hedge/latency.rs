//! An origin's recent latencies, from which the hedge delay is taken.

use std::time::Duration;

use steadfast_core::kit::{Entry, Instant, Table, Worth};
use steadfast_core::{Origin, OwnedOrigin};

/// Four buckets to each doubling, from 1 µs to over an hour: a threshold is at most 19% too long.
const BUCKETS: usize = 128;
const PER_DOUBLING: f64 = 4.0;
const REFRESH_EVERY: u64 = 16;
/// Counts are halved when they pass this, so the quantile follows the last few thousand calls.
const HALVE_AT: f64 = 2048.0;
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Debug)]
struct Histogram {
    counts: Box<[u32; BUCKETS]>,
    samples: u64,
    /// `None` until there are enough samples.
    threshold: Option<Duration>,
    touched: Instant,
}

impl Histogram {
    fn new(now: Instant) -> Self {
        Self { counts: Box::new([0; BUCKETS]), samples: 0, threshold: None, touched: now }
    }

    fn add(&mut self, took: Duration, quantile: f64) {
        let micros = (took.as_secs_f64() * 1e6).max(1.0);
        self.counts[((micros.log2() * PER_DOUBLING) as usize).min(BUCKETS - 1)] += 1;
        self.samples += 1;
        if self.samples == 1 || self.samples.is_multiple_of(REFRESH_EVERY) {
            self.refresh(quantile);
        }
    }

    fn refresh(&mut self, quantile: f64) {
        let total: f64 = self.counts.iter().copied().map(f64::from).sum();
        // Until one call can be expected beyond the quantile, the samples say nothing about it.
        let needed = 1.0 / (1.0 - quantile);
        let mut below = 0.0;
        let bucket = self.counts.iter().position(|count| {
            below += f64::from(*count);
            below >= total * quantile
        });
        if let Some(bucket) = bucket.filter(|_| total >= needed) {
            self.threshold =
                Some(Duration::from_micros(((bucket + 1) as f64 / PER_DOUBLING).exp2().ceil() as u64));
        }
        if total > HALVE_AT.max(needed * 20.0).min(f64::from(u32::MAX / 2)) {
            self.counts.iter_mut().for_each(|count| *count -= *count / 2);
        }
    }
}

impl Entry for Histogram {
    fn worth(&self, now: Instant) -> Worth {
        if now - self.touched > MEMORY { Worth::Idle } else { Worth::Healthy(self.touched) }
    }
}

/// One histogram for each origin.
#[derive(Debug, Default)]
pub(crate) struct Latencies(Table<OwnedOrigin, Histogram>);

impl Latencies {
    /// How long to wait before hedging, once enough calls have been seen.
    pub(crate) fn threshold(&self, origin: Origin<'_>, now: Instant) -> Option<Duration> {
        self.0.visit(&origin.to_owned(), now, |histogram| histogram.threshold)?
    }

    /// Records a call that was sent at `since` and has just been answered.
    pub(crate) fn observe(&self, origin: Origin<'_>, since: Instant, quantile: f64, max_origins: usize) {
        let now = Instant::now();
        self.0.update(
            &origin.to_owned(),
            now,
            max_origins,
            || Histogram::new(now),
            |histogram| {
                histogram.touched = now;
                histogram.add(now - since, quantile);
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_sits_just_above_the_quantile_and_follows_change() {
        let mut histogram = Histogram::new(Instant::now());
        let mut feed = |calls: u64, usual: u64| {
            for call in 1..=calls {
                histogram.add(Duration::from_millis(if call % 100 == 0 { 1000 } else { usual }), 0.98);
            }
            histogram.threshold.unwrap_or_default().as_micros()
        };
        assert_eq!(feed(48, 40), 0, "too few samples");
        assert!((40_001..=47_600).contains(&feed(2000, 40)));
        assert!((10_001..=11_900).contains(&feed(20_000, 10)));
    }
}
