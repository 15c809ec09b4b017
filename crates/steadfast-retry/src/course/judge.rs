//! Reading a leg's result, acting on its outcome, and ending the call.

use std::future::Future;
use std::sync::Arc;

use steadfast_core::kit::{Itinerary, Key, Moment, Span};
use steadfast_core::protocol::{Advice, Delivery, Facts, Health, Plan, Saved, Throttle, Verdict, Watcher};
use steadfast_core::{BoxError, Error, EventKind, GaveUp, Outcome, Report, Scope};
use tower::Service;

use super::decide::Wish;
use super::{Course, Drives, Leg};
use crate::call::Call;
use crate::shared::State;

/// gRPC's throttling counts a call by its final status, which may be in the trailers.
struct Throttling {
    state: Arc<State>,
    key: Key,
    throttle: Throttle,
    plan: Option<Plan>,
}

impl Throttling {
    fn count(&self, verdict: &Verdict) {
        let listed = self.plan.is_some_and(|plan| plan.lists(verdict.code));
        if verdict.delivery == Delivery::Succeeded {
            self.state.throttles.reward(self.throttle, || self.key);
        } else if listed || matches!(verdict.advice, Advice::Authorised | Advice::Refused) {
            self.state.throttles.penalise(self.throttle, self.key);
        }
    }
}

impl Watcher for Throttling {
    fn end(self: Box<Self>, verdict: Verdict) {
        self.count(&verdict);
    }
}

/// Puts a classifier's `error` in place of the result. Only the attempt itself can prove that the
/// request did not run, so the gate goes on seeing that.
fn replace<H>(result: &mut Result<H, Error>, verdict: &mut Verdict, error: Error) {
    let said = error.verdict();
    if said.delivery == Delivery::Ambiguous && verdict.delivery != Delivery::NotProcessed {
        verdict.delivery = Delivery::Ambiguous;
    } else if verdict.delivery == Delivery::Succeeded {
        verdict.delivery = Delivery::Failed;
    }
    verdict.hint = verdict.hint.max(said.hint);
    verdict.rate_limited |= said.rate_limited;
    (verdict.health, verdict.provisional) = (said.health, false);
    let delivery = verdict.delivery;
    *result = Err(error.revised(|said| said.delivery = delivery));
}

