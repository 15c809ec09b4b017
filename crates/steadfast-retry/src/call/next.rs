//! Waiting for the next attempt's turn.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use steadfast_core::kit::{Admission, Instant, Patience, after, earliest};
use steadfast_core::protocol::{Classify, Deadline, Resend, Resending, Saved, Schedule, Verdict};
use steadfast_core::{BoxError, Error, ErrorKind, EventKind, GaveUp, Phase};
use tower::Service;

use super::Call;
use super::attempt::{Stage, Terms};
use super::send::Launch;
use crate::decide::{Destination, Retry, Safe, Situation, safe_to_repeat};
use crate::guard::Guard;

/// How much of a response that was not wanted is read.
const DRAIN_BYTES: usize = 64 * 1024;
/// How long a retry waits for an earlier attempt to let go of a body that can't be interrupted.
const RELEASE_TIME: Duration = Duration::from_secs(1);

/// The attempt to come.
pub(super) struct Next<Req> {
    /// When it may be sent.
    pub(super) at: Instant,
    /// When it asks its scopes for its turn: at once if it is waiting out their pause.
    queue_at: Instant,
    /// Others are in flight, so if anything stands in its way it is simply skipped.
    is_hedge: bool,
    terms: Terms,
    /// The request, if it is the first or has been restored already.
    request: Option<Req>,
    admission: Option<Admission>,
    /// Since when it has been waiting on a server's hint or a pause.
    waiting_since: Option<Instant>,
    /// For a call with no deadline: the limit on its wait for the service.
    ready_by: Option<Deadline>,
}

impl<Req> Next<Req> {
    fn at(at: Instant) -> Self {
        let terms = Terms::default();
        Self {
            at,
            queue_at: at,
            is_hedge: false,
            terms,
            request: None,
            admission: None,
            waiting_since: None,
            ready_by: None,
        }
    }

    /// A first attempt that could not go at once.
    #[cold]
    pub(super) fn first(request: Req, now: Instant) -> Box<Self> {
        Box::new(Self { request: Some(request), ..Self::at(now) })
    }

    pub(super) fn retry(retry: Retry, situation: &Situation) -> Self {
        let untried_only = retry.destination == Destination::Untried;
        let endpoint =
            if let Destination::After(endpoint) = retry.destination { Some(endpoint) } else { None };
        Self {
            queue_at: if situation.has_paused { situation.now } else { retry.at },
            terms: Terms { untried_only, endpoint, passes: Vec::new(), is_paid: !retry.is_free },
            waiting_since: retry.is_hinted.then_some(situation.now),
            ..Self::at(retry.at)
        }
    }
}

fn not_replayable() -> Error {
    let mut error = Error::new(ErrorKind::RequestBody, Verdict::UNSENDABLE, None);
    error.report_mut().gave_up = Some(GaveUp::NotReplayable);
    error
}

