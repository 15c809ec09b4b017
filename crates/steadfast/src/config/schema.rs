//! The keys. Each is optional, so that one left out falls through to the layer below.

use serde::Deserialize;

use super::values::{Entries, ServiceConfigText, Size, Time, TimeLimit, optional, required};

/// The whole file, or one override. `tables` checks that each key is in a place where it can work.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of settings")]
pub(super) struct Section {
    pub(super) timeout: Timeout,
    pub(super) retry: Retry,
    pub(super) hedge: Hedge,
    pub(super) breaker: Breaker,
    pub(super) grpc: Grpc,
    #[serde(deserialize_with = "optional")]
    pub(super) max_origins: Option<usize>,
    pub(super) origins: Entries<Section>,
    pub(super) routes: Entries<Section>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `call`, `attempt`, `idle` or `body`")]
pub(super) struct Timeout {
    pub(super) call: Option<TimeLimit>,
    pub(super) attempt: Option<TimeLimit>,
    pub(super) idle: Option<TimeLimit>,
    pub(super) body: Option<TimeLimit>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with keys such as `enabled` or `max_retries`")]
pub(super) struct Retry {
    #[serde(deserialize_with = "optional")]
    pub(super) enabled: Option<bool>,
    #[serde(deserialize_with = "optional")]
    pub(super) max_retries: Option<u32>,
    pub(super) base_delay: Option<Time>,
    pub(super) max_delay: Option<Time>,
    pub(super) jitter: Option<Jitter>,
    pub(super) max_hint: Option<Time>,
    #[serde(deserialize_with = "optional")]
    pub(super) cap_hints: Option<bool>,
    #[serde(deserialize_with = "optional")]
    pub(super) pause_on_rate_limit: Option<bool>,
    #[serde(deserialize_with = "optional")]
    pub(super) resend_rate_limited: Option<bool>,
    #[serde(deserialize_with = "optional")]
    pub(super) repeatable: Option<bool>,
    #[serde(deserialize_with = "optional")]
    pub(super) generate_keys: Option<bool>,
    #[serde(deserialize_with = "optional")]
    pub(super) trust_forwarded_keys: Option<bool>,
    pub(super) key_header: Option<String>,
    #[serde(deserialize_with = "optional")]
    pub(super) replay_limit: Option<Size>,
    #[serde(deserialize_with = "optional")]
    pub(super) buffer_responses: Option<Size>,
    pub(super) budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Jitter {
    Half,
    Full,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with keys such as `tokens`")]
pub(super) struct Budget {
    #[serde(deserialize_with = "optional")]
    pub(super) enabled: Option<bool>,
    #[serde(deserialize_with = "optional")]
    pub(super) tokens: Option<u32>,
    #[serde(deserialize_with = "optional")]
    pub(super) per_success: Option<f64>,
    #[serde(deserialize_with = "optional")]
    pub(super) per_second: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with keys such as `enabled` or `after`")]
pub(super) struct Hedge {
    #[serde(deserialize_with = "optional")]
    pub(super) enabled: Option<bool>,
    pub(super) after: Option<Time>,
    #[serde(deserialize_with = "optional")]
    pub(super) quantile: Option<f64>,
    #[serde(deserialize_with = "optional")]
    pub(super) max_hedges: Option<u32>,
    pub(super) budget: HedgeBudget,
}

/// Hedges always have a budget.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with keys such as `tokens`")]
pub(super) struct HedgeBudget {
    #[serde(deserialize_with = "optional")]
    pub(super) tokens: Option<u32>,
    #[serde(deserialize_with = "optional")]
    pub(super) per_success: Option<f64>,
    #[serde(deserialize_with = "optional")]
    pub(super) per_second: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with keys such as `enabled` or `open_when`")]
pub(super) struct Breaker {
    #[serde(deserialize_with = "optional")]
    pub(super) enabled: Option<bool>,
    pub(super) open_when: Option<Vec<Rule>>,
    pub(super) open_for: Option<Time>,
    pub(super) open_for_max: Option<Time>,
    pub(super) wait_for_probe: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Rule {
    BeyondChance,
    Consecutive(#[serde(deserialize_with = "required")] u32),
    FailureRate {
        #[serde(deserialize_with = "required")]
        rate: f64,
        #[serde(deserialize_with = "required")]
        min_calls: u32,
        window: Time,
    },
    SlowCalls {
        slower_than: Time,
        #[serde(deserialize_with = "required")]
        rate: f64,
        #[serde(deserialize_with = "required")]
        min_calls: u32,
        window: Time,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `service_config`")]
pub(super) struct Grpc {
    pub(super) service_config: Option<ServiceConfigText>,
}
