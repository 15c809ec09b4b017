//! A response body under time limits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use steadfast_core::kit::{Alarm, Deadline, Events, Moment, Rare, ambient};
use steadfast_core::protocol::{BodyLimits, Facts, Progress};
use steadfast_core::{BoxError, Error, EventKind, Limit, Phase, Report};

use super::messages::Messages;
use crate::facts::HttpFacts;
use crate::grpc::report::Stamp;
use crate::message::Head;

#[derive(Debug)]
pub(crate) struct Timing {
    /// The present gap, which starts when we first have to wait.
    gap: Deadline,
    alarm: Alarm,
    extras: Rare<Box<Extras>>,
    events: Events,
    stamp: Stamp,
    attempts: u16,
    messages: Messages,
    grpc: bool,
    grpc_framed: bool,
    state: State,
}

/// What only some bodies have.
#[derive(Debug)]
struct Extras {
    end: Deadline,
    progress: Option<Progress>,
    idle_while_buffered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Flowing,
    /// A stream that may go quiet between messages, once it has sent one.
    MayGoQuiet,
    Expired,
}

impl Timing {
    #[inline(always)]
    pub(crate) fn new(facts: HttpFacts, head: Head<'_>, stamp: Stamp, limits: BodyLimits) -> Self {
        let BodyLimits { idle, idle_is_explicit, idle_while_buffered, end, progress, events } = limits;
        let may_go_quiet = !idle_is_explicit && (facts.grpc || super::is_event_stream(head.headers));
        let report = (!head.extensions.is_empty()).then(|| head.extensions.get::<Report>()).flatten();
        let attempts = report.map_or(1, |report| report.attempts);
        Self {
            gap: Deadline::new(idle, Limit::BodyIdle),
            alarm: Alarm::default(),
            extras: (end.at != Moment::NEVER || progress.is_some() || idle_while_buffered)
                .then(|| Box::new(Extras { end, progress, idle_while_buffered }))
                .into(),
            events,
            stamp,
            attempts: attempts.try_into().unwrap_or(u16::MAX),
            messages: Messages::default(),
            grpc: facts.grpc,
            grpc_framed: facts.grpc,
            state: if may_go_quiet { State::MayGoQuiet } else { State::Flowing },
        }
    }

    /// Whichever of the gap and the whole-body limit ends first, or the latter if it already has.
    #[inline]
    fn own(&mut self) -> Result<Deadline, Deadline> {
        let Some(extras) = &*self.extras else { return Ok(self.gap) };
        if extras.idle_while_buffered && !super::held::is_buffering() {
            self.gap = Deadline::NONE;
        }
        // A gap that has yet to start is extended at the next poll, which is at its end at the latest.
        self.gap.extend_from(extras.progress.as_ref().map_or(Moment::PAST, Progress::last));
        if extras.end.at == Moment::NEVER {
            return Ok(self.gap);
        }
        // A body that is never pending must not run past its end either.
        let now = Moment::now();
        self.gap = self.gap.started(now);
        if now >= extras.end.at { Err(extras.end) } else { Ok(extras.end.earlier(self.gap)) }
    }

    #[inline]
    fn note<D: Buf>(&mut self, frame: &mut Frame<D>) {
        self.gap = Deadline::new(self.gap.span(), Limit::BodyIdle);
        if let Some(data) = frame.data_ref().filter(|_| self.state == State::MayGoQuiet) {
            self.messages.advance(data.chunk());
            // Data that is not in one piece can't be followed, so it gets the benefit of the doubt.
            self.grpc_framed &= data.chunk().len() == data.remaining();
            if !self.grpc_framed || self.messages.is_between() {
                self.gap.at = Moment::NEVER;
            }
        }
        if let Some(trailers) = frame.trailers_mut() {
            self.stamp.apply(trailers);
        }
    }

    #[cold]
    fn fail(&mut self, mut error: Error, own: &Deadline) -> Error {
        if error.timed_out().is_some() {
            self.state = State::Expired;
        }
        if let Some(timed_out) = error.claim_timeout(own) {
            self.events.emit(None, EventKind::Timeout(timed_out));
        }
        error.report_mut().attempts = self.attempts.into();
        HttpFacts { grpc: self.grpc, ..HttpFacts::UNKNOWN }.present(error)
    }
}

pin_project! {
    /// A response body that fails if it stalls, or runs past a limit on the whole of it.
    ///
    /// A gap is timed from when the body is first found waiting, so a slow reader is never blamed.
    #[derive(Debug)]
    pub struct TimedBody<B> {
        #[pin]
        inner: B,
        timing: Timing,
    }
}

impl<B> TimedBody<B> {
    #[inline]
    pub(crate) fn new(inner: B, timing: Timing) -> Self {
        Self { inner, timing }
    }

    /// The body inside.
    pub fn get_ref(&self) -> &B {
        &self.inner
    }

    /// The body inside, free of these limits.
    pub fn into_inner(self) -> B {
        self.inner
    }
}

impl<B: Default> Default for TimedBody<B> {
    fn default() -> Self {
        let response = http::Response::new(());
        let timing = Timing::new(HttpFacts::UNKNOWN, Head::of(&response), Stamp::NONE, BodyLimits::none());
        Self::new(B::default(), timing)
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for TimedBody<B> {
    type Data = B::Data;
    type Error = Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let this = self.project();
        let timing = this.timing;
        if timing.state == State::Expired {
            return Poll::Ready(None);
        }
        let mut own = match timing.own() {
            Ok(own) => own,
            Err(end) => return Poll::Ready(Some(Err(timing.fail(Error::expired(end, Phase::Body), &end)))),
        };
        let scope = ambient::Frame::enter(own, Moment::NEVER, cx);
        let error = match this.inner.poll_frame(cx) {
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(Some(Ok(mut frame))) => {
                timing.note(&mut frame);
                return Poll::Ready(Some(Ok(frame)));
            }
            Poll::Ready(Some(Err(error))) => {
                drop(scope);
                super::broke_off(error.into())
            }
            Poll::Pending => {
                let expired = scope.poll_expired(&mut own, &mut timing.alarm, cx);
                if !timing.gap.is_started() {
                    timing.gap = own;
                }
                Error::expired(ready!(expired), Phase::Body)
            }
        };
        Poll::Ready(Some(Err(timing.fail(error, &own))))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
