//! Ending a call, with its report.

use steadfast_core::kit::{Instant, after};
use steadfast_core::protocol::{Classify, Delivery, Resend, Saved};
use steadfast_core::{BoxError, Error, EventKind, GaveUp, Report};
use tower::Service;

use super::Call;
use crate::evidence::{Evidence, recall_earlier_attempt};
use crate::guard::Guard;

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// Ends the call because its next attempt could not be sent.
    #[cold]
    pub(crate) fn fail_unsent(&mut self, error: Error) -> Result<P::Output, Error> {
        let why = match error.report().gave_up {
            Some(why) => why,
            None if error.timed_out().is_some() => GaveUp::Deadline,
            None if error.kind().is_rejection() => {
                self.account.emit(EventKind::Rejected(error.kind()));
                GaveUp::Rejected
            }
            None => GaveUp::NotRetryable,
        };
        let (verdict, kind) = (error.verdict(), Some(error.kind()));
        let evidence = Evidence { verdict, error: kind, code: None, below: None, routed: None, asked: None };
        let mut result = Err(error);
        self.finish(&mut result, &evidence, Some(why));
        result.map(P::release)
    }

    /// Makes the last attempt's `result` that of the call.
    pub(super) fn finish(
        &mut self,
        result: &mut Result<P::Held, Error>,
        evidence: &Evidence,
        gave_up: Option<GaveUp>,
    ) {
        // A call that a hedge won counts with its whole time, so that winning does not pull the threshold down.
        if let Some(since) = self.raced_since.filter(|_| evidence.succeeded()) {
            self.account.note_latency(since);
        }
        if !self.in_flight.is_empty() || self.next.is_some() || self.draining.is_some() {
            self.drop_the_rest();
        }
        // What one attempt's success would report can be read from the response itself.
        if !evidence.succeeded()
            || evidence.verdict.diverted
            || gave_up.is_some()
            || self.history.attempts > 1
            || result.is_err()
        {
            self.attach_report(result, evidence, gave_up);
        }
        self.account.close();
    }

    #[cold]
    fn attach_report(
        &mut self,
        result: &mut Result<P::Held, Error>,
        evidence: &Evidence,
        gave_up: Option<GaveUp>,
    ) {
        let mut report = self.report(evidence, result.as_ref().err(), gave_up);
        if self.account.shared.is_hedge_only && self.plan().is_none() {
            let refused = gave_up.filter(|why| *why == GaveUp::ServerRefused && self.history.launched > 1);
            // A retry layer above may have had no other way to hear of this layer's marks.
            let has_run = matches!(evidence.verdict.delivery, Delivery::Failed | Delivery::Ambiguous);
            let forbidden = (has_run && self.context.link.is_forbidden).then_some(GaveUp::NotRepeatable);
            report.gave_up = evidence.below.and_then(|below| below.gave_up).or(refused).or(forbidden);
        } else if gave_up.is_some() {
            self.account.emit(EventKind::GaveUp(report));
        }
        match result {
            Ok(held) => P::attach(self.facts, held, report),
            Err(error) => *error = self.dress(error.clone(), report),
        }
    }

    /// Gives up on the other attempts, in flight or to come.
    #[cold]
    fn drop_the_rest(&mut self) {
        if !self.in_flight.is_empty() {
            let told = self.hint_in_flight().map(|hint| after(Instant::now(), hint));
            self.history.not_before = self.history.not_before.max(told);
            self.history.attempts += self.in_flight.len() as u32;
            self.history.is_ambiguous = true;
            self.in_flight.clear();
        }
        self.draining = None;
        if self.next.take().is_some() {
            self.release_service();
        }
    }

    fn report(&self, evidence: &Evidence, error: Option<&Error>, gave_up: Option<GaveUp>) -> Report {
        let mut report = Report::of(&evidence.verdict);
        report.attempts = self.history.attempts;
        report.ambiguous = self.history.is_ambiguous && !evidence.verdict.settles();
        report.gave_up = gave_up;
        // What another attempt was told still holds.
        let owed = self.history.not_before.map(|until| until - Instant::now()).filter(|owed| !owed.is_zero());
        report.retry_after = error.and_then(Error::retry_after).or(report.retry_after).max(owed);
        report.unsafe_method = gave_up
            .and_then(|_| self.account.saved.method())
            .filter(|method| matches!(*method, "POST" | "PATCH" | "CONNECT"));
        report
    }

    /// Has the last attempt's error speak for the whole call.
    fn dress(&mut self, mut error: Error, report: Report) -> Error {
        if self.history.reached_server
            && (report.attempts > 1 || error.verdict().delivery == Delivery::NotProcessed)
        {
            error = error.revised(recall_earlier_attempt);
        }
        *error.report_mut() = report;
        self.last_error.take().iter().for_each(|earlier| error.inherit_cause(earlier));
        if let Some(timed_out) = error.claim_timeout(self.context.own()) {
            self.guard
                .timeout_events()
                .unwrap_or(&self.account.shared.events)
                .emit(None, EventKind::Timeout(timed_out));
        }
        self.context.hand_up(self.facts, error)
    }
}
