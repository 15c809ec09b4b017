//! Reading a response, and following its body.

use std::any::Any;
use std::task::{Context, Poll};
use std::time::Duration;

use super::request::{Facts, Protocol};
use crate::error::Error;
use crate::limit::Deadline;
use crate::listeners::Events;
use crate::outcome::Ruling;
use crate::report::Report;
use crate::tried::Routed;
use crate::upload::Upload;
use crate::verdict::Verdict;

/// The limits that go on after a response's head.
#[derive(Clone, Debug, Default)]
pub struct BodyLimits {
    /// The longest gap.
    pub idle: Option<Duration>,
    /// Whether someone chose `idle`. If not, it is adapted to the kind of body.
    pub idle_is_explicit: bool,
    /// When the body must have ended.
    pub end: Option<Deadline>,
    /// Upload progress that restarts the gap.
    pub upload: Option<Upload>,
    /// The attempts that the call has made, if the response has no report to say so.
    pub attempts: Option<u32>,
    /// Who to tell when a limit fires.
    pub events: Option<Events>,
}

/// Keeps timing a `Res` after its head has come.
#[diagnostic::on_unimplemented(
    message = "steadfast's timeout can't treat `{Res}` as a response of this protocol",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer"
)]
pub trait LimitBody<Res>: Facts {
    /// The response with its limits attached.
    type Limited;

    /// Attaches the limits.
    fn limit_body(self, response: Res, limits: impl FnOnce() -> BodyLimits) -> Self::Limited;

    /// Notes on the response that an earlier request went out during its attempt.
    fn doubt(self, _response: &mut Res) {}

    /// The same as [`Classify::end_call`].
    fn end_call(self, _response: &mut Res) {}

    /// The same as [`Classify::details`].
    fn details(_response: &Res) -> &dyn Any {
        &()
    }

    /// Whether the response came over a connection that other requests are using at the same time.
    fn is_multiplexed(self, _response: &Res) -> bool {
        false
    }
}

/// Hears how a response body ends. If it is dropped before `end`, the reader lost interest.
pub trait Watcher: Send + Sync {
    /// Part of the body arrived.
    fn data(&mut self) {}

    /// The body ended, and this is what its end proves.
    fn end(self: Box<Self>, verdict: Verdict);
}

/// Reads responses of type `Res` to requests of type `Req`.
#[diagnostic::on_unimplemented(
    message = "steadfast's `{Self}` protocol can't read a `{Res}`",
    note = "an HTTP response body must implement `http_body::Body<Data = Bytes>`",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` to the layer; a classifier there takes `Result<&{Res}, &steadfast::Error>`"
)]
pub trait Classify<Req, Res>: Protocol<Req> {
    /// The response while a layer works on it.
    type Held;
    /// The response as the layer hands it on.
    type Output;

    /// Takes a response in.
    fn hold(facts: Self::Facts, response: Res) -> Self::Held;

    /// Hands a response on.
    fn release(held: Self::Held) -> Self::Output;

    /// What the response proves.
    fn verdict(facts: Self::Facts, held: &Self::Held) -> Verdict;

    /// The wait that a success asks for, which only matters if a classifier does not accept it.
    fn hint(_held: &Self::Held) -> Option<Duration> {
        None
    }

    /// Whether [`rule`](Self::rule) could say anything.
    fn has_classifier(&self) -> bool;

    /// What the user's classifier says.
    fn rule(&self, result: Result<&Self::Held, &Error>) -> Ruling;

    /// Notes on the response that an earlier request went out during its attempt.
    fn doubt(_facts: Self::Facts, _held: &mut Self::Held) {}

    /// Notes on a failed response that it is leaving the outermost layer. If a service hands it on as the
    /// answer to another request, it then proves nothing of that one.
    fn end_call(_facts: Self::Facts, _held: &mut Self::Held) {}

    /// Whatever [`Locate::was_diverted`](super::Locate::was_diverted) and [`Facts::ended_another_call`] need of
    /// the response.
    fn details(_held: &Self::Held) -> &dyn Any {
        &()
    }

    /// Whether some of the body has yet to be read.
    fn has_body(_held: &Self::Held) -> bool {
        false
    }

    /// Has `watcher` told how the body ends.
    fn watch(_held: &mut Self::Held, _watcher: Box<dyn Watcher>) {}

    /// The report that a layer below left on the response.
    fn report(_held: &Self::Held) -> Option<Report> {
        None
    }

    /// Leaves a report on the response.
    fn attach(_facts: Self::Facts, _held: &mut Self::Held, _report: Report) {}

    /// What a failover service below left on the response.
    fn routed(_held: &Self::Held) -> Option<&Routed> {
        None
    }

    /// Leaves a failover service's word on the response.
    fn set_routed(_facts: Self::Facts, _held: &mut Self::Held, _routed: Routed) {}

    /// Reads the body into memory until it ends or passes `limit` bytes. The response still yields
    /// all of it afterwards.
    fn poll_buffer(_held: &mut Self::Held, _limit: usize, _cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    /// How many bytes [`poll_buffer`](Self::poll_buffer) has read.
    fn buffered(_held: &Self::Held) -> usize {
        0
    }

    /// Whether the body may stay open indefinitely, so that waiting for its end would be wrong.
    fn is_stream(_held: &Self::Held) -> bool {
        false
    }
}
