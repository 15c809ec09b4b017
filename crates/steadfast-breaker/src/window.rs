//! Counts over a sliding stretch of time.

use steadfast_core::kit::{Moment, Span};

const BUCKETS: usize = 10;

/// Calls, and the bad ones among them, over the last `span`, to the nearest tenth of it.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    span: Span,
    /// Newest first.
    buckets: [(u64, u64); BUCKETS],
    newest_ends: Moment,
}

impl Window {
    pub(crate) fn new(span: Span) -> Self {
        Self { span, buckets: [(0, 0); BUCKETS], newest_ends: Moment::PAST }
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    /// Adds to the counts, and gives their totals.
    pub(crate) fn add(&mut self, now: Moment, calls: u64, bad: u64) -> (u64, u64) {
        let width = self.span.scaled(1.0 / BUCKETS as f64);
        if now - self.newest_ends >= self.span {
            (self.buckets, self.newest_ends) = ([(0, 0); BUCKETS], now + width);
        }
        for _ in 0..BUCKETS {
            if now < self.newest_ends {
                break;
            }
            self.buckets.rotate_right(1);
            (self.buckets[0], self.newest_ends) = ((0, 0), self.newest_ends + width);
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
        let (start, mut window) = (Moment::now(), Window::new(Span::millis(1000)));
        let at = |millis| start + Span::millis(millis);
        assert_eq!(window.add(at(0), 4, 1), (4, 1));
        assert_eq!(window.add(at(550), 2, 2), (6, 3));
        assert_eq!(window.add(at(999), 0, 0), (6, 3));
        assert_eq!(window.add(at(1000), 0, 0), (2, 2));
        assert_eq!(window.add(at(1500), 1, 0), (1, 0));
        assert_eq!(window.add(at(60_000), 1, 1), (1, 1));
    }
}
