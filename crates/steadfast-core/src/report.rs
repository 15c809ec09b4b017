//! How a call went, across all its attempts.

use std::fmt;
use std::time::Duration;

use crate::verdict::{Delivery, Verdict};

/// Why no further attempt was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GaveUp {
    /// The failure is not of a kind that is retried.
    NotRetryable,
    /// The request may have run, and is not safe to repeat.
    NotRepeatable,
    /// The body could not be sent again: it was past the replay limit, or it failed.
    NotReplayable,
    /// Every allowed retry was used.
    Exhausted,
    /// The retry budget is spent.
    Budget,
    /// The next attempt could not start before the deadline.
    Deadline,
    /// The server asked for a longer wait than is allowed.
    HintTooLong,
    /// The server asked for no retry.
    ServerRefused,
    /// A breaker is open, or the scope is paused, aborted or stopped.
    Rejected,
}

impl GaveUp {
    /// Every reason.
    pub const ALL: &'static [Self] = &[
        Self::NotRetryable,
        Self::NotRepeatable,
        Self::NotReplayable,
        Self::Exhausted,
        Self::Budget,
        Self::Deadline,
        Self::HintTooLong,
        Self::ServerRefused,
        Self::Rejected,
    ];

    /// A short fixed name, fit for a metric label.
    pub const fn as_str(self) -> &'static str {
        self.words().0
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NotRetryable => ("not_retryable", "this kind of failure is not retried"),
            Self::NotRepeatable => ("not_repeatable", "the request is not safe to repeat"),
            Self::NotReplayable => ("not_replayable", "the request can only be sent once"),
            Self::Exhausted => ("exhausted", "no retries left"),
            Self::Budget => ("budget", "the retry budget is spent"),
            Self::Deadline => ("deadline", "no time left before the deadline"),
            Self::HintTooLong => ("hint_too_long", "the server asked for too long a wait"),
            Self::ServerRefused => ("server_refused", "the server asked for no retry"),
            Self::Rejected => ("rejected", "calls are being held back"),
        }
    }
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

/// How a call went, across all its attempts. Read it from an [`Error`](crate::Error) or a response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Attempts made. One that steadfast itself refused to make is not counted.
    pub attempts: u32,
    /// Some attempt may have taken effect, and none is known to have succeeded.
    pub ambiguous: bool,
    /// Why retrying stopped. `None` after a success, or with no retry layer.
    pub gave_up: Option<GaveUp>,
    /// How long the server, a breaker or a pause asks the caller to wait before trying again.
    pub retry_after: Option<Duration>,
    /// The method, where that is what kept the request from being repeated.
    pub unsafe_method: Option<&'static str>,
}

impl Report {
    /// The report of a call that made one attempt, with this verdict.
    pub fn of(verdict: &Verdict) -> Self {
        Self {
            attempts: 1,
            ambiguous: verdict.delivery == Delivery::Ambiguous,
            retry_after: verdict.hint,
            ..Self::default()
        }
    }
}

impl fmt::Display for Report {
    /// For example, "1 attempt; not retried: POST is not idempotent".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} attempt{}", self.attempts, if self.attempts == 1 { "" } else { "s" })?;
        let stopped = if self.attempts > 1 { "gave up" } else { "not retried" };
        match (self.gave_up, self.unsafe_method) {
            (Some(GaveUp::NotRepeatable), Some(method)) => {
                write!(f, "; {stopped}: {method} is not idempotent")?;
            }
            (Some(GaveUp::Rejected | GaveUp::NotRetryable), _) if self.attempts == 0 => {}
            (Some(why), _) => write!(f, "; {stopped}: {why}")?,
            (None, _) => {}
        }
        self.retry_after.map_or(Ok(()), |wait| write!(f, "; try again in {wait:.1?}"))
    }
}
