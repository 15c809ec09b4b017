//! Reading a leg's result, and carrying out the classifier's outcome.

use steadfast_core::kit::{Alternative, Moment, Span};
use steadfast_core::protocol::{Advice, Delivery, Health, Plan, Saved, Verdict};
use steadfast_core::{Error, ErrorKind, EventKind, GaveUp, Outcome, Report};

use super::decide::Wish;
use super::{Course, Drives, Inner, Leg};
use crate::call::Call;

/// A leg's result, and what has been made of it.
pub(super) struct Landing<H> {
    pub(super) result: Result<H, Error>,
    pub(super) verdict: Verdict,
    /// The report of a layer below.
    pub(super) below: Option<Report>,
    /// It paused a scope.
    pub(super) paused: bool,
    /// It did not run, and gRPC's policies do not count it.
    pub(super) transparent: bool,
}

/// What is wished of the next attempt, or why there is none. A success needs no reason.
type Sequel = Result<Wish, Option<GaveUp>>;

impl<H> Landing<H> {
    pub(super) fn new(result: Result<H, Error>, verdict: Verdict, below: Option<Report>) -> Self {
        Self { result, verdict, below, paused: false, transparent: false }
    }

    fn error_kind(&self) -> Option<ErrorKind> {
        self.result.as_ref().err().map(Error::kind)
    }

    /// Whether a layer of ours refused to make the attempt.
    fn is_rejection(&self) -> bool {
        self.error_kind().is_some_and(ErrorKind::is_rejection)
    }

    fn ends(&self, why: GaveUp) -> Sequel {
        Err((self.verdict.delivery != Delivery::Succeeded).then_some(why))
    }

    /// Puts a classifier's `error` in place of the result. Only the attempt itself can prove that the
    /// request did not run, so the gate goes on seeing that.
    fn replace(&mut self, error: Error) {
        let (verdict, said) = (&mut self.verdict, error.verdict());
        if said.delivery == Delivery::Ambiguous && verdict.delivery != Delivery::NotProcessed {
            verdict.delivery = Delivery::Ambiguous;
        } else if verdict.delivery == Delivery::Succeeded {
            verdict.delivery = Delivery::Failed;
        }
        verdict.hint = verdict.hint.max(said.hint);
        verdict.rate_limited |= said.rate_limited;
        (verdict.health, verdict.provisional) = (said.health, false);
        self.result = Err(error.revised(|said| said.delivery = verdict.delivery));
    }
}

/// Keeps what is said of the last attempt from being taken for the whole call, after an earlier one
/// reached the server. Even a definite failure may have done work there.
pub(super) fn recall_earlier_attempt(verdict: &mut Verdict) {
    verdict.doubted = true;
    if verdict.delivery == Delivery::NotProcessed {
        verdict.delivery = Delivery::Failed;
    }
}

/// An answer is final. A failure is not while another leg may yet do better, unless a plan makes it
/// fatal, as it does every result that reached the server and whose code it does not list.
fn ends_race(verdict: &Verdict, plan: Option<Plan>) -> bool {
    match (plan, verdict.delivery) {
        (None, _) => verdict.health == Health::Success,
        (Some(_), Delivery::Succeeded) => true,
        (Some(_), Delivery::NotProcessed) => false,
        (Some(plan), _) => !plan.lists(verdict.code),
    }
}

impl<S: Inner<Req>, P: Drives<S, Req>, Req> Course<S, P, Req> {
    /// Takes in a leg's result. Gives the call's result if that ends it.
    pub(super) fn land(
        &mut self,
        leg: Leg<S::Future, P::Held>,
        result: Result<P::Held, Error>,
        call: &mut Call<S, P, Req>,
    ) -> Option<Result<P::Output, Error>> {
        let mut landing = self.read(result, call);
        let (error_kind, rejected) = (landing.error_kind(), landing.is_rejection());
        let outcome = if rejected { None } else { Self::consult(&mut landing, call) };
        let ruled = outcome.is_some();
        let sequel = match outcome {
            Some(outcome) => Self::carry_out(outcome, &mut landing, call),
            None => self.follow_advice(&landing, call),
        };
        let sequel = self.defer_to_below(sequel, &landing);
        if !rejected {
            call.emit_attempt(leg.number, &landing.verdict, error_kind);
        }
        self.account(&mut landing, leg.passes, call);
        self.tally.ambiguous |= match landing.verdict.delivery {
            // It ran, and the classifier wants more: if no later attempt succeeds, that must be told.
            Delivery::Succeeded => sequel.is_ok(),
            delivery => delivery == Delivery::Ambiguous,
        };
        self.tally.reached |= landing.verdict.delivery != Delivery::NotProcessed;

        let answered = ruled || ends_race(&landing.verdict, call.plan());
        let goes_on = match sequel {
            Err(why) if answered || !self.is_in_flight() => Err(why),
            Ok(wish) if !self.is_in_flight() => self.decide(wish, &landing, call).map_err(Some),
            _ => {
                let now = Moment::now();
                self.lose_leg(&landing.verdict, call, now);
                Ok(now)
            }
        };
        match goes_on {
            Ok(now) => {
                self.discard(landing.result, now);
                None
            }
            Err(gave_up) => {
                self.note_latency(&landing.verdict, call);
                self.drop_losers(leg.number, call);
                Some(self.finish(landing, gave_up, call))
            }
        }
    }

