//! The service and its future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use steadfast_breaker::kit::Waiting;
use steadfast_core::kit::{CallContext, Instant};
use steadfast_core::protocol::{Classify, LimitBody, Protocol, Resend, Route};
use steadfast_core::{BoxError, Error, Origin};
use steadfast_http::Http;
use steadfast_retry::kit::{Attempts, Start};
use steadfast_timeout::kit::{Limits, Readiness};
use tower::Service;

use super::guard::Protection;
use super::parts::Parts;

/// A response with limits on its body.
type Limited<P, Req, Res> = <<P as Protocol<Req>>::Facts as LimitBody<Res>>::Limited;

/// The service that [`ResilienceLayer`](crate::ResilienceLayer) makes.
///
/// If rustc says only that its "trait bounds were not satisfied", write the call as
/// `ServiceExt::oneshot(client, request)`, and it says which and why.
#[derive(Clone)]
pub struct Resilience<S, P = Http> {
    inner: S,
    parts: Arc<Parts>,
    protocol: P,
    breaker_protocol: P,
    /// Its number among the retry layer's services, and among the breaker's.
    ids: (u32, u32),
    readiness: Readiness,
}

impl<S, P> Resilience<S, P> {
    pub(super) fn new(inner: S, parts: Arc<Parts>, protocol: P, breaker_protocol: P) -> Self {
        Self { inner, parts, protocol, breaker_protocol, ids: (0, 0), readiness: Readiness::default() }
    }

    /// Gives it state of its own for requests that name no origin.
    pub(super) fn numbered(self) -> Self {
        Self { ids: (self.parts.retries.next_service(), self.parts.breakers.next_service()), ..self }
    }

    /// The service inside.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The service inside.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: fmt::Debug, P> fmt::Debug for Resilience<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resilience").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<S, P, Req> Service<Req> for Resilience<S, P>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req, Facts: LimitBody<S::Response>> + Classify<Req, Limited<P, Req, S::Response>>,
{
    type Response = P::Output;
    type Error = Error;
    type Future = ResilienceFuture<S, P, Req>;

    /// When the limit passes this reports ready, and the call fails: in tower, an error here would
    /// end the service for good.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let limit = |began| {
            let picked = self.parts.pick(&Route { origin: Origin::SERVICE, method: "", path: "" });
            let (call, attempt) = self.parts.timeouts(picked.as_deref());
            call.deadline(began).or_else(|| attempt.deadline(began))
        };
        self.readiness.poll(
            self.inner.poll_ready(cx).map_err(|error| Error::unready(error.into())),
            limit,
            cx,
        )
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let (parts, protocol, now) = (self.parts.clone(), self.protocol.clone(), Instant::now());
        let (facts, picked) = (protocol.facts(&request), parts.pick_for(&protocol, &request));
        let mut context = CallContext::start(&protocol, facts, &mut request);
        let (settings, waiting_since) = (parts.timeouts(picked.as_deref()).0, self.readiness.take(now));
        let limits = Limits::start(
            settings,
            (&protocol, facts, &request),
            &mut context,
            (waiting_since.unwrap_or(now), now),
        );
        if let Err(deadline) = waiting_since {
            context.expire(deadline);
        }
        let (is_patient, (retry_id, service_id)) = (Protection::<P>::is_patient(settings.limit), self.ids);
        let (shared, settings) = (parts.retries.clone(), picked.as_ref().map(|picked| picked.retry.clone()));
        let start = Start { shared, settings, service_id: retry_id, protocol, facts, now };
        let (breaker_protocol, waiting) = (self.breaker_protocol.clone(), Waiting::default());
        let guard = Protection {
            parts,
            picked,
            reloaded: None,
            limits,
            breaker_protocol,
            service_id,
            is_patient,
            waiting,
        };
        ResilienceFuture { attempts: Attempts::start(&mut self.inner, request, start, context, guard) }
    }
}

pin_project! {
    /// The response future of [`Resilience`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResilienceFuture<S, P, Req>
    where
        S: Service<Req>,
        P: Resend<Req, Facts: LimitBody<S::Response>>,
        P: Classify<Req, Limited<P, Req, S::Response>>,
    {
        #[pin]
        attempts: Attempts<S, P, Req, Protection<P>>,
    }
}

impl<S, P, Req> Future for ResilienceFuture<S, P, Req>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req, Facts: LimitBody<S::Response>> + Classify<Req, Limited<P, Req, S::Response>>,
{
    type Output = Result<P::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().attempts.poll(cx)
    }
}

impl<S, P, Req> fmt::Debug for ResilienceFuture<S, P, Req>
where
    S: Service<Req>,
    P: Resend<Req, Facts: LimitBody<S::Response>> + Classify<Req, Limited<P, Req, S::Response>>,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResilienceFuture").finish_non_exhaustive()
    }
}
