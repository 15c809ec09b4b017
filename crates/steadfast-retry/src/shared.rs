//! What a layer's clones and calls share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use steadfast_core::InvalidSetting;
use steadfast_core::kit::{Dice, Events, Lease, Linger, Live, ServiceIds, Span, Table, Tunable};
use steadfast_core::protocol::{SaveOptions, Verdict};
use tower::retry::budget::Budget;

use crate::budget::{Buckets, RetryBudget};
use crate::control::Scopes;
use crate::hedge::{Hedging, Latency};
use crate::policy::{Jitter, RetryPolicy};

/// Everything about a retry layer that a config can set.
#[derive(Clone, Debug)]
pub struct RetrySettings {
    /// How often, and how far apart.
    pub policy: RetryPolicy,
    /// How much of each delay is random.
    pub jitter: Jitter,
    /// `None` is no limit.
    pub budget: Option<RetryBudget>,
    /// Use the layer's backoff closure, if it has one.
    pub custom_backoff: bool,
    /// With no budget of ours, use the layer's tower budget, if it has one.
    pub custom_budget: bool,
    /// The longest that a server's hint may hold a call.
    pub max_hint: Span,
    /// Cut hints to the policy's `max_delay`.
    pub cap_hints: bool,
    /// A rate limit with a hint pauses other calls too.
    pub pause_on_rate_limit: bool,
    /// Resend any request after a rate-limit response.
    pub resend_rate_limited: bool,
    /// How requests are kept.
    pub save: SaveOptions,
    /// How much of a response body to read before judging it. Zero is none.
    pub buffer_limit: usize,
    /// `None` is no hedging.
    pub hedging: Option<Hedging>,
    /// The route that these settings are for, which then has budgets of its own.
    pub partition: Option<Arc<str>>,
}

impl Linger for RetrySettings {
    steadfast_core::shelf!(with_shelf, RetrySettings);
}

impl Tunable for RetrySettings {
    steadfast_core::shelf!(with_live_shelf, Live<RetrySettings>);
}

impl Default for RetrySettings {
    fn default() -> Self {
        Self {
            policy: RetryPolicy::default(),
            jitter: Jitter::default(),
            budget: Some(RetryBudget::default()),
            custom_backoff: true,
            custom_budget: true,
            max_hint: Span::millis(60_000),
            cap_hints: false,
            pause_on_rate_limit: true,
            resend_rate_limited: false,
            save: SaveOptions::default(),
            buffer_limit: 0,
            hedging: None,
            partition: None,
        }
    }
}

impl RetrySettings {
    /// The wait that the server asked for, as these settings take it.
    pub(crate) fn usable_hint(&self, verdict: &Verdict) -> Option<Span> {
        verdict.hint.map(|hint| if self.cap_hints { hint.min(self.policy.max_delay.into()) } else { hint })
    }

    /// Refuses settings that can't work.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        self.policy.validate()?;
        self.budget.iter().try_for_each(RetryBudget::validate).map_err(|error| error.under("budget"))?;
        self.hedging.iter().try_for_each(Hedging::validate).map_err(|error| error.under("hedge"))
    }
}

/// Per-origin state. It is made with the layer, and outlives changes to the settings.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) retries: Buckets,
    pub(crate) hedges: Buckets,
    pub(crate) throttles: Buckets,
    pub(crate) latencies: Table<Latency>,
    pub(crate) services: ServiceIds,
}

pub(crate) type Backoff = dyn Fn(u32, Duration) -> Duration + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Shared {
    pub(crate) settings: RetrySettings,
    pub(crate) live: Option<Lease<Live<RetrySettings>>>,
    pub(crate) state: Arc<State>,
    pub(crate) scopes: Arc<Scopes>,
    pub(crate) events: Events,
    pub(crate) dice: Dice,
    pub(crate) backoff: Option<Arc<Backoff>>,
    pub(crate) custom_budget: Option<Arc<dyn Budget + Send + Sync>>,
    /// It is a `HedgeLayer`, which leaves failures to whatever retries above it.
    pub(crate) hedge_only: bool,
}

impl Shared {
    /// Whether every call has the same settings, and starts as one attempt that may be retried.
    pub(crate) fn is_simple(&self) -> bool {
        self.live.is_none() && self.settings.hedging.is_none() && self.settings.policy.max_retries > 0
    }

    /// The delay before retry number `retry`, from 0.
    pub(crate) fn backoff(&self, settings: &RetrySettings, retry: u32) -> Span {
        let nominal = settings.policy.delay_for(retry);
        match self.backoff.as_ref().filter(|_| settings.custom_backoff) {
            Some(custom) => custom(retry, nominal).into(),
            None => settings.jitter.apply(nominal.into(), &self.dice),
        }
    }
}

impl Linger for Shared {
    steadfast_core::shelf!(with_shelf, Shared);

    #[inline]
    fn may_linger(&self) -> bool {
        !self.events.has_listeners() && self.backoff.is_none() && self.custom_budget.is_none()
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
