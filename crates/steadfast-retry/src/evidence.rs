//! What one attempt proved. It is gathered here, once, and nothing changes it afterwards.

use std::time::Duration;

use steadfast_core::protocol::{Alternative, Classify, Delivery, Facts, Routed, Verdict};
use steadfast_core::{Code, Error, ErrorKind, GaveUp, Outcome, Report, Ruling};

/// What the user's classifier wants for this call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    /// End it. Unless it succeeded, this is why.
    Finish(GaveUp),
    /// Try again, perhaps after a delay of its choosing.
    Retry(Option<Duration>),
    /// Try again after the pause that it has begun.
    Backoff(Duration),
}

#[derive(Clone, Debug)]
pub(crate) struct Evidence {
    pub(crate) verdict: Verdict,
    /// How the attempt itself failed, if it gave no response.
    pub(crate) error: Option<ErrorKind>,
    /// The status, or the one that the protocol's clients would give the error.
    pub(crate) code: Option<Code>,
    /// What a layer below reports of the attempts that it made. Every error has a report.
    pub(crate) below: Option<Report>,
    /// What a failover service below says.
    pub(crate) routed: Option<Box<Routed>>,
    pub(crate) asked: Option<Asked>,
}

impl Evidence {
    /// Reads `result`, and asks the classifier about it. That may put an error in its place. Any outcome
    /// that bears on other calls is given back, to be carried out.
    pub(crate) fn gather<P: Classify<Req, Res>, Req, Res>(
        (protocol, facts): (&P, P::Facts),
        result: &mut Result<P::Held, Error>,
    ) -> (Self, Option<Box<Outcome>>) {
        let (mut verdict, error, below, routed) = match &*result {
            Ok(held) => {
                (P::verdict(facts, held), None, P::report(held), P::routed(held).cloned().map(Box::new))
            }
            Err(error) => (
                error.verdict(),
                Some(error.kind()),
                Some(error.report()),
                error.routed().cloned().map(Box::new),
            ),
        };
        let code = result.as_ref().err().and_then(|error| facts.code_of(error)).or(verdict.code);
        let is_rejection = error.is_some_and(ErrorKind::is_rejection);
        if let Some(below) = below {
            allow_for_layer_below(&mut verdict, below, result.is_ok(), is_rejection);
        }

        let mut evidence = Self { verdict, error, code, below, routed, asked: None };
        let outcome =
            (protocol.has_classifier() && !is_rejection).then(|| evidence.ask_classifier(protocol, result));
        (evidence, outcome.flatten())
    }

    fn ask_classifier<P: Classify<Req, Res>, Req, Res>(
        &mut self,
        protocol: &P,
        result: &mut Result<P::Held, Error>,
    ) -> Option<Box<Outcome>> {
        let (Ruling { outcome, not_processed, .. }, verdict) =
            (protocol.rule(result.as_ref()), &mut self.verdict);
        // It speaks of this result alone, so it can't vouch for earlier requests.
        if not_processed && !verdict.doubted {
            verdict.delivery = Delivery::NotProcessed;
        }
        let outcome = outcome?;
        self.asked = Some(match &outcome {
            Outcome::Retry { after } => Asked::Retry(*after),
            Outcome::Backoff { duration, .. } => Asked::Backoff(*duration),
            Outcome::Fail(error) if error.is_retryable() => Asked::Retry(None),
            Outcome::Abort(_) | Outcome::Stop | Outcome::Fatal(_) => Asked::Finish(GaveUp::Rejected),
            _ => Asked::Finish(GaveUp::NotRetryable),
        });
        match (&outcome, &*result) {
            (Outcome::Continue, _) => return None,
            (Outcome::Pause { .. }, _) | (_, Err(_)) => {}
            (_, Ok(held)) => verdict.hint = verdict.hint.or_else(|| P::hint(held)),
        }
        if let Outcome::Fail(error) | Outcome::Fatal(error) = &outcome {
            allow_for_classifiers_error(verdict, error.verdict());
            let mut error = error.clone().revised(|said| said.delivery = verdict.delivery);
            // The layers above must still learn where the call has been.
            self.routed.iter().for_each(|routed| error.set_routed((**routed).clone()));
            *result = Err(error);
        }
        Some(Box::new(outcome))
    }

