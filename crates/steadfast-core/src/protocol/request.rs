//! Reading a request.

use std::any::Any;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::{BoxError, Error};
use crate::limit::{DEFAULT_TIMEOUT, Deadline, Limit};
use crate::link::Marker;
use crate::origin::Origin;
use crate::route::Route;
use crate::time;
use crate::upload::Upload;
use crate::verdict::Code;

/// Something that knows where a request went after the request is gone.
pub trait Locate {
    /// The origin.
    fn origin(&self) -> Origin<'_>;

    /// The method, the path and the query, where requests have them. With these, a breaker can shut
    /// out one route or one item and leave the rest of the origin alone.
    fn resource(&self) -> Option<(&str, &str, Option<&str>)> {
        None
    }

    /// Whether a response says that it came from somewhere else, as after a redirect. The response comes
    /// as its [`details`](super::Classify::details).
    fn was_diverted(&self, _response: &dyn Any) -> bool {
        false
    }
}

/// A limit that a request brings with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestLimit {
    /// Its length.
    pub length: Duration,
    /// The caller chose it, rather than configuration.
    pub by_caller: bool,
}

impl RequestLimit {
    /// Whether the caller gave less time than a layer that allows `usual`, or else than the default.
    pub fn is_shortened(self, usual: Option<Duration>) -> bool {
        self.by_caller && self.length < usual.and_then(time::finite).unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Its deadline, in a layer that would otherwise allow `usual`.
    pub fn deadline(self, started: Instant, usual: Option<Duration>) -> Option<Deadline> {
        let mut deadline = Deadline::new(started, self.length, Limit::Request)?;
        deadline.caller_shortened = self.is_shortened(usual);
        Some(deadline)
    }
}

/// The little that is remembered of a request in order to read its result.
pub trait Facts: Copy {
    /// What an error that is not steadfast's own proves.
    fn read_error(self, error: BoxError) -> Error;

    /// Whether running the request could change anything. If not, it does not matter how many requests
    /// an attempt became, and the layers do not watch.
    fn may_take_effect(self) -> bool {
        true
    }

    /// Whether [`Protocol::put_marker`] and [`Protocol::take_marker`] work for every request, cheaply.
    ///
    /// If not, a layer takes it that any layer which it reaches within one `Service::call` has the same
    /// request, and that any which starts later has another.
    fn carries_marker(self) -> bool {
        false
    }

    /// A hash of what the request asks for, by which a client's error can be matched with it.
    fn fingerprint(self) -> Option<u64> {
        None
    }

    /// Whether a response has [ended](super::Classify::end_call) another steadfast call than this request's. It
    /// comes as its [`details`](super::Classify::details).
    fn ended_another_call(self, _response: &dyn Any) -> bool {
        false
    }

    /// Whether we are the server.
    fn is_inbound(self) -> bool {
        false
    }

    /// The status code that this protocol's clients give a call which ends with `error`.
    fn code_of(self, _error: &Error) -> Option<Code> {
        None
    }

    /// Dresses an error so that this protocol's clients understand it.
    fn present(self, error: Error) -> Error {
        error
    }
}

/// A client's connection, as the attempt that was given it can reach it.
pub trait Connection: Send + Sync {
    /// Whether the client has given the attempt one.
    fn is_assigned(&self) -> bool;

    /// Has the client send no more requests on it. Those that are on it go on.
    fn retire(&self);
}

/// Reads requests of type `Req`.
#[diagnostic::on_unimplemented(
    message = "steadfast's `{Self}` protocol can't read a `{Req}`",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer"
)]
pub trait Protocol<Req>: Clone {
    /// See [`Facts`].
    type Facts: Facts;
    /// Keeps the origin. It should be cheap to make: most are never asked.
    type Target: Locate + Send + Sync + 'static;

    /// What must be remembered to read the result.
    fn facts(&self, request: &Req) -> Self::Facts;

    /// Where the request goes.
    fn target(&self, request: &Req) -> Self::Target;

    /// The request's method and path, to pick settings by.
    fn method_and_path<'a>(&self, _request: &'a Req) -> (&'a str, &'a str) {
        ("", "")
    }

    /// Calls `read` with the request's route.
    fn with_route<R>(&self, request: &Req, read: impl FnOnce(&Route<'_>) -> R) -> R {
        let (target, (method, path)) = (self.target(request), self.method_and_path(request));
        read(&Route { origin: target.origin(), method, path })
    }

    /// What the request wants in place of a timeout layer's limit.
    fn limit_override(&self, _request: &Req) -> Option<Duration> {
        None
    }

    /// The request's own limit on the whole call, to the end of the response. It applies beside a layer's.
    fn time_limit(&self, _request: &Req, _facts: Self::Facts) -> Option<RequestLimit> {
        None
    }

    /// Tells the server that the call must end at `deadline`, where the protocol can.
    fn announce(&self, _request: &mut Req, _facts: Self::Facts, _deadline: Instant) {}

    /// On a server: the progress of the body that the client is sending.
    fn inbound_upload(&self, _request: &Req) -> Option<Upload> {
        None
    }

    /// Asks the client to say which connection it gives the request, where that can be done.
    fn capture_connection(&self, _request: &mut Req) -> Option<Box<dyn Connection>> {
        None
    }

    /// Puts `marker` in the request, where it has room for one. Clones of the request must clone it.
    fn put_marker(&self, _request: &mut Req, _marker: Marker) {}

    /// Takes the marker out of the request, if that is cheap.
    fn take_marker(&self, _request: &mut Req) -> Option<Marker> {
        None
    }

    /// Takes the marker out of the request, whatever that costs. A failover service needs it.
    fn extract_marker(&self, request: &mut Req) -> Option<Marker> {
        self.take_marker(request)
    }
}
