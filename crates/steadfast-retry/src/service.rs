//! The service, which sends each call's first attempt.

use std::mem::{self, ManuallyDrop};
use std::task::{Context, Poll};

use steadfast_core::kit::{Itinerary, Lease, Moment, Span, ambient, aside};
use steadfast_core::protocol::{Classify, Resend, Saved};
use steadfast_core::{BoxError, Error};
use steadfast_http::Http;
use tower::Service;

use crate::call::{Call, Standing};
use crate::course::Course;
use crate::future::RetryFuture;
use crate::shared::Shared;

/// The service that [`RetryLayer`](crate::RetryLayer) and [`HedgeLayer`](crate::HedgeLayer) make.
#[derive(Debug)]
pub struct Retry<S, P = Http> {
    pub(crate) inner: S,
    pub(crate) shared: Lease<Shared>,
    pub(crate) protocol: P,
    pub(crate) id: u32,
    /// The inner service made us wait, so it may still have a place in some queue.
    pub(crate) waited: bool,
    /// What [`Shared::is_simple`] says.
    pub(crate) simple: bool,
}

impl<S: Clone, P: Clone> Clone for Retry<S, P> {
    #[inline]
    fn clone(&self) -> Self {
        let (shared, protocol) = (self.shared.clone(), self.protocol.clone());
        Self { inner: self.inner.clone(), shared, protocol, id: self.id, waited: false, simple: self.simple }
    }
}

impl<S, P> Retry<S, P> {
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

impl<S, P, Req> Service<Req> for Retry<S, P>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    type Response = P::Output;
    type Error = Error;
    type Future = RetryFuture<S, P, Req>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let poll = self.inner.poll_ready(cx);
        if poll.is_pending() {
            self.waited = true;
        }
        poll.map_err(|error| Error::unready(error.into()))
    }

    #[inline(always)]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (shared, protocol) = (&*self.shared, &self.protocol);
        let mut facts = protocol.facts(&request);
        let usual = !self.waited
            && self.simple
            && !Itinerary::is_shown()
            && ambient::is_clear_for(facts)
            && !protocol.has_plans()
            && protocol.time_limit(&request, facts).is_none();
        // Counted before the stop flag is read, so that a drain can't miss it.
        let Some(entered) = usual.then(|| shared.scopes.flights.enter()).filter(|_| shared.scopes.is_quiet())
        else {
            return aside(move || self.call_with_care(request, facts));
        };
        let saved = protocol.save(&mut request, &mut facts, &shared.settings.save);
        let begun = Itinerary::begin();
        // A value that a panic would have to drop is kept in memory, and copied again by each layer. So
        // these leak if a `clone` panics.
        let first = ManuallyDrop::new(self.inner.call(request));
        let (trip, shared) = (begun.end(), ManuallyDrop::new(self.shared.clone()));
        let protocol = ManuallyDrop::new(protocol.clone());
        let (service, protocol) = (self.inner.clone(), ManuallyDrop::into_inner(protocol));
        let standing = Standing::new(ManuallyDrop::into_inner(shared), None, self.id, entered);
        let call = Call { service, protocol, facts, saved, standing, trip, planned: false };
        RetryFuture::new(Some(ManuallyDrop::into_inner(first)), call, None, None)
    }
}

impl<S: Clone, P> Retry<S, P> {
    /// Any call: one that may be held back or hedged, or has a plan, a layer above or a deadline to check.
    fn call_with_care<Req>(&mut self, mut request: Req, mut facts: P::Facts) -> RetryFuture<S, P, Req>
    where
        S: Service<Req, Error: Into<BoxError>>,
        P: Resend<Req> + Classify<Req, S::Response>,
    {
        let protocol = &self.protocol;
        let picked = self
            .shared
            .live
            .as_ref()
            .and_then(|live| protocol.with_route(&request, |route| live.pick(route)));
        let standing =
            Standing::new(self.shared.clone(), picked, self.id, self.shared.scopes.flights.enter());
        let settings = standing.settings();
        let mut options = settings.save;
        options.may_resend = settings.policy.max_retries > 0 || settings.hedging.is_some();
        let limit = protocol.time_limit(&request, facts);
        let deadline = limit.map(|limit| Box::new(limit.deadline(Span::FOREVER).started(Moment::now())));
        let saved = protocol.save(&mut request, &mut facts, &options);
        let outer = Itinerary::current();
        let planned = saved.plan().is_some() && !outer.is_some_and(|outer| outer.planned);
        let trip = Itinerary { planned: saved.plan().is_some(), ..outer.unwrap_or_default() };
        // The instance that was readied goes with the call, and takes what it reserved along.
        self.waited = false;
        let spare = self.inner.clone();
        let service = mem::replace(&mut self.inner, spare);
        let mut call = Call { service, protocol: protocol.clone(), facts, saved, standing, trip, planned };

        let in_time = ambient::expired().is_none() && limit.is_none_or(|limit| limit.span > Span::ZERO);
        let (first, course) = if in_time && call.is_clear() {
            let first = call.send(request, deadline.as_ref().map_or(Moment::NEVER, |deadline| deadline.at));
            (
                Some(first),
                (planned || call.settings().hedging.is_some()).then(|| Course::hedged(&call)).flatten(),
            )
        } else {
            call.release_service();
            (None, Some(Course::held_back(request)))
        };
        if outer.is_some() {
            call.trip_for_outer_layer().publish();
        }
        RetryFuture::new(first, call, course, deadline)
    }
}
