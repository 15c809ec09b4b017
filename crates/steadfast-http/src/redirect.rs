//! Following redirects without fooling the retry layer.
//!
//! A POST that is answered with a redirect has run. If the follow-up then fails to connect, a plain
//! redirect layer reports only "connection refused", which reads as proof that nothing was sent.
//! This layer is tower-http's, plus the record that prevents that. Put it inside the others:
//!
//! ```
//! # use steadfast_http::redirect::FollowRedirectLayer;
//! # let resilience = tower::layer::util::Identity::new();
//! let builder = tower::ServiceBuilder::new().layer(resilience).layer(FollowRedirectLayer::default());
//! ```
//!
//! A 307 or 308 is followed only if the request body is in memory.

use std::task::{Context, Poll};

use http::{Request, Response};
use steadfast_core::protocol::Protocol;
use steadfast_core::{BoxError, Error};
use tower::{Layer, Service};
use tower_http::follow_redirect as base;
use tower_http::follow_redirect::policy::{Action, Attempt, Policy, Standard};

#[doc(hidden)]
pub use crate::trace::Traced;
use crate::trace::note_redirect;
use crate::{Http, ReplayBody};

/// Follows redirects, and records that it did. See the [module page](self).
#[derive(Clone, Debug)]
pub struct FollowRedirectLayer<P = Standard>(P);

impl Default for FollowRedirectLayer {
    /// Follows up to 20 redirects, dropping credentials when the origin changes.
    fn default() -> Self {
        Self(Standard::default())
    }
}

impl<P> FollowRedirectLayer<P> {
    /// Follows redirects by any of tower-http's policies.
    pub fn with_policy(policy: P) -> Self {
        Self(policy)
    }
}

impl<S, P: Clone> Layer<S> for FollowRedirectLayer<P> {
    type Service = FollowRedirect<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        FollowRedirect(base::FollowRedirect::with_policy(inner, Recording(self.0.clone())))
    }
}

/// The service that [`FollowRedirectLayer`] makes.
#[derive(Clone, Debug)]
pub struct FollowRedirect<S, P = Standard>(base::FollowRedirect<S, Recording<P>>);

impl<S, P, B, ResBody> Service<Request<B>> for FollowRedirect<S, P>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError>> + Clone,
    P: Policy<B, S::Error> + Clone,
    B: ReplayBody,
{
    type Response = Response<ResBody>;
    type Error = Error;
    type Future = Traced<base::ResponseFuture<S, B, Recording<P>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx).map_err(|error| Error::unready(error.into()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let facts = Http::default().facts(&request);
        Traced::new(self.0.call(request), facts)
    }
}

/// A redirect policy that leaves a record.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Recording<P>(P);

impl<P: Policy<B, E>, B: ReplayBody, E> Policy<B, E> for Recording<P> {
    fn redirect(&mut self, attempt: &Attempt<'_>) -> Result<Action, E> {
        note_redirect();
        self.0.redirect(attempt)
    }

    fn on_request(&mut self, request: &mut Request<B>) {
        self.0.on_request(request);
    }

    fn clone_body(&self, body: &B) -> Option<B> {
        body.duplicate().or_else(|| self.0.clone_body(body))
    }
}
