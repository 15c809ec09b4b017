//! How the layers learn what a request and its result mean.
//!
//! A protocol only reports what happened; the layers decide what to do. `Http` (with gRPC) and
//! [`Plain`](crate::Plain) cover nearly every service, so few programs implement these traits.
//!
//! | trait | needed by | says |
//! |---|---|---|
//! | [`Protocol`] | every layer | where a request goes, and what an error proves |
//! | [`LimitBody`] | timeout | how to keep timing a response after its head |
//! | [`Classify`] | breaker, retry | what a response proves |
//! | [`Resend`] | retry | how to send a request again, and whether that is safe |
//!
//! Here only some of a store's commands are safe to repeat:
//!
//! ```
//! use steadfast_core::protocol::*; // or `steadfast::protocol`
//! use steadfast_core::{Error, Origin, Ruling};
//!
//! #[derive(Clone)]
//! enum Command { Get, Increment }
//!
//! #[derive(Clone)]
//! struct Store; // for `layer.protocol(Store)`
//!
//! impl Protocol<Command> for Store {
//!     type Facts = (); // an unknown error is ambiguous, and there is no body to time
//!     type Target = Command;
//!     fn facts(&self, _: &Command) {}
//!     fn target(&self, command: &Command) -> Command { command.clone() }
//! }
//!
//! impl Classify<Command, u64> for Store {
//!     type Held = u64;
//!     type Output = u64;
//!     fn hold((): (), value: u64) -> u64 { value }
//!     fn release(value: u64) -> u64 { value }
//!     fn verdict((): (), _: &u64) -> Verdict { Verdict::SUCCESS }
//!     fn has_classifier(&self) -> bool { false }
//!     fn rule(&self, _: Result<&u64, &Error>) -> Ruling { Ruling::default() }
//! }
//!
//! impl Resend<Command> for Store {
//!     type Saved = Command;
//!     fn save(&self, command: &mut Command, (): &mut (), _: &SaveOptions) -> Command { command.clone() }
//! }
//!
//! impl Locate for Command {
//!     fn origin(&self) -> Origin<'_> { Origin::SERVICE }
//! }
//!
//! impl Saved<Command> for Command {
//!     fn repeat(&self) -> Repeat { if matches!(self, Self::Get) { Repeat::Safe } else { Repeat::Unsafe } }
//!     fn is_replayable(&self) -> bool { true }
//!     fn restore(&mut self, _: Resending) -> Option<Command> { Some(self.clone()) }
//! }
//! ```

use std::any::Any;
use std::task::{Context, Poll};

use crate::error::{BoxError, Error};
use crate::event::Events;
use crate::limit::{DEFAULT_TIMEOUT, Deadline, Limit};
use crate::moment::{Moment, Span};
use crate::origin::Origin;
use crate::outcome::Ruling;
use crate::report::Report;
pub use crate::verdict::{Advice, Delivery, Health, Verdict};

mod resend;

pub use resend::{Plan, Progress, Repeat, Resend, Resending, SaveOptions, Saved, Schedule, Throttle};

/// What settings are picked by.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    /// Where the request goes.
    pub origin: Origin<'a>,
    /// Its method, or empty.
    pub method: &'a str,
    /// Its path, or empty.
    pub path: &'a str,
}

/// Something that knows a request's origin after the request is gone.
pub trait Locate {
    /// The origin.
    fn origin(&self) -> Origin<'_>;
}

/// A limit that a request brings with it, and that covers the call to the end of the response.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestLimit {
    /// Its length.
    pub span: Span,
    /// The caller chose it, rather than configuration.
    pub by_caller: bool,
}

impl RequestLimit {
    /// Its deadline, in a layer that would otherwise allow `usual`. Where that is for ever, a limit
    /// counts as shortened if it is below the default.
    pub fn deadline(self, usual: Span) -> Deadline {
        let usual = if usual == Span::FOREVER { Span::new(DEFAULT_TIMEOUT) } else { usual };
        Deadline::new(self.span, Limit::Request).shortened_if(self.by_caller && self.span < usual)
    }
}

/// The little that is remembered of a request in order to read its result.
pub trait Facts: Copy {
    /// What an error that is not steadfast's own proves.
    fn read_error(self, error: BoxError) -> Error;

    /// Whether [`Protocol::announce`] could do anything for this request.
    #[doc(hidden)]
    #[inline]
    fn hears_deadlines(self) -> bool {
        true
    }

    /// Dresses an error so that this protocol's clients understand it.
    #[doc(hidden)]
    fn present(self, error: Error) -> Error {
        error
    }

    /// Any error from an inner service, as the one flat [`Error`].
    #[doc(hidden)]
    fn error(self, error: impl Into<BoxError>) -> Error {
        self.present(Error::adopt(error.into(), |foreign| self.read_error(foreign)))
    }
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

