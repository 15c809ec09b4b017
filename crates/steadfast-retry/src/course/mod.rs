//! The one state machine behind retries and hedges.
//!
//! A course has attempts in flight (legs) and at most one more to come. A retry is scheduled when the
//! last leg fails, and a hedge when a leg is sent. [`judge`] reads a leg's result, [`decide`] says
//! whether and when to go again, and [`launch`] waits for that moment and sends.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use steadfast_core::kit::{Alarm, Changes, Moment, Span};
use steadfast_core::protocol::{Classify, Facts, Resend};
use steadfast_core::{BoxError, Error};
use tower::Service;

use crate::call::Call;
use crate::control::{Admission, Pass};

mod decide;
mod judge;
mod launch;

/// A discarded response is read this far, and for this long, so that its connection can be reused.
const DRAIN_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Span = Span::millis(100);

pub(crate) type CourseOf<S, P, Req> =
    Course<<S as Service<Req>>::Future, <P as Classify<Req, <S as Service<Req>>::Response>>::Held, Req>;

/// What a course needs of a service and its protocol.
pub(crate) trait Drives<S: Service<Req>, Req>: Resend<Req> + Classify<Req, S::Response> {}

impl<S: Service<Req>, Req, P: Resend<Req> + Classify<Req, S::Response>> Drives<S, Req> for P {}

enum Stage<F, H> {
    /// The first attempt, which lives in the response future.
    First,
    Sent(Pin<Box<F>>),
    Buffering(H),
    Landed,
}

/// One attempt in flight.
struct Leg<F, H> {
    stage: Stage<F, H>,
    number: u32,
    /// Its place in the release of a pause, which its result paces.
    passes: Vec<Pass>,
}

/// The attempt to come.
#[derive(Clone, Copy, Debug)]
struct Next {
    /// When it may be sent.
    at: Moment,
    /// When it asks its scopes for its turn: at once if it is waiting out their pause.
    queue_at: Moment,
    /// Others are in flight, so if anything stands in its way it is simply skipped.
    hedge: bool,
}

/// What a call's attempts have added up to.
#[derive(Debug, Default)]
struct Tally {
    /// As the report counts them.
    attempts: u32,
    launched: u32,
    /// Those that never reached the server, which gRPC's policies do not count.
    transparent: u32,
    turned_away: bool,
    retries: u32,
    hedges: u32,
    /// Backoffs since the start, or since the server last set the delay itself.
    backoffs: u32,
    ambiguous: bool,
    /// Only its key makes it safe to resend.
    key_bound: bool,
    /// Time spent so far on servers' hints and pauses.
    waited: Span,
}

pub(crate) struct Course<F, H, Req> {
    legs: Vec<Leg<F, H>>,
    next: Option<Next>,
    /// The first attempt's request, while it is held back.
    unsent: Option<Req>,
    draining: Option<(H, Moment)>,
    tally: Tally,
    /// The latest moment that any server has asked us to wait until.
    not_before: Moment,
    /// Since when the call has been waiting on a server's hint or a pause.
    waiting_since: Option<Moment>,
    /// When the attempt that a hedge would race was sent.
    raced_since: Option<Moment>,
    last_error: Option<Error>,
    admission: Admission,
    changes: Changes,
    alarm: Alarm,
}

impl<F, H, Req> Course<F, H, Req> {
    fn new(launched: u32) -> Self {
        Self {
            legs: Vec::new(),
            next: None,
            unsent: None,
            draining: None,
            tally: Tally { launched, ..Tally::default() },
            not_before: Moment::PAST,
            waiting_since: None,
            raced_since: None,
            last_error: None,
            admission: Admission::default(),
            changes: Changes::default(),
            alarm: Alarm::default(),
        }
    }

    /// The course of a call whose first attempt is in flight.
    pub(crate) fn under_way() -> Self {
        Self { legs: vec![Leg { stage: Stage::First, number: 1, passes: Vec::new() }], ..Self::new(1) }
    }

