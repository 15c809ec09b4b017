//! Time as plain integers: it saturates where `Instant` panics, and fits in an atomic.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

use crate::sync::atomic::{AtomicI64, Ordering};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A length of time in nanoseconds. Anything from about 30 years up is [`Span::FOREVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub(crate) i64);

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// Longer than any program runs.
    pub const FOREVER: Self = Self(1_000_000_000_000_000_000);

    /// `duration`, clamped.
    #[inline]
    pub const fn new(duration: Duration) -> Self {
        let nanos = duration.as_nanos();
        if nanos < Self::FOREVER.0 as u128 { Self(nanos as i64) } else { Self::FOREVER }
    }

    /// A number of nanoseconds, clamped.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        if nanos < Self::FOREVER.0 as u64 { Self(nanos as i64) } else { Self::FOREVER }
    }

    /// A number of milliseconds.
    pub const fn millis(millis: u64) -> Self {
        Self::new(Duration::from_millis(millis))
    }

    /// The same length as a `Duration`.
    #[inline]
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.0 as u64)
    }

    /// The length in nanoseconds.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// This length times `factor`, clamped. A negative or NaN product is zero.
    pub fn scaled(self, factor: f64) -> Self {
        Self(((self.0 as f64 * factor).round() as i64).clamp(0, Self::FOREVER.0))
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self::new(duration)
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0).min(Self::FOREVER)
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0).max(Self::ZERO)
    }
}

/// A point on tokio's clock, so it follows a paused clock in tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub(crate) i64);

impl Moment {
    /// Before every real moment.
    pub const PAST: Self = Self(i64::MIN);
    /// After every real moment.
    pub const NEVER: Self = Self(i64::MAX);

    /// Reads the clock.
    #[inline]
    pub fn now() -> Self {
        let (epoch, now) = (*EPOCH, Instant::now());
        // A paused runtime's clock can stand before an epoch that another runtime set.
        match now.checked_duration_since(epoch) {
            Some(since) => Self(since.as_nanos() as i64),
            None => Self(-((epoch - now).as_nanos() as i64)),
        }
    }

    /// The same point as an `Instant`, or `None` where the platform can't represent it.
    pub fn instant(self) -> Option<Instant> {
        let offset = Duration::from_nanos(self.0.unsigned_abs());
        if self.0 < 0 { EPOCH.checked_sub(offset) } else { EPOCH.checked_add(offset) }
    }
}

impl Add<Span> for Moment {
    type Output = Self;
    #[inline]
    fn add(self, span: Span) -> Self {
        if span == Span::FOREVER { Self::NEVER } else { Self(self.0.saturating_add(span.0)) }
    }
}

impl Sub for Moment {
    type Output = Span;
    /// The time from `earlier` to `self`, or zero if that is negative.
    #[inline]
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0).clamp(0, Span::FOREVER.0))
    }
}

/// A [`Moment`] that threads share. It starts as [`Moment::PAST`].
#[derive(Debug)]
pub struct AtomicMoment(AtomicI64);

impl Default for AtomicMoment {
    fn default() -> Self {
        Self(AtomicI64::new(Moment::PAST.0))
    }
}

impl AtomicMoment {
    /// The value.
    #[inline]
    pub fn load(&self) -> Moment {
        Moment(self.0.load(Ordering::Acquire))
    }

    /// Replaces the value.
    pub fn store(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates() {
        let now = Moment::now();
        assert_eq!(now + Span::new(Duration::MAX), Moment::NEVER);
        assert_eq!(Moment::NEVER - Moment::PAST, Span::FOREVER);
        assert_eq!(now - Moment::NEVER, Span::ZERO);
        assert_eq!(Span::FOREVER + Span::FOREVER, Span::FOREVER);
        assert_eq!(Span::millis(1).scaled(f64::INFINITY), Span::FOREVER);
        assert_eq!(Span::millis(1).scaled(f64::NAN), Span::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn follows_the_paused_clock() {
        let start = Moment::now();
        assert_eq!(start.instant(), Some(Instant::now()));
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(Moment::now() - start, Span::millis(5000));
    }
}
