//! How often to retry, and how long to wait.

use std::time::Duration;

use steadfast_core::InvalidSetting;
use steadfast_core::kit::scale;

/// Capped exponential backoff. The default is 3 retries, from 500 ms doubling to at most 8 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// Retries after the first attempt.
    pub max_retries: u32,
    /// The delay before the first retry.
    pub base_delay: Duration,
    /// The longest delay.
    pub max_delay: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { max_retries: 3, base_delay: Duration::from_millis(500), max_delay: Duration::from_secs(8) }
    }
}

impl RetryPolicy {
    /// The delay before a retry, counted from 0, before jitter: `base_delay` doubled that many
    /// times, and no more than `max_delay`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let policy = steadfast_retry::RetryPolicy::default();
    /// assert_eq!(policy.delay_for(0), Duration::from_millis(500));
    /// assert_eq!(policy.delay_for(2), Duration::from_secs(2));
    /// assert_eq!(policy.delay_for(u32::MAX), Duration::from_secs(8));
    /// ```
    pub fn delay_for(&self, retry: u32) -> Duration {
        // A `Duration` has fewer than 96 bits, so that many doublings saturate any.
        (0..retry.min(96)).fold(self.base_delay, |delay, _| delay.saturating_mul(2)).min(self.max_delay)
    }

    /// Refuses delays that contradict each other.
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::unless(
            self.base_delay <= self.max_delay,
            "max_delay",
            "must be at least `base_delay`",
        )
    }
}

/// How much of each delay is random. Randomness keeps clients that failed together from retrying
/// together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Jitter {
    /// From half of the delay to all of it.
    #[default]
    Half,
    /// From nothing to all of it.
    Full,
    /// Exactly the delay.
    None,
}

impl Jitter {
    /// `roll` is a random number from 0 to 1.
    pub(crate) fn apply(self, delay: Duration, roll: f64) -> Duration {
        match self {
            Self::Half => scale(delay, 0.5 + roll / 2.0).min(delay),
            Self::Full => scale(delay, roll).min(delay),
            Self::None => delay,
        }
    }
}
