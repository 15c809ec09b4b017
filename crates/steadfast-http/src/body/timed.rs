//! A response body under time limits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use steadfast_core::kit::{BoxedTimer, Instant};
use steadfast_core::protocol::{BodyLimits, Deadline, Events, Facts, Upload};
use steadfast_core::{BoxError, Error, EventKind, Limit, Phase};

use super::messages::Messages;
use crate::facts::HttpFacts;
use crate::grpc::report::Stamp;
use crate::grpc::wire::Flavor;
use crate::head::Head;

/// By default, a body of declared length must average this over each idle period.
const MIN_BYTES_PER_SECOND: u64 = 10;
/// By default, an event stream that has begun may be quiet for this long, if the idle limit is less.
const QUIET_EVENT_STREAM: Duration = Duration::from_mins(5);

/// What the idle limit asks of a body.
#[derive(Debug)]
enum Pace {
    /// Some data in each period.
    AnyData,
    /// If its length is declared, enough data in each period that it will end.
    Steady,
    /// It may be quiet for a while, once it has begun.
    Events,
    /// It may be quiet for ever between messages, once it has sent one.
    Messages(Messages),
    /// The same, where messages can't be told apart.
    Opaque,
}

/// It is moved with the response, so whatever most bodies don't need is in [`Waits`].
#[derive(Debug)]
struct Timing {
    idle: Option<Duration>,
    pace: Pace,
    /// Some data has come.
    has_begun: bool,
    waits: Option<Box<Waits>>,
    events: Option<Events>,
    attempts: u32,
    flavor: Flavor,
    stamp: Option<Stamp>,
}

/// What a body needs once it has to wait, or if it has an end or an upload to go by. Only time spent waiting
/// for the server counts, so a slow reader is never blamed.
#[derive(Debug, Default)]
struct Waits {
    /// When the body must have ended.
    end: Option<Deadline>,
    upload: Option<Upload>,
    timer: BoxedTimer,
    /// The first period begins with the first wait.
    has_waited: bool,
    /// When the wait that is going on began.
    since: Option<Instant>,
    /// The time that earlier waits have used of the present period, and the bytes that they brought.
    used: Duration,
    bytes: u64,
}

impl Timing {
    #[inline]
    fn new(head: Head<'_>, flavor: Flavor, stamp: Option<Stamp>, limits: BodyLimits) -> Self {
        let BodyLimits { idle, idle_is_explicit, end, upload, attempts, events } = limits;
        let pace = match flavor {
            _ if idle_is_explicit => Pace::AnyData,
            Flavor::Http if head.is_event_stream() => Pace::Events,
            Flavor::Http => Pace::Steady,
            Flavor::Grpc | Flavor::GrpcWeb => Pace::Messages(Messages::default()),
            Flavor::GrpcWebText => Pace::Opaque,
        };
        let waits = (end.is_some() || upload.is_some()).then(|| Waits::new(end, upload));
        let attempts =
            attempts.unwrap_or(1).saturating_sub(1) + head.report().map_or(1, |report| report.attempts);
        Self { idle, pace, has_begun: false, waits, events, attempts, flavor, stamp }
    }

    /// The length of the present idle period. `None` while the body may be quiet.
    fn period(&self) -> Option<Duration> {
        match self.pace {
            Pace::Events if self.has_begun => self.idle.map(|idle| idle.max(QUIET_EVENT_STREAM)),
            Pace::Messages(messages) if messages.is_between() => None,
            Pace::Opaque if self.has_begun => None,
            _ => self.idle,
        }
    }

