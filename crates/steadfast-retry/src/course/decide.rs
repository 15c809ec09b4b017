//! Whether there is another attempt, and when.

use steadfast_core::kit::{Alternative, Itinerary, Moment, Span, ambient};
use steadfast_core::protocol::{Advice, Delivery, Resend, Saved, Schedule, Verdict};
use steadfast_core::{EventKind, GaveUp};
use tower::Service;

use super::{Course, Next};
use crate::call::Call;
use crate::gate::{self, Grounds};
use crate::hedge::{self, HedgeDelay};

/// Who wants another attempt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wish {
    /// The built-in rules.
    Default,
    /// A classifier, perhaps with a delay.
    Asked(Option<Span>),
    /// A classifier that paused a scope. `held`: that pause covers this request.
    AfterPause { span: Span, held: bool },
}

impl<F, H, Req> Course<F, H, Req> {
    /// Whether an attempt that did not run is left out of the count that gRPC keeps. Under a plan,
    /// that holds once for a refused stream, and within the layer's own limit for the rest.
    pub(super) fn is_transparent<S, P>(&mut self, verdict: &Verdict, call: &Call<S, P, Req>) -> bool
    where
        S: Service<Req> + Clone,
        P: Resend<Req>,
    {
        let again = verdict.turned_away && std::mem::replace(&mut self.tally.turned_away, true);
        !call.planned || !again && self.tally.transparent < call.settings().policy.max_retries.max(1)
    }

    /// After the last leg in flight has failed: schedules a retry and gives the time, or says why not.
    pub(super) fn decide<S, P>(
        &mut self,
        wish: Wish,
        verdict: &Verdict,
        transparent: bool,
        paused: bool,
        call: &mut Call<S, P, Req>,
    ) -> Result<Moment, GaveUp>
    where
        S: Service<Req> + Clone,
        P: Resend<Req>,
    {
        let (settings, plan) = (call.settings(), call.plan());
        let grounds = gate::retry(call.saved.repeat(), verdict, settings.resend_rate_limited)
            .ok_or(GaveUp::NotRepeatable)?;
        match plan {
            Some(_) if transparent => {}
            Some(_) if verdict.advice != Advice::Authorised && matches!(wish, Wish::Default) => {
                return Err(GaveUp::NotRetryable);
            }
            Some(plan) if self.counted() < plan.max_attempts => {}
            None if self.tally.retries < settings.policy.max_retries => {}
            _ => return Err(GaveUp::Exhausted),
        }
        if !call.saved.is_replayable() {
            return Err(GaveUp::NotReplayable);
        }

        let (now, hint) = (Moment::now(), settings.usable_hint(verdict));
        let deadline = ambient::current().started(now).at;
        let bound = !call.trip.shared_keys && (self.tally.key_bound || grounds == Grounds::Key);
        let moving = call.trip.alternative != Alternative::None
            && !(call.trip.wrapped || bound || verdict.rate_limited)
            && matches!(wish, Wish::Default | Wish::Asked(None))
            // The service's owner sets the pace of everything that reached the server.
            && (plan.is_none() || transparent);
        self.not_before = self.not_before.max(hint.map_or(Moment::PAST, |hint| now + hint));
        let owed = if moving { Span::ZERO } else { self.not_before - now };
        let patience =
            if deadline == Moment::NEVER { settings.max_hint - self.tally.waited } else { settings.max_hint };
        if owed > patience {
            return Err(GaveUp::HintTooLong);
        }
        let own = match (wish, plan.filter(|_| !transparent).map(|plan| plan.schedule)) {
            _ if moving => Span::ZERO,
            (Wish::Asked(Some(span)) | Wish::AfterPause { span, held: false }, _) => span,
            (Wish::AfterPause { held: true, .. }, _) => Span::ZERO,
            (_, Some(_)) if hint.is_some() => {
                self.tally.backoffs = 0;
                Span::ZERO
            }
            (_, Some(Schedule::Hedge(_))) => Span::ZERO,
            (_, Some(Schedule::Retry { initial, max, multiplier })) => {
                self.tally.backoffs += 1;
                let nominal = initial.scaled(multiplier.powi(self.tally.backoffs as i32 - 1)).min(max);
                nominal.scaled(call.shared().dice.between(0.8, 1.2))
            }
            _ if hint.is_some_and(|hint| hint > Span::ZERO) || plan.is_some() && verdict.turned_away => {
                Span::ZERO
            }
            _ => call.shared().backoff(settings, self.tally.retries),
        };
        let at = now + own.max(owed);
        let held_until =
            call.shared().scopes.held_until(|| call.address(), now).map_err(|_| GaveUp::Rejected)?;
        if at.max(held_until) >= deadline && deadline != Moment::NEVER {
            return Err(GaveUp::Deadline);
        }

        let after_pause = paused || matches!(wish, Wish::AfterPause { .. });
        let free = after_pause
            || moving && call.trip.alternative == Alternative::Sound
            // The owner's throttling stands in for our budget, but it does not see what never arrived.
            || plan.is_some() && call.saved.throttle().is_some() && !transparent;
        if !(transparent || call.is_unthrottled()) || !(free || call.spend(now)) {
            return Err(GaveUp::Budget);
        }

        call.saved.supersede();
        call.release_service();
        call.trip.moving = moving;
        self.bind(grounds, &mut call.trip);
        self.tally.retries += 1;
        self.waiting_since = (owed > Span::ZERO).then_some(now);
        self.next = Some(Next { at, queue_at: if after_pause { now } else { at }, hedge: false });
        call.emit(EventKind::retry(self.tally.retries, (at.max(held_until) - now).duration()));
        Ok(now)
    }

