//! Laying a chain of tables over one part's settings.

use steadfast_breaker::{BreakerSettings, OpenRule};
use steadfast_core::InvalidSetting;
use steadfast_core::kit::{Linger, Span};
use steadfast_retry::{HedgeDelay, Jitter, RetryPolicy, RetrySettings};
use steadfast_timeout::TimeoutSettings;

use super::overrides::{Chain, Table};
use super::schema::{self, Section};
use super::values::{Size, Time, TimeLimit};
use crate::resilience::{ResilienceLayer, attempt_idle};

/// The settings of all four parts.
#[derive(Clone, Debug)]
pub struct Settings {
    pub call: TimeoutSettings,
    pub retry: RetrySettings,
    pub breaker: BreakerSettings,
    pub attempt: TimeoutSettings,
}

impl Settings {
    pub(super) fn of<P>(layer: &ResilienceLayer<P>) -> Self {
        Self {
            call: *layer.call.settings(),
            retry: layer.retry.settings().clone(),
            breaker: layer.breaker.settings().clone(),
            attempt: *layer.attempt.settings(),
        }
    }

    /// Makes these the settings of every call through `layer`.
    pub(super) fn put_in<P>(self, layer: &mut ResilienceLayer<P>) {
        layer.call.configure(|settings| *settings = self.call);
        layer.retry.configure(|settings| *settings = self.retry);
        layer.breaker.configure(|settings| *settings = self.breaker);
        layer.attempt.configure(|settings| *settings = self.attempt);
        layer.call.follow(None);
        layer.retry.follow(None);
        layer.breaker.follow(None);
        layer.attempt.follow(None);
    }
}

/// One of the four layers, as a config sees it.
pub(super) trait Part {
    type Settings: Linger + Clone;

    /// Whether `section` has any of this part's keys.
    fn is_in(section: &Section) -> bool;

    /// What `chain` makes of the code's settings.
    fn resolve(code: &Settings, chain: &Chain) -> Self::Settings;

    /// Refuses a chain that can't work over the defaults. What the code sets plays no part, so a file
    /// is good or bad by itself.
    fn check(_chain: &Chain) -> Result<(), InvalidSetting> {
        Ok(())
    }
}

fn set<T>(setting: &mut T, value: Option<impl Into<T>>) {
    if let Some(value) = value {
        *setting = value.into();
    }
}

/// A limit that someone chose means what it says.
fn set_limit(settings: &mut TimeoutSettings, limit: Option<TimeLimit>) {
    if let Some(TimeLimit(limit)) = limit {
        (settings.limit, settings.gentle) = (limit, false);
    }
}

/// Sets a first and a longest delay. Where only one is given, the code's other gives way to it.
fn set_range<T: Ord + Copy>(range: (&mut T, &mut T), first: Option<T>, max: Option<T>) {
    *range.1 = max.unwrap_or_else(|| first.map_or(*range.1, |first| first.max(*range.1)));
    *range.0 = first.unwrap_or(*range.0).min(*range.1);
}

