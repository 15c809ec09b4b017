//! Counts over a sliding stretch of time.

use std::time::Duration;

use steadfast_core::kit::{FOREVER, Instant};

const BUCKETS: usize = 10;

/// Calls, and the bad ones among them, over the last `span`, to the nearest tenth of it.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    span: Duration,
    /// Newest first.
    buckets: [(u64, u64); BUCKETS],
    newest_ends: Option<Instant>,
}

impl Window {
    pub(crate) fn new(span: Duration) -> Self {
        Self { span, buckets: [(0, 0); BUCKETS], newest_ends: None }
    }

    pub(crate) fn span(&self) -> Duration {
        self.span
    }

    /// Adds to the counts, and gives their totals.
    pub(crate) fn add(&mut self, now: Instant, calls: u64, bad: u64) -> (u64, u64) {
        let width = self.span.min(FOREVER) / BUCKETS as u32;
        if self.newest_ends.is_none_or(|ends| now - ends >= self.span) {
            (self.buckets, self.newest_ends) = ([(0, 0); BUCKETS], Some(now + width));
        }
        for _ in 0..BUCKETS {
            let Some(ended) = self.newest_ends.filter(|ends| now >= *ends) else { break };
            self.buckets.rotate_right(1);
            (self.buckets[0], self.newest_ends) = ((0, 0), Some(ended + width));
        }
        self.buckets[0].0 += calls;
        self.buckets[0].1 += bad;
        self.buckets.iter().fold((0, 0), |sum, bucket| (sum.0 + bucket.0, sum.1 + bucket.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_slide_out_a_tenth_at_a_time() {
        let (start, mut window) = (Instant::now(), Window::new(Duration::from_millis(1000)));
        let at = |millis| start + Duration::from_millis(millis);
        assert_eq!(window.add(at(0), 4, 1), (4, 1));
        assert_eq!(window.add(at(550), 2, 2), (6, 3));
        assert_eq!(window.add(at(999), 0, 0), (6, 3));
        assert_eq!(window.add(at(1000), 0, 0), (2, 2));
        assert_eq!(window.add(at(1500), 1, 0), (1, 0));
        assert_eq!(window.add(at(60_000), 1, 1), (1, 1));
    }
}
