//! The service.

use std::mem::ManuallyDrop;
use std::task::{Context, Poll};

use steadfast_core::kit::{Itinerary, Moment, Span, ambient, aside};
use steadfast_core::protocol::{Classify, Protocol};
use steadfast_core::{BoxError, Error};
use steadfast_http::Http;
use tower::Service;

use crate::future::{BreakerFuture, Unsent, is_hurried, send};
use crate::layer::CircuitBreakerLayer;
use crate::permit::Permit;

/// The service that [`CircuitBreakerLayer`] makes.
#[derive(Debug)]
pub struct CircuitBreaker<S, P = Http> {
    pub(crate) inner: S,
    pub(crate) layer: CircuitBreakerLayer<P>,
    pub(crate) id: u32,
    /// What [`Shared::is_simple`](crate::shared::Shared::is_simple) says.
    pub(crate) simple: bool,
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

impl<S: Clone, P: Clone> Clone for CircuitBreaker<S, P> {
    /// A retry layer clones what it wraps for every call.
    #[inline(always)]
    fn clone(&self) -> Self {
        let layer =
            CircuitBreakerLayer { shared: self.layer.shared.clone(), protocol: self.layer.protocol.clone() };
        Self { inner: self.inner.clone(), layer, id: self.id, simple: self.simple }
    }
}

impl<S, P, Req> Service<Req> for CircuitBreaker<S, P>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Classify<Req, S::Response>,
{
    type Response = P::Output;
    type Error = Error;
    type Future = BreakerFuture<S, P, Req, P::Target>;

    /// An open breaker does not show here: which circuit applies depends on the request.
    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(|error| Error::unready(error.into()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let CircuitBreakerLayer { shared, protocol } = &self.layer;
        let facts = protocol.facts(&request);
        let usual = self.simple && ambient::is_in_time() && !is_hurried(protocol, &request, facts);
        let Some(ticket) = shared.pass().filter(|_| usual) else {
            return aside(move || self.call_with_care(request, facts));
        };
        let target = protocol.target(&request);
        let routed = Itinerary::routed();
        // As in the retry layer, these leak if a `clone` panics, so that they can stay in registers.
        let future = ManuallyDrop::new(self.inner.call(request));
        let (shared, protocol) = (ManuallyDrop::new(shared.clone()), protocol.clone());
        let ticket = (routed == Itinerary::routed()).then_some(ticket);
        let permit = Permit::passed(ManuallyDrop::into_inner(shared), target, self.id, ticket);
        BreakerFuture::sent(ManuallyDrop::into_inner(future), permit, protocol, facts)
    }
}

impl<S: Clone, P> CircuitBreaker<S, P> {
    /// Any call: one that its circuit may turn away, or that has a deadline or settings of its own.
    fn call_with_care<Req>(&mut self, request: Req, facts: P::Facts) -> BreakerFuture<S, P, Req, P::Target>
    where
        S: Service<Req>,
        P: Protocol<Req>,
    {
        let CircuitBreakerLayer { shared, protocol } = &self.layer;
        let picked =
            shared.live.as_ref().and_then(|live| protocol.with_route(&request, |route| live.pick(route)));
        let mut permit = Permit::new(shared.clone(), picked, protocol.target(&request), self.id);
        permit.hurried = is_hurried(protocol, &request, facts);
        let unsent = if let Some(deadline) = ambient::expired() {
            Unsent::Failed(Error::too_late(deadline))
        } else {
            match permit.acquire() {
                Ok(()) => {
                    let future = send(&mut self.inner, request, &mut permit);
                    return BreakerFuture::sent(future, permit, protocol.clone(), facts);
                }
                Err(blocked) if permit.settings().wait == Span::ZERO => {
                    Unsent::Failed(permit.reject(blocked.until))
                }
                Err(_) => {
                    Unsent::waiting(self.inner.clone(), request, Moment::now() + permit.settings().wait)
                }
            }
        };
        // A clone holds none of what `poll_ready` reserved, so this gives it back.
        self.inner = self.inner.clone();
        BreakerFuture::unsent(unsent, Some(permit), protocol.clone(), facts)
    }
}