type TimeKey = (&'static str, fn(&Section) -> Option<Time>, Time);

/// Refuses a first delay above the longest, naming the key that the winning table set.
fn check_range(chain: &Chain, first: TimeKey, max: TimeKey) -> Result<(), InvalidSetting> {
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

/// Shorter chains are checked first, so a fault is the last table's.
fn blame_last(chain: &Chain, result: Result<(), InvalidSetting>, part: &str) -> Result<(), InvalidSetting> {
    result.map_err(|error| chain.tables.last().into_iter().fold(error.under(part), |e, table| table.blame(e)))
}

pub(super) struct Call;

impl Part for Call {
    type Settings = TimeoutSettings;

    fn is_in(Section { timeout, .. }: &Section) -> bool {
        timeout.call.or(timeout.idle).or(timeout.body).is_some()
    }

    fn resolve(code: &Settings, chain: &Chain) -> TimeoutSettings {
        let mut settings = code.call;
        set_limit(&mut settings, chain.get(|s| s.timeout.call));
        set(&mut settings.idle, chain.get(|s| Some(s.timeout.idle?.0)));
        set(&mut settings.body, chain.get(|s| Some(s.timeout.body?.0)));
        settings
    }
}

pub(super) struct Attempt;

impl Part for Attempt {
    type Settings = TimeoutSettings;

    fn is_in(Section { timeout, retry, .. }: &Section) -> bool {
        timeout.attempt.or(timeout.idle).is_some() || retry.buffer_responses.is_some()
    }

    fn resolve(code: &Settings, chain: &Chain) -> TimeoutSettings {
        let buffer_limit =
            chain.get(|s| s.retry.buffer_responses).map_or(code.retry.buffer_limit, Size::bytes);
        let idle = attempt_idle(buffer_limit, Call::resolve(code, chain).idle);
        let mut settings = TimeoutSettings { idle, ..code.attempt };
        set_limit(&mut settings, chain.get(|s| s.timeout.attempt));
        settings
    }

    /// An attempt limit that is only inherited may be the longer: the call's then fires first.
    fn check(chain: &Chain) -> Result<(), InvalidSetting> {
        chain.tables.iter().try_for_each(|table| match table.section.timeout {
            schema::Timeout { call: Some(call), attempt: Some(attempt), .. }
                if attempt.0 > call.0 && attempt.0 != Span::FOREVER =>
            {
                Err(table.blame(InvalidSetting::new("timeout.attempt", "must be at most `timeout.call`")))
            }
            _ => Ok(()),
        })
    }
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

pub(super) struct Retry;

impl Retry {
    fn has_budget(section: &Section) -> bool {
        section.retry.budget != schema::Budget::default()
    }

    fn has_hedge(section: &Section) -> bool {
        section.hedge != schema::Hedge::default()
    }

    /// The values, whether or not their part is switched on.
    fn apply_values(settings: &mut RetrySettings, chain: &Chain) {
        let policy = &mut settings.policy;
        set(&mut policy.max_retries, chain.get(|s| s.retry.max_retries));
        set_range(
            (&mut policy.base_delay, &mut policy.max_delay),
            chain.get(|s| Some(s.retry.base_delay?.0)),
            chain.get(|s| Some(s.retry.max_delay?.0)),
        );
        if let Some(jitter) = chain.get(|s| s.retry.jitter) {
            settings.custom_backoff = false;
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
        set(
            &mut save.repeatable,
            chain.tables.iter().filter_map(|table| table.section.retry.repeatable).min(),
        );

        if chain.last_where(Self::has_budget).is_some() {
            settings.budget = Some(budget!(settings.budget.unwrap_or_default(), chain, retry));
        }
        if chain.last_where(Self::has_hedge).is_some() {
            let hedging = settings.hedging.get_or_insert_default();
            let after = |s: &Section| s.hedge.after.map(|after| HedgeDelay::After(after.0));
            set(&mut hedging.delay, chain.get(|s| after(s).or(s.hedge.quantile.map(HedgeDelay::Quantile))));
            set(&mut hedging.max_hedges, chain.get(|s| s.hedge.max_hedges));
            hedging.budget = budget!(hedging.budget, chain, hedge);
        }
    }
}

impl Part for Retry {
    type Settings = RetrySettings;

    fn is_in(section: &Section) -> bool {
        schema::Retry { key_header: None, ..section.retry.clone() } != schema::Retry::default()
            || Self::has_hedge(section)
    }

    fn resolve(code: &Settings, chain: &Chain) -> RetrySettings {
        let mut settings = code.retry.clone();
        let enabled = chain.get(|s| s.retry.enabled);
        if enabled == Some(true) && settings.policy.max_retries == 0 {
            settings.policy.max_retries = RetryPolicy::default().max_retries;
        }
        Self::apply_values(&mut settings, chain);
        if enabled == Some(false) {
            settings.policy.max_retries = 0;
        }
        if chain.get(|s| s.retry.budget.enabled) == Some(false) {
            (settings.budget, settings.custom_budget) = (None, false);
        }
        if chain.get(|s| s.hedge.enabled) == Some(false) {
            settings.hedging = None;
        }
        settings.partition = partition(chain.last_where(|s| Self::has_budget(s) || Self::has_hedge(s)));
        settings
    }

    fn check(chain: &Chain) -> Result<(), InvalidSetting> {
        let mut settings = RetrySettings::default();
        check_range(
            chain,
            ("retry.base_delay", |s| s.retry.base_delay, Time(settings.policy.base_delay)),
            ("retry.max_delay", |s| s.retry.max_delay, Time(settings.policy.max_delay)),
        )?;
        if let Some(table) = chain.last_where(|s| s.hedge.after.is_some() && s.hedge.quantile.is_some()) {
            return Err(
                table.blame(InvalidSetting::new("hedge.quantile", "can't be set beside `hedge.after`"))
            );
        }
        Self::apply_values(&mut settings, chain);
        blame_last(chain, settings.budget.map_or(Ok(()), |budget| budget.validate()), "retry.budget")?;
        blame_last(chain, settings.hedging.map_or(Ok(()), |hedging| hedging.validate()), "hedge")
    }
}

/// State kept under two sets of rules would follow neither, so a route that has its own gets its own.
fn partition(table: Option<&Table>) -> Option<std::sync::Arc<str>> {
    table?.route.clone()
}

pub(super) struct Breaker;

impl Breaker {
    fn apply(settings: &mut BreakerSettings, chain: &Chain) {
        match (chain.get(|s| s.breaker.enabled), chain.get(|s| s.breaker.open_when.as_ref())) {
            (Some(false), _) => settings.rules.clear(),
            (_, Some(rules)) => settings.rules = rules.iter().copied().map(OpenRule::from).collect(),
            _ if settings.rules.is_empty() => settings.rules = BreakerSettings::default().rules,
            _ => {}
        }
        set_range(
            (&mut settings.open_for, &mut settings.open_for_max),
            chain.get(|s| Some(s.breaker.open_for?.0.into())),
            chain.get(|s| Some(s.breaker.open_for_max?.0.into())),
        );
        set(&mut settings.wait, chain.get(|s| Some(s.breaker.wait_for_probe?.0)));
        settings.partition = partition(chain.last_where(Self::is_in));
    }
}

impl Part for Breaker {
    type Settings = BreakerSettings;

    fn is_in(section: &Section) -> bool {
        section.breaker != schema::Breaker::default()
    }

    fn resolve(code: &Settings, chain: &Chain) -> BreakerSettings {
        let mut settings = code.breaker.clone();
        Self::apply(&mut settings, chain);
        settings
    }

    fn check(chain: &Chain) -> Result<(), InvalidSetting> {
        let mut settings = BreakerSettings::default();
        check_range(
            chain,
            ("breaker.open_for", |s| s.breaker.open_for, Time(settings.open_for.duration())),
            ("breaker.open_for_max", |s| s.breaker.open_for_max, Time(settings.open_for_max.duration())),
        )?;
        if let Some(rules) = chain.get(|s| s.breaker.open_when.as_ref()) {
            let problem = "needs at least one rule; `enabled = false` removes the breaker";
            blame_last(chain, InvalidSetting::unless(!rules.is_empty(), "open_when", problem), "breaker")?;
            for (at, rule) in rules.iter().enumerate() {
                let key = match rule {
                    schema::Rule::FailureRate { .. } => format!("breaker.open_when[{at}].failure_rate"),
                    schema::Rule::SlowCalls { .. } => format!("breaker.open_when[{at}].slow_calls"),
                    _ => format!("breaker.open_when[{at}]"),
                };
                blame_last(chain, OpenRule::from(*rule).validate(), &key)?;
            }
        }
        Self::apply(&mut settings, chain);
        blame_last(chain, settings.validate(), "breaker")
    }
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
