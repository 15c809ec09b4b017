//! A response body under time limits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use steadfast_core::kit::{Instant, Timer};
use steadfast_core::protocol::{BodyLimits, Deadline, Facts};
use steadfast_core::{BoxError, Error, EventKind, Limit, Phase, Report};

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

#[derive(Debug)]
struct Timing {
    limits: BodyLimits,
    pace: Pace,
    /// The length of the present idle period. `None` while the body may be quiet.
    period: Option<Duration>,
    /// Made when the body first has to wait.
    waits: Option<Box<Waits>>,
    flavor: Flavor,
    stamp: Option<Stamp>,
}

/// Only time spent waiting for the server counts, so a slow reader is never blamed.
#[derive(Debug)]
struct Waits {
    timer: Pin<Box<Timer>>,
    /// When the wait that is going on began.
    since: Option<Instant>,
    /// The time that earlier waits have used of the present period, and the bytes that they brought.
    used: Duration,
    bytes: u64,
}

impl Timing {
    /// Notes `data`, after which `left` of the body is still to come.
    fn advance(&mut self, data: &impl Buf, left: impl FnOnce() -> SizeHint) {
        self.period = match &mut self.pace {
            Pace::AnyData | Pace::Steady => self.limits.idle,
            Pace::Events => self.limits.idle.map(|idle| idle.max(QUIET_EVENT_STREAM)),
            Pace::Messages(messages) if data.chunk().len() == data.remaining() => {
                messages.advance(data.chunk());
                self.limits.idle.filter(|_| !messages.is_between())
            }
            Pace::Messages(_) | Pace::Opaque => {
                self.pace = Pace::Opaque;
                None
            }
        };
        let Some(waits) = &mut self.waits else { return };
        waits.bytes += data.remaining() as u64;
        let needed = self.period.map_or(0, |period| period.as_secs().saturating_mul(MIN_BYTES_PER_SECOND));
        if matches!(self.pace, Pace::Steady) && waits.bytes < needed && left().exact().is_some() {
            waits.used += waits.since.take().map_or(Duration::ZERO, |since| since.elapsed());
        } else {
            waits.restart();
        }
    }

    /// For a body that has nothing to give: ready once a limit has passed.
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Deadline> {
        let new = || Waits { timer: Box::pin(Timer::default()), since: None, used: Duration::ZERO, bytes: 0 };
        let waits = self.waits.get_or_insert_with(|| Box::new(new()));
        let started = *waits.since.get_or_insert_with(Instant::now) - waits.used;
        let gap = self.period.and_then(|period| Deadline::new(started, period, Limit::BodyIdle));
        let gap = gap.and_then(|mut gap| match &self.limits.upload {
            Some(upload) => {
                gap.is_default = true;
                upload.adjust(gap)
            }
            None => Some(gap),
        });
        let Some(first) = Deadline::earliest(self.limits.end, gap) else { return Poll::Pending };
        ready!(waits.timer.as_mut().poll_until(Some(first.at), cx));
        // A reader that goes on after the error gets the rest of the body, not a false end.
        waits.restart();
        Poll::Ready(first)
    }

    fn expire(&self, deadline: Deadline) -> Error {
        let error = Error::expired(deadline, Phase::Body);
        if let (Some(events), Some(timed_out)) = (&self.limits.events, error.timed_out()) {
            events.emit(None, EventKind::Timeout(timed_out));
        }
        error
    }

    fn fail(&self, mut error: Error) -> Error {
        error.report_mut().attempts = self.limits.attempts.unwrap_or(1);
        HttpFacts { flavor: self.flavor, ..HttpFacts::UNKNOWN }.present(error)
    }
}

impl Waits {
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
    pub(crate) fn around(
        mut response: Response<B>,
        facts: HttpFacts,
        mut limits: BodyLimits,
    ) -> Response<Self> {
        let stamp = Stamp::prepare(facts, &mut response);
        let pace = match facts.flavor {
            _ if limits.idle_is_explicit => Pace::AnyData,
            Flavor::Grpc => Pace::Messages(Messages::default()),
            Flavor::GrpcWeb => Pace::Opaque,
            Flavor::Http if Head::of(&response).is_event_stream() => Pace::Events,
            Flavor::Http => Pace::Steady,
        };
        if let Some(report) = response.extensions().get::<Report>() {
            limits.attempts = Some(report.attempts + limits.attempts.map_or(0, |attempts| attempts - 1));
        }
        let timing = Timing { period: limits.idle, limits, pace, waits: None, flavor: facts.flavor, stamp };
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
        let error = match timing.limits.end.filter(|end| Instant::now() >= end.at) {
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
