//! A retry layer's settings, as plain data.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use steadfast_core::InvalidSetting;
use steadfast_core::protocol::SaveOptions;
use tower::retry::budget::Budget;

use crate::backoff::{Jitter, RetryPolicy};
use crate::budget::RetryBudget;
use crate::hedge::Hedging;

/// Everything about a retry layer that a config can set.
#[derive(Clone, Debug)]
pub struct RetrySettings {
    /// How often, and how far apart.
    pub policy: RetryPolicy,
    /// How much of each delay is random.
    pub jitter: Jitter,
    /// Chooses each delay in place of `jitter`.
    pub backoff: Option<Backoff>,
    /// What pays for retries.
    pub budget: Budgeting,
    /// The longest that a server's hint may hold a call.
    pub max_hint: Duration,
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

/// A user's closure from a retry's number and the policy's delay to the delay.
#[derive(Clone)]
pub struct Backoff(pub(crate) Arc<dyn Fn(u32, Duration) -> Duration + Send + Sync>);

/// What pays for retries.
#[derive(Clone)]
pub enum Budgeting {
    /// Nothing has to.
    Unlimited,
    /// A bucket for each origin.
    PerOrigin(RetryBudget),
    /// One of tower's, for all origins together.
    Custom(Arc<dyn Budget + Send + Sync>),
}

impl Budgeting {
    /// The size of each origin's bucket, if they have them.
    pub fn per_origin(&self) -> Option<RetryBudget> {
        if let Self::PerOrigin(budget) = self { Some(*budget) } else { None }
    }
}

impl Default for RetrySettings {
    fn default() -> Self {
        Self {
            policy: RetryPolicy::default(),
            jitter: Jitter::default(),
            backoff: None,
            budget: Budgeting::PerOrigin(RetryBudget::default()),
            max_hint: Duration::from_mins(1),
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
    /// The wait that a server asked for, as these settings take it.
    pub(crate) fn usable(&self, hint: Option<Duration>) -> Option<Duration> {
        hint.map(|hint| if self.cap_hints { hint.min(self.policy.max_delay) } else { hint })
    }

    /// `hint` with its jitter, but not past `max_hint` on that account. `roll` is from 0 to 1.
    pub(crate) fn spread(&self, hint: Duration, roll: f64) -> Duration {
        let roll = if self.jitter == Jitter::None { 0.0 } else { roll };
        steadfast_core::kit::spread(hint, roll).min(self.max_hint).max(hint)
    }

    /// Refuses settings that can't work, by their keys in a config.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        self.policy.validate().map_err(|error| error.under("retry"))?;
        self.budget
            .per_origin()
            .iter()
            .try_for_each(RetryBudget::validate)
            .map_err(|error| error.under("retry.budget"))?;
        self.hedging.iter().try_for_each(Hedging::validate).map_err(|error| error.under("hedge"))
    }
}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Backoff")
    }
}

impl fmt::Debug for Budgeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlimited => f.write_str("Unlimited"),
            Self::PerOrigin(budget) => budget.fmt(f),
            Self::Custom(_) => f.write_str("Custom"),
        }
    }
}
