//! When a closed breaker opens.

use std::time::Duration;

use steadfast_core::InvalidSetting;
use steadfast_core::kit::Instant;

use crate::window::Window;

/// The window of [`OpenRule::BeyondChance`].
pub(crate) const RECENT: Duration = Duration::from_secs(10);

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
    ///
    /// Alone, this rule also tells routes and items apart, and shuts out only those that fail. The
    /// other rules judge an origin as a whole.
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
    began: Option<Instant>,
}

impl Run {
    /// Adds one that began at `began`, and says how long the run has lasted.
    pub(crate) fn extend(&mut self, began: Instant, now: Instant) -> Duration {
        self.count = self.count.saturating_add(1);
        now - *self.began.get_or_insert(began)
    }
}

/// One call, as a rule is shown it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    /// For a failure: the length of its run, in calls and in time.
    pub(crate) run: Option<(u32, Duration)>,
    pub(crate) took: Duration,
}

impl OpenRule {
    /// Refuses a rule that could never, or would always, open.
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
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

    pub(crate) fn window(&self) -> Duration {
        match self {
            Self::FailureRate { window, .. } | Self::SlowCalls { window, .. } => *window,
            _ => RECENT,
        }
    }

    /// Adds `sample` to this rule's window, and says whether to open.
    pub(crate) fn trips(&self, window: &mut Window, sample: Sample, now: Instant) -> bool {
        let bad = match self {
            Self::SlowCalls { slower_than, .. } => sample.took > *slower_than,
            _ => sample.run.is_some(),
        };
        let (calls, bad) = window.add(now, 1, bad.into());
        let (in_a_row, lasted) = sample.run.unwrap_or_default();
        match *self {
            Self::BeyondChance => {
                // The Wilson bound for "at least half", one-sided at 99%, comes down to this.
                let confident = (2 * bad) as f64 - calls as f64 >= 2.326 * (calls as f64).sqrt();
                in_a_row >= 20
                    || in_a_row >= 5 && lasted >= Duration::from_secs(1)
                    || in_a_row > 0 && calls >= 20 && confident
            }
            Self::Consecutive(count) => in_a_row >= count,
            Self::FailureRate { rate, min_calls, .. } | Self::SlowCalls { rate, min_calls, .. } => {
                calls >= min_calls.into() && bad as f64 / calls as f64 >= rate
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Whether `rule` trips on `sample`, with `calls` before it of which `bad` were bad.
    fn trips(rule: OpenRule, (calls, bad): (u64, u64), sample: Sample) -> bool {
        let (mut window, now) = (Window::new(rule.window()), Instant::now());
        window.add(now, calls, bad);
        rule.trips(&mut window, sample, now)
    }

    fn failure(in_a_row: u32, over_millis: u64) -> Sample {
        Sample { run: Some((in_a_row, Duration::from_millis(over_millis))), took: Duration::ZERO }
    }

    fn success(took_millis: u64) -> Sample {
        Sample { run: None, took: Duration::from_millis(took_millis) }
    }

    #[test]
    fn the_default_rule_trips_exactly_at_each_of_its_thresholds() {
        for (before, sample, expected) in [
            ((1000, 0), failure(20, 0), true),
            ((1000, 0), failure(19, 999), false),
            ((1000, 0), failure(5, 1000), true),
            ((1000, 0), failure(4, 9000), false),
            ((19, 15), failure(1, 0), true),
            ((19, 14), failure(1, 0), false),
            ((18, 17), failure(1, 0), false),
            ((999, 536), failure(1, 0), true),
            ((999, 535), failure(1, 0), false),
            ((999, 900), success(0), false),
        ] {
            assert_eq!(trips(OpenRule::BeyondChance, before, sample), expected, "{before:?}, {sample:?}");
        }
    }

    #[test]
    fn the_plain_rules_trip_exactly_at_their_thresholds() {
        let failing = OpenRule::FailureRate { rate: 0.5, min_calls: 4, window: SECOND };
        let slow = OpenRule::SlowCalls { slower_than: SECOND, rate: 0.5, min_calls: 4, window: SECOND };
        for (rule, before, sample, expected) in [
            (OpenRule::Consecutive(3), (0, 0), failure(3, 0), true),
            (OpenRule::Consecutive(3), (0, 0), failure(2, 0), false),
            (failing, (3, 1), failure(1, 0), true),
            (failing, (4, 1), failure(1, 0), false),
            (failing, (2, 2), failure(3, 0), false),
            (slow, (3, 1), success(1001), true),
            (slow, (3, 1), success(1000), false),
            (slow, (3, 1), failure(1, 0), false),
        ] {
            assert_eq!(trips(rule, before, sample), expected, "{rule:?}, {before:?}, {sample:?}");
            assert_eq!(rule.counts_every_call(), rule != OpenRule::Consecutive(3));
        }
    }

    #[test]
    fn a_rule_that_cannot_work_is_refused_by_name() {
        let slow = |slower_than, rate, min_calls, window| OpenRule::SlowCalls {
            slower_than,
            rate,
            min_calls,
            window,
        };
        for (rule, setting) in [
            (OpenRule::Consecutive(0), "consecutive"),
            (slow(Duration::ZERO, 0.5, 1, SECOND), "slower_than"),
            (slow(SECOND, 0.0, 1, SECOND), "rate"),
            (slow(SECOND, 1.01, 1, SECOND), "rate"),
            (slow(SECOND, f64::NAN, 1, SECOND), "rate"),
            (slow(SECOND, 0.5, 0, SECOND), "min_calls"),
            (slow(SECOND, 0.5, 1, Duration::ZERO), "window"),
        ] {
            assert!(rule.validate().unwrap_err().to_string().contains(setting), "{rule:?}");
        }
        assert!(OpenRule::Consecutive(1).validate().and(slow(SECOND, 1.0, 1, SECOND).validate()).is_ok());
    }
}
