//! Whether there is a retry, and when.

use steadfast_core::kit::{Alternative, Itinerary, Moment, Span, ambient};
use steadfast_core::protocol::{Advice, Saved, Schedule};
use steadfast_core::{EventKind, GaveUp};

use super::judge::Landing;
use super::{Course, Drives, Inner, Next};
use crate::call::Call;
use crate::gate::{self, Grounds};

/// Who wants another attempt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wish {
    /// The built-in rules.
    Default,
    /// The same, but only at another endpoint, since this one would not take the request.
    Elsewhere,
    /// A classifier, perhaps with a delay.
    Asked(Option<Span>),
    /// A classifier that paused a scope. `held`: that pause covers this request.
    AfterPause { span: Span, held: bool },
}

impl<S: Inner<Req>, P: Drives<S, Req>, Req> Course<S, P, Req> {
    /// After the last leg in flight has failed: schedules a retry and gives the time, or says why not.
    pub(super) fn decide(
        &mut self,
        wish: Wish,
        landing: &Landing<P::Held>,
        call: &mut Call<S, P, Req>,
    ) -> Result<Moment, GaveUp> {
        let grounds = self.permit(wish, landing, call)?;
        let moving = self.moves_on(wish, grounds, landing, call);
        if matches!(wish, Wish::Elsewhere) && !moving {
            return Err(GaveUp::Rejected);
        }

        let now = Moment::now();
        let deadline = ambient::current().started(now).at;
        self.heed(call.settings().usable_hint(&landing.verdict), now);
        let (owed, own) = match moving {
            true => (Span::ZERO, Span::ZERO),
            false => (self.owed(now, deadline, call)?, self.own_delay(wish, landing, call)),
        };
        let at = now + own.max(owed);
        let held = call.shared().scopes.held_until(|| call.address(), now).map_err(|_| GaveUp::Rejected)?;
        if at.max(held) >= deadline && deadline != Moment::NEVER {
            return Err(GaveUp::Deadline);
        }
        Self::pay(landing, moving, call, now)?;

        call.saved.supersede();
        call.release_service();
        self.steer(moving, &mut call.trip);
        self.bind(grounds, &mut call.trip);
        self.tally.retries += 1;
        self.waiting_since = (owed > Span::ZERO).then_some(now);
        self.next = Some(Next { at, queue_at: if landing.paused { now } else { at }, hedge: false });
        call.emit(EventKind::retry(self.tally.retries, (at.max(held) - now).duration()));
        Ok(now)
    }

    /// Whether a retry is safe, within the count, and possible.
    fn permit(
        &self,
        wish: Wish,
        landing: &Landing<P::Held>,
        call: &Call<S, P, Req>,
    ) -> Result<Grounds, GaveUp> {
        let (settings, verdict) = (call.settings(), &landing.verdict);
        let grounds = gate::retry(call.saved.repeat(), verdict, settings.resend_rate_limited)
            .ok_or(GaveUp::NotRepeatable)?;
        match call.plan() {
            _ if self.tally.refused && matches!(wish, Wish::Default) => return Err(GaveUp::ServerRefused),
            Some(_) if landing.transparent => {}
            Some(_) if verdict.advice != Advice::Authorised && matches!(wish, Wish::Default) => {
                return Err(GaveUp::NotRetryable);
            }
            Some(plan) if self.counted() < plan.max_attempts => {}
            None if self.tally.retries < settings.policy.max_retries => {}
            _ => return Err(GaveUp::Exhausted),
        }
        if call.saved.is_replayable() { Ok(grounds) } else { Err(GaveUp::NotReplayable) }
    }

    /// Whether the retry goes at once to an endpoint that the call has not tried.
    fn moves_on(
        &self,
        wish: Wish,
        grounds: Grounds,
        landing: &Landing<P::Held>,
        call: &Call<S, P, Req>,
    ) -> bool {
        let bound = !call.trip.shared_keys && (self.tally.key_bound || grounds == Grounds::Key);
        // A layer below that resends may have been to the alternative already, and been told to wait there.
        let roamed =
            call.trip.endpoint == Itinerary::UNKNOWN || landing.below.is_some_and(|below| below.attempts > 1);
        let warned = roamed && landing.verdict.hint.is_some() && !matches!(wish, Wish::Elsewhere);
        call.trip.alternative != Alternative::None
            && !(call.trip.wrapped || bound || warned || landing.verdict.rate_limited)
            && matches!(wish, Wish::Default | Wish::Elsewhere | Wish::Asked(None))
            // The service's owner sets the pace of everything that reached the server.
            && (call.plan().is_none() || landing.transparent)
    }

    /// What is left of the waits that servers asked for, if the call can wait that long.
    fn owed(&self, now: Moment, deadline: Moment, call: &Call<S, P, Req>) -> Result<Span, GaveUp> {
        let spent = if deadline == Moment::NEVER { self.tally.waited } else { Span::ZERO };
        let owed = self.not_before - now;
        if owed > call.settings().max_hint - spent { Err(GaveUp::HintTooLong) } else { Ok(owed) }
    }

    /// The delay that the classifier, the plan or the policy wants. A server's hint replaces the last two.
    fn own_delay(&mut self, wish: Wish, landing: &Landing<P::Held>, call: &Call<S, P, Req>) -> Span {
        let (plan, hint) = (call.plan(), call.settings().usable_hint(&landing.verdict));
        match (wish, plan.filter(|_| !landing.transparent).map(|plan| plan.schedule)) {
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
            _ if hint > Some(Span::ZERO) || plan.is_some() && landing.verdict.turned_away => Span::ZERO,
            _ => call.shared().backoff(call.settings(), self.tally.retries),
        }
    }

    /// Pays for the retry, unless it is free.
    fn pay(
        landing: &Landing<P::Held>,
        moving: bool,
        call: &Call<S, P, Req>,
        now: Moment,
    ) -> Result<(), GaveUp> {
        let free = landing.paused
            || moving && call.trip.alternative == Alternative::Sound
            // The owner's throttling stands in for our budget, but it does not see what never arrived.
            || call.plan().is_some() && call.saved.throttle().is_some() && !landing.transparent;
        let unthrottled = landing.transparent || call.is_unthrottled();
        if unthrottled && (free || call.spend(now)) { Ok(()) } else { Err(GaveUp::Budget) }
    }

    /// Says whether the next attempt must avoid the endpoints already tried. If a layer above skipped
    /// its backoff to get here, it always must: they may have asked that layer to wait.
    pub(super) fn steer(&mut self, moving: bool, trip: &mut Itinerary) {
        trip.moving = *self.moved_from_above.get_or_insert(trip.moving) || moving;
    }

    /// Ties the rest of the call to the endpoint that has seen its key, if only the key makes it safe.
    pub(super) fn bind(&mut self, grounds: Grounds, trip: &mut Itinerary) {
        if grounds == Grounds::Key && !self.tally.key_bound {
            self.tally.key_bound = true;
            trip.bound_to = if trip.endpoint == 0 { Itinerary::UNKNOWN } else { trip.endpoint };
        }
    }
}
