//! Endpoints made from base URLs.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::HOST;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use steadfast_core::InvalidSetting;
use tower::Service;

use super::Endpoint;

/// A service that points each request at one base URL.
///
/// The request's scheme, authority and `Host` are replaced, so the TLS name is this endpoint's too.
/// Its path goes after the base's.
#[derive(Clone)]
pub struct BaseUrl<S> {
    inner: S,
    base: Arc<(Uri, HeaderMap)>,
}

impl<S> Endpoint<BaseUrl<S>> {
    /// An endpoint that sends through `client` to `base`, such as `https://eu.example.com/v2`.
    pub fn from_url(base: &str, client: S) -> Result<Self, InvalidSetting> {
        let invalid = |problem| InvalidSetting::new("base URL", problem);
        let uri: Uri = base.trim().parse().map_err(|_| invalid("is not a valid URL"))?;
        let (Some(scheme), Some(authority)) = (uri.scheme(), uri.authority()) else {
            return Err(invalid("needs a scheme and a host, as in https://example.com"));
        };
        if authority.as_str().contains('@') || uri.query().is_some() {
            return Err(invalid("can't have userinfo or a query; give credentials with `header`"));
        }
        Ok(Self::new(
            format!("{scheme}://{authority}"),
            BaseUrl { inner: client, base: Arc::new((uri, HeaderMap::new())) },
        ))
    }

    /// Sets a header, such as this endpoint's credentials, on requests to this endpoint only.
    #[must_use]
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        Arc::make_mut(&mut self.service.base).1.insert(name, value);
        self
    }

    /// Gives the endpoint a name in place of its origin, which two endpoints on one host need.
    #[must_use]
    pub fn named(self, name: impl AsRef<str>) -> Self {
        Self::new(name, self.service)
    }
}

fn rebase(base: &Uri, target: &Uri) -> Option<Uri> {
    let mut parts = base.clone().into_parts();
    let own = target.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    let prefix = base.path().trim_end_matches('/');
    parts.path_and_query =
        Some(if prefix.is_empty() { own } else { format!("{prefix}{own}").try_into().ok()? });
    Uri::from_parts(parts).ok()
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for BaseUrl<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        let (base, headers) = &*self.base;
        // A URL too long to build is left with no host, which clients refuse without sending.
        *request.uri_mut() = rebase(base, request.uri()).unwrap_or_default();
        request.headers_mut().remove(HOST);
        for (name, value) in headers {
            let _full_map_goes_without = request.headers_mut().try_insert(name, value.clone());
        }
        self.inner.call(request)
    }
}

impl<S> fmt::Debug for BaseUrl<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BaseUrl").field("host", &self.base.0.host()).finish_non_exhaustive()
    }
}
