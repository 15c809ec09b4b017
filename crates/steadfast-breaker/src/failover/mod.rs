//! One service over several endpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use steadfast_core::kit::{Alternative, Itinerary, Lease, Moment, ambient};
use steadfast_core::protocol::{Advice, Classify, Locate, Route};
use steadfast_core::{BoxError, Error, ErrorKind, EventKind, InvalidSetting, Tag};
use steadfast_http::Http;
use tower::Service;

use crate::future::{BreakerFuture, Unsent, is_hurried, send};
use crate::handle::BreakerHandle;
use crate::layer::CircuitBreakerLayer;
use crate::permit::Permit;
use crate::shared::BreakerSettings;

mod base_url;
mod endpoints;

pub use base_url::BaseUrl;
pub use endpoints::{Endpoint, Endpoints};

/// Sends each request to the first endpoint whose breaker lets it through.
///
/// Put a retry layer, or a `ResilienceLayer`, around it. A retry then goes at once to a healthy
/// endpoint that the call has not tried, and wraps round with backoff when there is none. Traffic
/// returns to the first endpoint when its probe succeeds. With every breaker open, a call fails at
/// once, unsent, with the earliest time to try again.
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
}

impl<S> Failover<S> {
    /// Serves from `endpoints`, in priority order. There may be up to 32, each with its own name.
    pub fn new(endpoints: impl IntoIterator<Item = Endpoint<S>>) -> Result<Self, InvalidSetting> {
        let set = Endpoints(Arc::default());
        set.replace(endpoints)?;
        Ok(Self { endpoints: set, breakers: CircuitBreakerLayer::default(), turn: None, shared_keys: false })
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

    /// Gives the endpoints' breakers this layer's rules, listeners, state and protocol. Calls never
    /// wait for a probe here.
    pub fn breaker<Q>(self, breakers: CircuitBreakerLayer<Q>) -> Failover<S, Q> {
        Failover { endpoints: self.endpoints, breakers, turn: self.turn, shared_keys: self.shared_keys }
    }

    /// A handle for replacing the endpoints while it runs.
    pub fn endpoints(&self) -> Endpoints<S> {
        self.endpoints.clone()
    }

    /// A handle to the endpoints' breakers, which go by the endpoints' names.
    pub fn handle(&self) -> BreakerHandle {
        self.breakers.handle()
    }

    /// Picks an endpoint for the next attempt of `trip`, and gives its place and its permit.
    fn pick(
        &self,
        endpoints: &[Endpoint<S>],
        trip: &mut Itinerary,
        settings: impl Fn(&Endpoint<S>) -> Option<Lease<BreakerSettings>>,
    ) -> Result<(usize, Permit<Tag>), Error> {
        let permit = |at: usize| {
            Permit::new(self.breakers.shared.clone(), settings(&endpoints[at]), endpoints[at].name.clone(), 0)
        };
        let Itinerary { bound_to, tried, moving, .. } = *trip;
        // Only a call's first attempt uses up turns, or retries would skew where calls begin.
        let take_turns = |count| {
            let count = if tried == 0 { count } else { 0 };
            self.turn.as_ref().map_or(0, |turn| turn.fetch_add(count, Ordering::Relaxed) % endpoints.len())
        };
        let start = take_turns(1);
        let order = (start..endpoints.len())
            .chain(0..start)
            .filter(|&at| bound_to == 0 || endpoints[at].id == bound_to);
        let is_tried = |at: &usize| tried & endpoints[*at].bit != 0;
        let again = order.clone().filter(is_tried).filter(|_| !moving);
        let mut earliest = None::<(Moment, Permit<Tag>)>;
        for at in order.clone().filter(|at| !is_tried(at)).chain(again) {
            let mut candidate = permit(at);
            if let Err(blocked) = candidate.acquire() {
                earliest = earliest
                    .filter(|(until, _)| *until <= blocked.until)
                    .or(Some((blocked.until, candidate)));
                continue;
            }
            if at != start {
                // Otherwise the endpoint after an open one would get its share as well.
                take_turns((at + endpoints.len() - start) % endpoints.len());
            }
            if tried & !endpoints[at].bit != 0 || tried == 0 && at != start {
                self.breakers.shared.events.emit(Some(candidate.origin()), EventKind::Failover);
            }
            trip.wrapped |= is_tried(&at);
            trip.tried = if is_tried(&at) { 0 } else { tried } | endpoints[at].bit;
            trip.endpoint = endpoints[at].id;
            let others = order.filter(|other| trip.tried & endpoints[*other].bit == 0);
            trip.alternative = self.best_of(others.map(|other| &endpoints[other]));
            return Ok((at, candidate));
        }
        trip.alternative = Alternative::None;
        let error = earliest
            .map_or_else(|| Error::rejected(ErrorKind::CircuitOpen, None), |(until, by)| by.reject(until));
        // The endpoint that it was to move to has just gone; one already tried may do after a backoff.
        Err(if trip.moving { error.revised(|verdict| verdict.advice = Advice::Retry) } else { error })
    }

    /// Looks no further than the first sound endpoint.
    fn best_of<'a>(&'a self, endpoints: impl Iterator<Item = &'a Endpoint<S>>) -> Alternative {
        let mut best = Alternative::None;
        for endpoint in endpoints {
            best = best.max(self.standing(endpoint));
            if best == Alternative::Sound {
                break;
            }
        }
        best
    }

