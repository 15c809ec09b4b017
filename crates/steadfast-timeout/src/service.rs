//! The service: timing readiness, and choosing each call's deadline.

use std::task::{Context, Poll};

use steadfast_core::kit::{Alarm, Deadline, Moment, Rare, Span, ambient, aside};
use steadfast_core::protocol::{Facts, LimitBody, Progress, Protocol, RequestLimit, Route};
use steadfast_core::{BoxError, Error, Origin, Phase};
use steadfast_http::Http;
use tower::Service;

use crate::clock::Clock;
use crate::future::TimeoutFuture;
use crate::layer::TimeoutLayer;
use crate::settings::TimeoutSettings;

/// How long after a limit a task that was woken for it may still come to poll.
const LATEST_WAKE_UP: Span = Span::millis(1000);

/// The service that [`TimeoutLayer`] makes.
#[derive(Debug)]
pub struct Timeout<S, P = Http> {
    inner: S,
    layer: TimeoutLayer<P>,
    wait: Rare<Box<Wait>>,
}

/// A wait for the inner service's readiness, which the next call pays for.
#[derive(Debug)]
struct Wait {
    own: Deadline,
    alarm: Alarm,
    /// `Ok`: it became ready after this long. `Err`: this deadline came first.
    ended: Option<Result<Span, Deadline>>,
    began: Moment,
}

impl<S, P> Timeout<S, P> {
    pub(crate) fn new(inner: S, layer: TimeoutLayer<P>) -> Self {
        Self { inner, layer, wait: Rare::NONE }
    }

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

    #[cold]
    fn keep_waiting(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let wait = self.wait.get_or_insert_with(|| {
            let anywhere = Route { origin: Origin::SERVICE, method: "", path: "" };
            let live = self.layer.live.as_ref().and_then(|live| live.pick(&anywhere));
            let (settings, began) = (live.as_deref().unwrap_or(&self.layer.settings), Moment::now());
            let own = Deadline::new(settings.limit, settings.name).started(began);
            Box::new(Wait { own, alarm: Alarm::default(), ended: None, began })
        });
        let poll = ambient::within(&mut wait.own, Moment::NEVER, &mut wait.alarm, cx, |_| Poll::Pending);
        poll.map(|expired| wait.ended = Some(expired))
    }

    /// Sends `request`, with `progress` of its upload to restart a gentle limit. If there is no time
    /// to, `release` may give back what the inner service has reserved.
    #[doc(hidden)]
    #[inline(always)]
    pub fn call_watched<Req>(
        &mut self,
        mut request: Req,
        progress: Option<Progress>,
        release: impl FnOnce(&mut S),
    ) -> TimeoutFuture<S::Future, P::Facts>
    where
        S: Service<Req>,
        P: Protocol<Req>,
    {
        let TimeoutLayer { settings, live, events, protocol } = &self.layer;
        let facts = protocol.facts(&request);
        let usual = live.is_none()
            && self.wait.is_none()
            && progress.is_none()
            && settings.is_simple()
            && ambient::current().at == Moment::NEVER
            && protocol.limit_override(&request).is_none()
            && protocol.time_limit(&request, facts).is_none();
        if !usual {
            return aside(move || {
                let (clock, in_time) = self.prepare(&mut request, facts, progress);
                let inner = in_time.then(|| self.inner.call(request));
                if !in_time {
                    release(&mut self.inner);
                }
                TimeoutFuture { inner, clock, alarm: Alarm::default(), facts }
            });
        }
        let inner = Some(self.inner.call(request));
        TimeoutFuture { inner, clock: Clock::new(settings, events), alarm: Alarm::default(), facts }
    }

    /// Works out the limits of any call, and says whether there is time to send it.
    fn prepare<Req>(
        &mut self,
        request: &mut Req,
        facts: P::Facts,
        progress: Option<Progress>,
    ) -> (Clock, bool)
    where
        P: Protocol<Req>,
    {
        let TimeoutLayer { settings, live, events, protocol } = &self.layer;
        let live = live.as_ref().and_then(|live| protocol.with_route(request, |route| live.pick(route)));
        let settings: &TimeoutSettings = live.as_deref().unwrap_or(settings);
        let mut clock = Clock::new(settings, events);
        if let Some(span) = protocol.limit_override(request) {
            clock.replace(RequestLimit { span, by_caller: true }.deadline(settings.limit), settings);
        }
        if let Some(limit) = protocol.time_limit(request, facts) {
            clock.add_whole_call(limit.deadline(settings.limit).started(Moment::now()), settings);
        }
        clock.complete(settings, progress);
        let mut too_late = self.wait.take().and_then(|wait| wait.charge(&mut clock.own));
        if clock.own.span() == Span::ZERO {
            clock.own = clock.own.started(Moment::now());
            too_late = Some(clock.own);
        }
        if let Some(deadline) = too_late.or_else(ambient::expired) {
            clock.extras().unsent = Some(facts.present(Error::expired(deadline, Phase::Sending)));
            return (clock, false);
        }
        let announced = ambient::announced().min(clock.announced());
        if announced != Moment::NEVER {
            protocol.announce(request, facts, announced);
        }
        (clock, true)
    }
}

impl Wait {
    #[cold]
    fn end(&mut self) {
        if !matches!(self.ended, Some(Ok(_))) {
            self.ended = Some(Ok(Moment::now() - self.began));
        }
    }

    /// Takes the wait out of a call's time. Gives the deadline that passed, if none is left.
    fn charge(self, own: &mut Deadline) -> Option<Deadline> {
        match self.ended? {
            Err(deadline) => {
                *own = self.own;
                Some(deadline)
            }
            // Whoever was waiting would have been woken at the limit, so they left, and this is a new call.
            Ok(waited) if waited >= self.own.span() + LATEST_WAKE_UP || own.at == Moment::NEVER => None,
            Ok(waited) => {
                let now = Moment::now();
                own.at = own.started(now).at.min(now + (own.span() - waited));
                (waited >= own.span()).then_some(*own)
            }
        }
    }
}

impl<S: Clone, P: Clone> Clone for Timeout<S, P> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.layer.clone())
    }
}

impl<S, P, Req> Service<Req> for Timeout<S, P>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Protocol<Req, Facts: LimitBody<S::Response>>,
{
    type Response = <P::Facts as LimitBody<S::Response>>::Limited;
    type Error = Error;
    type Future = TimeoutFuture<S::Future, P::Facts>;

    /// When the limit passes this reports ready, and the call fails: in tower, an error here would
    /// end the service for good.
    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let Poll::Ready(result) = self.inner.poll_ready(cx) else { return self.keep_waiting(cx).map(Ok) };
        if let Some(wait) = self.wait.as_mut() {
            wait.end();
        }
        Poll::Ready(result.map_err(|error| Error::unready(error.into())))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        self.call_watched(request, None, |_| ())
    }
}
