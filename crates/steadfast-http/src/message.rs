//! One view of the request and response types of the different clients.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::uri::{Authority, Scheme};
use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body::Body;
use steadfast_core::protocol::{Locate, Watcher};
use steadfast_core::{BoxError, Error, Origin, Report};

use crate::body::ResponseBody;
use crate::facts::HttpFacts;
use crate::flat::FlatHead;
use crate::marks::RequestTimeout;
use crate::replay::ReplayBody;

/// Where a request goes, kept without copying where the request's types allow.
#[derive(Debug)]
pub enum Target {
    /// Copying a few bytes costs less than sharing them.
    Short {
        secure: bool,
        len: u8,
        authority: [u8; Self::SHORT],
    },
    Url(Scheme, Authority),
    #[cfg(feature = "axum")]
    Route(axum::extract::MatchedPath),
    Named(Arc<str>),
    Service,
}

impl Target {
    const SHORT: usize = 45;

    /// The target of an HTTP or HTTPS URL, unless its authority is long.
    #[inline(always)]
    pub(crate) fn short(scheme: &str, text: &str) -> Option<Self> {
        let (secure, mut authority) = (scheme == "https", [0; Self::SHORT]);
        authority
            .get_mut(..text.len())
            .filter(|_| secure || scheme == "http")?
            .copy_from_slice(text.as_bytes());
        Some(Self::Short { secure, len: text.len() as u8, authority })
    }

    /// axum's matched route, or else the wrapped service.
    pub(crate) fn of_route(_extensions: Option<&Extensions>) -> Self {
        #[cfg(feature = "axum")]
        if let Some(route) = _extensions.and_then(Extensions::get::<axum::extract::MatchedPath>) {
            return Self::Route(route.clone());
        }
        Self::Service
    }
}

impl Locate for Target {
    fn origin(&self) -> Origin<'_> {
        match self {
            Self::Short { secure, len, authority } => {
                let authority = str::from_utf8(&authority[..usize::from(*len)]).unwrap_or_default();
                Origin::url(if *secure { "https" } else { "http" }, authority)
            }
            Self::Url(scheme, authority) => Origin::url(scheme.as_str(), authority.as_str()),
            #[cfg(feature = "axum")]
            Self::Route(route) => Origin::named(route.as_str()),
            Self::Named(name) => Origin::parse(name),
            Self::Service => Origin::SERVICE,
        }
    }
}

/// The origin of a request whose URI has these parts, which may be empty.
pub(crate) fn origin_of<'a>(scheme: &'a str, authority: &'a str, _extensions: &'a Extensions) -> Origin<'a> {
    if !authority.is_empty() {
        return Origin::url(if scheme.is_empty() { "http" } else { scheme }, authority);
    }
    #[cfg(feature = "axum")]
    if let Some(route) = _extensions.get::<axum::extract::MatchedPath>() {
        return Origin::named(route.as_str());
    }
    Origin::SERVICE
}

/// A request type that [`Http`](crate::Http) can read: `http::Request`, and reqwest's. Its methods
/// are not public API.
#[diagnostic::on_unimplemented(
    message = "steadfast's default protocol is HTTP, and `{Self}` is not an HTTP request",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer",
    note = "an `http::Request`'s body must implement `http_body::Body`; a `reqwest::Request` needs the `reqwest` feature"
)]
pub trait HttpRequest {
    #[doc(hidden)]
    fn method(&self) -> &Method;
    #[doc(hidden)]
    fn headers(&self) -> &HeaderMap;
    #[doc(hidden)]
    fn headers_mut(&mut self) -> &mut HeaderMap;
    #[doc(hidden)]
    fn extensions(&self) -> Option<&Extensions>;
    #[doc(hidden)]
    fn extensions_mut(&mut self) -> Option<&mut Extensions>;
    /// `None` for a client that may follow redirects out of our sight.
    #[doc(hidden)]
    fn uri(&self) -> Option<&Uri>;
    #[doc(hidden)]
    fn path(&self) -> &str;
    /// With any userinfo.
    #[doc(hidden)]
    fn authority(&self) -> &str;
    #[doc(hidden)]
    fn origin(&self) -> Origin<'_>;
    #[doc(hidden)]
    fn target(&self) -> Target;
    #[doc(hidden)]
    fn is_bodyless(&self) -> bool;
    #[doc(hidden)]
    #[inline(always)]
    fn own_timeout(&self) -> Option<Duration> {
        self.extensions().filter(|marks| !marks.is_empty())?.get::<RequestTimeout>().map(|timeout| timeout.0)
    }
}

impl<B: Body> HttpRequest for Request<B> {
    #[inline]
    fn method(&self) -> &Method {
        self.method()
    }

    #[inline]
    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    #[inline]
    fn extensions(&self) -> Option<&Extensions> {
        Some(self.extensions())
    }

    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        Some(self.extensions_mut())
    }

    #[inline]
    fn uri(&self) -> Option<&Uri> {
        Some(self.uri())
    }

    fn path(&self) -> &str {
        self.uri().path()
    }

    fn authority(&self) -> &str {
        self.uri().authority().map_or("", Authority::as_str)
    }

    fn origin(&self) -> Origin<'_> {
        origin_of(self.uri().scheme_str().unwrap_or(""), self.authority(), self.extensions())
    }

    #[inline]
    fn target(&self) -> Target {
        match self.uri().authority() {
            Some(authority) => Target::short(self.uri().scheme_str().unwrap_or("http"), authority.as_str())
                .unwrap_or_else(|| {
                    Target::Url(self.uri().scheme().cloned().unwrap_or(Scheme::HTTP), authority.clone())
                }),
            None => Target::of_route(Some(self.extensions())),
        }
    }

    #[inline]
    fn is_bodyless(&self) -> bool {
        self.body().is_end_stream()
    }
}

