//! May this request go again, when, and where?
//!
//! [`decide`] is a pure function: it reads no clock, rolls no dice and changes nothing.

use std::time::Duration;

use steadfast_core::kit::{Instant, after};
use steadfast_core::protocol::{Advice, Alternative, Delivery, Repeat};
use steadfast_core::{ErrorKind, GaveUp, OwnedOrigin};

use crate::evidence::{Asked, Evidence};
use crate::policy::Policy;

mod history;
#[cfg(test)]
mod tests;

pub(crate) use history::{History, was_turned_away};

/// How things stand for the call as an attempt ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub(crate) now: Instant,
    pub(crate) deadline: Option<Instant>,
    pub(crate) repeat: Repeat,
    pub(crate) is_replayable: bool,
    pub(crate) others_in_flight: bool,
    /// Any failover service below can be told which endpoint has seen the idempotency key.
    pub(crate) can_tie_key: bool,
    /// This attempt's result has paused a scope that covers the call.
    pub(crate) has_paused: bool,
    /// When the pauses on the call's scopes end. An error if it is aborted or stopped.
    pub(crate) held_until: Result<Option<Instant>, ErrorKind>,
    /// A random number from 0 to 1.
    pub(crate) roll: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// The call ends with this attempt's result. A success needs no reason.
    Finish(Option<GaveUp>),
    /// Another attempt in flight may yet do better.
    AwaitOthers,
    Retry(Retry),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Retry {
    pub(crate) at: Instant,
    pub(crate) destination: Destination,
    /// From now on the call must stay at the endpoint that has seen its key.
    pub(crate) ties_key: bool,
    /// Some of the wait is a server's doing.
    pub(crate) is_hinted: bool,
    /// It costs no token.
    pub(crate) is_free: bool,
    /// It uses up one of the call's retries.
    pub(crate) is_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// Wherever it would have gone as a new call.
    Any,
    /// An endpoint that the call has not tried.
    Untried,
    /// The endpoint whose pause or hint ends first. The call queues for it.
    After(OwnedOrigin),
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

/// `history` is that of the attempts before this one.
pub(crate) fn decide(
    evidence: &Evidence,
    history: &History,
    policy: &dyn Policy,
    situation: &Situation,
) -> Decision {
    let why = match wanted(evidence, history, policy, situation) {
        Ok(()) if situation.others_in_flight => return Decision::AwaitOthers,
        Ok(()) => match plan(evidence, history, policy, situation) {
            Ok(retry) => return Decision::Retry(retry),
            Err(why) => {
                return Decision::Finish(Some(if evidence.is_rejection() { GaveUp::Rejected } else { why }));
            }
        },
        Err(why) => why,
    };
    if situation.others_in_flight && evidence.asked.is_none() && !policy.ends_race(evidence) {
        return Decision::AwaitOthers;
    }
    Decision::Finish(evidence.given_up_below().or((!evidence.succeeded()).then_some(why)))
}

/// Whether the endpoint would not take the attempt, and another might.
fn can_go_elsewhere(evidence: &Evidence) -> bool {
    let is_unavailable = evidence.is_rejection() || evidence.error == Some(ErrorKind::Unready);
    is_unavailable && evidence.routed.as_ref().is_some_and(|routed| routed.alternative != Alternative::None)
}

/// Could another attempt help?
fn wanted(
    evidence: &Evidence,
    history: &History,
    policy: &dyn Policy,
    situation: &Situation,
) -> Result<(), GaveUp> {
    let was_untried = evidence.below.is_none_or(|below| below.attempts == 0);
    match (evidence.asked, evidence.given_up_below()) {
        (_, below) if can_go_elsewhere(evidence) && (was_untried || below.is_none()) => return Ok(()),
        // What a retry layer below gave up on stays so, or the two would multiply each other's attempts.
        (_, Some(why)) | (Some(Asked::Finish(why)), _) => return Err(why),
        (Some(_), _) => return Ok(()),
        (None, None) => {}
    }
    let may_be_running = history.is_ambiguous
        || evidence.is_doubtful_below() && evidence.verdict.doubted
        || situation.others_in_flight;
    match (policy.advice(evidence), evidence.error) {
        (Advice::Retry | Advice::Authorised, _) => Ok(()),
        (Advice::RetryIfAmbiguous, _) if may_be_running => Ok(()),
        (Advice::Refused, _) => Err(GaveUp::ServerRefused),
        // An open breaker fails a new call at once. For one that is already retrying, it is one more delay.
        (_, Some(ErrorKind::CircuitOpen)) if history.retries > 0 && refused_for(evidence).is_some() => Ok(()),
        (_, Some(ErrorKind::Paused)) if evidence.routed.is_some() => Ok(()),
        _ if evidence.is_rejection() => Err(GaveUp::Rejected),
        _ => Err(GaveUp::NotRetryable),
    }
}

/// How long the layer that refused the attempt will go on refusing.
fn refused_for(evidence: &Evidence) -> Option<Duration> {
    evidence.below.filter(|_| evidence.is_rejection())?.retry_after
}

/// Is it safe and allowed? If so, when does it go, and where?
fn plan(
    evidence: &Evidence,
    history: &History,
    policy: &dyn Policy,
    situation: &Situation,
) -> Result<Retry, GaveUp> {
    let (verdict, settings, now) = (&evidence.verdict, policy.settings(), situation.now);
    let was_throttled = settings.resend_rate_limited
        && policy.is_rate_limit(evidence)
        && verdict.delivery == Delivery::Failed;
    let safe = match verdict.delivery {
        Delivery::NotProcessed => Some(Safe::Anywhere),
        _ => safe_to_repeat(situation.repeat, was_throttled || policy.advice(evidence) == Advice::Authorised),
    };
    let ties_key = safe.ok_or(GaveUp::NotRepeatable)? == Safe::ByKey;
    let routed = evidence.routed.as_ref();
    let may_move = routed.filter(|routed| routed.shared_keys || !(ties_key || history.is_key_tied));
    if ties_key && may_move.is_none() && !situation.can_tie_key {
        return Err(GaveUp::NotRepeatable);
    }
    // Waiting for a paused endpoint is no more a retry than waiting for any other pause is.
    let is_counted = evidence.error != Some(ErrorKind::Paused) || history.met_paused_endpoints;
    if history.was_refused && evidence.asked.is_none() {
        return Err(GaveUp::ServerRefused);
    }
    if is_counted {
        policy.allows_retry(evidence, history)?;
    }
    situation.is_replayable.ok_or(GaveUp::NotReplayable)?;
    let held_until = situation.held_until.map_err(|_| GaveUp::Rejected)?;

    // Where: an untried endpoint, or else whichever is free first.
    let hint = settings.usable(verdict.hint);
    let told = after(now, hint.unwrap_or_default());
    let general = history.not_before.unwrap_or(now).max(if evidence.hint_is_general() { told } else { now });
    let alternative = may_move.map_or(Alternative::None, |routed| routed.alternative);
    let moves = alternative != Alternative::None
        && general == now
        && !(verdict.rate_limited && evidence.hint_is_general())
        && matches!(evidence.asked, None | Some(Asked::Retry(None)))
        && !policy.sets_pace(evidence, history);
    if can_go_elsewhere(evidence) && !moves {
        return Err(GaveUp::Rejected);
    }
    let patience = settings.max_hint.saturating_sub(if situation.deadline.is_none() {
        history.waited
    } else {
        Duration::ZERO
    });
    let can_wait = |free_at: Instant| {
        free_at - now <= patience && situation.deadline.is_none_or(|deadline| free_at < deadline)
    };
    let other = may_move.and_then(|routed| routed.soonest_other.clone());
    // The last retry is saved for an endpoint that only asked for time, over one that has just failed.
    let is_last = policy
        .allows_retry(
            evidence,
            &History { retries: history.retries + 1, launched: history.launched + 1, ..*history },
        )
        .is_err();
    let prefers_other =
        is_last && hint.is_none() && other.as_ref().is_some_and(|(_, free_at)| can_wait(*free_at));
    let same = routed.and_then(|routed| Some((routed.endpoint.clone()?, told))).filter(|_| !prefers_other);
    let soonest = other
        .into_iter()
        .chain(same)
        .min_by_key(|(_, free_at)| *free_at)
        .filter(|(_, free_at)| !moves && *free_at > now);

    // When: no earlier than any server asked, and before the deadline.
    let owed = soonest.as_ref().map_or(general, |(_, free_at)| general.max(*free_at)) - now;
    (owed <= patience).ok_or(GaveUp::HintTooLong)?;
    let own = match evidence.asked {
        _ if moves || !is_counted => Duration::ZERO,
        Some(Asked::Backoff(_)) if situation.has_paused => Duration::ZERO,
        Some(Asked::Retry(Some(delay)) | Asked::Backoff(delay)) => delay,
        _ if hint > Some(Duration::ZERO) && !owed.is_zero() => Duration::ZERO,
        _ => policy.backoff(evidence, history, situation.roll),
    };
    let earliest =
        after(now, own.max(owed).max(refused_for(evidence).filter(|_| !moves).unwrap_or_default()));
    if situation.deadline.is_some_and(|deadline| held_until.unwrap_or(now).max(earliest) >= deadline) {
        return Err(GaveUp::Deadline);
    }
    // A pause has jitter of its own.
    let jittered = after(now, if situation.has_paused { owed } else { policy.spread(owed, situation.roll) });
    let at = Some(jittered)
        .filter(|at| situation.deadline.is_none_or(|deadline| *at < deadline))
        .map_or(earliest, |at| at.max(earliest));

    let is_free = situation.has_paused
        || matches!(evidence.asked, Some(Asked::Backoff(_)))
        || moves && (alternative == Alternative::Healthy || verdict.rate_limited)
        || evidence.error == Some(ErrorKind::Paused)
        || !policy.uses_budget(evidence, history);
    let destination = match soonest {
        _ if moves => Destination::Untried,
        Some((endpoint, _)) => Destination::After(endpoint),
        None => other_in_release(evidence).map_or(Destination::Any, Destination::After),
    };
    Ok(Retry { at, destination, ties_key, is_hinted: !owed.is_zero(), is_free, is_counted })
}

/// The endpoint to queue for after a refusal, when its pause is over and its waiters are being let through.
fn other_in_release(evidence: &Evidence) -> Option<OwnedOrigin> {
    let routed = evidence.routed.as_ref().filter(|_| evidence.error == Some(ErrorKind::Paused))?;
    routed.soonest_other.as_ref().map(|(endpoint, _)| endpoint.clone())
}
