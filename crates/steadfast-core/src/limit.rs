//! Time limits, and what is known once one has fired.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use crate::time;

/// The limit on a whole call where none is given: 30 seconds.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Which setting a time limit came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// The duration given to a `TimeoutLayer`.
    Layer,
    /// A `ResilienceLayer`'s limit on the whole call.
    Call,
    /// A `ResilienceLayer`'s limit on one attempt.
    Attempt,
    /// The request's own: an override, a `grpc-timeout`, or a service config's `timeout`.
    Request,
    /// A `ServerLayer`'s limit on the handler.
    Handler,
    /// The limit on a gap in the response body.
    BodyIdle,
    /// The limit on the whole response body.
    BodyTotal,
}

impl Limit {
    /// A short fixed name, fit for a metric label.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Layer => "layer",
            Self::Call => "call",
            Self::Attempt => "attempt",
            Self::Request => "request",
            Self::Handler => "handler",
            Self::BodyIdle => "body_idle",
            Self::BodyTotal => "body_total",
        }
    }
}

/// What a call was waiting for when time ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Its turn to be sent: the service's readiness, a backoff or a pause.
    Sending,
    /// The response head.
    Response,
    /// More of the response body.
    Body,
}

impl Phase {
    /// A short fixed name, fit for a metric label.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Sending => "sending",
            Self::Response => "response",
            Self::Body => "body",
        }
    }
}

/// Which limit fired, how long it was, and what it interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimedOut {
    /// The setting that fired.
    pub limit: Limit,
    /// How long it had run, which is more than the setting if upload progress restarted it.
    pub after: Duration,
    /// What the call was waiting for.
    pub phase: Phase,
}

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = match self.phase {
            Phase::Sending => "to send the request",
            Phase::Response => "for the response",
            Phase::Body => "for the response body",
        };
        let limit = match self.limit {
            Limit::Layer => "",
            Limit::Call => " (whole-call limit)",
            Limit::Attempt => " (per-attempt limit)",
            Limit::Request => " (the request's own limit)",
            Limit::Handler => " (the handler's limit)",
            Limit::BodyIdle => " (idle limit)",
            Limit::BodyTotal => " (whole-body limit)",
        };
        write!(f, "timed out after {:?} waiting {waiting}{limit}", self.after)
    }
}

/// A time limit that is running.
///
/// Every layer copies one several times in each call, so it keeps lengths as integers, which are smaller than
/// `Duration`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// When it ends.
    pub at: Instant,
    /// The setting that it came from.
    pub limit: Limit,
    /// A caller made it shorter than we would have, so its expiry says nothing of the server.
    pub caller_shortened: bool,
    /// Nobody chose it, so upload progress restarts it.
    pub is_default: bool,
    length_nanos: u64,
    /// How far restarts have moved its end.
    extended_millis: u32,
}

impl Deadline {
    /// A limit of `length` that begins at `started`. `None` if it is too long ever to come.
    #[inline]
    pub fn new(started: Instant, length: Duration, limit: Limit) -> Option<Self> {
        let (at, length_nanos) = (started + time::finite(length)?, length.as_nanos() as u64);
        Some(Self { at, limit, caller_shortened: false, is_default: false, length_nanos, extended_millis: 0 })
    }

    /// The length that it was set to.
    pub fn length(&self) -> Duration {
        Duration::from_nanos(self.length_nanos)
    }

    /// When it began.
    pub fn started(&self) -> Instant {
        self.at - self.length() - Duration::from_millis(self.extended_millis.into())
    }

    /// Puts its end off until its whole length after `moment`, rounded up to a millisecond. It never shortens it.
    pub(crate) fn restart(&mut self, moment: Instant) {
        let millis = (moment + self.length() - self.at).as_nanos().div_ceil(1_000_000) as u64;
        self.at += Duration::from_millis(millis);
        self.extended_millis = self.extended_millis.saturating_add(millis.try_into().unwrap_or(u32::MAX));
    }

    /// Whichever ends first; `one` on a tie.
    #[inline]
    pub fn earliest(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (&one, &other) {
            (Some(first), Some(second)) if second.at < first.at => other,
            _ => one.or(other),
        }
    }
}
