//! What a decision is made from, beside the evidence, and what it comes to.

use steadfast_core::kit::Instant;
use steadfast_core::protocol::Repeat;
use steadfast_core::{ErrorKind, GaveUp, OwnedOrigin};

/// How things stand for the call as an attempt ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) now: Instant,
    pub(crate) deadline: Option<Instant>,
    pub(crate) repeat: Repeat,
    pub(crate) is_replayable: bool,
    pub(crate) others_in_flight: bool,
    /// Any failover service below can be told which endpoint has seen the idempotency key.
    pub(crate) can_tie_key: bool,
    /// This attempt's result has paused a scope that covers the call.
    pub(crate) has_paused: bool,
    /// When the pauses on the call's scopes end. An error if it is aborted or stopped.
    pub(crate) held_until: Result<Option<Instant>, ErrorKind>,
    /// A random number from 0 to 1.
    pub(crate) roll: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// The call ends with this attempt's result. A success needs no reason.
    Finish(Option<GaveUp>),
    /// Another attempt in flight may yet do better.
    AwaitOthers,
    Retry(Retry),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Retry {
    pub(crate) at: Instant,
    pub(crate) destination: Destination,
    /// From now on the call must stay at the endpoint that has seen its key.
    pub(crate) ties_key: bool,
    /// Some of the wait is a server's doing.
    pub(crate) is_hinted: bool,
    /// It costs no token.
    pub(crate) is_free: bool,
    /// It uses up one of the call's retries.
    pub(crate) is_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// Wherever it would have gone as a new call.
    Any,
    /// An endpoint that the call has not tried.
    Untried,
    /// The endpoint whose pause or hint ends first. The call queues for it.
    After(OwnedOrigin),
}
