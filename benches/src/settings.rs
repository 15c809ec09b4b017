//! The limits that every contender is given.

use std::time::Duration;

use steadfast::RetryPolicy;

/// Retries after the first attempt.
pub const MAX_RETRIES: u32 = 3;

/// The default retries, with no wait before them.
pub const AT_ONCE: RetryPolicy =
    RetryPolicy { max_retries: MAX_RETRIES, base_delay: Duration::ZERO, max_delay: Duration::ZERO };

/// How much of a streamed request body steadfast records by default.
pub const REPLAY_LIMIT: usize = 256 * 1024;

/// Time limits and backoff.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The limit of a lone timeout, or of the outer one in a stack.
    pub call_limit: Duration,
    /// The limit of the inner timeout in a stack.
    pub attempt_limit: Duration,
    /// The first delay between attempts, which doubles from there.
    pub base_delay: Duration,
    /// The longest delay between attempts.
    pub max_delay: Duration,
}

impl Settings {
    /// steadfast's defaults.
    pub const DEFAULT: Self = Self {
        call_limit: Duration::from_secs(30),
        attempt_limit: Duration::from_secs(15),
        base_delay: Duration::from_millis(500),
        max_delay: Duration::from_secs(8),
    };
}
