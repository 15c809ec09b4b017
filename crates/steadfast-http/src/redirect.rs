//! Following redirects, with credentials kept at their own origin.
//!
//! This layer is tower-http's, and takes the same policies. Whatever the policy, a request that moves to
//! another origin loses its `Host`, every value marked as sensitive, and every header whose name suggests
//! a credential, such as `x-api-key` or `private-token`. Put it inside the other layers:
//!
//! ```
//! # use steadfast_http::redirect::FollowRedirectLayer;
//! # let resilience = tower::layer::util::Identity::new();
//! let builder = tower::ServiceBuilder::new().layer(resilience).layer(FollowRedirectLayer::default());
//! ```
//!
//! A request that was redirected may have run, so any failure after that is ambiguous. A 307 or 308 is
//! followed only if the request body is in memory.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use http::{Request, Response, Uri};
use pin_project_lite::pin_project;
use steadfast_core::kit::{CallContext, Instant, Routing, Witness};
use steadfast_core::protocol::{LimitBody, Protocol, Verdict};
use steadfast_core::{BoxError, Error, Origin, Report};
use tower::{Layer, Service};
use tower_http::follow_redirect as base;
use tower_http::follow_redirect::policy::{Action, Attempt, Policy, Standard};

use crate::credentials;
use crate::facts::{HttpFacts, Requests};
use crate::replay::ReplayBody;
use crate::rules::Http;

/// Follows redirects. See the [module page](self).
#[derive(Clone, Debug)]
pub struct FollowRedirectLayer<P = Standard>(P);

impl Default for FollowRedirectLayer {
    /// Follows up to 20 redirects.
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
        FollowRedirect { inner, policy: self.0.clone() }
    }
}

/// The service that [`FollowRedirectLayer`] makes.
#[derive(Clone, Debug)]
pub struct FollowRedirect<S, P = Standard> {
    inner: S,
    policy: P,
}

impl<S, P, B, ResBody> Service<Request<B>> for FollowRedirect<S, P>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError>> + Clone,
    P: Policy<B, S::Error> + Clone,
    B: ReplayBody,
{
    type Response = Response<ResBody>;
    type Error = Error;
    type Future = RedirectFuture<S, B, P>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(|error| Error::unready(error.into()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let http = Http::default();
        let facts = http.facts(&request);
        let mut context = CallContext::start(&http, facts, &mut request);
        // The report on a redirect is dropped with it, so a hint that a layer below got is read from here.
        context.link.routing.get_or_insert_with(|| Arc::new(Routing::default()));

        let redirected = Arc::<AtomicBool>::default();
        let policy =
            Guarded { policy: self.policy.clone(), redirected: redirected.clone(), has_left_origin: false };
        let spare = self.inner.clone();
        let mut ready = base::FollowRedirect::with_policy(mem::replace(&mut self.inner, spare), policy);
        let mut witness = context.mark(&http, facts, &mut request);
        let inner = context.call(&mut ready, request, facts, &None, &mut witness);
        RedirectFuture { inner, context, witness, facts, redirected }
    }
}

pin_project! {
    /// The response future of [`FollowRedirect`].
    #[must_use = "futures do nothing unless polled"]
    pub struct RedirectFuture<S, B, P>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        inner: base::ResponseFuture<S, B, Guarded<P>>,
        context: CallContext,
        witness: Option<Witness>,
        facts: HttpFacts,
        redirected: Arc<AtomicBool>,
    }
}

impl<S, P, B, ResBody> Future for RedirectFuture<S, B, P>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError>> + Clone,
    P: Policy<B, S::Error>,
    B: ReplayBody,
{
    type Output = Result<Response<ResBody>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (context, facts) = (this.context, *this.facts);
        let result = ready!(this.inner.poll(cx));
        let redirected = this.redirected.load(Ordering::Relaxed);
        let not_before = context.link.routing.as_ref().and_then(|routing| routing.tried.not_before());
        let owed = not_before
            .filter(|_| redirected)
            .map(|until| until - Instant::now())
            .filter(|owed| !owed.is_zero());
        Poll::Ready(match result {
            Ok(mut response) => {
                let status = response.status();
                if redirected || this.witness.as_ref().is_some_and(Witness::saw_resend) {
                    Requests::note_several(status, facts.flavor, response.extensions_mut());
                } else if !status.is_success() {
                    response.extensions_mut().get_or_insert(Requests::One);
                }
                if owed.is_some() {
                    let report = facts.report(crate::head::Head::of(&response));
                    let report = response.extensions_mut().get_or_insert::<Report>(report);
                    report.retry_after = report.retry_after.max(owed);
                }
                if context.is_outermost() {
                    facts.end_call(&mut response);
                }
                Ok(response)
            }
            Err(error) => {
                let mut error = context.read_error(
                    facts,
                    error.into(),
                    context.link.upload.as_ref(),
                    this.witness.as_ref(),
                );
                if redirected {
                    error = error.revised(Verdict::doubt);
                    error.report_mut().retry_after = error.retry_after().max(owed);
                }
                Err(context.hand_up(facts, error))
            }
        })
    }
}

impl<S: Service<Request<B>>, B, P> fmt::Debug for RedirectFuture<S, B, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedirectFuture").finish_non_exhaustive()
    }
}

/// A user's policy for one call, with our own rules on top.
#[derive(Clone)]
struct Guarded<P> {
    policy: P,
    redirected: Arc<AtomicBool>,
    has_left_origin: bool,
}

fn is_same_origin(one: &Uri, other: &Uri) -> bool {
    let origin = |uri: &Uri| {
        Origin::url(uri.scheme_str().unwrap_or(""), uri.authority().map_or("", |it| it.as_str())).to_owned()
    };
    origin(one) == origin(other)
}

impl<P: Policy<B, E>, B: ReplayBody, E> Policy<B, E> for Guarded<P> {
    fn redirect(&mut self, attempt: &Attempt<'_>) -> Result<Action, E> {
        self.has_left_origin |= !is_same_origin(attempt.previous(), attempt.location());
        let action = self.policy.redirect(attempt);
        self.redirected.fetch_or(!action.as_ref().is_ok_and(Action::is_stop), Ordering::Relaxed);
        action
    }

    fn on_request(&mut self, request: &mut Request<B>) {
        if self.has_left_origin {
            let key = request.extensions().get().cloned();
            credentials::strip(request.headers_mut(), key);
        }
        self.policy.on_request(request);
    }

    fn clone_body(&self, body: &B) -> Option<B> {
        body.duplicate().or_else(|| self.policy.clone_body(body))
    }
}
