//! The one stream of things that the layers did.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::error::ErrorKind;
use crate::limit::TimedOut;
use crate::origin::Origin;
use crate::outcome::Scope;
use crate::rare::Rare;
use crate::report::Report;
use crate::sync::Lock;
use crate::telemetry;
use crate::verdict::Code;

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

/// Something that a layer did. It holds no URL path, query or userinfo, and no header value.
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
        /// The HTTP method, if it is a standard one.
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
    /// An attempt was refused, unsent: the kind is `CircuitOpen`, `Paused`, `Aborted` or `Stopped`.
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
        verdict: &crate::verdict::Verdict,
        error: Option<ErrorKind>,
    ) -> Self {
        use crate::verdict::Delivery::{Ambiguous, Succeeded};
        let (succeeded, ambiguous) = (verdict.delivery == Succeeded, verdict.delivery == Ambiguous);
        Self::Attempt { number, method, code: verdict.code, error, succeeded, ambiguous }
    }

    pub fn retry(number: u32, delay: Duration) -> Self {
        Self::Retry { number, delay }
    }

    pub fn hedge(number: u32) -> Self {
        Self::Hedge { number }
    }

    pub fn breaker(from: BreakerState, to: BreakerState, sequence: u64) -> Self {
        Self::Breaker { from, to, sequence }
    }

    pub fn pause(scope: &'a Scope, duration: Duration) -> Self {
        Self::Pause { scope, duration }
    }
}

type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// A layer's listeners. Every event of every layer leaves through [`emit`](Self::emit).
#[derive(Clone, Default)]
pub struct Events(Rare<Arc<Vec<Listener>>>);

impl Events {
    /// Adds a listener.
    pub fn add(&mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        let earlier = self.0.iter().flat_map(|listeners| listeners.iter().cloned());
        *self.0 = Some(Arc::new(earlier.chain([Arc::new(listener) as Listener]).collect()));
    }

    /// Whether a user's listener is attached.
    #[inline]
    pub fn has_listeners(&self) -> bool {
        self.0.is_some()
    }

    /// Whether anyone could hear an event. A healthy call asks before building one.
    #[inline]
    pub fn is_heard(&self) -> bool {
        self.has_listeners() || telemetry::wants_attempts()
    }

    /// Tells everyone. The caller must hold no lock, since listeners may use the handles.
    pub fn emit(&self, origin: Option<Origin<'_>>, kind: EventKind<'_>) {
        let event = Event { kind, origin };
        // A faulty listener must not cost the caller the result of a request that ran.
        let tell = |listener: &dyn Fn(&Event<'_>)| {
            let _reported_by_the_panic_hook = catch_unwind(AssertUnwindSafe(|| listener(&event)));
        };
        // These go first, so that what a listener does with a handle is logged after its cause.
        telemetry::SINKS.iter().for_each(|sink| tell(sink));
        self.0.iter().flat_map(|listeners| listeners.iter()).for_each(|listener| tell(&**listener));
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Events({} listeners)", self.0.as_ref().map_or(0, |listeners| listeners.len()))
    }
}

/// The listeners of the layers that share a handle. They are held weakly, since a listener may well
/// own that handle.
#[derive(Debug, Default)]
pub struct Audience(Lock<Vec<Weak<Vec<Listener>>>>);

impl Audience {
    /// Includes a layer's listeners, for as long as that layer has them.
    pub fn join(&self, events: &Events) {
        let mut members = self.0.lock();
        members.retain(|member| member.strong_count() > 0);
        members.extend(events.0.as_ref().map(Arc::downgrade));
    }

    /// Everyone who is listening, each once.
    pub fn events(&self) -> Events {
        let members: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let mut all: Vec<Listener> = Vec::new();
        for listener in members.iter().flat_map(|listeners| listeners.iter()) {
            if !all.iter().any(|known| Arc::ptr_eq(known, listener)) {
                all.push(listener.clone());
            }
        }
        Events(Some(Arc::new(all)).into())
    }
}
