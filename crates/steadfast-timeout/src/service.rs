//! The service: timing readiness, and choosing each call's deadline.

use std::mem::ManuallyDrop;
use std::task::{Context, Poll};

use steadfast_core::kit::{Alarm, Deadline, Events, Lease, Live, MaybeLease, Moment, Rare, Span, ambient};
use steadfast_core::protocol::{Facts, LimitBody, Progress, Protocol, RequestLimit, Route};
use steadfast_core::{BoxError, Error, Origin, Phase};
use steadfast_http::Http;
use tower::Service;

use crate::clock::{Clock, Extras, Limits};
use crate::future::TimeoutFuture;
use crate::layer::TimeoutLayer;
use crate::settings::{TimeoutSettings, Unusual};

/// How long after a limit a task that was woken for it may still come to poll.
const LATEST_WAKE_UP: Span = Span::millis(1000);

/// The service that [`TimeoutLayer`] makes.
#[derive(Debug)]
pub struct Timeout<S, P = Http> {
    inner: S,
    protocol: P,
    limits: Limits,
    unusual: MaybeLease<Unusual>,
    events: Events,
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
    pub(crate) fn new<Q>(inner: S, protocol: P, layer: &TimeoutLayer<Q>) -> Self {
        let (unusual, events) = (layer.unusual.clone(), layer.events.clone());
        Self { inner, protocol, limits: Limits::of(&layer.settings), unusual, events, wait: Rare::NONE }
    }

    /// The limits that `pick` finds in a config, or else the layer's, and the one on the whole body.
    fn limits(
        &self,
        pick: impl FnOnce(&Live<TimeoutSettings>) -> Option<Lease<TimeoutSettings>>,
    ) -> (Limits, Span) {
        let Some(Unusual { body, live }) = self.unusual.get() else { return (self.limits, Span::FOREVER) };
        live.as_deref()
            .and_then(pick)
            .map_or((self.limits, *body), |picked| (Limits::of(&picked), picked.body))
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
        let wait = self.wait.take().filter(|wait| !wait.is_forsaken()).unwrap_or_else(|| {
            let anywhere = Route { origin: Origin::SERVICE, method: "", path: "" };
            let (began, (limits, _)) = (Moment::now(), self.limits(|live| live.pick(&anywhere)));
            Box::new(Wait { own: limits.own.started(began), alarm: Alarm::default(), ended: None, began })
        });
        let wait = self.wait.insert(wait);
        let poll = ambient::within(&mut wait.own, Moment::NEVER, &mut wait.alarm, cx, |_| Poll::Pending);
        poll.map(|expired| wait.ended = Some(expired))
    }

    /// Sends `request`. `watch` may follow its upload, to restart a gentle limit. If there is no time
    /// to send it, `release` may give back what the inner service has reserved.
    #[doc(hidden)]
    #[inline(always)]
    pub fn call_watched<Req>(
        &mut self,
        mut request: Req,
        watch: impl FnOnce(&P, &mut Req) -> Option<Progress>,
        release: impl FnOnce(&mut S),
    ) -> TimeoutFuture<S::Future, P::Facts>
    where
        S: Service<Req>,
        P: Protocol<Req>,
    {
        let protocol = &self.protocol;
        let progress = watch(protocol, &mut request);
        let facts = protocol.facts_for_timing(&request);
        let usual = self.unusual.get().is_none()
            && !self.limits.starts_at_call()
            && self.wait.is_none()
            && progress.is_none()
            && ambient::is_clear_for(facts)
            && protocol.limit_override(&request).is_none()
            && protocol.time_limit(&request, facts).is_none();
        let (mut limits, mut extras) = (self.limits.copy(), None);
        if !usual {
            let prepared = self.prepare(&mut request, facts, progress);
            (limits, extras) = (prepared.0.copy(), prepared.1);
        }
        let extras = Rare::from(extras);
        let inner = if extras.as_ref().is_some_and(|extras| extras.unsent.is_some()) {
            release(&mut self.inner);
            drop(request);
            None
        } else {
            let _checked = (!usual).then(ambient::Checked::now);
            Some(self.inner.call(request))
        };
        // With no drop to run on a panic, it can stay in registers.
        let inner = ManuallyDrop::new(inner);
        let clock = Clock { limits, events: self.events.clone(), extras };
        TimeoutFuture { inner: ManuallyDrop::into_inner(inner), clock, alarm: Alarm::default(), facts }
    }

    /// Works out the limits of any call, and whether there is time to send it.
    #[inline(never)]
    fn prepare<Req>(
        &mut self,
        request: &mut Req,
        facts: P::Facts,
        progress: Option<Progress>,
    ) -> (Limits, Option<Box<Extras>>)
    where
        P: Protocol<Req>,
    {
        let protocol = &self.protocol;
        let (limits, body) = self.limits(|live| protocol.with_route(request, |route| live.pick(route)));
        let (mut clock, usual) = (Clock::new(limits), limits.own.span());
        if let Some(span) = protocol.limit_override(request) {
            clock.limits.replace(RequestLimit { span, by_caller: true }.deadline(usual));
        }
        if let Some(limit) = protocol.time_limit(request, facts) {
            clock.add_whole_call(limit.deadline(usual).started(Moment::now()));
        }
        clock.complete(body, progress);
        let own = &mut clock.limits.own;
        let mut error =
            self.wait.take().and_then(|wait| wait.charge(own)).map(|at| Error::expired(at, Phase::Sending));
        if own.span() == Span::ZERO {
            *own = own.started(Moment::now());
            error = Some(Error::too_late(*own));
        }
        if let Some(error) = error.or_else(|| ambient::expired().map(Error::too_late)) {
            clock.extras().unsent = Some(facts.present(error));
            return (clock.limits, clock.extras.take());
        }
        let announced = ambient::announced().min(clock.announced());
        if announced != Moment::NEVER {
            protocol.announce(request, facts, announced);
        }
        (clock.limits, clock.extras.take())
    }
}

impl Wait {
    #[cold]
    fn end(&mut self) {
        if !matches!(self.ended, Some(Ok(_))) {
            self.ended = Some(Ok(Moment::now() - self.began));
        }
    }

    /// Whoever was waiting would have come back when it ended, or at the limit. So they left, or a layer
    /// above turned their call away, and what comes now is a new call.
    fn is_forsaken(&self) -> bool {
        let limit = self.own.span();
        let lasted = self.ended.and_then(Result::ok).map_or(limit, |waited| waited.min(limit));
        Moment::now() - self.began >= lasted + LATEST_WAKE_UP
    }

    /// Takes the wait out of a call's time. Gives the deadline that passed, if none is left.
    fn charge(self, own: &mut Deadline) -> Option<Deadline> {
        match self.ended? {
            Err(deadline) => {
                *own = self.own;
                Some(deadline)
            }
            Ok(_) if self.is_forsaken() || own.at == Moment::NEVER => None,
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
        let (protocol, unusual, events) = (self.protocol.clone(), self.unusual.clone(), self.events.clone());
        Self { inner: self.inner.clone(), protocol, limits: self.limits, unusual, events, wait: Rare::NONE }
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
        self.call_watched(request, |_, _| None, |_| ())
    }
}
