//! Ending a call, with its report.

use steadfast_core::kit::{Itinerary, Moment};
use steadfast_core::protocol::{Delivery, Facts, Saved};
use steadfast_core::{Error, EventKind, GaveUp, Report};

use super::judge::{Landing, recall_earlier_attempt};
use super::{Course, Drives, Inner};
use crate::call::Call;

impl<S: Inner<Req>, P: Drives<S, Req>, Req> Course<S, P, Req> {
    /// Ends the call with an error of our own, raised while legs were in flight or between them.
    pub(crate) fn cut_short(&mut self, error: Error, call: &Call<S, P, Req>) -> Result<P::Output, Error> {
        let verdict = error.verdict();
        self.legs.iter().for_each(|leg| call.emit_attempt(leg.number, &verdict, Some(error.kind())));
        self.write_off_legs(call);
        let why = match error.report().gave_up {
            Some(why) => why,
            None if error.timed_out().is_some() => GaveUp::Deadline,
            None if error.kind().is_rejection() => {
                call.emit(EventKind::Rejected(error.kind()));
                GaveUp::Rejected
            }
            None => GaveUp::NotRetryable,
        };
        self.finish(Landing::new(Err(error), verdict, None), Some(why), call)
    }

    /// Counts the legs that will never land, and heeds any whose head has already asked for a wait.
    fn write_off_legs(&mut self, call: &Call<S, P, Req>) {
        if let Some(hint) = self.legs.iter().filter_map(|leg| leg.hint(call)).max() {
            self.heed(Some(hint), Moment::now());
        }
        self.tally.attempts += self.legs.len() as u32;
        self.tally.ambiguous |= self.is_in_flight();
    }

    /// Gives up on the legs that lost to leg `winner`.
    pub(super) fn drop_losers(&mut self, winner: u32, call: &Call<S, P, Req>) {
        self.write_off_legs(call);
        // A later attempt that lost to an earlier one was never given a fair chance.
        let later = self.legs.partition_point(|leg| leg.number < winner);
        Itinerary::drop_excused(self.legs.split_off(later));
    }

    pub(super) fn finish(
        &self,
        landing: Landing<P::Held>,
        gave_up: Option<GaveUp>,
        call: &Call<S, P, Req>,
    ) -> Result<P::Output, Error> {
        let mut report = self.report(&landing, gave_up, call);
        if call.shared().hedge_only && !call.planned {
            let refused = gave_up.filter(|why| self.tally.refused && *why == GaveUp::ServerRefused);
            report.gave_up = landing.below.and_then(|below| below.gave_up).or(refused);
        } else if gave_up.is_some() {
            call.emit(EventKind::GaveUp(report));
        }
        match landing.result {
            Ok(mut held) => {
                if landing.verdict.delivery != Delivery::Succeeded || gave_up.is_some() || report.attempts > 1
                {
                    P::attach(call.facts, &mut held, report);
                }
                Ok(P::release(held))
            }
            Err(mut error) => {
                if self.tally.reached
                    && (report.attempts > 1 || landing.verdict.delivery == Delivery::NotProcessed)
                {
                    error = error.revised(recall_earlier_attempt);
                }
                *error.report_mut() = report;
                self.last_error.iter().for_each(|earlier| error.inherit_cause(earlier));
                Err(call.facts.present(error))
            }
        }
    }

    fn report(&self, landing: &Landing<P::Held>, gave_up: Option<GaveUp>, call: &Call<S, P, Req>) -> Report {
        let Landing { result, verdict, .. } = landing;
        let mut report = Report::of(verdict);
        report.attempts = self.tally.attempts;
        report.ambiguous = self.tally.ambiguous && !verdict.settles();
        report.gave_up = gave_up;
        report.retry_after = result.as_ref().err().and_then(Error::retry_after).or(report.retry_after);
        if self.not_before != Moment::PAST {
            // What another attempt was told still holds.
            let owed = (self.not_before - Moment::now()).duration();
            report.retry_after = report.retry_after.max(Some(owed).filter(|owed| !owed.is_zero()));
        }
        report.unsafe_method =
            call.saved.method().filter(|method| matches!(*method, "POST" | "PATCH" | "CONNECT"));
        report
    }
}
