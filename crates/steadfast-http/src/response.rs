//! One view of the different clients' response types.

use std::any::Any;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Extensions, Response, Uri, Version};
use http_body::Body;
use steadfast_core::protocol::{BodyLimits, LimitBody, Watcher};
use steadfast_core::{BoxError, Error, Report};

use crate::body::{ResponseBody, TimedBody};
use crate::facts::{HttpFacts, Requests};
use crate::grpc::report::Stamp;
use crate::grpc::wire;
use crate::head::Head;

/// A response type that [`Http`](crate::Http) can read: `http::Response`, and reqwest's. It can't be
/// implemented outside this crate.
#[diagnostic::on_unimplemented(
    message = "steadfast's default protocol is HTTP, and can't read `{Self}` as a response",
    note = "an `http::Response`'s body must implement `http_body::Body<Data = Bytes>`",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer"
)]
pub trait HttpResponse {
    type Held: Held;

    fn hold(self, facts: HttpFacts) -> Self::Held;
}

/// A response that a layer is working on.
pub trait Held {
    type Output;

    fn release(self) -> Self::Output;
    fn head(&self) -> Head<'_>;
    /// Changes the extensions, and whatever else is made from them.
    fn annotate(&mut self, facts: HttpFacts, change: impl FnOnce(&mut Extensions));
    fn has_body(&self) -> bool;
    fn watch(&mut self, watcher: Box<dyn Watcher>);
    fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>>;
    /// What has been read ahead, and whether that is all of it.
    fn buffered(&self) -> (&[u8], bool);
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> HttpResponse for Response<B> {
    type Held = Response<ResponseBody<B>>;

    #[inline]
    fn hold(mut self, facts: HttpFacts) -> Self::Held {
        let stamp = Stamp::prepare(facts, &mut self);
        // Any client can claim to speak gRPC. A server's handler says by its answer whether it does.
        let flavor = if facts.inbound { wire::flavor(self.headers()) } else { facts.flavor };
        self.map(|body| ResponseBody::new(body, flavor, stamp))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> Held for Response<ResponseBody<B>> {
    type Output = Self;

    fn release(self) -> Self {
        self
    }

    fn head(&self) -> Head<'_> {
        Head::of(self)
    }

    fn annotate(&mut self, facts: HttpFacts, change: impl FnOnce(&mut Extensions)) {
        change(self.extensions_mut());
        let stamp = Stamp::prepare(facts, self);
        self.body_mut().restamp(stamp);
    }

    #[inline]
    fn has_body(&self) -> bool {
        !self.body().is_end_stream() && !self.buffered().1
    }

    fn watch(&mut self, watcher: Box<dyn Watcher>) {
        self.body_mut().watch(watcher);
    }

    fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.body_mut().poll_buffer(limit, cx)
    }

    fn buffered(&self) -> (&[u8], bool) {
        self.body().buffered()
    }
}

/// Whether `response`'s extensions say that it came from elsewhere than `uri`. tower-http's redirect layer,
/// which reqwest uses too, may drop a request's extensions, but it leaves the last URI on the response.
pub(crate) fn was_diverted(_uri: &Uri, _response: &dyn Any) -> bool {
    #[cfg(feature = "hyper")]
    if let Some(extensions) = _response.downcast_ref::<Extensions>()
        && let Some(tower_http::follow_redirect::RequestUri(last)) = extensions.get()
    {
        return last != _uri && extensions.get::<Requests>().is_none();
    }
    false
}

impl<B> LimitBody<Response<B>> for HttpFacts {
    type Limited = Response<TimedBody<B>>;

    #[inline]
    fn limit_body(self, response: Response<B>, limits: impl FnOnce() -> BodyLimits) -> Self::Limited {
        TimedBody::around(response, self, limits())
    }

    fn doubt(self, response: &mut Response<B>) {
        Requests::note_several(response.status(), self.flavor, response.extensions_mut());
    }

    #[inline]
    fn end_call(self, response: &mut Response<B>) {
        if let Some(ended) = self.ending(Head::of(response)) {
            response.extensions_mut().insert(ended);
        }
    }

    fn details(response: &Response<B>) -> &dyn Any {
        response.extensions()
    }

    fn is_multiplexed(self, response: &Response<B>) -> bool {
        response.version() >= Version::HTTP_2
    }
}

/// Reads the [`Report`] of the call that a response ended.
///
/// When a retry layer gives up on a status such as 503, the response comes back as `Ok`. Its report
/// says whether the request may have taken effect all the same.
pub trait ResponseExt {
    /// How the call went: attempts, ambiguity, why retrying stopped, and the server's hint. With no
    /// retry layer in the stack, it is what the status alone says, and a 409 or a redirect is ambiguous.
    fn report(&self) -> Report;
}

impl<B> ResponseExt for Response<B> {
    fn report(&self) -> Report {
        HttpFacts { flavor: wire::flavor(self.headers()), ..HttpFacts::UNKNOWN }.report(Head::of(self))
    }
}
