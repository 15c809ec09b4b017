//! Which failures are retried, how often and how far apart: by the layer's settings, or by the policy that a
//! gRPC service's owner has published.

use std::time::Duration;

use steadfast_core::GaveUp;
use steadfast_core::kit::scale;
use steadfast_core::protocol::{Advice, Delivery, Health, Plan, Schedule};

use crate::decide::{History, was_turned_away};
use crate::evidence::Evidence;
use crate::hedge::HedgeDelay;
use crate::settings::{Backoff, RetrySettings};

/// A policy says nothing of safety, hints, deadlines or endpoints. Those are the same for all: see
/// [`decide`](crate::decide::decide). Each `history` is that of the attempts before `evidence`.
pub(crate) trait Policy {
    fn settings(&self) -> &RetrySettings;

    /// Whether another attempt could help.
    fn advice(&self, evidence: &Evidence) -> Advice;

    /// Whether the failure is a rate limit, which bears on other calls too.
    fn is_rate_limit(&self, evidence: &Evidence) -> bool;

    /// Whether the attempt is left out of the count that a gRPC server is told.
    fn is_transparent(&self, evidence: &Evidence, history: &History) -> bool;

    /// Whether the call has a retry left for this failure.
    fn allows_retry(&self, evidence: &Evidence, history: &History) -> Result<(), GaveUp>;

    /// The delay before the retry, where no server has set it. `roll` is a random number from 0 to 1.
    fn backoff(&self, evidence: &Evidence, history: &History, roll: f64) -> Duration;

    /// The wait for a server's `hint`.
    fn spread(&self, hint: Duration, roll: f64) -> Duration;

    /// Whether the delay holds even if the retry could go to another endpoint.
    fn sets_pace(&self, evidence: &Evidence, history: &History) -> bool;

    /// Whether the layer's budget pays for the retry.
    fn uses_budget(&self, evidence: &Evidence, history: &History) -> bool;

    /// Whether the result ends the call while other attempts are in flight.
    fn ends_race(&self, evidence: &Evidence) -> bool;

    /// How long after the latest attempt a hedge goes, if one may.
    fn hedge_delay(&self, history: &History) -> Option<HedgeDelay>;
}

impl Policy for RetrySettings {
    fn settings(&self) -> &RetrySettings {
        self
    }

    fn advice(&self, evidence: &Evidence) -> Advice {
        evidence.verdict.advice
    }

    fn is_rate_limit(&self, evidence: &Evidence) -> bool {
        evidence.verdict.rate_limited
    }

    fn is_transparent(&self, evidence: &Evidence, _: &History) -> bool {
        evidence.verdict.delivery == Delivery::NotProcessed
    }

    fn allows_retry(&self, _: &Evidence, history: &History) -> Result<(), GaveUp> {
        (history.retries < self.policy.max_retries).ok_or(GaveUp::Exhausted)
    }

    fn backoff(&self, _: &Evidence, history: &History, roll: f64) -> Duration {
        let nominal = self.policy.delay_for(history.retries);
        self.backoff.as_ref().map_or_else(
            || self.jitter.apply(nominal, roll),
            |Backoff(delay)| delay(history.retries, nominal),
        )
    }

    fn spread(&self, hint: Duration, roll: f64) -> Duration {
        Self::spread(self, hint, roll)
    }

    fn sets_pace(&self, _: &Evidence, _: &History) -> bool {
        false
    }

    /// An attempt that timed out in our own queue put no load on the server.
    fn uses_budget(&self, evidence: &Evidence, _: &History) -> bool {
        let verdict = &evidence.verdict;
        let was_queued = evidence.error == Some(steadfast_core::ErrorKind::Timeout)
            && verdict.delivery == Delivery::NotProcessed;
        !was_queued || verdict.health != Health::Neutral
    }

    fn ends_race(&self, evidence: &Evidence) -> bool {
        evidence.verdict.health == Health::Success
    }

