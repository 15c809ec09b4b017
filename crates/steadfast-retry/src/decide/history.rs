//! What a call's attempts have added up to.

use std::time::Duration;

use steadfast_core::kit::Instant;
use steadfast_core::protocol::{Advice, Delivery, Unsent};

use crate::evidence::{Asked, Evidence};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    /// Attempts that have ended, as the report counts them.
    pub(crate) attempts: u32,
    /// Attempts that this layer has begun.
    pub(crate) launched: u32,
    /// Those that never reached the server, which gRPC's policies do not count.
    pub(crate) transparent: u32,
    pub(crate) retries: u32,
    pub(crate) hedges: u32,
    /// Backoffs since the start, or since the server last set the delay itself.
    pub(crate) backoffs: u32,
    /// The server has turned an attempt away unread.
    pub(crate) was_turned_away: bool,
    /// A failover service has refused an attempt because its endpoints were paused.
    pub(crate) met_paused_endpoints: bool,
    /// Some attempt was not proved unprocessed.
    pub(crate) reached_server: bool,
    /// The server asked for no more attempts.
    pub(crate) was_refused: bool,
    /// Some attempt may have taken effect.
    pub(crate) is_ambiguous: bool,
    /// Only its idempotency key makes it safe to resend.
    pub(crate) is_key_tied: bool,
    /// An earlier request has gone out within the same attempt of a layer above.
    pub(crate) is_follow_up: bool,
    /// Time spent so far on servers' hints and pauses.
    pub(crate) waited: Duration,
    /// The end of the waits that layers below were asked for, at any endpoint.
    pub(crate) hinted_below: Option<Instant>,
    /// The end of the waits that hold wherever the call goes.
    pub(crate) not_before: Option<Instant>,
}

impl History {
    /// Attempts as gRPC counts them.
    pub(crate) fn counted(&self) -> u32 {
        self.launched - self.transparent
    }

    /// Adds an attempt that has ended.
    #[inline]
    pub(crate) fn record(&mut self, evidence: &Evidence) {
        let verdict = &evidence.verdict;
        self.attempts += evidence.below.map_or(1, |below| below.attempts);
        self.was_turned_away |= verdict.delivery == Delivery::NotProcessed && was_turned_away(evidence);
        self.reached_server |= verdict.delivery != Delivery::NotProcessed;
        self.was_refused |= verdict.advice == Advice::Refused;
        self.is_ambiguous |= evidence.is_doubtful_below()
            || match verdict.delivery {
                // It ran, and the classifier wants more: if no later attempt succeeds, that must be told.
                Delivery::Succeeded => matches!(evidence.asked, Some(Asked::Retry(_) | Asked::Backoff(_))),
                delivery => delivery == Delivery::Ambiguous,
            };
    }
}

/// Whether the request got as far as the server, which turned it away unread.
pub(crate) fn was_turned_away(evidence: &Evidence) -> bool {
    matches!(evidence.verdict.unsent, Some(Unsent::TurnedAway | Unsent::Draining))
}
