//! Time limits, and what is known once one has fired.

use std::fmt;
use std::time::Duration;

use crate::moment::{Moment, Span};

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
    /// Its length.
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

/// A limit and when it ends. It starts on first need, so a call that is ready at once reads no clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// When it ends, or `Moment::PAST` until it is started.
    pub at: Moment,
    /// The length above four bits of [`Limit`] and `shortened`. Packed, a deadline travels in registers.
    about: u64,
}

impl Deadline {
    /// A deadline that never comes.
    pub const NONE: Self = Self::new(Span::FOREVER, Limit::Layer);

    /// A deadline that has not started yet.
    #[inline]
    pub const fn new(span: Span, limit: Limit) -> Self {
        let at = if span.nanos() == Span::FOREVER.nanos() { Moment::NEVER } else { Moment::PAST };
        Self { at, about: (span.nanos() as u64) << 4 | (limit as u64) << 1 }
    }

    /// Its full length.
    #[inline]
    pub const fn span(&self) -> Span {
        Span((self.about >> 4) as i64)
    }

    /// The setting that it came from.
    pub const fn limit(&self) -> Limit {
        use Limit::{Attempt, BodyIdle, BodyTotal, Call, Handler, Layer, Request};
        [Layer, Call, Attempt, Request, Handler, BodyIdle, BodyTotal][(self.about >> 1 & 7) as usize]
    }

    /// Whether a caller made it shorter than we would have, so its expiry says nothing of the server.
    #[inline]
    pub const fn is_shortened(&self) -> bool {
        self.about & 1 == 1
    }

    /// The same deadline, marked as [shortened](Self::is_shortened) if `shortened`.
    #[must_use]
    pub const fn shortened_if(self, shortened: bool) -> Self {
        Self { about: self.about | shortened as u64, ..self }
    }

    /// The same limit, ending `at`.
    #[inline]
    #[must_use]
    pub const fn ending(self, at: Moment) -> Self {
        Self { at, ..self }
    }

    /// Whether its end is fixed.
    #[inline]
    pub fn is_started(&self) -> bool {
        self.at != Moment::PAST
    }

    /// The same deadline, running from `now` unless it was already started.
    #[inline]
    #[must_use]
    pub fn started(self, now: Moment) -> Self {
        // One that has not started is shorter than for ever, so this is far from overflowing.
        if self.is_started() { self } else { self.ending(Moment(now.0.wrapping_add(self.span().0))) }
    }

    /// Restarts a running deadline from `progress`, if that makes it later.
    #[inline]
    pub fn extend_from(&mut self, progress: Moment) {
        if progress != Moment::PAST && self.is_started() {
            self.at = self.at.max(progress + self.span());
        }
    }

    /// Whichever ends first; `self` on a tie.
    #[inline(always)]
    #[must_use]
    pub fn earlier(self, other: Self) -> Self {
        let other_first = if self.at == Moment::NEVER {
            true
        } else if self.is_started() != other.is_started() {
            other.at != Moment::NEVER && other.ends_before(self)
        } else if self.is_started() {
            other.at < self.at
        } else {
            other.span() < self.span()
        };
        if other_first { other } else { self }
    }

    #[inline(never)]
    fn ends_before(self, other: Self) -> bool {
        let now = Moment::now();
        self.started(now).at < other.started(now).at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_loses_nothing() {
        use Limit::{Attempt, BodyIdle, BodyTotal, Call, Handler, Layer, Request};
        for limit in [Layer, Call, Attempt, Request, Handler, BodyIdle, BodyTotal] {
            for (span, shortened) in [(Span::ZERO, true), (Span::millis(7), false), (Span::FOREVER, true)] {
                let deadline = Deadline::new(span, limit).shortened_if(shortened);
                assert_eq!(
                    (deadline.span(), deadline.limit(), deadline.is_shortened()),
                    (span, limit, shortened)
                );
            }
        }
    }
}
