//! Waiting for the next attempt's turn, and sending it.

use std::task::{Context, Poll, ready};

use steadfast_core::kit::{Alternative, Moment, Span, ambient};
use steadfast_core::protocol::{Resending, Saved, Verdict};
use steadfast_core::{Error, ErrorKind, GaveUp, Phase};

use super::{Course, Drives, Inner, Leg, Next, Stage};
use crate::call::Call;
use crate::control::{Limits, Pass};

/// How long a retry waits for an earlier attempt to let go of a body that can't be interrupted.
const RELEASE_TIME: Span = Span::millis(1000);

fn not_replayable() -> Error {
    let mut error = Error::new(ErrorKind::RequestBody, Verdict::UNSENDABLE, None);
    error.report_mut().gave_up = Some(GaveUp::NotReplayable);
    error
}

impl<S: Inner<Req>, P: Drives<S, Req>, Req> Course<S, P, Req> {
    /// Ready once the next attempt has gone, or with the error that ends the call.
    pub(super) fn poll_launch(
        &mut self,
        call: &mut Call<S, P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let Some(next) = self.next else { return Poll::Pending };
        let (request, passes) = if next.hedge {
            let Some(request) = ready!(self.poll_hedge(next, call, cx)) else {
                self.next = None;
                call.release_service();
                return Poll::Pending;
            };
            (request, Vec::new())
        } else {
            ready!(self.poll_turn(next, call, cx))?
        };
        self.tally.launched += 1;
        // If this attempt reaches a failover service out of our sight, where the last one went must
        // not be taken for where this one did.
        (call.trip.endpoint, call.trip.alternative) = (0, Alternative::None);
        let stage = Stage::Sent(Box::pin(call.send(request, Moment::NEVER)));
        self.legs.push(Leg { stage, number: self.tally.launched, passes });
        self.schedule_hedge(call);
        Poll::Ready(Ok(()))
    }

    pub(super) fn restore(&mut self, saved: &mut P::Saved) -> Option<Req> {
        let resending = Resending { previous_attempts: self.counted(), key_bound: self.tally.key_bound };
        self.unsent.take().or_else(|| saved.restore(resending))
    }

    /// Ready with the request once its delay is over, its scopes let it go, and the service is ready.
    fn poll_turn(
        &mut self,
        next: Next,
        call: &mut Call<S, P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(Req, Vec<Pass>), Error>> {
        let scopes = call.shared().scopes.clone();
        self.changes.follow(&scopes.changed, cx);
        loop {
            let now = Moment::now();
            let deadline = ambient::current().started(now);
            if now >= deadline.at {
                return Poll::Ready(Err(Error::expired(deadline, Phase::Sending)));
            }
            let held_until =
                scopes.held_until(|| call.address(), now).map_err(|kind| Error::rejected(kind, None))?;
            if held_until > now && self.admission.is_through() {
                // A pause began while it was getting ready. It queues again, holding nothing.
                self.admission.restart();
                call.release_service();
            }
            if now < next.queue_at {
                self.alarm.wake_at(next.queue_at, cx);
                return Poll::Pending;
            }
            let patience = self.waiting_since.unwrap_or(now) + (call.settings().max_hint - self.tally.waited);
            let limits = Limits { deadline: deadline.at, patience };
            if self.admission.poll(&scopes, || call.address(), now, limits, &mut self.alarm, cx)?.is_pending()
            {
                self.waiting_since.get_or_insert(now);
                return Poll::Pending;
            }
            if now < next.at {
                // The pause ended before this call's own wait. Others can use its turn meanwhile.
                self.admission.restart();
                self.next = Some(Next { queue_at: next.at, ..next });
                self.alarm.wake_at(next.at, cx);
                return Poll::Pending;
            }
            if let Some(since) = self.waiting_since.take() {
                self.tally.waited = self.tally.waited + (now - since);
            }
            // The connection that is being drained may be the only one that this retry can have.
            if self.draining.is_some() && !call.trip.moving {
                return Poll::Pending;
            }
            if self.unsent.is_none() && call.saved.poll_released(cx).is_pending() {
                if now >= next.at + RELEASE_TIME {
                    return Poll::Ready(Err(not_replayable()));
                }
                self.alarm.wake_at(next.at + RELEASE_TIME, cx);
                return Poll::Pending;
            }
            ready!(call.service.poll_ready(cx)).map_err(|error| Error::unready(error.into()))?;
            if scopes.held_until(|| call.address(), now).is_ok_and(|until| until <= now) {
                let request = self.restore(&mut call.saved).ok_or_else(not_replayable)?;
                return Poll::Ready(Ok((request, self.admission.finish())));
            }
        }
    }
}
