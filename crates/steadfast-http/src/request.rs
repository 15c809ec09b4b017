//! One view of the different clients' request types.

use std::time::Duration;

use http::uri::Authority;
use http::{Extensions, HeaderMap, Method, Request, Uri};
use http_body::Body;
use steadfast_core::Origin;
use steadfast_core::protocol::{Connection, Locate, Marker};

use crate::grpc::wire;
use crate::marks::RequestTimeout;
use crate::replay::ReplayBody;

/// Where a request went, kept for after it is gone.
#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) method: Method,
    pub(crate) address: Address,
}

#[derive(Clone, Debug)]
pub(crate) enum Address {
    /// On a client. The route stands in where the URI has no authority.
    Outbound(Uri, MatchedRoute),
    /// On a server, where a client's word on the host counts for nothing. `grpc`: it claims to speak gRPC.
    Inbound { uri: Uri, route: MatchedRoute, grpc: bool },
    #[cfg(feature = "reqwest")]
    Url(reqwest::Url),
}

/// The route that axum matched, if any.
#[derive(Clone, Debug)]
pub(crate) struct MatchedRoute(#[cfg(feature = "axum")] Option<axum::extract::MatchedPath>);

impl MatchedRoute {
    #[inline]
    fn of(_extensions: &Extensions) -> Self {
        Self(
            #[cfg(feature = "axum")]
            extension(_extensions).cloned(),
        )
    }

    fn as_str(&self) -> &str {
        cfg_select! {
            feature = "axum" => self.0.as_ref().map_or("", |route| route.as_str()),
            _ => "",
        }
    }
}

/// `Extensions::get`, with no call made where there are none, as in most requests.
#[inline]
pub(crate) fn extension<T: Send + Sync + 'static>(extensions: &Extensions) -> Option<&T> {
    if extensions.is_empty() {
        return None;
    }
    std::hint::cold_path();
    extensions.get()
}

fn origin_of<'a>(uri: &'a Uri, route: impl FnOnce() -> &'a str) -> Origin<'a> {
    let url = |authority: &'a Authority| Origin::url(uri.scheme_str().unwrap_or("http"), authority.as_str());
    uri.authority().map_or_else(|| Origin::named(route()), url)
}

impl Locate for Target {
    fn origin(&self) -> Origin<'_> {
        match &self.address {
            Address::Outbound(uri, route) => origin_of(uri, || route.as_str()),
            // A route with no wildcard is what the handler is, whatever the client says it speaks.
            Address::Inbound { uri, route, grpc } => match route.as_str() {
                route if *grpc && (route.is_empty() || route.contains("{*")) => {
                    Origin::named(wire::method_name(uri.path()).unwrap_or(route))
                }
                route => Origin::named(route),
            },
            #[cfg(feature = "reqwest")]
            Address::Url(url) => Origin::url(url.scheme(), url.authority()),
        }
    }

    fn resource(&self) -> Option<(&str, &str, Option<&str>)> {
        let (path, query) = match &self.address {
            Address::Outbound(uri, _) | Address::Inbound { uri, .. } => (uri.path(), uri.query()),
            #[cfg(feature = "reqwest")]
            Address::Url(url) => (url.path(), url.query()),
        };
        Some((self.method.as_str(), path, query))
    }

    fn was_diverted(&self, response: &dyn std::any::Any) -> bool {
        matches!(&self.address, Address::Outbound(uri, _) if crate::response::was_diverted(uri, response))
    }
}

