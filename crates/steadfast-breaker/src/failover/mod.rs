//! One service over several endpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use steadfast_core::kit::{CallContext, Instant, Routing};
use steadfast_core::protocol::{Advice, Classify, Facts};
use steadfast_core::{BoxError, Error, InvalidSetting};
use steadfast_http::Http;
use tower::Service;

use crate::future::{BreakerFuture, Call};
use crate::handle::BreakerHandle;
use crate::layer::CircuitBreakerLayer;
use crate::permit::Permit;

mod base_url;
mod endpoints;
mod selection;

pub use base_url::BaseUrl;
pub use endpoints::{Endpoint, Endpoints};
pub(crate) use selection::Selection;

/// Sends each request to the first endpoint whose breaker lets it through.
///
/// Put a retry layer, or a `ResilienceLayer`, around it. A retry then goes at once to a healthy
/// endpoint that the call has not tried, and wraps round with backoff when there is none. Traffic
/// returns to the first endpoint when its probe succeeds. With every breaker open, a call fails at
/// once, unsent, with the earliest time to try again.
///
/// A rate limit belongs to the endpoint that sent it: calls move on at once, and pass it over for as long
/// as it asked. So do they an endpoint that the retry layer's control handle has paused or aborted. One
/// that hangs is probed by one call at a time, ever more rarely, while another is healthy.
///
/// A request that may have run goes nowhere else unless it is repeatable. An idempotency key does not
/// make it so, since only the endpoint that saw the key knows it: see [`shared_keys`](Self::shared_keys).
///
/// ```
/// use steadfast_breaker::{Endpoint, Failover};
///
/// # let client = ();
/// let failover = Failover::new([
///     Endpoint::from_url("https://eu.example.com", client.clone())?,
///     Endpoint::from_url("https://us.example.com", client)?,
/// ])?;
/// # Ok::<(), steadfast_breaker::InvalidSetting>(())
/// ```
///
/// It is always ready, since the endpoint is chosen by `call`. The call then waits for that endpoint's
/// readiness, under its deadline.
#[derive(Clone, Debug)]
pub struct Failover<S, P = Http> {
    endpoints: Endpoints<S>,
    breakers: CircuitBreakerLayer<P>,
    /// Counts calls, for round-robin.
    turn: Option<Arc<AtomicUsize>>,
    shared_keys: bool,
    shared_quota: bool,
}

impl<S> Failover<S> {
    /// Serves from `endpoints`, in priority order. There may be up to 32, each with its own name.
    pub fn new(endpoints: impl IntoIterator<Item = Endpoint<S>>) -> Result<Self, InvalidSetting> {
        let set = Endpoints(Arc::default());
        set.replace(endpoints)?;
        Ok(Self {
            endpoints: set,
            breakers: CircuitBreakerLayer::default(),
            turn: None,
            shared_keys: false,
            shared_quota: false,
        })
    }
}

impl<S: Clone> Failover<BaseUrl<S>> {
    /// Serves through `client` from each of `bases`, in priority order.
    pub fn from_urls(
        bases: impl IntoIterator<Item = impl AsRef<str>>,
        client: S,
    ) -> Result<Self, InvalidSetting> {
        let endpoints = bases.into_iter().map(|base| Endpoint::from_url(base.as_ref(), client.clone()));
        Self::new(endpoints.collect::<Result<Vec<_>, _>>()?)
    }
}

impl<S, P> Failover<S, P> {
    /// Spreads calls over the endpoints in turn, rather than preferring the first.
    #[must_use]
    pub fn round_robin(self) -> Self {
        Self { turn: Some(Arc::default()), ..self }
    }

    /// Declares that all endpoints keep idempotency keys in one place, so that a keyed request which
    /// may have run at one can be sent to another.
    #[must_use]
    pub fn shared_keys(self) -> Self {
        Self { shared_keys: true, ..self }
    }

    /// Declares that all endpoints draw on one quota, so that a rate limit at one is waited out, and not
    /// taken to the next.
    #[must_use]
    pub fn shared_quota(self) -> Self {
        Self { shared_quota: true, ..self }
    }

