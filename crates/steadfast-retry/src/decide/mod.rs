//! May this request go again, where, and when?
//!
//! [`decide`] is a pure function: it reads no clock, rolls no dice and changes nothing.

use std::time::Duration;

use steadfast_core::kit::{Instant, after};
use steadfast_core::protocol::{Advice, Alternative, Delivery, Repeat, Routed};
use steadfast_core::{ErrorKind, GaveUp};

use crate::evidence::{Asked, Evidence};
use crate::policy::Policy;

mod decision;
mod history;
#[cfg(test)]
mod tests;

pub(crate) use decision::{Decision, Destination, Retry, Situation};
pub(crate) use history::{History, was_turned_away};

/// `history` is that of the attempts before this one.
pub(crate) fn decide(
    evidence: &Evidence,
    history: &History,
    policy: &dyn Policy,
    situation: &Situation,
) -> Decision {
    let case = Case { evidence, history, policy, situation };
    match case.could_help() {
        Ok(()) if situation.others_in_flight => Decision::AwaitOthers,
        Ok(()) => case.retry().map_or_else(
            |why| Decision::Finish(Some(if evidence.is_rejection() { GaveUp::Rejected } else { why })),
            Decision::Retry,
        ),
        Err(_) if situation.others_in_flight && evidence.asked.is_none() && !policy.ends_race(evidence) => {
            Decision::AwaitOthers
        }
        Err(why) => Decision::Finish(evidence.given_up_below().or((!evidence.succeeded()).then_some(why))),
    }
}

/// What makes it safe to send a request that may have run, or may still be running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safe {
    Anywhere,
    /// Only where its idempotency key is known.
    ByKey,
}

/// `vouched`: the user or the service's owner has declared a resend safe in this case.
pub(crate) fn safe_to_repeat(repeat: Repeat, vouched: bool) -> Option<Safe> {
    match repeat {
        Repeat::Forbidden => None,
        Repeat::Safe => Some(Safe::Anywhere),
        _ if vouched => Some(Safe::Anywhere),
        Repeat::Keyed => Some(Safe::ByKey),
        Repeat::Unsafe => None,
    }
}

struct Case<'a> {
    evidence: &'a Evidence,
    history: &'a History,
    policy: &'a dyn Policy,
    situation: &'a Situation,
}

