//! An origin's recent latencies, from which the hedge delay is taken.

use steadfast_core::kit::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use steadfast_core::kit::{Entry, Key, Moment, Span, Table, Worth};

/// Four buckets to each doubling, from 1 µs to over an hour: a threshold is at most 19% too long.
const BUCKETS: usize = 128;
const PER_DOUBLING: f64 = 4.0;
const REFRESH_EVERY: u64 = 16;
/// Counts are halved when they pass this, so the quantile follows the last few thousand calls.
const HALVE_AT: f64 = 2048.0;
const MEMORY: Span = Span::millis(600_000);

#[derive(Debug)]
pub(crate) struct Latency {
    refreshed: Moment,
}

#[derive(Debug)]
pub(crate) struct Histogram {
    counts: [AtomicU32; BUCKETS],
    samples: AtomicU64,
    /// In microseconds; zero until there are enough samples.
    threshold: AtomicU64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            counts: std::array::from_fn(|_| AtomicU32::new(0)),
            samples: AtomicU64::new(0),
            threshold: AtomicU64::new(0),
        }
    }
}

impl Histogram {
    /// Says whether the threshold is due to be refreshed.
    fn add(&self, took: Span) -> bool {
        let micros = (took.nanos() as f64 / 1000.0).max(1.0);
        self.counts[((micros.log2() * PER_DOUBLING) as usize).min(BUCKETS - 1)].fetch_add(1, Relaxed);
        self.samples.fetch_add(1, Relaxed) % REFRESH_EVERY == REFRESH_EVERY - 1
    }

    fn refresh(&self, quantile: f64) {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        let total: f64 = counts.iter().copied().map(f64::from).sum();
        // Until one call can be expected beyond the quantile, the samples say nothing about it.
        let needed = 1.0 / (1.0 - quantile);
        let mut below = 0.0;
        let bucket = counts.iter().position(|count| {
            below += f64::from(*count);
            below >= total * quantile
        });
        if let Some(bucket) = bucket.filter(|_| total >= needed) {
            self.threshold.store(((bucket + 1) as f64 / PER_DOUBLING).exp2().ceil() as u64, Relaxed);
        }
        if total > HALVE_AT.max(needed * 20.0) {
            self.counts.iter().zip(counts).for_each(|(count, seen)| _ = count.fetch_sub(seen / 2, Relaxed));
        }
    }
}

impl Entry for Latency {
    type Hot = Histogram;

    fn worth(&self, _: &Histogram, now: Moment) -> Worth {
        if now - self.refreshed > MEMORY { Worth::Idle } else { Worth::Healthy(self.refreshed) }
    }
}

/// How long to wait before hedging, once enough calls have been seen.
pub(crate) fn threshold(table: &Table<Latency>, key: Key) -> Option<Span> {
    let micros =
        table.peek(key, |histogram| histogram.threshold.load(Relaxed)).filter(|micros| *micros > 0)?;
    Some(Span::new(std::time::Duration::from_micros(micros)))
}

/// Records a call that was sent at `since` and has just been answered.
pub(crate) fn observe(table: &Table<Latency>, key: Key, since: Moment, quantile: f64) {
    let now = Moment::now();
    let due = table.peek(key, |histogram| histogram.add(now - since));
    if due != Some(false) {
        table.update(
            key,
            now,
            || Latency { refreshed: now },
            |latency, histogram| {
                if due.is_none() {
                    histogram.add(now - since);
                }
                latency.refreshed = now;
                histogram.refresh(quantile);
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_sits_just_above_the_quantile_and_follows_change() {
        let histogram = Histogram::default();
        let feed = |calls: u64, usual: u64| {
            for call in 1..=calls {
                if histogram.add(Span::millis(if call % 100 == 0 { 1000 } else { usual })) {
                    histogram.refresh(0.98);
                }
            }
            histogram.threshold.load(Relaxed)
        };
        assert_eq!(feed(48, 40), 0, "too few samples");
        assert!((40_001..=47_600).contains(&feed(2000, 40)));
        assert!((10_001..=11_900).contains(&feed(20_000, 10)));
    }
}