/// A request type that [`Http`](crate::Http) can read: `http::Request`, and reqwest's. It can't be
/// implemented outside this crate.
#[diagnostic::on_unimplemented(
    message = "steadfast's default protocol is HTTP, and `{Self}` is not an HTTP request",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer",
    note = "an `http::Request`'s body must implement `http_body::Body`; a `reqwest::Request` needs the `reqwest` feature"
)]
pub trait HttpRequest {
    fn method(&self) -> &Method;
    fn headers(&self) -> &HeaderMap;
    fn headers_mut(&mut self) -> &mut HeaderMap;
    fn extensions(&self) -> Option<&Extensions>;
    fn path(&self) -> &str;
    /// With any userinfo.
    fn authority(&self) -> &str;
    fn origin(&self) -> Origin<'_>;
    fn target(&self, inbound: bool) -> Target;
    fn is_bodyless(&self) -> bool;
    fn insert_extension(&mut self, value: impl Clone + Send + Sync + 'static)
    where
        Self: Sized;
    /// `at_any_cost`: also where that means converting the request.
    fn take_marker(&mut self, at_any_cost: bool) -> Option<Marker>;

    /// The URI, unless it is reqwest's request.
    fn uri(&self) -> Option<&Uri> {
        None
    }

    /// For reqwest's request: a hash of its method and URL.
    fn fingerprint(&self) -> Option<u64> {
        None
    }

    fn capture_connection(&mut self) -> Option<Box<dyn Connection>> {
        None
    }

    #[inline]
    fn own_timeout(&self) -> Option<Duration> {
        extension::<RequestTimeout>(self.extensions()?).map(|timeout| timeout.0)
    }
}

impl<B: Body> HttpRequest for Request<B> {
    fn method(&self) -> &Method {
        self.method()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn extensions(&self) -> Option<&Extensions> {
        Some(self.extensions())
    }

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
        origin_of(self.uri(), || {
            cfg_select! {
                feature = "axum" => {
                    self.extensions().get::<axum::extract::MatchedPath>().map_or("", |route| route.as_str())
                }
                _ => "",
            }
        })
    }

    #[inline]
    fn target(&self, inbound: bool) -> Target {
        let (uri, route) = (self.uri().clone(), MatchedRoute::of(self.extensions()));
        let address = match inbound {
            true => Address::Inbound { uri, route, grpc: wire::is_grpc(self.headers()) },
            false => Address::Outbound(uri, route),
        };
        Target { method: self.method().clone(), address }
    }

    fn is_bodyless(&self) -> bool {
        self.body().is_end_stream()
    }

    fn insert_extension(&mut self, value: impl Clone + Send + Sync + 'static) {
        self.extensions_mut().insert(value);
    }

    #[inline]
    fn take_marker(&mut self, _: bool) -> Option<Marker> {
        extension::<Marker>(self.extensions())?;
        self.extensions_mut().remove()
    }

    #[cfg(feature = "hyper")]
    fn capture_connection(&mut self) -> Option<Box<dyn Connection>> {
        crate::connection::capture(self)
    }
}

/// An [`HttpRequest`] whose body is a [`ReplayBody`].
#[diagnostic::on_unimplemented(
    message = "steadfast can't send a `{Self}` again",
    note = "wrap an HTTP body of any other type in `steadfast::Replay::new(body)`; axum's, tonic's and reqwest's need the cargo feature of that name",
    note = "for a service that is not HTTP, add `.protocol(Plain::repeatable())` or `.protocol(Plain::unrepeatable())` to the layer"
)]
pub trait ReplayRequest: HttpRequest + Sized {
    type Body: ReplayBody;

    fn body_mut(&mut self) -> Option<&mut Self::Body>;

    /// A copy of the head, around `body`.
    fn copy_with(&mut self, body: Option<Self::Body>) -> Self;
}

impl<B: ReplayBody> ReplayRequest for Request<B> {
    type Body = B;

    fn body_mut(&mut self) -> Option<&mut B> {
        Some(self.body_mut())
    }

    #[inline]
    fn copy_with(&mut self, body: Option<B>) -> Self {
        let mut copy = Request::new(body.unwrap_or_default());
        *copy.method_mut() = self.method().clone();
        *copy.uri_mut() = self.uri().clone();
        *copy.version_mut() = self.version();
        *copy.headers_mut() = self.headers().clone();
        *copy.extensions_mut() = self.extensions().clone();
        copy
    }
}
