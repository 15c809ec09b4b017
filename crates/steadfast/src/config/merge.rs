//! Laying a chain of tables over the code's settings.

use std::sync::Arc;

use steadfast_breaker::OpenRule;
use steadfast_breaker::kit::BreakerSettings;
use steadfast_retry::kit::{Budgeting, RetrySettings};
use steadfast_retry::{HedgeDelay, Jitter, RetryPolicy};

use super::schema::{self, Section};
use super::tables::{Chain, Table};
use super::values::{Size, TimeLimit};
use crate::resilience::Settings;

/// What `chain` makes of the `code`'s settings.
pub(super) fn merge(code: &Settings, chain: &Chain<'_>) -> Settings {
    let (mut call, mut attempt) = (code.call, code.attempt);
    chain.get(|s| s.timeout.call).into_iter().for_each(|TimeLimit(limit)| call.set(limit));
    chain.get(|s| s.timeout.attempt).into_iter().for_each(|TimeLimit(limit)| attempt.set(limit));
    set(&mut call.idle, chain.get(|s| Some(s.timeout.idle?.0)));
    set(&mut call.body, chain.get(|s| Some(s.timeout.body?.0)));

    let retry = merge_retry(&code.retry, chain);
    let mut breaker = BreakerSettings { max_hint: retry.max_hint, ..BreakerSettings::clone(&code.breaker) };
    if let Some(table) = chain.last_where(has_breaker) {
        set_breaker_values(&mut breaker, chain);
        if chain.get(|s| s.breaker.enabled) == Some(false) {
            breaker.rules.clear();
        }
        breaker.partition = partition(Some(table));
    }
    Settings { call, attempt, retry: Arc::new(retry), breaker: Arc::new(breaker) }
}

fn set<T>(setting: &mut T, value: Option<impl Into<T>>) {
    if let Some(value) = value {
        *setting = value.into();
    }
}

/// Sets a first and a longest delay. Where only one is given, the code's other gives way to it.
fn set_range<T: Ord + Copy>(range: (&mut T, &mut T), first: Option<T>, max: Option<T>) {
    *range.1 = max.unwrap_or_else(|| first.map_or(*range.1, |first| first.max(*range.1)));
    *range.0 = first.unwrap_or(*range.0).min(*range.1);
}

/// Lays `$table`'s three budget keys over `$budget`.
macro_rules! budget {
    ($budget:expr, $chain:expr, $table:ident) => {{
        let mut budget = $budget;
        set(&mut budget.tokens, $chain.get(|s| s.$table.budget.tokens));
        set(&mut budget.per_success, $chain.get(|s| s.$table.budget.per_success));
        set(&mut budget.per_second, $chain.get(|s| s.$table.budget.per_second));
        budget
    }};
}

pub(super) fn has_budget(section: &Section) -> bool {
    section.retry.budget != schema::Budget::default()
}

pub(super) fn has_hedge(section: &Section) -> bool {
    section.hedge != schema::Hedge::default()
}

pub(super) fn has_breaker(section: &Section) -> bool {
    section.breaker != schema::Breaker::default()
}

fn merge_retry(code: &RetrySettings, chain: &Chain<'_>) -> RetrySettings {
    let mut settings = code.clone();
    let enabled = chain.get(|s| s.retry.enabled);
    if enabled == Some(true) && settings.policy.max_retries == 0 {
        settings.policy.max_retries = RetryPolicy::default().max_retries;
    }
    set_retry_values(&mut settings, chain);
    if enabled == Some(false) {
        settings.policy.max_retries = 0;
    }
    if chain.get(|s| s.retry.budget.enabled) == Some(false) {
        settings.budget = Budgeting::Unlimited;
    }
    if chain.get(|s| s.hedge.enabled) == Some(false) {
        settings.hedging = None;
    }
    settings.partition = partition(chain.last_where(|s| has_budget(s) || has_hedge(s)));
    settings
}