impl<F: Future<Output = Result<Res, E>>, Res, E: Into<BoxError>, H, Req> Course<F, H, Req> {
    /// Takes in a leg's result. Gives the call's result if that ends it.
    pub(super) fn land<S, P>(
        &mut self,
        leg: Leg<F, H>,
        mut result: Result<H, Error>,
        call: &mut Call<S, P, Req>,
    ) -> Option<Result<P::Output, Error>>
    where
        S: Service<Req, Future = F, Response = Res, Error = E> + Clone,
        P: Drives<S, Req, Held = H>,
    {
        let (mut verdict, below) = match &result {
            Ok(held) => (P::verdict(call.facts, held), P::report(held)),
            Err(error) => (error.verdict(), Some(error.report())),
        };
        self.tally.attempts += below.map_or(1, |below| below.attempts);
        self.tally.ambiguous |= below.is_some_and(|below| below.ambiguous) && verdict.provisional;
        if verdict.delivery != Delivery::Succeeded {
            if below.is_some_and(|below| below.ambiguous) {
                verdict.doubt();
            }
            call.saved.review(result.as_ref().map(P::evidence), &mut verdict);
        }
        let error_kind = result.as_ref().err().map(Error::kind);
        let rejected = error_kind.is_some_and(|kind| kind.is_rejection());
        let ruling = if rejected { Default::default() } else { call.protocol.rule(result.as_ref()) };
        if ruling.not_processed {
            verdict.delivery = Delivery::NotProcessed;
        }
        let chose_scope = matches!(ruling.outcome, Some(Outcome::Backoff { .. }));
        let mut wish = self.act_on(ruling.outcome, &mut result, &mut verdict, call);
        if verdict.delivery == Delivery::Succeeded && wish.is_ok() {
            // It ran, and the classifier wants more: if no later attempt succeeds, that must be told.
            self.tally.ambiguous = true;
        }
        if !rejected {
            call.emit_attempt(leg.number, &verdict, error_kind);
        }
        let paused = !chose_scope && self.pause_for_rate_limit(&verdict, call);
        if verdict.health == Health::Success {
            call.earn();
            leg.passes.into_iter().for_each(|pass| pass.succeeded());
        } else if verdict.rate_limited {
            leg.passes.into_iter().for_each(|pass| pass.throttled());
        }
        let transparent = verdict.delivery == Delivery::NotProcessed && self.is_transparent(&verdict, call);
        self.tally.transparent += u32::from(transparent);
        if let Some(throttle) = call.saved.throttle().filter(|_| !transparent) {
            let (state, plan) = (call.shared().state.clone(), call.plan());
            let throttling = Throttling { state, key: call.key(), throttle, plan };
            match &mut result {
                Ok(held) if verdict.provisional => P::watch(held, Box::new(throttling)),
                _ => throttling.count(&verdict),
            }
        }
        // Stacked retry layers would multiply each other's attempts.
        if let Some(why) = below.and_then(|below| below.gave_up).filter(|why| *why != GaveUp::NotRetryable) {
            (wish, self.next) = (Err(Some(why)), None);
        }
        let was_ambiguous = self.tally.ambiguous || self.is_in_flight();
        self.tally.ambiguous |= verdict.delivery == Delivery::Ambiguous;
        if verdict.advice == Advice::RetryIfAmbiguous && !was_ambiguous && matches!(wish, Ok(Wish::Default)) {
            wish = Err(Some(GaveUp::NotRetryable));
        }

        let gave_up = if self.is_in_flight() {
            // An answer is final. A failure is not while another leg may yet do better, unless a plan says so.
            let answered = verdict.health == Health::Success || result.is_ok() && call.planned;
            if wish.is_err() && answered {
                wish.err().flatten()
            } else {
                self.lose_leg(&verdict, call);
                self.discard(result, Moment::now());
                return None;
            }
        } else {
            match wish.and_then(|wish| self.decide(wish, &verdict, transparent, paused, call).map_err(Some)) {
                Ok(now) => {
                    self.discard(result, now);
                    return None;
                }
                Err(why) => why,
            }
        };
        self.note_latency(&verdict, call);
        // A later attempt that lost to an earlier one was never given a fair chance.
        let later = self.legs.iter().position(|other| other.number > leg.number).unwrap_or(self.legs.len());
        self.tally.attempts += self.legs.len() as u32;
        self.tally.ambiguous |= self.is_in_flight();
        Itinerary::drop_excused(self.legs.split_off(later));
        Some(self.finish(result, &verdict, gave_up, below, call))
    }

    /// Carries out a classifier's outcome, or else the verdict's advice. Gives what is wished of the
    /// next attempt, or why there is none.
    fn act_on<S, P>(
        &mut self,
        outcome: Option<Outcome>,
        result: &mut Result<H, Error>,
        verdict: &mut Verdict,
        call: &Call<S, P, Req>,
    ) -> Result<Wish, Option<GaveUp>>
    where
        S: Service<Req, Future = F, Response = Res, Error = E> + Clone,
        P: Drives<S, Req, Held = H>,
    {
        let scopes = &call.shared().scopes;
        let why = match outcome {
            None => match verdict.advice {
                Advice::Retry | Advice::RetryIfAmbiguous | Advice::Authorised => return Ok(Wish::Default),
                Advice::Refused => GaveUp::ServerRefused,
                _ if result.as_ref().is_err_and(|error| error.kind().is_rejection()) => GaveUp::Rejected,
                _ => GaveUp::NotRetryable,
            },
            Some(Outcome::Continue) => GaveUp::NotRetryable,
            Some(Outcome::Retry { after }) => return Ok(Wish::Asked(after.map(Span::new))),
            Some(Outcome::Backoff { scope, duration }) => {
                let scope = call.resolve(scope);
                scopes.pause(&scope, None, duration.into());
                call.emit(EventKind::pause(&scope, duration));
                return Ok(Wish::AfterPause { span: duration.into(), held: call.address().is_in(&scope) });
            }
            Some(Outcome::Abort(scope)) => {
                let scope = call.resolve(scope);
                scopes.abort(&scope);
                call.emit(EventKind::Abort(&scope));
                GaveUp::Rejected
            }
            Some(Outcome::Fail(error)) => {
                let retryable = error.is_retryable();
                replace(result, verdict, error);
                if retryable {
                    return Ok(Wish::Asked(None));
                }
                GaveUp::NotRetryable
            }
            Some(stop @ (Outcome::Stop | Outcome::Fatal(_))) => {
                if let Outcome::Fatal(error) = stop {
                    replace(result, verdict, error);
                    scopes.fail(result.as_ref().err());
                }
                if scopes.stop() {
                    call.emit(EventKind::Stop);
                }
                GaveUp::Rejected
            }
        };
        Err((verdict.delivery != Delivery::Succeeded).then_some(why))
    }

