//! Arithmetic on time that saturates where `Instant` and `Duration` would panic.

use std::time::Duration;

use tokio::time::Instant;

/// About 30 years. Any longer time is read as this one.
pub const FOREVER: Duration = Duration::from_secs(1_000_000_000);

/// The moment `duration` after `start`.
pub fn after(start: Instant, duration: Duration) -> Instant {
    start + duration.min(FOREVER)
}

/// `duration` as a limit: `None` if it is so long that it means "no limit".
#[inline]
pub fn finite(duration: Duration) -> Option<Duration> {
    (duration < FOREVER).then_some(duration)
}

/// `duration` times `factor`. A negative or NaN product is zero.
pub fn scale(duration: Duration, factor: f64) -> Duration {
    let seconds = (duration.as_secs_f64() * factor).max(0.0);
    Duration::from_secs_f64(seconds.min(FOREVER.as_secs_f64()))
}

/// The earlier of two moments, where `None` is never.
#[inline]
pub fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

/// A server's `hint`, lengthened by up to a twentieth and at most a second. Clients that were told
/// the same time would otherwise all return together. `roll` is a random number from 0 to 1.
pub fn spread(hint: Duration, roll: f64) -> Duration {
    hint.saturating_add(scale((hint / 20).min(Duration::from_secs(1)), roll))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        assert_eq!(after(now, Duration::MAX), now + FOREVER);
        assert_eq!(
            [f64::INFINITY, f64::NAN, -1.0].map(|factor| scale(second, factor).as_secs()),
            [1_000_000_000, 0, 0]
        );
        assert_eq!(spread(Duration::MAX, 1.0), Duration::MAX);
    }

    #[test]
    fn a_hint_is_only_ever_lengthened_and_only_a_little() {
        let spread = |seconds, roll| spread(Duration::from_secs(seconds), roll).as_millis();
        assert_eq!([spread(1, 0.0), spread(1, 1.0), spread(600, 1.0)], [1000, 1050, 601_000]);
    }
}