    /// The course of a call whose first attempt could not go at once.
    pub(crate) fn held_back(request: Req) -> Box<Self> {
        let next = Some(Next { at: Moment::PAST, queue_at: Moment::PAST, hedge: false });
        Box::new(Self { unsent: Some(request), next, ..Self::new(0) })
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        !self.legs.is_empty()
    }

    fn discard(&mut self, result: Result<H, Error>, now: Moment) {
        match result {
            Ok(held) => self.draining = Some((held, now + DRAIN_TIME)),
            Err(error) => self.last_error = Some(error),
        }
    }
}

impl<F: Future<Output = Result<Res, E>>, Res, E: Into<BoxError>, H, Req> Course<F, H, Req> {
    /// Takes over a call whose first attempt has ended. It is only boxed if the call goes on.
    pub(crate) fn after_first<S, P>(
        result: Result<H, Error>,
        call: &mut Call<S, P, Req>,
        slot: &mut Option<Box<Self>>,
        first: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>>
    where
        S: Service<Req, Future = F, Response = Res, Error = E> + Clone,
        P: Drives<S, Req, Held = H>,
    {
        let mut course = Self::new(1);
        let mut leg = Leg { stage: Stage::Landed, number: 1, passes: Vec::new() };
        match result {
            Ok(held) if call.settings().buffer_limit > 0 && !P::is_stream(&held) => {
                leg.stage = Stage::Buffering(held);
                course.legs.push(leg);
            }
            result => {
                if let Some(end) = course.land(leg, result, call) {
                    return Poll::Ready(end);
                }
            }
        }
        slot.insert(Box::new(course)).poll(call, first, cx)
    }

    pub(crate) fn poll<S, P>(
        &mut self,
        call: &mut Call<S, P, Req>,
        mut first: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>>
    where
        S: Service<Req, Future = F, Response = Res, Error = E> + Clone,
        P: Drives<S, Req, Held = H>,
    {
        // Instant failures with no delay between them must not keep the thread from other tasks.
        for _ in 0..32 {
            let mut at = 0;
            while let Some(leg) = self.legs.get_mut(at) {
                let Poll::Ready(result) = leg.poll(call, first.as_mut(), cx) else {
                    at += 1;
                    continue;
                };
                let leg = self.legs.remove(at);
                if let Some(end) = self.land(leg, result, call) {
                    return Poll::Ready(end);
                }
            }
            if let Some((held, until)) = &mut self.draining {
                if P::poll_buffer(held, DRAIN_BYTES, cx).is_ready() || Moment::now() >= *until {
                    self.draining = None;
                } else {
                    self.alarm.wake_at(*until, cx);
                }
            }
            if let Err(error) = ready!(self.poll_launch(call, cx)) {
                return Poll::Ready(self.cut_short(error, call));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<F: Future<Output = Result<Res, E>>, Res, E: Into<BoxError>, H> Leg<F, H> {
    fn poll<S, P, Req>(
        &mut self,
        call: &Call<S, P, Req>,
        mut first: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<H, Error>>
    where
        S: Service<Req, Future = F, Response = Res, Error = E> + Clone,
        P: Drives<S, Req, Held = H>,
    {
        let limit = call.settings().buffer_limit;
        call.hint_attempt_limit();
        let sent = match &mut self.stage {
            Stage::First => {
                let result =
                    ready!(first.as_mut().as_pin_mut().expect("the first attempt is in flight").poll(cx));
                first.set(None);
                Some(result)
            }
            Stage::Sent(future) => Some(ready!(future.as_mut().poll(cx))),
            Stage::Buffering(_) | Stage::Landed => None,
        };
        if let Some(result) = sent {
            self.stage = Stage::Landed;
            self.stage =
                Stage::Buffering(P::hold(call.facts, result.map_err(|error| call.facts.error(error))?));
        }
        let buffered = match &mut self.stage {
            Stage::Buffering(held) if limit > 0 && !P::is_stream(held) => {
                ready!(P::poll_buffer(held, limit, cx))
            }
            _ => Ok(()),
        };
        let Stage::Buffering(held) = std::mem::replace(&mut self.stage, Stage::Landed) else {
            unreachable!("a leg is not polled after it lands")
        };
        Poll::Ready(buffered.map(|()| held))
    }
}
