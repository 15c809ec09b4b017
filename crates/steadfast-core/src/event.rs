//! The one stream of things that the layers did.

use std::time::Duration;

use crate::error::ErrorKind;
use crate::limit::TimedOut;
use crate::origin::Origin;
use crate::report::Report;
use crate::route::RouteKey;
use crate::tag::Scope;
use crate::verdict::{Code, Delivery, Verdict};

/// The state of one circuit breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BreakerState {
    /// Calls pass.
    #[default]
    Closed,
    /// Calls are rejected until it is time for a probe.
    Open,
    /// One probe passes, and its result decides.
    HalfOpen,
    /// Held open by hand.
    ForcedOpen,
    /// Held closed by hand.
    ForcedClosed,
}

impl BreakerState {
    /// A short fixed name, fit for a metric label.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
            Self::ForcedOpen => "forced_open",
            Self::ForcedClosed => "forced_closed",
        }
    }
}

/// Something that a layer did. It prints no URL path, query or userinfo, and no header value.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// What happened.
    pub kind: EventKind<'a>,
    /// Where. `None` for a timeout, and for what a handle does to no origin in particular.
    pub origin: Option<Origin<'a>>,
}

/// What an [`Event`] tells of.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum EventKind<'a> {
    /// An attempt made by a retry or hedge layer ended.
    #[non_exhaustive]
    Attempt {
        /// Which of its call's attempts it was, from 1.
        number: u32,
        /// The HTTP method, or `_OTHER` if it is not a standard one.
        method: Option<&'static str>,
        /// The status, if a response came. A gRPC status that is still to come in trailers reads OK.
        code: Option<Code>,
        /// The error, if none came.
        error: Option<ErrorKind>,
        /// Whether it succeeded.
        succeeded: bool,
        /// Whether it failed and may have taken effect all the same.
        ambiguous: bool,
    },
    /// A retry was decided on.
    #[non_exhaustive]
    Retry {
        /// Which retry it is, from 1.
        number: u32,
        /// The wait before it.
        delay: Duration,
    },
    /// A hedge was sent.
    #[non_exhaustive]
    Hedge {
        /// Which of its call's attempts it is, from 2.
        number: u32,
    },
    /// A call ended without success. The report says why it was not tried again.
    GaveUp(Report),
    /// A time limit fired.
    Timeout(TimedOut),
    /// An attempt was refused, unsent: the kind is one that [is a rejection](ErrorKind::is_rejection).
    Rejected(ErrorKind),
    /// A breaker changed state.
    #[non_exhaustive]
    Breaker {
        /// The old state.
        from: BreakerState,
        /// The new state.
        to: BreakerState,
        /// Rises with each of a layer's transitions. Two threads may deliver theirs out of order.
        sequence: u64,
        /// The route, if the breaker is that of one route at the origin and not the origin's own.
        route: Option<&'a RouteKey>,
    },
    /// An attempt went to the event's origin because another endpoint was tried or unavailable.
    Failover,
    /// A scope was paused.
    #[non_exhaustive]
    Pause {
        /// Who waits.
        scope: &'a Scope,
        /// For how long.
        duration: Duration,
    },
    /// A scope was aborted.
    Abort(&'a Scope),
    /// A scope was resumed.
    Resume(&'a Scope),
    /// The client was stopped.
    Stop,
}

/// Constructors for the layer crates, since the variants may grow.
#[doc(hidden)]
impl<'a> EventKind<'a> {
    pub fn attempt(
        number: u32,
        method: Option<&'static str>,
        verdict: &Verdict,
        error: Option<ErrorKind>,
    ) -> Self {
        let (succeeded, ambiguous) =
            (verdict.delivery == Delivery::Succeeded, verdict.delivery == Delivery::Ambiguous);
        Self::Attempt { number, method, code: verdict.code, error, succeeded, ambiguous }
    }

    pub fn retry(number: u32, delay: Duration) -> Self {
        Self::Retry { number, delay }
    }

    pub fn hedge(number: u32) -> Self {
        Self::Hedge { number }
    }

    pub fn breaker(from: BreakerState, to: BreakerState, sequence: u64, route: Option<&'a RouteKey>) -> Self {
        Self::Breaker { from, to, sequence, route }
    }

    pub fn pause(scope: &'a Scope, duration: Duration) -> Self {
        Self::Pause { scope, duration }
    }
}