/// The values, whether or not their part is switched on.
pub(super) fn set_retry_values(settings: &mut RetrySettings, chain: &Chain<'_>) {
    let policy = &mut settings.policy;
    set(&mut policy.max_retries, chain.get(|s| s.retry.max_retries));
    set_range(
        (&mut policy.base_delay, &mut policy.max_delay),
        chain.get(|s| Some(s.retry.base_delay?.0)),
        chain.get(|s| Some(s.retry.max_delay?.0)),
    );
    if let Some(jitter) = chain.get(|s| s.retry.jitter) {
        settings.backoff = None;
        settings.jitter = match jitter {
            schema::Jitter::Half => Jitter::Half,
            schema::Jitter::Full => Jitter::Full,
            schema::Jitter::None => Jitter::None,
        };
    }
    set(&mut settings.max_hint, chain.get(|s| Some(s.retry.max_hint?.0)));
    set(&mut settings.cap_hints, chain.get(|s| s.retry.cap_hints));
    set(&mut settings.pause_on_rate_limit, chain.get(|s| s.retry.pause_on_rate_limit));
    set(&mut settings.resend_rate_limited, chain.get(|s| s.retry.resend_rate_limited));
    set(&mut settings.buffer_limit, chain.get(|s| s.retry.buffer_responses).map(Size::bytes));
    let save = &mut settings.save;
    set(&mut save.generate_key, chain.get(|s| s.retry.generate_keys));
    set(&mut save.trust_forwarded_key, chain.get(|s| s.retry.trust_forwarded_keys));
    set(&mut save.replay_limit, chain.get(|s| s.retry.replay_limit).map(Size::bytes));
    // As in code, a mark that forbids wins however wide it is.
    set(&mut save.repeatable, chain.0.iter().filter_map(|table| table.section.retry.repeatable).min());

    if chain.last_where(has_budget).is_some() {
        settings.budget =
            Budgeting::PerOrigin(budget!(settings.budget.per_origin().unwrap_or_default(), chain, retry));
    }
    if chain.last_where(has_hedge).is_some() {
        let hedging = settings.hedging.get_or_insert_default();
        let after = |s: &Section| s.hedge.after.map(|after| HedgeDelay::After(after.0));
        set(&mut hedging.delay, chain.get(|s| after(s).or(s.hedge.quantile.map(HedgeDelay::Quantile))));
        set(&mut hedging.max_hedges, chain.get(|s| s.hedge.max_hedges));
        hedging.budget = budget!(hedging.budget, chain, hedge);
    }
}

/// The values, whether or not the breaker is switched on.
pub(super) fn set_breaker_values(settings: &mut BreakerSettings, chain: &Chain<'_>) {
    match chain.get(|s| s.breaker.open_when.as_ref()) {
        Some(rules) => settings.rules = rules.iter().copied().map(OpenRule::from).collect(),
        None if settings.rules.is_empty() => settings.rules = BreakerSettings::default().rules,
        None => {}
    }
    set_range(
        (&mut settings.open_for, &mut settings.open_for_max),
        chain.get(|s| Some(s.breaker.open_for?.0)),
        chain.get(|s| Some(s.breaker.open_for_max?.0)),
    );
    set(&mut settings.wait, chain.get(|s| Some(s.breaker.wait_for_probe?.0)));
}

/// State kept under two sets of rules would follow neither, so a route that has its own gets its own.
fn partition(table: Option<&Table>) -> Option<Arc<str>> {
    table?.route.clone()
}

impl From<schema::Rule> for OpenRule {
    fn from(rule: schema::Rule) -> Self {
        match rule {
            schema::Rule::BeyondChance => Self::BeyondChance,
            schema::Rule::Consecutive(count) => Self::Consecutive(count),
            schema::Rule::FailureRate { rate, min_calls, window } => {
                Self::FailureRate { rate, min_calls, window: window.0 }
            }
            schema::Rule::SlowCalls { slower_than, rate, min_calls, window } => {
                Self::SlowCalls { slower_than: slower_than.0, rate, min_calls, window: window.0 }
            }
        }
    }
}