    fn hedge_delay(&self, history: &History) -> Option<HedgeDelay> {
        self.hedging.filter(|hedging| history.hedges < hedging.max_hedges).map(|hedging| hedging.delay)
    }
}

/// A method's policy from a gRPC service config, as gRFC A6 defines it.
pub(crate) struct GrpcPolicy<'a> {
    pub(crate) plan: &'a Plan,
    /// The config has `retryThrottling`, which stands in for the layer's budget.
    pub(crate) is_throttled: bool,
    /// For attempts that never reached the server, of which A6 leaves the details open.
    pub(crate) settings: &'a RetrySettings,
}

impl Policy for GrpcPolicy<'_> {
    fn settings(&self) -> &RetrySettings {
        self.settings
    }

    /// The listed codes are retried and no others. A call that was never sent is retried whatever the list.
    fn advice(&self, evidence: &Evidence) -> Advice {
        match evidence.verdict.advice {
            advice if evidence.succeeded() || evidence.is_rejection() => advice,
            Advice::Final if evidence.error.is_some() => Advice::Final,
            Advice::Refused => Advice::Refused,
            _ if self.plan.lists(evidence.code) => Advice::Authorised,
            Advice::Retry if evidence.verdict.delivery != Delivery::NotProcessed => Advice::Later,
            advice => advice,
        }
    }

    /// Pushback is for this call alone.
    fn is_rate_limit(&self, _: &Evidence) -> bool {
        false
    }

    /// Once for a refused stream, and within the layer's own limit for the rest.
    fn is_transparent(&self, evidence: &Evidence, history: &History) -> bool {
        evidence.verdict.delivery == Delivery::NotProcessed
            && !(history.was_turned_away && was_turned_away(evidence))
            && history.transparent < self.settings.policy.max_retries.max(1)
    }

    fn allows_retry(&self, evidence: &Evidence, history: &History) -> Result<(), GaveUp> {
        if self.is_transparent(evidence, history) {
            return Ok(());
        }
        (self.advice(evidence) == Advice::Authorised || evidence.asked.is_some())
            .ok_or(GaveUp::NotRetryable)?;
        (history.counted() < self.plan.max_attempts).ok_or(GaveUp::Exhausted)
    }

    fn backoff(&self, evidence: &Evidence, history: &History, roll: f64) -> Duration {
        match self.plan.schedule {
            _ if self.is_transparent(evidence, history) && was_turned_away(evidence) => Duration::ZERO,
            _ if self.is_transparent(evidence, history) => self.settings.backoff(evidence, history, roll),
            Schedule::Retry { initial, max, multiplier } if evidence.verdict.hint.is_none() => {
                scale(scale(initial, multiplier.powf(history.backoffs.into())).min(max), 0.8 + 0.4 * roll)
            }
            Schedule::Retry { .. } | Schedule::Hedge(_) => Duration::ZERO,
        }
    }

    /// A6 has a client wait for exactly the pushback.
    fn spread(&self, hint: Duration, _: f64) -> Duration {
        hint
    }

    fn sets_pace(&self, evidence: &Evidence, history: &History) -> bool {
        !self.is_transparent(evidence, history)
    }

    /// The owner's throttling does not see what never arrived.
    fn uses_budget(&self, evidence: &Evidence, history: &History) -> bool {
        !self.is_throttled || self.is_transparent(evidence, history)
    }

    /// Every result that reached the server is fatal, unless its code is listed.
    fn ends_race(&self, evidence: &Evidence) -> bool {
        match evidence.verdict.delivery {
            Delivery::Succeeded => true,
            Delivery::NotProcessed => false,
            _ => !self.plan.lists(evidence.verdict.code),
        }
    }

    fn hedge_delay(&self, history: &History) -> Option<HedgeDelay> {
        let Schedule::Hedge(delay) = self.plan.schedule else { return None };
        (history.counted() < self.plan.max_attempts).then_some(HedgeDelay::After(delay))
    }
}
