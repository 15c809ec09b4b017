//! Refusing a config that can't work.
//!
//! Tables are checked over the defaults, by the same rules as settings from code. What the code sets plays
//! no part, so a file is good or bad by itself.

use std::time::Duration;

use steadfast_breaker::kit::BreakerSettings;
use steadfast_core::InvalidSetting;
use steadfast_retry::kit::RetrySettings;

use super::merge::{has_breaker, has_budget, has_hedge, set_breaker_values, set_retry_values};
use super::schema::{self, Section};
use super::tables::{Chain, Table};
use super::values::Time;

type TimeKey = (&'static str, fn(&Section) -> Option<Time>, Time);

/// The keys that are the two ends of a range, each with its default.
pub(super) fn ranges() -> [(TimeKey, TimeKey); 2] {
    let (retry, breaker) = (RetrySettings::default().policy, BreakerSettings::default());
    [
        (
            ("retry.base_delay", |s| s.retry.base_delay, Time(retry.base_delay)),
            ("retry.max_delay", |s| s.retry.max_delay, Time(retry.max_delay)),
        ),
        (
            ("breaker.open_for", |s| s.breaker.open_for, Time(breaker.open_for)),
            ("breaker.open_for_max", |s| s.breaker.open_for_max, Time(breaker.open_for_max)),
        ),
    ]
}

/// Refuses keys of one table that contradict each other.
pub(super) fn table(table: &Table) -> Result<(), InvalidSetting> {
    let Section { timeout: schema::Timeout { call, attempt, .. }, hedge, breaker, .. } = &table.section;
    let unless =
        |holds, key, problem| InvalidSetting::unless(holds, key, problem).map_err(|error| table.blame(error));
    // An attempt limit that is only inherited may be the longer: the call's then fires first.
    let fits =
        call.zip(*attempt).is_none_or(|(call, attempt)| attempt.0 <= call.0 || attempt.0 == Duration::MAX);
    unless(fits, "timeout.attempt", "must be at most `timeout.call`")?;
    unless(
        hedge.after.is_none() || hedge.quantile.is_none(),
        "hedge.quantile",
        "can't be set beside `hedge.after`",
    )?;
    let has_rules = breaker.open_when.as_ref().is_none_or(|rules| !rules.is_empty());
    unless(has_rules, "breaker.open_when", "needs at least one rule; `enabled = false` removes the breaker")
}

/// Refuses tables that can't work together. Wider ones are checked first, so a fault is the last table's.
pub(super) fn chain(chain: &Chain<'_>) -> Result<(), InvalidSetting> {
    ranges().into_iter().try_for_each(|(first, max)| check_range(chain, first, max))?;
    let (mut retry, mut breaker) = (RetrySettings::default(), BreakerSettings::default());
    set_retry_values(&mut retry, chain);
    set_breaker_values(&mut breaker, chain);
    let blame =
        |error, table: Option<&Table>| table.into_iter().fold(error, |error, table| table.blame(error));
    retry.validate().map_err(|error| blame(error, chain.last_where(|s| has_budget(s) || has_hedge(s))))?;
    breaker.validate().map_err(|error| blame(error.under("breaker"), chain.last_where(has_breaker)))
}

/// Refuses a first delay above the longest, naming the key that the winning table set.
fn check_range(chain: &Chain<'_>, first: TimeKey, max: TimeKey) -> Result<(), InvalidSetting> {
    let [low, high] = [first, max].map(|(_, key, default)| chain.get(key).unwrap_or(default));
    let table = chain.last_where(|section| first.1(section).or(max.1(section)).is_some());
    let Some(table) = table.filter(|_| low > high) else { return Ok(()) };
    let (key, bound, other, value) = match max.1(&table.section) {
        Some(_) => (max, "at least", first, low),
        None => (first, "at most", max, high),
    };
    let default = if chain.get(other.1).is_none() { " unless the config sets it" } else { "" };
    let problem = format!("must be {bound} `{}`, which is {:?}{default}", other.0, value.0);
    Err(table.blame(InvalidSetting::new(key.0, problem)))
}
