//! A response body under time limits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use steadfast_core::kit::{Alarm, Deadline, Moment, Span, ambient};
use steadfast_core::protocol::{BodyLimits, Facts};
use steadfast_core::{BoxError, Error, EventKind, Limit, Phase, Report};

use crate::facts::HttpFacts;
use crate::grpc::report::Stamp;
use crate::message::Head;

#[derive(Debug)]
pub(crate) struct Timing {
    limits: BodyLimits,
    /// When the present gap ends, or `Moment::PAST` until we have had to wait.
    gap_ends: Moment,
    alarm: Alarm,
    attempts: u32,
    stamp: Stamp,
    facts: HttpFacts,
    /// A stream that may go quiet once it has spoken.
    may_go_quiet: bool,
    expired: bool,
}

impl Timing {
    #[inline]
    pub(crate) fn new(facts: HttpFacts, head: Head<'_>, stamp: Stamp, limits: BodyLimits) -> Self {
        Self {
            may_go_quiet: !limits.idle_is_explicit
                && limits.idle != Span::FOREVER
                && (facts.grpc || super::is_event_stream(head.headers)),
            limits,
            gap_ends: Moment::PAST,
            alarm: Alarm::default(),
            attempts: head.extensions.get().map_or(1, |report: &Report| report.attempts),
            stamp,
            facts,
            expired: false,
        }
    }

    /// Polls `inner` under whichever of the gap and the whole-body limit ends first.
    #[inline]
    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        inner: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> (Poll<Result<T, Deadline>>, Deadline) {
        let mut gap = Deadline { at: self.gap_ends, ..Deadline::new(self.limits.idle, Limit::BodyIdle) };
        if let Some(progress) = &self.limits.progress {
            gap.extend_from(progress.last());
        }
        let end = self.limits.end;
        if end.at != Moment::NEVER {
            // A body that is never pending must not run past its end either.
            let now = Moment::now();
            if now >= end.at {
                return (Poll::Ready(Err(end)), end);
            }
            gap = gap.started(now);
        }
        let mut own = end.earlier(gap);
        let poll = ambient::within(&mut own, Moment::NEVER, &mut self.alarm, cx, inner);
        self.gap_ends = if own.limit == Limit::BodyIdle { own.at } else { gap.at };
        (poll, own)
    }

    #[cold]
    fn fail(&mut self, mut error: Error, own: &Deadline) -> Error {
        self.expired = error.timed_out().is_some();
        if let Some(timed_out) = error.claim_timeout(own) {
            self.limits.events.emit(None, EventKind::Timeout(timed_out));
        }
        error.report_mut().attempts = self.attempts;
        self.facts.present(error)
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
        if timing.expired {
            return Poll::Ready(None);
        }
        let (poll, own) = timing.poll(cx, |cx| this.inner.poll_frame(cx));
        Poll::Ready(match ready!(poll) {
            Ok(Some(Ok(mut frame))) => {
                timing.gap_ends = Moment::PAST;
                match frame.trailers_mut() {
                    Some(trailers) => timing.stamp.apply(trailers),
                    None if timing.may_go_quiet => timing.limits.idle = Span::FOREVER,
                    None => {}
                }
                Some(Ok(frame))
            }
            Ok(None) => None,
            Ok(Some(Err(error))) => Some(Err(timing.fail(super::broke_off(error.into()), &own))),
            Err(deadline) => Some(Err(timing.fail(Error::expired(deadline, Phase::Body), &own))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
