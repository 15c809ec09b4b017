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
    /// Its full length.
    pub span: Span,
    /// The setting that it came from.
    pub limit: Limit,
    /// A caller made it shorter than we would have, so its expiry says nothing about the server.
    pub shortened: bool,
}

impl Deadline {
    /// A deadline that never comes.
    pub const NONE: Self =
        Self { at: Moment::NEVER, span: Span::FOREVER, limit: Limit::Layer, shortened: false };

    /// A deadline that has not started yet.
    #[inline]
    pub const fn new(span: Span, limit: Limit) -> Self {
        let at = if span.nanos() == Span::FOREVER.nanos() { Moment::NEVER } else { Moment::PAST };
        Self { at, span, limit, shortened: false }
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
        if self.is_started() { self } else { Self { at: now + self.span, ..self } }
    }

    /// Restarts a running deadline from `progress`, if that makes it later.
    #[inline]
    pub fn extend_from(&mut self, progress: Moment) {
        if self.is_started() && progress != Moment::PAST {
            self.at = self.at.max(progress + self.span);
        }
    }

    /// Whichever ends first; `self` on a tie.
    #[inline]
    #[must_use]
    pub fn earlier(self, other: Self) -> Self {
        let other_first = match (self.is_started(), other.is_started()) {
            _ if self.at == Moment::NEVER => true,
            (false, false) => other.span < self.span,
            (true, true) => other.at < self.at,
            _ if other.at == Moment::NEVER => false,
            _ => return self.earlier_by_clock(other),
        };
        if other_first { other } else { self }
    }

    fn earlier_by_clock(self, other: Self) -> Self {
        let now = Moment::now();
        if other.started(now).at < self.started(now).at { other } else { self }
    }
}