    /// Attempts as gRPC counts them.
    pub(super) fn counted(&self) -> u32 {
        self.tally.launched - self.tally.transparent
    }

    /// Ties the rest of the call to the endpoint that has seen its key, if only the key makes it safe.
    pub(super) fn bind(&mut self, grounds: Grounds, trip: &mut Itinerary) {
        if grounds == Grounds::Key && !self.tally.key_bound {
            self.tally.key_bound = true;
            trip.bound_to = trip.endpoint;
        }
    }

    /// The course of a call whose first attempt has just gone, if it may be hedged.
    pub(crate) fn hedged<S, P>(call: &Call<S, P, Req>) -> Option<Box<Self>>
    where
        S: Service<Req> + Clone,
        P: Resend<Req>,
    {
        hedge_grounds(call)?;
        let mut course = Box::new(Self::under_way());
        course.schedule_hedge(call);
        Some(course)
    }

    /// After a leg has gone: schedules the hedge that would race it, if there may be one.
    pub(super) fn schedule_hedge<S, P>(&mut self, call: &Call<S, P, Req>)
    where
        S: Service<Req> + Clone,
        P: Resend<Req>,
    {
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

    /// A leg failed while others are in flight.
    pub(super) fn lose_leg<S, P>(&mut self, verdict: &Verdict, call: &Call<S, P, Req>)
    where
        S: Service<Req> + Clone,
        P: Resend<Req>,
    {
        let now = Moment::now();
        self.not_before = self.not_before.max(verdict.hint.map_or(Moment::PAST, |hint| now + hint));
        if verdict.advice == Advice::Refused {
            self.next = None;
        }
        if let Some(next) = &mut self.next {
            // Under a plan, a failure that is not fatal brings the next hedge forward.
            let hurry = call.planned && verdict.advice == Advice::Authorised;
            next.at = if hurry { now } else { next.at }.max(self.not_before);
        }
    }

    /// Learns how long answers take, where hedging goes by that. A call that a hedge won counts with
    /// its whole time, so that winning does not pull the threshold down.
    pub(super) fn note_latency<S, P>(&self, verdict: &Verdict, call: &Call<S, P, Req>)
    where
        S: Service<Req> + Clone,
        P: Resend<Req>,
    {
        if let (Some(since), Some(hedging)) = (self.raced_since, &call.settings().hedging)
            && let (HedgeDelay::Quantile(quantile), Delivery::Succeeded) = (hedging.delay, verdict.delivery)
        {
            hedge::observe(&call.shared().state.latencies, call.key(), since, quantile);
        }
    }
}

/// What would allow this call to be hedged.
pub(super) fn hedge_grounds<S: Service<Req> + Clone, P: Resend<Req>, Req>(
    call: &Call<S, P, Req>,
) -> Option<Grounds> {
    let by_plan = call.plan().map(|plan| matches!(plan.schedule, Schedule::Hedge(_)));
    by_plan.unwrap_or(call.settings().hedging.is_some()).then_some(())?;
    gate::while_it_may_run(call.saved.repeat(), by_plan.is_some())
}
