//! The one state machine behind retries and hedges.
//!
//! A course has attempts in flight (legs) and at most one more to come. A retry is scheduled when the
//! last leg fails, and a hedge when a leg is sent.
//!
//! | module | job |
//! |---|---|
//! | [`leg`] | drives one attempt |
//! | [`judge`] | reads its result and carries out the classifier's outcome |
//! | [`account`] | tells pauses, budgets and throttling of it |
//! | [`decide`] | says whether and when to retry |
//! | [`race`] | says whether and when to hedge |
//! | [`launch`] | waits for the next attempt's turn, and sends it |
//! | [`finish`] | ends the call, with its report |

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use steadfast_core::kit::{Alarm, Changes, Moment, Span};
use steadfast_core::protocol::{Classify, Resend};
use steadfast_core::{BoxError, Error};
use tower::Service;

use crate::call::Call;
use crate::control::Admission;

mod account;
mod decide;
mod finish;
mod judge;
mod launch;
mod leg;
mod race;

use leg::{Leg, Stage};

/// A discarded response is read this far, and for this long, so that its connection can be reused.
const DRAIN_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Span = Span::millis(100);

thread_local! {
    /// While a course is polled: until when the courses within its legs were told to wait. Without it,
    /// a hedge layer would take a retry layer that is waiting below it for a slow attempt.
    static OWED_BELOW: Cell<Moment> = const { Cell::new(Moment::PAST) };
}

/// What a course needs of a service.
pub(crate) trait Inner<Req>: Service<Req, Error: Into<BoxError>> + Clone {}

impl<S: Service<Req, Error: Into<BoxError>> + Clone, Req> Inner<Req> for S {}

/// What a course needs of a protocol.
pub(crate) trait Drives<S: Service<Req>, Req>: Resend<Req> + Classify<Req, S::Response> {}

impl<S: Service<Req>, Req, P: Resend<Req> + Classify<Req, S::Response>> Drives<S, Req> for P {}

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
    /// Some attempt was not proved unprocessed.
    reached: bool,
    /// The server told a leg that lost not to try again.
    refused: bool,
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

pub(crate) struct Course<S: Service<Req>, P: Classify<Req, S::Response>, Req> {
    legs: Vec<Leg<S::Future, P::Held>>,
    next: Option<Next>,
    /// The first attempt's request, while it is held back.
    unsent: Option<Req>,
    draining: Option<(P::Held, Moment)>,
    tally: Tally,
    /// The latest moment that any server has asked us to wait until.
    not_before: Moment,
    /// Since when the call has been waiting on a server's hint or a pause.
    waiting_since: Option<Moment>,
    /// When the attempt that a hedge would race was sent.
    raced_since: Option<Moment>,
    /// What a layer above set `moving` to, once this one has changed it.
    moved_from_above: Option<bool>,
    last_error: Option<Error>,
    admission: Admission,
    changes: Changes,
    alarm: Alarm,
}

impl<S: Inner<Req>, P: Drives<S, Req>, Req> Course<S, P, Req> {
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
            moved_from_above: None,
            last_error: None,
            admission: Admission::default(),
            changes: Changes::default(),
            alarm: Alarm::default(),
        }
    }

    /// The course of a call whose first attempt is in flight.
    pub(crate) fn under_way() -> Self {
        Self { legs: vec![Leg::first(Stage::First)], ..Self::new(1) }
    }

    /// The course of a call whose first attempt could not go at once.
    pub(crate) fn held_back(request: Req) -> Box<Self> {
        let next = Some(Next { at: Moment::PAST, queue_at: Moment::PAST, hedge: false });
        Box::new(Self { unsent: Some(request), next, ..Self::new(0) })
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        !self.legs.is_empty()
    }

    /// Attempts as gRPC counts them.
    fn counted(&self) -> u32 {
        self.tally.launched - self.tally.transparent
    }

    /// Notes how long the server asked to be left alone.
    fn heed(&mut self, hint: Option<Span>, now: Moment) {
        self.not_before = self.not_before.max(hint.map_or(Moment::PAST, |hint| now + hint));
    }

    fn discard(&mut self, result: Result<P::Held, Error>, now: Moment) {
        match result {
            Ok(held) => self.draining = Some((held, now + DRAIN_TIME)),
            Err(error) => self.last_error = Some(error),
        }
    }

    /// Takes over a call whose first attempt has ended. It is only boxed if the call goes on.
    pub(crate) fn after_first(
        result: Result<P::Held, Error>,
        call: &mut Call<S, P, Req>,
        slot: &mut Option<Box<Self>>,
        first: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>> {
        let mut course = Self::new(1);
        match result {
            Ok(held) if call.settings().buffer_limit > 0 && !P::is_stream(&held) => {
                course.legs.push(Leg::first(Stage::Buffering(held)));
            }
            result => {
                if let Some(end) = course.land(Leg::first(Stage::Landed), result, call) {
                    return Poll::Ready(end);
                }
            }
        }
        slot.insert(Box::new(course)).poll(call, first, cx)
    }

    pub(crate) fn poll(
        &mut self,
        call: &mut Call<S, P, Req>,
        first: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>> {
        let beside = OWED_BELOW.replace(Moment::PAST);
        let poll = self.advance(call, first, cx);
        let owed = if poll.is_pending() { OWED_BELOW.get().max(self.not_before) } else { Moment::PAST };
        OWED_BELOW.set(beside.max(owed));
        poll
    }

    fn advance(
        &mut self,
        call: &mut Call<S, P, Req>,
        mut first: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>> {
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
