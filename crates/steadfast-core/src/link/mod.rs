//! What one layer tells the next layer below about a request. It travels in that request.

use std::sync::Arc;

use tokio::time::Instant;

use crate::admission::Holds;
use crate::error::ErrorKind;
use crate::origin::OwnedOrigin;
use crate::tag::Tenant;
use crate::tried::TriedEndpoints;
use crate::upload::Upload;

mod witness;

pub(crate) use witness::weigh;
pub use witness::{Marker, Witness};

/// What the layers above know of an attempt.
#[derive(Clone, Debug, Default)]
pub struct Link {
    /// Which of its call's attempts this is, from 1. `None` with no retry or hedge layer above.
    pub attempt: Option<u32>,
    /// A layer above knows that running it could change something, whatever its method.
    pub may_take_effect: bool,
    /// A mark on some layer forbids repeating it, and so no layer may.
    pub is_forbidden: bool,
    /// The outermost layer's witness, through which any layer can tell those above it of such a mark, or a hint.
    pub outermost: Option<Witness>,
    /// It waited for the service. A limit below must then be told that this is an attempt, even the first,
    /// so that it starts from the send.
    pub has_queued: bool,
    /// A layer above is following the service owner's policy, so one below must not as well.
    pub follows_plan: bool,
    /// The request body's progress.
    pub upload: Option<Upload>,
    /// Where it may go.
    pub routing: Option<Arc<Routing>>,
}

impl Link {
    /// Whether the call has made an attempt before this one.
    #[inline]
    pub fn is_resend(&self) -> bool {
        self.attempt > Some(1)
    }

    /// Whether it says anything that a layer below would not assume.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.is_resend()
            || self.has_queued
            || self.follows_plan
            || self.upload.is_some()
            || self.routing.is_some()
    }
}

/// What a failover service must know to pick an attempt's endpoint.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    /// Where the call has been.
    pub tried: TriedEndpoints,
    /// The attempt skipped its backoff, so it must go to an endpoint that has not been tried.
    pub untried_only: bool,
    /// The request is safe to run twice at any endpoint.
    pub is_repeatable: bool,
    /// The pauses and aborts that may cover an endpoint, if there are any.
    pub holds: Option<EndpointHolds>,
}

/// A retry layer's pauses and aborts, as they apply to one attempt.
#[derive(Clone, Debug)]
pub struct EndpointHolds {
    /// All of them.
    pub holds: Arc<Holds>,
    /// Whose request it is.
    pub tenant: Tenant,
    /// The request's path.
    pub path: Arc<str>,
    /// The endpoint in whose queue the attempt has already waited its turn.
    pub released: Option<OwnedOrigin>,
}

impl EndpointHolds {
    /// If the attempt would have to queue for `endpoint`, when that pause ends. An error if it is aborted.
    pub fn held_until(&self, endpoint: &OwnedOrigin, now: Instant) -> Result<Option<Instant>, ErrorKind> {
        let until = self.holds.endpoint_held_until(endpoint, self.tenant, &self.path, now)?;
        Ok(until.filter(|until| *until > now || self.released.as_ref() != Some(endpoint)))
    }
}