    /// Gives the endpoints' breakers this layer's rules, listeners, state and protocol. Calls never
    /// wait for a probe here.
    pub fn breaker<Q>(self, breakers: CircuitBreakerLayer<Q>) -> Failover<S, Q> {
        let Self { endpoints, turn, shared_keys, shared_quota, .. } = self;
        Failover { endpoints, breakers, turn, shared_keys, shared_quota }
    }

    /// A handle for replacing the endpoints while it runs.
    pub fn endpoints(&self) -> Endpoints<S> {
        self.endpoints.clone()
    }

    /// A handle to the endpoints' breakers, which go by the endpoints' names.
    pub fn handle(&self) -> BreakerHandle {
        self.breakers.handle()
    }

    /// Moves the round-robin on by `count` places, and gives where it stood.
    fn take_turns(&self, count: usize) -> usize {
        self.turn.as_ref().map_or(0, |turn| turn.fetch_add(count, Ordering::Relaxed))
    }
}

/// What a failover service below this one is told. Where the call has been means nothing there, so if its
/// key is tied to an endpoint, none of that service's is safe.
fn routing_below(routing: &Routing) -> Option<Arc<Routing>> {
    routing.tried.read(|choices| choices.is_key_tied()).then(|| {
        let below = Routing::default();
        below.tried.tie_key();
        Arc::new(below)
    })
}

impl<S, P, Req> Service<Req> for Failover<S, P>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Classify<Req, S::Response>,
{
    type Response = P::Output;
    type Error = Error;
    type Future = BreakerFuture<S, P, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let CircuitBreakerLayer { shared, protocol } = &self.breakers;
        let (facts, set, now) = (protocol.facts(&request), self.endpoints.current(), Instant::now());
        let mut context =
            CallContext::from_marker(protocol.extract_marker(&mut request), facts.carries_marker());
        let mut permit = Permit::new((shared, None), 0, (protocol, facts, &request), &context, now);

        // Only a call's first attempt uses up turns, or retries would skew where calls begin.
        let (count, is_first, routing) =
            (set.places.len(), !context.link.is_resend(), context.link.routing.take());
        let is_unlinked = routing.is_none() && !facts.carries_marker() && facts.fingerprint().is_none();
        // A resend with no history begins where its first attempt most likely did: one turn ago.
        let turns_ago = usize::from(!is_first && is_unlinked && self.turn.is_some());
        let mut selection = Box::new(Selection {
            places: set.places.clone(),
            routing: routing.map_or_else(
                || Routing { is_repeatable: !facts.may_take_effect(), ..Routing::default() },
                Arc::unwrap_or_clone,
            ),
            start: self.take_turns(is_first.into()).wrapping_sub(turns_ago) % count,
            shared_keys: self.shared_keys,
            shared_quota: self.shared_quota,
            is_unlinked,
            picked: None,
        });
        if let Some(attempt) = context.link.attempt.filter(|_| is_unlinked) {
            selection.suppose_earlier_attempts(attempt - 1, &mut permit, now);
        }
        let picked = match context.expired(now) {
            Some(deadline) => Err(Error::too_late(deadline)),
            None => selection.pick(&mut permit, now),
        };
        if let (Ok(index), true) = (&picked, is_first) {
            // Otherwise the endpoint after an open one would get its share as well.
            self.take_turns((index + count - selection.start) % count);
        }
        context.link.routing = routing_below(&selection.routing);
        let call = Call { selection: Some(selection), ..Call::new(permit, protocol, facts, context) };
        let mut service = match picked {
            Ok(index) => set.services[index].clone(),
            Err(error) => return BreakerFuture::fail(error, call),
        };
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => BreakerFuture::send(&mut service, request, call),
            Poll::Ready(Err(error)) => BreakerFuture::fail(
                Error::unready(error.into()).revised(|verdict| verdict.advice = Advice::Retry),
                call,
            ),
            Poll::Pending => BreakerFuture::wait(service, request, None, call),
        }
    }
}