    /// Notes `data`, after which `left` of the body is still to come.
    fn advance(&mut self, data: &impl Buf, left: impl FnOnce() -> SizeHint) {
        self.has_begun = true;
        match &mut self.pace {
            Pace::Messages(messages) if data.chunk().len() == data.remaining() => {
                messages.advance(data.chunk())
            }
            Pace::Messages(_) => self.pace = Pace::Opaque,
            _ => {}
        }
        let Some(waits) = self.waits.as_mut().filter(|waits| waits.has_waited) else { return };
        waits.bytes += data.remaining() as u64;
        let needed = self.idle.map_or(0, |period| period.as_secs().saturating_mul(MIN_BYTES_PER_SECOND));
        if matches!(self.pace, Pace::Steady) && waits.bytes < needed && left().exact().is_some() {
            waits.used += waits.since.take().map_or(Duration::ZERO, |since| since.elapsed());
        } else {
            waits.restart();
        }
    }

    /// For a body that has nothing to give: ready once a limit has passed.
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Deadline> {
        let (period, waits) = (self.period(), self.waits.get_or_insert_default());
        waits.has_waited = true;
        let started = *waits.since.get_or_insert_with(Instant::now) - waits.used;
        let gap = period.and_then(|period| Deadline::new(started, period, Limit::BodyIdle));
        let gap = gap.and_then(|mut gap| match &waits.upload {
            Some(upload) => {
                gap.is_default = true;
                upload.adjust(gap)
            }
            None => Some(gap),
        });
        let Some(first) = Deadline::earliest(waits.end, gap) else { return Poll::Pending };
        ready!(waits.timer.poll_until(Some(first.at), cx));
        // A reader that goes on after the error gets the rest of the body, not a false end.
        waits.restart();
        Poll::Ready(first)
    }

    #[cold]
    fn expire(&self, deadline: Deadline) -> Error {
        let error = Error::expired(deadline, Phase::Body);
        if let (Some(events), Some(timed_out)) = (&self.events, error.timed_out()) {
            events.emit(None, EventKind::Timeout(timed_out));
        }
        error
    }

    #[cold]
    fn fail(&self, mut error: Error) -> Error {
        error.report_mut().attempts = self.attempts;
        HttpFacts { flavor: self.flavor, ..HttpFacts::UNKNOWN }.present(error)
    }
}

impl Waits {
    #[cold]
    fn new(end: Option<Deadline>, upload: Option<Upload>) -> Box<Self> {
        Box::new(Self { end, upload, ..Self::default() })
    }

    fn restart(&mut self) {
        (self.since, self.used, self.bytes) = (None, Duration::ZERO, 0);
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
    pub(crate) fn around(mut response: Response<B>, facts: HttpFacts, limits: BodyLimits) -> Response<Self> {
        let stamp = Stamp::prepare(facts, &mut response);
        let timing = Timing::new(Head::of(&response), facts.flavor, stamp, limits);
        response.map(|inner| Self { inner, timing })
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
        Self::around(Response::default(), HttpFacts::UNKNOWN, BodyLimits::default()).into_body()
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for TimedBody<B> {
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let this = self.project();
        let (mut inner, timing) = (this.inner, this.timing);
        // A body that is never pending must not run past its end either.
        let error =
            match timing.waits.as_ref().and_then(|waits| waits.end).filter(|end| Instant::now() >= end.at) {
                Some(end) => timing.expire(end),
                None => match inner.as_mut().poll_frame(cx) {
                    Poll::Ready(None) => return Poll::Ready(None),
                    Poll::Ready(Some(Ok(mut frame))) => {
                        if let Some(data) = frame.data_ref() {
                            timing.advance(data, || inner.size_hint());
                        } else if let (Some(stamp), Some(trailers)) = (timing.stamp, frame.trailers_mut()) {
                            stamp.apply(trailers);
                        }
                        return Poll::Ready(Some(Ok(frame)));
                    }
                    Poll::Ready(Some(Err(error))) => super::broke_off(error.into()),
                    Poll::Pending => {
                        let deadline = ready!(timing.poll_expired(cx));
                        timing.expire(deadline)
                    }
                },
            };
        Poll::Ready(Some(Err(timing.fail(error))))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
