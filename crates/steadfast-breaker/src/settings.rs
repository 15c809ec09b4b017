//! A breaker's settings, as plain data.

use std::sync::Arc;
use std::time::Duration;

use steadfast_core::InvalidSetting;

use crate::rule::OpenRule;

/// Everything about a breaker layer that a config can set.
#[derive(Clone, Debug, PartialEq)]
pub struct BreakerSettings {
    /// It opens when any of these says so. With none, the layer does nothing.
    pub rules: Vec<OpenRule>,
    /// The first open period, before jitter.
    pub open_for: Duration,
    /// The longest.
    pub open_for_max: Duration,
    /// The longest that a server's hint may hold it open.
    pub max_hint: Duration,
    /// How long a call may wait for the breaker in place of being rejected.
    pub wait: Duration,
    /// The route that these settings are for, which then has circuits of its own.
    pub partition: Option<Arc<str>>,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self {
            rules: vec![OpenRule::BeyondChance],
            open_for: Duration::from_secs(1),
            open_for_max: Duration::from_secs(5),
            max_hint: Duration::from_mins(1),
            wait: Duration::ZERO,
            partition: None,
        }
    }
}

impl BreakerSettings {
    /// Refuses settings that can't work.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        let unless = InvalidSetting::unless;
        unless(!self.open_for.is_zero(), "open_for", "must be above zero")?;
        unless(self.open_for <= self.open_for_max, "open_for_max", "must be at least `open_for`")?;
        self.rules.iter().enumerate().try_for_each(|(at, rule)| {
            let name = match rule {
                OpenRule::FailureRate { .. } => ".failure_rate",
                OpenRule::SlowCalls { .. } => ".slow_calls",
                _ => "",
            };
            rule.validate().map_err(|error| error.under(format_args!("open_when[{at}]{name}")))
        })
    }

    /// Whether nobody chose the rules. Rules that someone chose mean what they say, and no more.
    pub(crate) fn has_default_rule(&self) -> bool {
        self.rules == [OpenRule::BeyondChance]
    }

    #[inline]
    pub(crate) fn counts_every_call(&self) -> bool {
        self.rules.iter().any(OpenRule::counts_every_call)
    }

    pub(crate) fn is_slow(&self, took: Duration) -> bool {
        self.rules
            .iter()
            .any(|rule| matches!(rule, OpenRule::SlowCalls { slower_than, .. } if took > *slower_than))
    }
}