    /// The same for a timeout, which never asks what a status means, so it may be cheaper.
    #[doc(hidden)]
    #[inline(always)]
    fn facts_for_timing(&self, request: &Req) -> Self::Facts {
        self.facts(request)
    }

    /// Where the request goes.
    fn target(&self, request: &Req) -> Self::Target;

    /// The request's method and path, to pick settings by.
    fn method_and_path<'a>(&self, _request: &'a Req) -> (&'a str, &'a str) {
        ("", "")
    }

    /// What the request wants in place of a timeout layer's limit.
    #[doc(hidden)]
    fn limit_override(&self, _request: &Req) -> Option<Span> {
        None
    }

    /// The request's own limit on the whole call, which applies beside a layer's.
    #[doc(hidden)]
    fn time_limit(&self, _request: &Req, _facts: Self::Facts) -> Option<RequestLimit> {
        None
    }

    /// Tells the server that the call must end at `deadline`, where the protocol can.
    #[doc(hidden)]
    fn announce(&self, _request: &mut Req, _facts: Self::Facts, _deadline: Moment) {}

    /// Whether this may be a resend that is only safe at the endpoint that saw its key.
    /// `accompanied`: a retry layer is in direct touch, and would have said so itself.
    #[doc(hidden)]
    fn is_key_bound(&self, _request: &Req, _accompanied: bool) -> bool {
        false
    }

    /// Calls `read` with the request's route.
    #[doc(hidden)]
    fn with_route<R>(&self, request: &Req, read: impl FnOnce(&Route<'_>) -> R) -> R {
        let (target, (method, path)) = (self.target(request), self.method_and_path(request));
        read(&Route { origin: target.origin(), method, path })
    }
}

/// The limits that go on after a response's head.
#[derive(Clone, Debug)]
pub struct BodyLimits {
    /// The longest gap.
    pub idle: Span,
    /// Whether `idle` also holds for streams that are expected to go quiet.
    pub idle_is_explicit: bool,
    /// Whether `idle` holds only while a retry layer is reading ahead.
    pub idle_while_buffered: bool,
    /// When the body must have ended.
    pub end: Deadline,
    /// Upload progress that restarts the gap.
    pub progress: Option<Progress>,
    /// Who to tell when one fires.
    pub events: Events,
}

impl BodyLimits {
    /// No limit of any kind.
    pub fn none() -> Self {
        let events = Events::default();
        Self {
            idle: Span::FOREVER,
            idle_is_explicit: false,
            idle_while_buffered: false,
            end: Deadline::NONE,
            progress: None,
            events,
        }
    }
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
}

/// Waits for the status at the end of a response whose verdict was provisional. If it is dropped
/// before `end`, the caller lost interest.
#[doc(hidden)]
pub trait Watcher: Send + Sync {
    /// Part of the body arrived.
    fn data(&mut self) {}

    /// The real verdict arrived.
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

    /// A quick look: whether [`verdict`](Self::verdict) would be a final success. It may always say no.
    #[doc(hidden)]
    #[inline]
    fn is_plain_success(_facts: Self::Facts, _response: &Res) -> bool {
        false
    }

    /// What the response proves.
    fn verdict(facts: Self::Facts, held: &Self::Held) -> Verdict;

    /// The wait that a success asks for, which only matters if a classifier does not accept it.
    fn hint(_held: &Self::Held) -> Option<Span> {
        None
    }

    /// Whether [`rule`](Self::rule) could say anything.
    fn has_classifier(&self) -> bool;

    /// What the user's classifier says.
    fn rule(&self, result: Result<&Self::Held, &Error>) -> Ruling;

    /// Whatever [`Saved::review`] needs of the response.
    #[doc(hidden)]
    fn evidence(_held: &Self::Held) -> &dyn Any {
        &()
    }

    /// Has `watcher` told how a response with a provisional verdict ends.
    #[doc(hidden)]
    fn watch(_held: &mut Self::Held, _watcher: Box<dyn Watcher>) {}

    /// The report that a layer below left on the response.
    fn report(_held: &Self::Held) -> Option<Report> {
        None
    }

    /// Leaves a report on the response.
    fn attach(_facts: Self::Facts, _held: &mut Self::Held, _report: Report) {}

    /// Reads the body into memory until it ends or passes `limit` bytes. The response still yields
    /// all of it afterwards.
    #[doc(hidden)]
    fn poll_buffer(_held: &mut Self::Held, _limit: usize, _cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    /// Whether the body may stay open indefinitely, so that waiting for its end would be wrong.
    #[doc(hidden)]
    fn is_stream(_held: &Self::Held) -> bool {
        false
    }
}
