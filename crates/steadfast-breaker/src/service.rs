//! The service.

use std::task::{Context, Poll};

use steadfast_core::kit::{CallContext, Instant};
use steadfast_core::protocol::Classify;
use steadfast_core::{BoxError, Error};
use steadfast_http::Http;
use tower::Service;

use crate::future::{BreakerFuture, Call};
use crate::layer::CircuitBreakerLayer;
use crate::permit::{Permit, Waiting};

/// The service that [`CircuitBreakerLayer`] makes.
#[derive(Clone, Debug)]
pub struct CircuitBreaker<S, P = Http> {
    pub(crate) inner: S,
    pub(crate) layer: CircuitBreakerLayer<P>,
    pub(crate) id: u32,
}

impl<S, P> CircuitBreaker<S, P> {
    /// The service inside.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The service inside.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The service inside.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, P, Req> Service<Req> for CircuitBreaker<S, P>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Classify<Req, S::Response>,
{
    type Response = P::Output;
    type Error = Error;
    type Future = BreakerFuture<S, P, Req>;

    /// An open breaker does not show here: which circuit applies depends on the request.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(|error| Error::unready(error.into()))
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let CircuitBreakerLayer { shared, protocol } = &self.layer;
        let (facts, now) = (protocol.facts(&request), Instant::now());
        let context = CallContext::start(protocol, facts, &mut request);
        let picked = shared.overrides.as_ref().map(|pick| protocol.with_route(&request, |route| pick(route)));
        let mut permit = Permit::new((shared, picked), self.id, (protocol, facts, &request), &context, now);
        let mut waiting = Waiting::default();
        let admitted = match context.expired(now) {
            Some(deadline) => Err(Error::too_late(deadline)),
            None => waiting.acquire(&mut permit, now, &context, None),
        };
        let call = Call::new(permit, protocol, facts, context);
        if let Ok(None) = admitted {
            return BreakerFuture::send(&mut self.inner, request, call);
        }
        // A clone holds none of what `poll_ready` reserved, so this gives it back.
        self.inner = self.inner.clone();
        match admitted {
            Ok(_) => BreakerFuture::wait(self.inner.clone(), request, Some(waiting), call),
            Err(error) => BreakerFuture::fail(error, call),
        }
    }
}