    fn standing(&self, endpoint: &Endpoint<S>) -> Alternative {
        let circuits = &self.breakers.shared.state.circuits;
        let standing = || {
            circuits.peek(endpoint.key, |hot| match hot.shaky.load(Ordering::Relaxed) {
                _ if hot.blocked_until.load() != Moment::PAST => Alternative::None,
                true => Alternative::Shaky,
                false => Alternative::Sound,
            })
        };
        (!circuits.is_empty()).then(standing).flatten().unwrap_or(Alternative::Sound)
    }
}

impl<S, P, Req> Service<Req> for Failover<S, P>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Classify<Req, S::Response>,
{
    type Response = P::Output;
    type Error = Error;
    type Future = BreakerFuture<S, P, Req, Tag>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let CircuitBreakerLayer { shared, protocol } = &self.breakers;
        let (facts, endpoints) = (protocol.facts(&request), self.endpoints.0.load());
        let failed = |error| BreakerFuture::unsent(Unsent::Failed(error), None, protocol.clone(), facts);
        let seen = Itinerary::current();
        let mut trip = Itinerary { shared_keys: self.shared_keys, ..seen.unwrap_or_default() };
        if self.shared_keys {
            trip.bound_to = 0;
        } else if trip.bound_to == 0 && protocol.is_key_bound(&request, seen.is_some()) {
            // Something hides the retry layer from us, so we can't know which endpoint saw the key.
            trip.bound_to = Itinerary::UNKNOWN;
        }
        let picked = match ambient::expired() {
            Some(deadline) => Err(Error::too_late(deadline)),
            None => self.pick(&endpoints.list, &mut trip, |endpoint| {
                let (method, path) = protocol.method_and_path(&request);
                shared.live.as_ref()?.pick(&Route { origin: endpoint.name.origin(), method, path })
            }),
        };
        let future = picked.map_or_else(failed, |(at, mut permit)| {
            permit.hurried = is_hurried(protocol, &request, facts);
            let mut service = endpoints.list[at].service.clone();
            let unsent = match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => {
                    let future = Itinerary::hidden(|| send(&mut service, request, &mut permit));
                    return BreakerFuture::sent(future, permit, protocol.clone(), facts);
                }
                Poll::Ready(Err(error)) => {
                    Unsent::Failed(Error::unready(error.into()).revised(|v| v.advice = Advice::Retry))
                }
                Poll::Pending => Unsent::waiting(service, request, Moment::NEVER),
            };
            BreakerFuture::unsent(unsent, Some(permit), protocol.clone(), facts)
        });
        trip.publish();
        Itinerary::note_routed();
        future
    }
}
