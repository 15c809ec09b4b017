//! The response future.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::{Alarm, Deadline, Events, Moment, Span, ambient};
use steadfast_core::protocol::{BodyLimits, LimitBody, Progress};
use steadfast_core::{BoxError, Error, EventKind, Limit, Phase};

use crate::settings::TimeoutSettings;

/// One call's limits.
#[derive(Debug)]
pub(crate) struct Clock {
    pub(crate) own: Deadline,
    /// The request's limit on the whole call, which goes on through the body.
    whole_call: Option<Box<Deadline>>,
    idle: Span,
    body: Span,
    progress: Option<Progress>,
    events: Events,
    idle_is_explicit: bool,
    gentle: bool,
    /// It is a `ResilienceLayer`'s inner timeout, which is told of progress and does not tell.
    per_attempt: bool,
    serving: bool,
}

impl Clock {
    #[inline]
    pub(crate) fn new(settings: &TimeoutSettings, progress: Option<Progress>, events: Events) -> Self {
        Self {
            own: Deadline::new(settings.limit, settings.name),
            serving: settings.name == Limit::Handler,
            whole_call: None,
            idle: settings.idle.unwrap_or(settings.limit),
            body: settings.body,
            progress,
            events,
            idle_is_explicit: settings.idle.is_some(),
            gentle: settings.gentle,
            per_attempt: settings.name == Limit::Attempt,
        }
    }

    /// Puts the request's limit in place of the layer's.
    pub(crate) fn replace(&mut self, own: Deadline, settings: &TimeoutSettings) {
        (self.own, self.gentle) = (own, false);
        self.idle = settings.idle.unwrap_or(own.span);
    }

    pub(crate) fn add_whole_call(&mut self, whole_call: Deadline, settings: &TimeoutSettings) {
        if self.gentle {
            self.replace(whole_call, settings);
        }
        self.own = whole_call.earlier(self.own);
        self.whole_call = Some(Box::new(whole_call));
    }

    /// The deadline to tell servers of. A limit on the head alone would end long streams, so it is
    /// not one; a handler's is, because its answer is no use afterwards.
    #[inline]
    pub(crate) fn announced(&self) -> Moment {
        if self.serving {
            return self.own.at;
        }
        self.whole_call.as_ref().map_or(Moment::NEVER, |whole_call| whole_call.at)
    }

    /// A handler's time runs from its call, since it may do much before it first waits.
    #[inline]
    pub(crate) fn start_if_serving(&mut self) {
        if self.serving {
            self.own = self.own.started(Moment::now());
        }
    }

    /// Lets a gentle limit give way.
    #[inline]
    fn relax(&mut self) {
        let hints = ambient::hints(|hints| {
            if !self.per_attempt {
                hints.progress = self.progress.as_ref().map_or(Moment::PAST, Progress::last);
            }
        });
        if self.gentle && self.per_attempt && !hints.repeatable {
            self.own = Deadline::NONE;
        } else if self.gentle {
            self.own.extend_from(hints.progress);
        }
    }

    #[inline]
    fn body_limits(&mut self) -> BodyLimits {
        let mut end = self.whole_call.as_deref().copied().unwrap_or(Deadline::NONE);
        if self.body != Span::FOREVER {
            end = end.earlier(Deadline::new(self.body, Limit::BodyTotal).started(Moment::now()));
        }
        let (progress, events) =
            (self.progress.take().filter(|_| self.gentle), std::mem::take(&mut self.events));
        BodyLimits { idle: self.idle, idle_is_explicit: self.idle_is_explicit, end, progress, events }
    }

    #[cold]
    fn fail(&self, mut error: Error) -> Error {
        if let Some(timed_out) = error.claim_timeout(&self.own) {
            self.events.emit(None, EventKind::Timeout(timed_out));
        }
        error
    }
}

pin_project! {
    /// The response future of [`Timeout`](crate::Timeout).
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct TimeoutFuture<F, X> {
        #[pin]
        inner: Option<F>,
        unsent: Option<Error>,
        facts: X,
        clock: Clock,
        alarm: Alarm,
    }
}

impl<F, X> TimeoutFuture<F, X> {
    #[inline]
    pub(crate) fn sent(inner: F, facts: X, clock: Clock) -> Self {
        Self { inner: Some(inner), unsent: None, facts, clock, alarm: Alarm::default() }
    }

    pub(crate) fn failed(error: Error, facts: X, clock: Clock) -> Self {
        Self { inner: None, unsent: Some(error), facts, clock, alarm: Alarm::default() }
    }
}

impl<F, X, Res, E> Future for TimeoutFuture<F, X>
where
    F: Future<Output = Result<Res, E>>,
    X: LimitBody<Res>,
    E: Into<BoxError>,
{
    type Output = Result<X::Limited, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (clock, facts) = (this.clock, *this.facts);
        let Some(inner) = this.inner.as_mut().as_pin_mut() else {
            return Poll::Ready(Err(clock.fail(this.unsent.take().expect("polled after completion"))));
        };
        clock.relax();
        let announced = clock.announced();
        Poll::Ready(
            match ready!(ambient::within(&mut clock.own, announced, this.alarm, cx, |cx| inner.poll(cx))) {
                Ok(Ok(response)) => Ok(facts.limit_body(response, || clock.body_limits())),
                Ok(Err(error)) => Err(clock.fail(facts.error(error))),
                Err(deadline) => {
                    this.inner.set(None);
                    Err(clock.fail(facts.present(Error::expired(deadline, Phase::Response))))
                }
            },
        )
    }
}