    /// What the result proves, in the light of the request and of any layer below.
    fn read(&mut self, result: Result<P::Held, Error>, call: &Call<S, P, Req>) -> Landing<P::Held> {
        let (verdict, below) = match &result {
            Ok(held) => (P::verdict(call.facts, held), P::report(held)),
            Err(error) => (error.verdict(), Some(error.report())),
        };
        let mut landing = Landing::new(result, verdict, below);
        let doubtful = below.is_some_and(|below| below.ambiguous);
        self.tally.attempts += below.map_or(1, |below| below.attempts);
        self.tally.ambiguous |= doubtful && !verdict.settles();
        if !landing.is_rejection() {
            // A hedge layer below may have been told to wait by an attempt other than this one.
            let told = below.and_then(|below| below.retry_after).filter(|wait| !wait.is_zero());
            landing.verdict.hint = verdict.hint.max(told.map(Span::new));
        }
        if verdict.delivery == Delivery::Succeeded {
            return landing;
        }
        // An ambiguous report of one attempt says nothing that this verdict does not.
        let several = below.is_some_and(|below| below.attempts > 1);
        if doubtful && (several || verdict.delivery != Delivery::Ambiguous) {
            landing.verdict.doubt();
        }
        if several && landing.result.is_ok() {
            // Unlike an error, a response can't say whether the attempts before it were processed.
            recall_earlier_attempt(&mut landing.verdict);
        }
        call.saved.review(landing.result.as_ref().map(P::evidence), &mut landing.verdict);
        landing
    }

    /// Asks the classifier. It speaks of this result alone, so it can't vouch for earlier requests.
    fn consult(landing: &mut Landing<P::Held>, call: &Call<S, P, Req>) -> Option<Outcome> {
        let ruling = call.protocol.rule(landing.result.as_ref());
        if let (Ok(held), Delivery::Succeeded) = (&landing.result, landing.verdict.delivery)
            && !matches!(ruling.outcome, None | Some(Outcome::Continue))
        {
            landing.verdict.hint = landing.verdict.hint.max(P::hint(held));
        }
        if ruling.not_processed && !landing.verdict.doubted {
            landing.verdict.delivery = Delivery::NotProcessed;
        }
        ruling.outcome
    }

    /// The built-in rules.
    fn follow_advice(&self, landing: &Landing<P::Held>, call: &Call<S, P, Req>) -> Sequel {
        let unavailable = landing.is_rejection() || landing.error_kind() == Some(ErrorKind::Unready);
        match landing.verdict.advice {
            _ if unavailable && call.trip.alternative != Alternative::None => Ok(Wish::Elsewhere),
            Advice::Retry | Advice::Authorised => Ok(Wish::Default),
            Advice::RetryIfAmbiguous if self.tally.ambiguous || self.is_in_flight() => Ok(Wish::Default),
            Advice::Refused => landing.ends(GaveUp::ServerRefused),
            _ if landing.is_rejection() => landing.ends(GaveUp::Rejected),
            _ => landing.ends(GaveUp::NotRetryable),
        }
    }

    fn carry_out(outcome: Outcome, landing: &mut Landing<P::Held>, call: &Call<S, P, Req>) -> Sequel {
        let scopes = &call.shared().scopes;
        match outcome {
            Outcome::Continue => landing.ends(GaveUp::NotRetryable),
            Outcome::Retry { after } => Ok(Wish::Asked(after.map(Span::new))),
            Outcome::Backoff { scope, duration } => {
                let scope = call.resolve(scope);
                scopes.pause(&scope, None, duration.into());
                call.emit(EventKind::pause(&scope, duration));
                landing.paused = true;
                Ok(Wish::AfterPause { span: duration.into(), held: call.address().is_in(&scope) })
            }
            Outcome::Abort(scope) => {
                let scope = call.resolve(scope);
                scopes.abort(&scope);
                call.emit(EventKind::Abort(&scope));
                landing.ends(GaveUp::Rejected)
            }
            Outcome::Fail(error) => {
                let retryable = error.is_retryable();
                landing.replace(error);
                if retryable { Ok(Wish::Asked(None)) } else { landing.ends(GaveUp::NotRetryable) }
            }
            Outcome::Fatal(error) => {
                landing.replace(error);
                scopes.fail(landing.result.as_ref().err());
                Self::carry_out(Outcome::Stop, landing, call)
            }
            Outcome::Stop => {
                if scopes.stop() {
                    call.emit(EventKind::Stop);
                }
                landing.ends(GaveUp::Rejected)
            }
        }
    }

    /// What a retry layer below gave up on stays so, or the two would multiply each other's attempts.
    fn defer_to_below(&mut self, sequel: Sequel, landing: &Landing<P::Held>) -> Sequel {
        let untried = landing.below.is_none_or(|below| below.attempts == 0);
        match (sequel, landing.below.and_then(|below| below.gave_up)) {
            (Ok(Wish::Elsewhere), _) if untried => sequel,
            (_, None | Some(GaveUp::NotRetryable)) => sequel,
            (_, why) => {
                self.next = None;
                Err(why)
            }
        }
    }
}