    #[inline]
    pub(crate) fn succeeded(&self) -> bool {
        self.verdict.delivery == Delivery::Succeeded
    }

    /// Whether a layer on our own side refused to make the attempt.
    #[inline]
    pub(crate) fn is_rejection(&self) -> bool {
        self.error.is_some_and(ErrorKind::is_rejection)
    }

    /// How long the layer that refused the attempt will go on refusing.
    pub(crate) fn refused_for(&self) -> Option<Duration> {
        self.below.filter(|_| self.is_rejection())?.retry_after
    }

    /// Whether the endpoint would not take the attempt, and another might.
    pub(crate) fn can_go_elsewhere(&self) -> bool {
        let is_unavailable = self.is_rejection() || self.error == Some(ErrorKind::Unready);
        is_unavailable && self.routed.as_ref().is_some_and(|routed| routed.alternative != Alternative::None)
    }

    /// Whether some attempt that a layer below made may have run, and none has settled that.
    #[inline]
    pub(crate) fn is_doubtful_below(&self) -> bool {
        self.below.is_some_and(|below| below.ambiguous) && !self.verdict.settles()
    }

    /// Why a retry layer below gave up, unless it merely saw no reason to retry.
    #[inline]
    pub(crate) fn given_up_below(&self) -> Option<GaveUp> {
        self.below?.gave_up.filter(|why| *why != GaveUp::NotRetryable)
    }

    /// Whether its hint holds wherever the call goes, and not only at the endpoint that sent it.
    pub(crate) fn hint_is_general(&self) -> bool {
        self.routed.as_ref().is_none_or(|routed| routed.shared_quota && self.verdict.rate_limited)
    }
}

/// A layer below may have made several attempts, of which the verdict describes the last.
fn allow_for_layer_below(verdict: &mut Verdict, below: Report, is_response: bool, is_rejection: bool) {
    if !is_rejection {
        verdict.hint = verdict.hint.max(below.retry_after.filter(|wait| !wait.is_zero()));
    }
    if verdict.delivery == Delivery::Succeeded {
        return;
    }
    // An ambiguous report of one attempt says nothing that an ambiguous verdict does not.
    if below.ambiguous && (below.attempts > 1 || verdict.delivery != Delivery::Ambiguous) {
        verdict.doubt();
    }
    // Unlike an error, a response can't say whether the attempts before it were processed.
    if below.attempts > 1 && is_response {
        recall_earlier_attempt(verdict);
    }
}

/// Only the attempt itself can prove that the request did not run, whatever the classifier's error `said`.
fn allow_for_classifiers_error(verdict: &mut Verdict, said: Verdict) {
    verdict.delivery = match (verdict.delivery, said.delivery) {
        (Delivery::NotProcessed, _) => Delivery::NotProcessed,
        (_, Delivery::Ambiguous) => Delivery::Ambiguous,
        (Delivery::Succeeded, _) => Delivery::Failed,
        (delivery, _) => delivery,
    };
    verdict.hint = verdict.hint.max(said.hint);
    verdict.rate_limited |= said.rate_limited;
    (verdict.health, verdict.provisional) = (said.health, false);
}

/// Keeps what is said of the last attempt from being taken for the whole call, after an earlier one
/// reached the server. Even a definite failure may have done work there.
pub(crate) fn recall_earlier_attempt(verdict: &mut Verdict) {
    verdict.doubted = true;
    if verdict.delivery == Delivery::NotProcessed {
        verdict.delivery = Delivery::Failed;
    }
}
