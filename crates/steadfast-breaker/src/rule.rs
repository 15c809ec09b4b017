//! When a closed breaker opens.

use std::time::Duration;

use steadfast_core::InvalidSetting;
use steadfast_core::kit::{Moment, Span};

use crate::window::Window;

/// The window of [`OpenRule::BeyondChance`].
pub(crate) const RECENT: Span = Span::millis(10_000);

/// A reason for a breaker to open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum OpenRule {
    /// Failures that chance can't explain: 20 in a row; or 5 in a row over at least 1 s; or, among at
    /// least 20 calls in 10 s, a failure rate of 50% or more with 99% confidence.
    ///
    /// A fixed count or rate is wrong at some level of traffic. "5 in a row" turns up many times a
    /// second when 30% of 1,000 calls a second fail, and shuts out a service that mostly works; "10%
    /// of 100 calls" never fills its window at 5 calls a second, even in a full outage.
    #[default]
    BeyondChance,
    /// This many failures in a row.
    Consecutive(u32),
    /// A share of recent calls failed.
    FailureRate {
        /// The share, above 0 and up to 1.
        rate: f64,
        /// The fewest calls to judge by.
        min_calls: u32,
        /// How far back to look.
        window: Duration,
    },
    /// A share of recent calls were slow to give their response head.
    SlowCalls {
        /// What counts as slow.
        slower_than: Duration,
        /// The share, above 0 and up to 1.
        rate: f64,
        /// The fewest calls to judge by.
        min_calls: u32,
        /// How far back to look.
        window: Duration,
    },
}

/// Failures, or abandoned calls, with no success between them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Run {
    pub(crate) count: u32,
    began: Option<Moment>,
}

impl Run {
    /// Adds one, and says how long the run has lasted.
    pub(crate) fn extend(&mut self, now: Moment) -> Span {
        self.count = self.count.saturating_add(1);
        now - *self.began.get_or_insert(now)
    }
}

/// What a rule is shown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    /// Calls that ended, counting successes that were only now gathered.
    pub(crate) calls: u64,
    /// For a failure: the length of its run, in calls and in time.
    pub(crate) run: Option<(u32, Span)>,
    pub(crate) took: Span,
}

impl OpenRule {
    /// Refuses a rule that could never, or would always, open.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let unless = InvalidSetting::unless;
        match *self {
            Self::BeyondChance => Ok(()),
            Self::Consecutive(count) => unless(count > 0, "consecutive", "must be at least 1"),
            Self::SlowCalls { slower_than: Duration::ZERO, .. } => {
                unless(false, "slower_than", "must be above zero")
            }
            Self::FailureRate { rate, min_calls, window }
            | Self::SlowCalls { rate, min_calls, window, .. } => {
                unless(rate > 0.0 && rate <= 1.0, "rate", "must be above 0 and at most 1 (0.5 is half)")?;
                unless(min_calls > 0, "min_calls", "must be at least 1")?;
                unless(!window.is_zero(), "window", "must be above zero")
            }
        }
    }

    /// Whether it must see every call. The others need only start counting at a failure.
    pub(crate) fn counts_every_call(&self) -> bool {
        matches!(self, Self::FailureRate { .. } | Self::SlowCalls { .. })
    }

    pub(crate) fn window(&self) -> Span {
        match self {
            Self::FailureRate { window, .. } | Self::SlowCalls { window, .. } => Span::new(*window),
            _ => RECENT,
        }
    }

    /// Adds `sample` to this rule's window, and says whether to open.
    pub(crate) fn trips(&self, window: &mut Window, sample: Sample, now: Moment) -> bool {
        let bad = match self {
            Self::SlowCalls { slower_than, .. } => sample.took > Span::new(*slower_than),
            _ => sample.run.is_some(),
        };
        let (calls, bad) = window.add(now, sample.calls, bad.into());
        let (in_a_row, lasted) = sample.run.unwrap_or_default();
        match *self {
            Self::BeyondChance => {
                // The Wilson bound for "at least half", one-sided at 99%, comes down to this.
                let confident = (2 * bad) as f64 - calls as f64 >= 2.326 * (calls as f64).sqrt();
                in_a_row >= 20
                    || in_a_row >= 5 && lasted >= Span::millis(1000)
                    || in_a_row > 0 && calls >= 20 && confident
            }
            Self::Consecutive(count) => in_a_row >= count,
            Self::FailureRate { rate, min_calls, .. } | Self::SlowCalls { rate, min_calls, .. } => {
                calls >= min_calls.into() && bad as f64 / calls as f64 >= rate
            }
        }
    }
}