impl Case<'_> {
    /// Could another attempt help?
    fn could_help(&self) -> Result<(), GaveUp> {
        let Self { evidence, history, .. } = self;
        let was_untried = evidence.below.is_none_or(|below| below.attempts == 0);
        match (evidence.asked, evidence.given_up_below()) {
            (_, below) if evidence.can_go_elsewhere() && (was_untried || below.is_none()) => return Ok(()),
            // What a retry layer below gave up on stays so, or the two would multiply each other's attempts.
            (_, Some(why)) | (Some(Asked::Finish(why)), _) => return Err(why),
            (Some(_), _) => return Ok(()),
            (None, None) => {}
        }
        let may_be_running = history.is_ambiguous
            || evidence.is_doubtful_below() && evidence.verdict.doubted
            || self.situation.others_in_flight;
        match (self.policy.advice(evidence), evidence.error) {
            (Advice::Retry | Advice::Authorised, _) => Ok(()),
            (Advice::RetryIfAmbiguous, _) if may_be_running => Ok(()),
            (Advice::Refused, _) => Err(GaveUp::ServerRefused),
            // An open breaker fails a new call at once. For one that is already retrying, it is one more delay.
            (_, Some(ErrorKind::CircuitOpen)) if history.retries > 0 && evidence.refused_for().is_some() => {
                Ok(())
            }
            (_, Some(ErrorKind::Paused)) if evidence.routed.is_some() => Ok(()),
            _ if evidence.is_rejection() => Err(GaveUp::Rejected),
            _ => Err(GaveUp::NotRetryable),
        }
    }

    fn retry(&self) -> Result<Retry, GaveUp> {
        let ties_key = self.safety()? == Safe::ByKey;
        // Only the endpoint that saw an idempotency key knows it.
        let is_tied = ties_key || self.history.is_key_tied;
        let elsewhere = self.evidence.routed.as_deref().filter(|routed| routed.shared_keys || !is_tied);
        if ties_key && elsewhere.is_none() && !self.situation.can_tie_key {
            return Err(GaveUp::NotRepeatable);
        }
        self.allowance()?;
        let (destination, free_at) = self.destination(elsewhere)?;
        let (at, is_free) = (self.time(&destination, free_at)?, self.is_free(&destination));
        Ok(Retry {
            at,
            destination,
            ties_key,
            is_hinted: free_at > self.situation.now,
            is_free,
            is_counted: self.is_counted(),
        })
    }

    /// Is it safe?
    fn safety(&self) -> Result<Safe, GaveUp> {
        let Self { evidence, policy, .. } = self;
        let vouched = match evidence.verdict.delivery {
            Delivery::NotProcessed => return Ok(Safe::Anywhere),
            Delivery::Failed if policy.settings().resend_rate_limited && policy.is_rate_limit(evidence) => {
                true
            }
            // That speaks of the last result, and not of any earlier attempt that a layer below made.
            _ => {
                policy.advice(evidence) == Advice::Authorised
                    && !evidence.below.is_some_and(|below| below.ambiguous && below.attempts > 1)
            }
        };
        safe_to_repeat(self.situation.repeat, vouched).ok_or(GaveUp::NotRepeatable)
    }

    /// Is it allowed, and possible?
    fn allowance(&self) -> Result<(), GaveUp> {
        (!self.history.was_refused || self.evidence.asked.is_some()).ok_or(GaveUp::ServerRefused)?;
        if self.is_counted() {
            self.policy.allows_retry(self.evidence, self.history)?;
        }
        self.situation.is_replayable.ok_or(GaveUp::NotReplayable)?;
        self.situation.held_until.is_ok().ok_or(GaveUp::Rejected)
    }

    /// Where does it go, and from when is it welcome there? `elsewhere`: the endpoints that it may move to.
    fn destination(&self, elsewhere: Option<&Routed>) -> Result<(Destination, Instant), GaveUp> {
        let (Self { evidence, history, policy, .. }, now) = (self, self.situation.now);
        let told = after(now, self.hint().unwrap_or_default());
        let anywhere_at =
            history.not_before.unwrap_or(now).max(if evidence.hint_is_general() { told } else { now });
        let can_move = elsewhere.is_some_and(|routed| routed.alternative != Alternative::None)
            && anywhere_at == now
            && !(evidence.verdict.rate_limited && evidence.hint_is_general())
            && matches!(evidence.asked, None | Some(Asked::Retry(None)))
            && !policy.sets_pace(evidence, history);
        if can_move {
            return Ok((Destination::Untried, now));
        }
        (!evidence.can_go_elsewhere()).ok_or(GaveUp::Rejected)?;

        // Else it is whichever endpoint is free first. But the last retry is saved for one that only asked
        // for time, over one that has just failed.
        let other = elsewhere.and_then(|routed| routed.soonest_other.clone());
        let after_this =
            History { retries: history.retries + 1, launched: history.launched + 1, ..**history };
        let is_saved = policy.allows_retry(evidence, &after_this).is_err()
            && self.hint().is_none()
            && other.as_ref().is_some_and(|(_, at)| *at - now <= self.patience() && self.is_in_time(*at));
        let same = evidence.routed.as_ref().and_then(|routed| routed.endpoint.clone()).filter(|_| !is_saved);
        Ok(match other.into_iter().chain(same.map(|endpoint| (endpoint, told))).min_by_key(|(_, at)| *at) {
            // A pause that has ended may still be letting its waiters through.
            Some((endpoint, at)) if at > now || evidence.error == Some(ErrorKind::Paused) => {
                (Destination::After(endpoint), at.max(anywhere_at))
            }
            _ => (Destination::Any, anywhere_at),
        })
    }

    /// When does it go? No earlier than any server asked, and before the deadline.
    fn time(&self, destination: &Destination, free_at: Instant) -> Result<Instant, GaveUp> {
        let (Self { evidence, policy, situation, .. }, now) = (self, self.situation.now);
        let (moves, owed) = (*destination == Destination::Untried, free_at - now);
        let refused_for = evidence.refused_for().filter(|_| !moves).unwrap_or_default();
        (owed.max(refused_for) <= self.patience()).ok_or(GaveUp::HintTooLong)?;
        let delay = match evidence.asked {
            _ if moves || !self.is_counted() => Duration::ZERO,
            Some(Asked::Backoff(_)) if situation.has_paused => Duration::ZERO,
            Some(Asked::Retry(Some(delay)) | Asked::Backoff(delay)) => delay,
            _ if self.hint() > Some(Duration::ZERO) && !owed.is_zero() => Duration::ZERO,
            _ => policy.backoff(evidence, self.history, situation.roll),
        };
        let earliest = after(now, delay.max(owed).max(refused_for));
        self.is_in_time(situation.held_until.ok().flatten().unwrap_or(now).max(earliest))
            .ok_or(GaveUp::Deadline)?;
        // A pause has jitter of its own.
        let jittered = after(now, policy.spread(owed, situation.roll));
        Ok(if situation.has_paused || !self.is_in_time(jittered) { earliest } else { jittered.max(earliest) })
    }

    /// Does it add no load where there is trouble, so that it needs no token?
    fn is_free(&self, destination: &Destination) -> bool {
        let evidence = self.evidence;
        let is_healthy =
            evidence.routed.as_ref().is_some_and(|routed| routed.alternative == Alternative::Healthy);
        let follows_pause = self.situation.has_paused
            || matches!(evidence.asked, Some(Asked::Backoff(_)))
            || evidence.error == Some(ErrorKind::Paused);
        follows_pause
            || *destination == Destination::Untried && (is_healthy || evidence.verdict.rate_limited)
            || !self.policy.uses_budget(evidence, self.history)
    }

    /// Waiting for a paused endpoint is no more a retry than waiting for any other pause is.
    fn is_counted(&self) -> bool {
        self.evidence.error != Some(ErrorKind::Paused) || self.history.met_paused_endpoints
    }

    fn hint(&self) -> Option<Duration> {
        self.policy.settings().usable(self.evidence.verdict.hint)
    }

    /// The longest that others may make it wait. With no deadline, that covers all its waits together.
    fn patience(&self) -> Duration {
        let spent = if self.situation.deadline.is_none() { self.history.waited } else { Duration::ZERO };
        self.policy.settings().max_hint.saturating_sub(spent)
    }

    fn is_in_time(&self, at: Instant) -> bool {
        self.situation.deadline.is_none_or(|deadline| at < deadline)
    }
}
