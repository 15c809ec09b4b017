//! Whether an attempt in flight is hedged, and when.

use std::task::{Context, Poll, ready};

use steadfast_core::EventKind;
use steadfast_core::kit::{Alternative, Moment, ambient};
use steadfast_core::protocol::{Advice, Delivery, Saved, Schedule, Verdict};

use super::{Course, Drives, Inner, Next, OWED_BELOW};
use crate::call::Call;
use crate::gate::{self, Grounds};
use crate::hedge::{self, HedgeDelay};

impl<S: Inner<Req>, P: Drives<S, Req>, Req> Course<S, P, Req> {
    /// The course of a call whose first attempt has just gone, if it may be hedged.
    pub(crate) fn hedged(call: &Call<S, P, Req>) -> Option<Box<Self>> {
        hedge_grounds(call)?;
        let mut course = Box::new(Self::under_way());
        course.schedule_hedge(call);
        Some(course)
    }

    /// After a leg has gone: schedules the hedge that would race it, if there may be one.
    pub(super) fn schedule_hedge(&mut self, call: &Call<S, P, Req>) {
        self.next = None;
        if hedge_grounds(call).is_none() {
            return;
        }
        let now = Moment::now();
        if self.legs.len() == 1 {
            self.raced_since = Some(now);
        }
        let delay = match (call.plan(), &call.settings().hedging) {
            (Some(plan), _) => match plan.schedule {
                Schedule::Hedge(delay) if self.counted() < plan.max_attempts => Some(delay),
                _ => None,
            },
            (None, Some(hedging)) if self.tally.hedges < hedging.max_hedges => match hedging.delay {
                HedgeDelay::After(delay) => Some(delay.into()),
                HedgeDelay::Quantile(_) => hedge::threshold(&call.shared().state.latencies, call.key()),
            },
            _ => None,
        };
        self.next =
            delay.map(|delay| Next { at: (now + delay).max(self.not_before), queue_at: now, hedge: true });
    }

    /// Ready with a hedge's request, or `None` if it must be skipped.
    pub(super) fn poll_hedge(
        &mut self,
        next: Next,
        call: &mut Call<S, P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Req>> {
        let (now, at) = (Moment::now(), next.at.max(OWED_BELOW.get()));
        if now < at {
            if now >= next.at {
                // It may have been queued for a permit when it was put off.
                call.release_service();
            }
            self.alarm.wake_at(at, cx);
            return Poll::Pending;
        }
        let told_to_wait = self.legs.iter().any(|leg| leg.hint(call).is_some());
        self.steer(false, &mut call.trip);
        let nowhere_to_go = call.trip.moving && call.trip.alternative == Alternative::None;
        let ready = !(told_to_wait || nowhere_to_go)
            && call.saved.is_replayable()
            && ready!(call.service.poll_ready(cx)).is_ok();
        let affordable = || match (&call.settings().hedging, call.planned) {
            (Some(hedging), false) => call.shared().state.hedges.withdraw(call.key(), &hedging.budget, now),
            _ => call.saved.throttle().is_some() || call.spend(now),
        };
        let allowed =
            ready && call.is_clear() && ambient::expired().is_none() && call.is_unthrottled() && affordable();
        let Some(grounds) = hedge_grounds(call).filter(|_| allowed) else { return Poll::Ready(None) };
        self.bind(grounds, &mut call.trip);
        self.tally.hedges += 1;
        Poll::Ready(
            self.restore(&mut call.saved).inspect(|_| call.emit(EventKind::hedge(self.tally.launched + 1))),
        )
    }

    /// A leg failed while others are in flight.
    pub(super) fn lose_leg(&mut self, verdict: &Verdict, call: &mut Call<S, P, Req>, now: Moment) {
        self.heed(call.settings().usable_hint(verdict), now);
        if verdict.advice == Advice::Refused {
            (self.next, self.tally.refused) = (None, true);
        }
        if let Some(next) = &mut self.next {
            // Under a plan, a failure that is not fatal brings the next hedge forward.
            let hurry = call.planned && verdict.advice == Advice::Authorised;
            next.at = if hurry { now } else { next.at }.max(self.not_before);
        }
        // A hedge that is put off must not keep what it had reserved.
        if self.next.is_none_or(|next| next.at > now) {
            call.release_service();
        }
    }

    /// Learns how long answers take, where hedging goes by that. A call that a hedge won counts with
    /// its whole time, so that winning does not pull the threshold down.
    pub(super) fn note_latency(&self, verdict: &Verdict, call: &Call<S, P, Req>) {
        if let (Some(since), Some(hedging)) = (self.raced_since, &call.settings().hedging)
            && let (HedgeDelay::Quantile(quantile), Delivery::Succeeded) = (hedging.delay, verdict.delivery)
        {
            hedge::observe(&call.shared().state.latencies, call.key(), since, quantile);
        }
    }
}

/// What would allow this call to be hedged.
fn hedge_grounds<S: Inner<Req>, P: Drives<S, Req>, Req>(call: &Call<S, P, Req>) -> Option<Grounds> {
    let by_plan = call.plan().map(|plan| matches!(plan.schedule, Schedule::Hedge(_)));
    by_plan.unwrap_or(call.settings().hedging.is_some()).then_some(())?;
    gate::while_it_may_run(call.saved.repeat(), by_plan.is_some())
}