/// Pending, with the call woken by `at`.
fn wait_until<T>(at: Instant, wake_at: &mut Option<Instant>) -> Poll<T> {
    *wake_at = earliest(*wake_at, Some(at));
    Poll::Pending
}

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// Ready once the next attempt has gone, or with the error that ends the call.
    #[inline]
    pub(crate) fn poll_next(
        &mut self,
        slot: Pin<&mut Option<S::Future>>,
        wake_at: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        if self.next.is_none() && self.draining.is_none() {
            Poll::Pending
        } else {
            self.poll_send(slot, wake_at, cx)
        }
    }

    #[cold]
    fn poll_send(
        &mut self,
        mut slot: Pin<&mut Option<S::Future>>,
        wake_at: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        self.draining.take_if(|draining| {
            P::poll_buffer(&mut draining.0, DRAIN_BYTES, cx).is_ready() || Instant::now() >= draining.1
        });
        *wake_at = earliest(*wake_at, self.draining.as_ref().map(|draining| draining.1));

        let Some(mut next) = self.next.take() else { return Poll::Pending };
        let now = Instant::now();
        let turn = match next.is_hedge {
            true => self.poll_hedge(&mut next, now, wake_at, cx).map(Ok),
            false => self.poll_turn(&mut next, now, wake_at, cx).map_ok(Some),
        };
        let mut request = match turn {
            Poll::Ready(Ok(Some(request))) => request,
            Poll::Ready(Ok(None)) => {
                self.release_service();
                return Poll::Pending;
            }
            Poll::Ready(Err(_)) | Poll::Pending => {
                self.next = Some(next);
                return turn.map_ok(|_| ());
            }
        };
        let passes = next.admission.as_mut().map(Admission::take_passes).unwrap_or_default();
        let terms = Terms { passes, endpoint: next.terms.endpoint.clone(), ..next.terms };
        match self.launch(&mut request, Some(Box::new(terms)), now, Some(cx)) {
            Launch::Go if slot.is_none() => slot.set(Some(self.send(request))),
            Launch::Go => {
                let (stage, last) = (Stage::Boxed(Box::pin(self.send(request))), self.in_flight.len() - 1);
                self.in_flight[last].stage = stage;
            }
            Launch::Refused => self.release_service(),
            Launch::Later(again) => {
                self.release_service();
                if next.is_hedge {
                    return Poll::Pending;
                }
                next.request = Some(request);
                self.next = Some(next);
                return wait_until(again, wake_at);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Ready with the request once its delay is over, its scopes let it go, and the service is ready.
    fn poll_turn(
        &mut self,
        next: &mut Next<Req>,
        now: Instant,
        wake_at: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Req, Error>> {
        let deadline = self.context.due().or(next.ready_by);
        if let Some(deadline) = deadline.filter(|deadline| now >= deadline.at) {
            return Poll::Ready(Err(Error::expired(deadline, Phase::Sending)));
        }
        *wake_at = earliest(*wake_at, deadline.map(|deadline| deadline.at));
        ready!(self.poll_admission(next, now, wake_at, cx))?;
        // The connection that is being drained may be the only one that this retry can have.
        if self.draining.is_some() && !next.terms.untried_only {
            return Poll::Pending;
        }
        if next.request.is_none() && self.account.saved.poll_released(cx).is_pending() {
            let limit = next.at + RELEASE_TIME;
            return if now >= limit {
                Poll::Ready(Err(not_replayable()))
            } else {
                wait_until(limit, wake_at)
            };
        }
        if self.service.poll_ready(cx).map_err(|error| Error::unready(error.into()))?.is_pending() {
            next.ready_by = next
                .ready_by
                .or_else(|| self.guard.readiness_limit(now))
                .filter(|_| self.context.due().is_none());
            return next.ready_by.map_or(Poll::Pending, |deadline| wait_until(deadline.at, wake_at));
        }
        next.ready_by = None;
        // `poll_ready` is the user's code, and may have paused or stopped the call.
        ready!(self.poll_admission(next, now, wake_at, cx))?;
        Poll::Ready(next.request.take().or_else(|| self.restore()).ok_or_else(not_replayable))
    }

    /// Ready once the attempt's delay is over and no pause holds it.
    fn poll_admission(
        &mut self,
        next: &mut Next<Req>,
        now: Instant,
        wake_at: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let holds = self.account.holds();
        let admission = next.admission.get_or_insert_with(|| {
            let ticket = *self.ticket.get_or_insert_with(|| holds.ticket());
            Admission::new(holds.clone(), self.account.address(next.terms.endpoint.as_ref()), ticket)
        });
        if admission.check(now, cx.waker())? {
            // A pause began while it was getting ready. It queues again, holding nothing.
            next.ready_by = None;
            self.release_service();
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if now < next.queue_at {
            return wait_until(next.queue_at, wake_at);
        }
        let left = self.account.settings().max_hint.saturating_sub(self.history.waited);
        let for_hints = || Patience::ForHints(after(next.waiting_since.unwrap_or(now), left));
        let patience = self.context.due().map_or_else(for_hints, |deadline| Patience::Deadline(deadline.at));
        if let Some(again) = admission.queue(now, patience, cx.waker())? {
            next.waiting_since.get_or_insert(now);
            return wait_until(again, wake_at);
        }
        if now < next.at {
            // The pause ended before this call's own wait. Others can use its turn meanwhile.
            drop(admission.take_passes());
            next.queue_at = next.at;
            return wait_until(next.at, wake_at);
        }
        self.history.waited += next.waiting_since.take().map_or(Duration::ZERO, |since| now - since);
        Poll::Ready(Ok(()))
    }

    /// Ready with a hedge's request, or `None` if it must be skipped.
    fn poll_hedge(
        &mut self,
        next: &mut Next<Req>,
        now: Instant,
        wake_at: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Req>> {
        // A retry layer below may be waiting out a hint, which is not the same as being slow.
        let at = self
            .tried
            .as_ref()
            .and_then(|tried| tried.not_before())
            .map_or(next.at, |until| until.max(next.at));
        if now < at {
            if now >= next.at {
                // It may have been queued for a permit when it was put off.
                self.release_service();
            }
            return wait_until(at, wake_at);
        }
        self.hear_from_below();
        let may_go = self.safe_to_hedge().is_some()
            && self.hint_in_flight().is_none()
            && self.account.saved.is_replayable()
            && ready!(self.service.poll_ready(cx)).is_ok()
            && self.account.held_until(now) == Ok(None)
            && self.context.expired(now).is_none()
            && self.account.is_unthrottled()
            && self.account.pay_for_hedge(self.plan().is_some(), now);
        let Some(safe) = self.safe_to_hedge().filter(|_| may_go) else { return Poll::Ready(None) };
        if safe == Safe::ByKey {
            self.tie_key();
        }
        // With one endpoint asking for relief, doubling the load on another helps nobody.
        next.terms.untried_only =
            self.tried.as_ref().is_some_and(|tried| tried.read(|choices| choices.is_kept_away(now)));
        self.history.hedges += 1;
        Poll::Ready(
            self.restore().inspect(|_| self.account.emit(EventKind::hedge(self.history.launched + 1))),
        )
    }

    fn restore(&mut self) -> Option<Req> {
        let request = self.account.saved.restore(Resending { previous_attempts: self.history.counted() })?;
        self.follow_upload();
        Some(request)
    }

    /// What makes it safe to hedge this call, if it is hedged at all.
    #[inline]
    pub(super) fn safe_to_hedge(&self) -> Option<Safe> {
        let by_plan = self.plan().map(|plan| matches!(plan.schedule, Schedule::Hedge(_)));
        by_plan.unwrap_or(self.account.settings().hedging.is_some()).then_some(())?;
        safe_to_repeat(self.repeat(), by_plan.is_some())
    }

    /// After an attempt has gone: schedules the hedge that would race it, if there may be one.
    #[cold]
    pub(super) fn schedule_hedge(&mut self, now: Instant) {
        if self.in_flight.len() == 1 {
            self.raced_since = Some(now);
        }
        let delay = self
            .with_policy(|policy| policy.hedge_delay(&self.history))
            .filter(|_| !self.history.was_refused);
        let at = delay.and_then(|delay| self.account.hedge_after(delay, now)).map(|delay| after(now, delay));
        self.next = at.map(|at| Box::new(Next { is_hedge: true, ..Next::at(at) }));
    }
}