/// An [`HttpRequest`] whose body is a [`ReplayBody`]. Its methods are not public API.
#[diagnostic::on_unimplemented(
    message = "steadfast can't send a `{Self}` again",
    note = "wrap an HTTP body of any other type in `steadfast::Replay::new(body)`; axum's, tonic's and reqwest's need the cargo feature of that name",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer"
)]
pub trait ReplayRequest: HttpRequest + Sized {
    #[doc(hidden)]
    type Body: ReplayBody;
    #[doc(hidden)]
    fn body_mut(&mut self) -> Option<&mut Self::Body>;
    /// A copy of the head, around `body`.
    #[doc(hidden)]
    fn copy_with(&mut self, body: Option<Self::Body>) -> Self;
    /// A cheaper copy of the head, for the types that [`unflatten`](Self::unflatten) can make.
    #[doc(hidden)]
    fn flatten(&self) -> Option<FlatHead> {
        None
    }
    #[doc(hidden)]
    fn unflatten(_head: &FlatHead, _body: Option<Self::Body>) -> Option<Self> {
        None
    }
}

impl<B: ReplayBody> ReplayRequest for Request<B> {
    type Body = B;

    #[inline]
    fn body_mut(&mut self) -> Option<&mut B> {
        Some(self.body_mut())
    }

    fn copy_with(&mut self, body: Option<B>) -> Self {
        let (parts, original) = std::mem::take(self).into_parts();
        let copy = Request::from_parts(parts.clone(), body.unwrap_or_default());
        *self = Request::from_parts(parts, original);
        copy
    }

    #[inline]
    fn flatten(&self) -> Option<FlatHead> {
        Some(FlatHead::of(self))
    }

    fn unflatten(head: &FlatHead, body: Option<B>) -> Option<Self> {
        head.rebuild(body.unwrap_or_default())
    }
}

/// The head of a response of any type.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) extensions: &'a Extensions,
}

impl<'a> Head<'a> {
    #[inline]
    pub(crate) fn of<B>(response: &'a Response<B>) -> Self {
        Self { status: response.status(), headers: response.headers(), extensions: response.extensions() }
    }

    /// The report left on it, or else what its status says of a single attempt.
    pub(crate) fn report(self, facts: HttpFacts) -> Report {
        self.extensions.get().copied().unwrap_or_else(|| Report::of(&facts.verdict(self)))
    }
}

/// A response type that [`Http`](crate::Http) can read: `http::Response`, and reqwest's. Its methods
/// are not public API.
#[diagnostic::on_unimplemented(
    message = "steadfast's default protocol is HTTP, and can't read `{Self}` as a response",
    note = "an `http::Response`'s body must implement `http_body::Body<Data = Bytes>`",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer"
)]
pub trait HttpResponse {
    #[doc(hidden)]
    type Held: Held;
    #[doc(hidden)]
    fn head(&self) -> Head<'_>;
    #[doc(hidden)]
    fn hold(self, facts: HttpFacts) -> Self::Held;
}

/// A response that a layer is working on.
pub trait Held {
    type Output;

    fn release(self) -> Self::Output;
    fn head(&self) -> Head<'_>;
    fn whole_body(&self) -> Option<&[u8]>;
    fn watch(&mut self, _watcher: Box<dyn Watcher>) {}
    fn attach(&mut self, facts: HttpFacts, report: Report);
    fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>>;
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> HttpResponse for Response<B> {
    type Held = Response<ResponseBody<B>>;

    #[inline(always)]
    fn head(&self) -> Head<'_> {
        Head::of(self)
    }

    #[inline(always)]
    fn hold(mut self, facts: HttpFacts) -> Self::Held {
        let stamp = facts.prepare(&mut self);
        let (head, body) = self.into_parts();
        Response::from_parts(head, ResponseBody::new(body, stamp))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> Held for Response<ResponseBody<B>> {
    type Output = Self;

    #[inline]
    fn release(self) -> Self {
        self
    }

    #[inline]
    fn head(&self) -> Head<'_> {
        Head::of(self)
    }

    fn whole_body(&self) -> Option<&[u8]> {
        self.body().whole()
    }

    fn watch(&mut self, watcher: Box<dyn Watcher>) {
        self.body_mut().watch(watcher);
    }

    fn attach(&mut self, facts: HttpFacts, report: Report) {
        self.extensions_mut().insert(report);
        let stamp = facts.prepare(self);
        self.body_mut().restamp(stamp);
    }

    fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.body_mut().poll_buffer(limit, cx)
    }
}

/// Reads the [`Report`] of the call that a response ended.
///
/// When a retry layer gives up on a status such as 503, the response comes back as `Ok`. Its report
/// says whether the request may have taken effect all the same.
pub trait ResponseExt {
    /// How the call went: attempts, ambiguity, why retrying stopped, and the server's hint. With no
    /// retry layer in the stack, it is what the status alone says, and a 409 is ambiguous.
    fn report(&self) -> Report;
}

impl<B> ResponseExt for Response<B> {
    fn report(&self) -> Report {
        let grpc = crate::grpc::wire::is_grpc(self.headers());
        Head::of(self).report(HttpFacts { grpc, ..HttpFacts::UNKNOWN })
    }
}
