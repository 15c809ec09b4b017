//! Taking in an attempt's result: gathering the evidence, having it decided, and acting on that.

use std::time::Duration;

use steadfast_core::kit::{Instant, after};
use steadfast_core::protocol::{Advice, Classify, Delivery, Health, Resend, Saved, TriedEndpoints, Verdict};
use steadfast_core::{BoxError, Error, ErrorKind, EventKind, GaveUp, OwnedOrigin};
use tower::Service;

use super::Call;
use super::attempt::{Attempt, Terms};
use super::next::Next;
use crate::decide::{Decision, Retry, Situation, decide};
use crate::evidence::Evidence;
use crate::guard::Guard;

/// How long a response that was not wanted is read for.
const DRAIN_TIME: Duration = Duration::from_millis(100);

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// Takes in the `result` of the attempt at `index`. If that ends the call, it is made the call's
    /// result, and this gives `true`.
    #[inline]
    pub(super) fn on_result(&mut self, index: usize, result: &mut Result<P::Held, Error>) -> bool {
        let attempt = &mut self.in_flight[index];
        let went_at_once = attempt.terms.is_none();
        if let Some(guarded) = attempt.guarded.take() {
            self.guard.finish(guarded, self.facts, result, &self.context);
        }
        // Nearly every call ends here, with nothing to decide and nothing to report.
        if let Ok(held) = result
            && let Some(verdict) = self.plain_success(held).filter(|_| went_at_once)
        {
            self.account.emit_attempt(1, &verdict, None);
            self.account.earn();
            self.account.close();
            return true;
        }
        self.evaluate(index, result)
    }

    /// The verdict on `held`, if it is a plain success that no classifier, hedge, throttle or layer below has
    /// any part in. A gRPC head whose status is still to come counts, since it leaves nothing to decide.
    #[inline]
    fn plain_success(&self, held: &P::Held) -> Option<Verdict> {
        let verdict = P::verdict(self.facts, held);
        let is_alone = self.raced_since.is_none() && self.account.saved.throttle().is_none();
        let is_plain = verdict.delivery == Delivery::Succeeded
            && !verdict.diverted
            && verdict.health == Health::Success
            && verdict.hint.is_none();
        (is_alone && is_plain && !self.protocol.has_classifier() && P::report(held).is_none())
            .then_some(verdict)
    }

    /// Gathers the evidence on any other result, settles up for its attempt, and has the next step decided.
    #[cold]
    fn evaluate(&mut self, index: usize, result: &mut Result<P::Held, Error>) -> bool {
        self.hear_from_below();
        let Attempt { number, terms, .. } = self.in_flight.remove(index);
        let Terms { passes, is_paid, .. } = terms.map(|terms| *terms).unwrap_or_default();
        let (evidence, outcome) = Evidence::gather((&self.protocol, self.facts), result);
        let mut has_paused =
            outcome.is_some_and(|outcome| self.account.carry_out(&outcome, result.as_ref().err()));
        if !evidence.is_rejection() {
            self.account.emit_attempt(number, &evidence.verdict, evidence.error);
        }
        // The pause comes first, so that the turns given back below release nobody into it.
        has_paused = has_paused
            || evidence.verdict.hint.is_some_and(|hint| self.pause_for_rate_limit(hint, &evidence));
        self.account.settle(&evidence, passes, is_paid);
        if self.account.saved.throttle().is_some() {
            self.count_toward_throttling(&evidence, result);
        }
        let ending = match evidence.succeeded() && evidence.asked.is_none() {
            true => Some(evidence.given_up_below()),
            false => self.go_on(&evidence, has_paused),
        };
        self.history.record(&evidence);
        ending.map(|gave_up| self.finish(result, &evidence, gave_up)).is_some()
    }

    /// Schedules whatever comes after an attempt that was not simply a success. If nothing does, says why.
    #[cold]
    fn go_on(&mut self, evidence: &Evidence, has_paused: bool) -> Option<Option<GaveUp>> {
        let now = Instant::now();
        let situation = self.situation(evidence, has_paused, now);
        let (decision, is_transparent) = self.with_policy(|policy| {
            (
                decide(evidence, &self.history, policy, &situation),
                policy.is_transparent(evidence, &self.history),
            )
        });
        self.history.transparent += u32::from(is_transparent);
        self.remember_hint(evidence, now);
        match decision {
            Decision::Finish(why) => return Some(why),
            Decision::AwaitOthers => self.reschedule_hedge(evidence, now),
            Decision::Retry(retry) => {
                let may_go = is_transparent || self.account.is_unthrottled();
                if !(may_go && (retry.is_free || self.account.pay_for_retry(now))) {
                    return Some(Some(if evidence.is_rejection() {
                        GaveUp::Rejected
                    } else {
                        GaveUp::Budget
                    }));
                }
                if !is_transparent {
                    self.history.backoffs =
                        if evidence.verdict.hint.is_some() { 0 } else { self.history.backoffs + 1 };
                }
                self.history.met_paused_endpoints |= evidence.error == Some(ErrorKind::Paused);
                self.schedule_retry(retry, &situation);
            }
        }
        None
    }

    /// Keeps what is still of use in a result that did not end the call.
    #[cold]
    pub(super) fn discard(&mut self, result: Result<P::Held, Error>) {
        match result {
            Ok(held) => self.draining = Some(Box::new((held, Instant::now() + DRAIN_TIME))),
            Err(error) if error.kind().is_rejection() => _ = self.last_error.get_or_insert(error),
            Err(error) => self.last_error = Some(error),
        }
    }

    #[cold]
    fn count_toward_throttling(&self, evidence: &Evidence, result: &mut Result<P::Held, Error>) {
        let (is_transparent, advice) = self
            .with_policy(|policy| (policy.is_transparent(evidence, &self.history), policy.advice(evidence)));
        match (self.account.throttling(self.plan()).filter(|_| !is_transparent), result) {
            (Some(throttling), Ok(held)) if evidence.verdict.provisional => {
                P::watch(held, Box::new(throttling))
            }
            (Some(throttling), _) => throttling.count(&evidence.verdict, advice),
            (None, _) => {}
        }
    }

    /// A rate limit with a hint holds other calls too, whether or not this one goes again.
    #[cold]
    fn pause_for_rate_limit(&self, hint: Duration, evidence: &Evidence) -> bool {
        let settings = self.account.settings();
        let Some(hint) = settings.usable(Some(hint)).filter(|hint| !hint.is_zero()) else { return false };
        let pauses =
            settings.pause_on_rate_limit && self.with_policy(|policy| policy.is_rate_limit(evidence));
        if pauses {
            let routed = evidence.routed.as_ref().filter(|_| !evidence.hint_is_general());
            self.account.pause_for_rate_limit(hint, routed.and_then(|routed| routed.endpoint.as_ref()));
        }
        pauses
    }

    fn situation(&mut self, evidence: &Evidence, has_paused: bool, now: Instant) -> Situation {
        // A failover service that was told nothing began a record of its own.
        let theirs = evidence.routed.as_ref().map(|routed| &routed.tried);
        self.tried = self.tried.take().or_else(|| theirs.cloned());
        if evidence.error == Some(ErrorKind::Timeout) {
            // A layer below may have been told to wait, and been cut short before it could say so. Unless our
            // record says which endpoint that wait is for, it holds everywhere.
            let is_placed =
                |until: &Instant| self.tried.as_ref().is_some_and(|tried| tried.has_wait_until(*until));
            let unplaced = self.history.hinted_below.filter(|until| !is_placed(until));
            let general = self.tried.as_ref().and_then(TriedEndpoints::not_before);
            self.history.not_before = self.history.not_before.max(general).max(unplaced);
        }
        Situation {
            now,
            deadline: self.context.due().map(|deadline| deadline.at),
            repeat: self.repeat(),
            is_replayable: self.account.saved.is_replayable(),
            others_in_flight: !self.in_flight.is_empty(),
            can_tie_key: theirs.zip(self.tried.as_ref()).is_none_or(|(theirs, ours)| ours.is(theirs)),
            has_paused,
            held_until: self.account.held_until(now),
            roll: self.account.shared.rng.roll(),
        }
    }

    /// Notes who asked the call to stay away.
    fn remember_hint(&mut self, evidence: &Evidence, now: Instant) {
        let routed = evidence.routed.as_deref().filter(|_| !evidence.hint_is_general());
        let endpoint = routed.and_then(|routed| routed.endpoint.as_ref());
        let until = self.share_hint(evidence.verdict.hint, endpoint, now);
        self.history.not_before = self.history.not_before.max(until.filter(|_| endpoint.is_none()));
    }

    /// Puts a hint from `endpoint` where every layer that resends the call can see it, and gives its end.
    pub(super) fn share_hint(
        &self,
        hint: Option<Duration>,
        endpoint: Option<&OwnedOrigin>,
        now: Instant,
    ) -> Option<Instant> {
        let until = after(now, self.account.settings().usable(hint)?);
        self.tried.iter().for_each(|tried| tried.stay_away(endpoint, until));
        self.context.pass_up_hint(until);
        Some(until)
    }

    fn schedule_retry(&mut self, retry: Retry, situation: &Situation) {
        self.account.has_unspent_token = !retry.is_free;
        self.account.saved.supersede();
        self.release_service();
        if retry.ties_key {
            self.tie_key();
        }
        if retry.is_counted {
            self.history.retries += 1;
            let at = situation.held_until.ok().flatten().map_or(retry.at, |held| held.max(retry.at));
            self.account.emit(EventKind::retry(self.history.retries, at - situation.now));
        }
        self.next = Some(Box::new(Next::retry(retry, situation)));
    }

    /// Keeps the rest of the call at the endpoint that has seen its idempotency key.
    pub(super) fn tie_key(&mut self) {
        self.history.is_key_tied = true;
        self.tried.get_or_insert_default().tie_key();
    }

    /// An attempt failed while others are in flight.
    fn reschedule_hedge(&mut self, evidence: &Evidence, now: Instant) {
        let advice = self.with_policy(|policy| policy.advice(evidence));
        let was_untried = evidence.below.is_none_or(|below| below.attempts == 0) && evidence.routed.is_some();
        if advice == Advice::Refused || evidence.given_up_below().is_some() && !was_untried {
            self.next = None;
        }
        // Under a gRPC policy, a failure that is not fatal brings the next hedge forward.
        let is_brought_forward = self.plan().is_some() && advice == Advice::Authorised;
        if let Some(next) = &mut self.next {
            next.at =
                if is_brought_forward { now } else { next.at }.max(self.history.not_before.unwrap_or(now));
        }
        // A hedge that is put off must not keep what it had reserved.
        if self.next.as_ref().is_none_or(|next| next.at > now) {
            self.release_service();
        }
    }
}