    /// A rate limit with a hint holds other calls too, whether or not this one goes again.
    fn pause_for_rate_limit<S, P>(&self, verdict: &Verdict, call: &Call<S, P, Req>) -> bool
    where
        S: Service<Req> + Clone,
        P: Drives<S, Req>,
    {
        let settings = call.settings();
        let hint = settings.usable_hint(verdict).filter(|hint| *hint > Span::ZERO);
        let Some(hint) = hint.filter(|_| verdict.rate_limited && settings.pause_on_rate_limit) else {
            return false;
        };
        let (scope, span) = (call.resolve(Scope::Own), hint.min(settings.max_hint));
        call.shared().scopes.pause(&scope, Some(Key::of(call.saved.path())), span);
        call.emit(EventKind::pause(&scope, span.duration()));
        true
    }

    /// Ends the call with an error of our own, raised while legs were in flight or between them.
    pub(crate) fn cut_short<S, P>(&mut self, error: Error, call: &Call<S, P, Req>) -> Result<P::Output, Error>
    where
        S: Service<Req, Future = F, Response = Res, Error = E> + Clone,
        P: Drives<S, Req, Held = H>,
    {
        let verdict = error.verdict();
        self.legs.iter().for_each(|leg| call.emit_attempt(leg.number, &verdict, Some(error.kind())));
        self.tally.attempts += self.legs.len() as u32;
        self.tally.ambiguous |= self.is_in_flight();
        let why = match error.report().gave_up {
            Some(why) => why,
            None if verdict.out_of_time => GaveUp::Deadline,
            None if error.kind().is_rejection() => {
                call.emit(EventKind::Rejected(error.kind()));
                GaveUp::Rejected
            }
            None => GaveUp::NotRetryable,
        };
        self.finish(Err(error), &verdict, Some(why), None, call)
    }

    fn finish<S, P>(
        &mut self,
        result: Result<H, Error>,
        verdict: &Verdict,
        gave_up: Option<GaveUp>,
        below: Option<Report>,
        call: &Call<S, P, Req>,
    ) -> Result<P::Output, Error>
    where
        S: Service<Req, Future = F, Response = Res, Error = E> + Clone,
        P: Drives<S, Req, Held = H>,
    {
        let succeeded = verdict.delivery == Delivery::Succeeded;
        let mut report = Report::of(verdict);
        report.attempts = self.tally.attempts;
        report.ambiguous = self.tally.ambiguous && (!succeeded || verdict.provisional);
        report.retry_after = result.as_ref().err().and_then(Error::retry_after).or(report.retry_after);
        report.gave_up = gave_up;
        report.unsafe_method =
            call.saved.method().filter(|method| matches!(*method, "POST" | "PATCH" | "CONNECT"));
        if call.shared().hedge_only && !call.planned {
            report.gave_up = below.and_then(|below| below.gave_up);
        } else if gave_up.is_some() {
            call.emit(EventKind::GaveUp(report));
        }
        match result {
            Ok(mut held) => {
                if !succeeded || gave_up.is_some() || report.attempts > 1 {
                    P::attach(call.facts, &mut held, report);
                }
                Ok(P::release(held))
            }
            Err(mut error) => {
                *error.report_mut() = report;
                self.last_error.iter().for_each(|earlier| error.inherit_cause(earlier));
                Err(call.facts.present(error))
            }
        }
    }
}
