//! gRPC's service config, by the rules of gRFC A6.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use steadfast_core::protocol::{Plan, Schedule, Throttle};
use steadfast_core::{Code, InvalidSetting};

/// A6 reads any larger `maxAttempts` as this.
const MAX_ATTEMPTS: u32 = 5;

// For a policy that leaves its backoff out, so that its retries are still spaced.
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
const BACKOFF_MULTIPLIER: f64 = 2.0;

/// A standard gRPC service config: per-method timeouts, retry and hedging policies, and throttling.
///
/// Listing a status code is the service owner's word that a call which ends with it is safe to send
/// again. Fields that concern the channel, such as `loadBalancingConfig`, `waitForReady` and the
/// message size limits, are ignored.
///
/// A `retryPolicy` may leave out what gRFC A6 requires, as Google's published configs do. With no
/// `maxAttempts` it makes 5 attempts, and with no codes it makes no retries. Backoff that is missing or zero
/// doubles from 0.5 s to 8 s. A `timeout` of zero sets no limit.
///
/// ```
/// let config = steadfast_http::grpc::ServiceConfig::from_json(r#"{
///     "methodConfig": [{
///         "name": [{ "service": "shop.Catalog" }],
///         "timeout": "2s",
///         "retryPolicy": {
///             "maxAttempts": 4, "initialBackoff": "0.1s", "maxBackoff": "1s",
///             "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]
///         }
///     }]
/// }"#)?;
/// # Ok::<(), steadfast_core::InvalidSetting>(())
/// ```
#[derive(Clone, Debug)]
pub struct ServiceConfig {
    /// By `service/method`, by `service`, and under the empty name for every other method.
    methods: HashMap<String, Arc<MethodConfig>>,
}

#[derive(Debug)]
pub(crate) struct MethodConfig {
    pub(crate) timeout: Option<Duration>,
    pub(crate) plan: Option<Plan>,
    pub(crate) throttle: Option<Throttle>,
}

impl ServiceConfig {
    /// Parses and checks a config. The error names the field at fault.
    pub fn from_json(json: &str) -> Result<Self, InvalidSetting> {
        let root = Root::parse(json)?;
        let throttle = root.retry_throttling.map(|throttling| throttling.throttle()).transpose();
        let throttle = throttle.map_err(|error| error.under("retryThrottling"))?;
        let mut methods = HashMap::new();
        for (at, entry) in root.method_config.iter().enumerate() {
            let config =
                entry.config(throttle).map_err(|error| error.under(format!("methodConfig[{at}]")))?;
            let config = Arc::new(config);
            for (index, name) in entry.name.iter().enumerate() {
                let invalid =
                    |problem| InvalidSetting::new(format!("methodConfig[{at}].name[{index}]"), problem);
                let key = match (&*name.service, &*name.method) {
                    (service, "") => service.to_owned(),
                    ("", _) => return Err(invalid("names a method but no service")),
                    (service, method) => format!("{service}/{method}"),
                };
                if methods.insert(key, config.clone()).is_some() {
                    return Err(invalid("repeats an earlier name"));
                }
            }
        }
        // Every call counts toward throttling, also one that no entry names.
        methods.entry(String::new()).or_insert(Arc::new(MethodConfig {
            timeout: None,
            plan: None,
            throttle,
        }));
        Ok(Self { methods })
    }

    /// The most specific entry, whole: entries are never merged.
    pub(crate) fn for_path(&self, path: &str) -> Option<&Arc<MethodConfig>> {
        let name = super::wire::method_name(path).unwrap_or("");
        let service = name.split_once('/').map_or("", |(service, _)| service);
        [name, service, ""].into_iter().find_map(|key| self.methods.get(key))
    }
}

// The JSON's objects follow. Each has a flattened `_other`, without which serde would take a list for it.

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct Root {
    method_config: Vec<Entry>,
    retry_throttling: Option<Throttling>,
    #[serde(flatten)]
    _other: IgnoredAny,
}

impl Root {
    fn parse(json: &str) -> Result<Self, InvalidSetting> {
        let value = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| InvalidSetting::new("service config", format!("is not valid JSON: {error}")))?;
        serde_path_to_error::deserialize(respelled(value)).map_err(|error| {
            let is_root = error.path().iter().next().is_none();
            let field = if is_root { "service config".to_owned() } else { error.path().to_string() };
            InvalidSetting::new(field, format!("can't be read: {}", error.inner()))
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct Entry {
    name: Vec<Name>,
    timeout: Seconds,
    retry_policy: Option<RetryPolicy>,
    hedging_policy: Option<HedgingPolicy>,
    #[serde(flatten)]
    _other: IgnoredAny,
}

impl Entry {
    fn config(&self, throttle: Option<Throttle>) -> Result<MethodConfig, InvalidSetting> {
        let plan = match (&self.retry_policy, &self.hedging_policy) {
            (None, None) => None,
            (Some(retry), None) => Some(retry.plan().map_err(|error| error.under("retryPolicy"))?),
            (None, Some(hedging)) => Some(hedging.plan().map_err(|error| error.under("hedgingPolicy"))?),
            (Some(_), Some(_)) => {
                return Err(InvalidSetting::new("hedgingPolicy", "can't be set beside `retryPolicy`"));
            }
        };
        Ok(MethodConfig { timeout: self.timeout.if_set(), plan, throttle })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Name {
    service: String,
    method: String,
    #[serde(flatten)]
    _other: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct RetryPolicy {
    max_attempts: Option<Number>,
    initial_backoff: Seconds,
    max_backoff: Seconds,
    backoff_multiplier: Number,
    retryable_status_codes: Vec<StatusCode>,
    #[serde(flatten)]
    _other: IgnoredAny,
}

impl RetryPolicy {
    fn plan(&self) -> Result<Plan, InvalidSetting> {
        let attempts = self.max_attempts.map_or(Some(MAX_ATTEMPTS), Number::whole);
        let attempts =
            attempts.ok_or_else(|| InvalidSetting::new("maxAttempts", "must be a whole number"))?;
        let Number(multiplier) = self.backoff_multiplier;
        InvalidSetting::unless(multiplier >= 0.0, "backoffMultiplier", "can't be negative")?;
        let initial = self.initial_backoff.if_set().unwrap_or(INITIAL_BACKOFF);
        let max = self.max_backoff.if_set().unwrap_or(MAX_BACKOFF.max(initial));
        let multiplier = if multiplier > 0.0 { multiplier } else { BACKOFF_MULTIPLIER };
        Ok(Plan {
            max_attempts: attempts.clamp(1, MAX_ATTEMPTS),
            schedule: Schedule::Retry { initial, max, multiplier },
            codes: bits(&self.retryable_status_codes),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct HedgingPolicy {
    max_attempts: Number,
    hedging_delay: Seconds,
    non_fatal_status_codes: Vec<StatusCode>,
    #[serde(flatten)]
    _other: IgnoredAny,
}

impl HedgingPolicy {
    fn plan(&self) -> Result<Plan, InvalidSetting> {
        // There is no default here, since it could send five copies of every call at once.
        let attempts = self.max_attempts.whole().unwrap_or(0);
        InvalidSetting::unless(attempts > 1, "maxAttempts", "must be a whole number above 1")?;
        Ok(Plan {
            max_attempts: attempts.min(MAX_ATTEMPTS),
            schedule: Schedule::Hedge(self.hedging_delay.0),
            codes: bits(&self.non_fatal_status_codes),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct Throttling {
    max_tokens: Number,
    token_ratio: Number,
    #[serde(flatten)]
    _other: IgnoredAny,
}

impl Throttling {
    fn throttle(&self) -> Result<Throttle, InvalidSetting> {
        let (max, Number(ratio)) = (self.max_tokens.whole().unwrap_or(0), self.token_ratio);
        InvalidSetting::unless(
            (1..=1000).contains(&max),
            "maxTokens",
            "must be a whole number from 1 to 1000",
        )?;
        InvalidSetting::unless(ratio >= 0.001, "tokenRatio", "must be at least 0.001")?;
        // Cut to three decimals. The nudge keeps 0.29, stored as 0.28999…, from losing a thousandth.
        Ok(Throttle { max: max * 1000, ratio: (ratio.min(1000.0) * 1000.0 + 1e-6) as u32 })
    }
}

/// Gives each field its JSON name, and drops those that are null. Protobuf's JSON mapping also allows
/// `max_attempts`, and Go programs often write `MaxAttempts`.
fn respelled(value: Value) -> Value {
    const FIELDS: [&str; 17] = [
        "backoffMultiplier",
        "hedgingDelay",
        "hedgingPolicy",
        "initialBackoff",
        "maxAttempts",
        "maxBackoff",
        "maxTokens",
        "method",
        "methodConfig",
        "name",
        "nonFatalStatusCodes",
        "retryPolicy",
        "retryThrottling",
        "retryableStatusCodes",
        "service",
        "timeout",
        "tokenRatio",
    ];
    let field = |(key, value): (String, Value)| {
        let key = key.replace('_', "");
        let name = FIELDS.into_iter().find(|name| name.eq_ignore_ascii_case(&key))?;
        (!value.is_null()).then(|| (name, respelled(value)))
    };
    match value {
        Value::Object(fields) => fields.into_iter().filter_map(field).collect(),
        Value::Array(items) => items.into_iter().map(respelled).collect(),
        value => value,
    }
}

/// A finite number, which may be in quotes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
struct Number(f64);

impl Number {
    fn whole(self) -> Option<u32> {
        (self.0 >= 0.0 && self.0.fract() == 0.0).then_some(self.0 as u32)
    }
}

impl TryFrom<Value> for Number {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        number.filter(|number| number.is_finite()).map(Self).ok_or("expected a number")
    }
}

/// A protobuf duration that is not negative.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
struct Seconds(Duration);

impl Seconds {
    /// Published configs write zero for "not set".
    fn if_set(self) -> Option<Duration> {
        Some(self.0).filter(|duration| !duration.is_zero())
    }
}

impl TryFrom<Value> for Seconds {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        // prost would drop the digits past a nanosecond, which the JSON mapping does not allow.
        let in_nanos =
            |text: &&str| text.split_once('.').is_none_or(|(_, rest)| rest.len() <= "123456789s".len());
        // Go programs write ".1s", which prost refuses.
        let padded = |text: &str| if text.starts_with('.') { format!("0{text}") } else { text.to_owned() };
        let parsed = value
            .as_str()
            .filter(in_nanos)
            .and_then(|text| padded(text).parse::<prost_types::Duration>().ok());
        let duration = parsed.filter(|parsed| parsed.seconds >= 0 && parsed.nanos >= 0);
        let duration = duration.and_then(|duration| Duration::try_from(duration).ok());
        duration.map(Self).ok_or(r#"expected seconds followed by "s", such as "0.1s""#)
    }
}

/// A gRPC status code, by its number or by its name in any case.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct StatusCode(usize);

impl TryFrom<Value> for StatusCode {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let number = Code::GRPC_NAMES.iter().enumerate().position(|(number, name)| match &value {
            Value::String(text) => text.eq_ignore_ascii_case(name),
            value => *value == number,
        });
        number.map(Self).ok_or("expected a gRPC status code")
    }
}

fn bits(codes: &[StatusCode]) -> u32 {
    codes.iter().fold(0, |bits, code| bits | 1 << code.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(mut entry: Value) -> Result<Arc<MethodConfig>, InvalidSetting> {
        entry["name"] = json!([{}]);
        let config = ServiceConfig::from_json(&json!({ "methodConfig": [entry] }).to_string())?;
        Ok(config.for_path("/a.B/C").unwrap().clone())
    }

    fn plan(policy: Value) -> Plan {
        read(json!({ "retryPolicy": policy })).unwrap().plan.unwrap()
    }

    #[test]
    fn what_a_retry_policy_leaves_out_has_a_default() {
        let spelled_out = json!({
            "maxAttempts": 5, "initialBackoff": "0.5s", "maxBackoff": "8s", "backoffMultiplier": 2,
            "retryableStatusCodes": []
        });
        let zeros = json!({ "initialBackoff": "0s", "maxBackoff": "0s", "backoffMultiplier": 0 });
        assert_eq!([plan(json!({})), plan(zeros)], [plan(spelled_out); 2]);
        assert_eq!(
            plan(json!({ "initialBackoff": "30s" })),
            plan(json!({ "initialBackoff": "30s", "maxBackoff": "30s" }))
        );
    }

    #[test]
    fn attempts_are_kept_from_one_to_five() {
        let attempts = [0.0, 1.0, 4.0, 1e30].map(|max| plan(json!({ "maxAttempts": max })).max_attempts);
        assert_eq!(attempts, [1, 1, 4, 5]);
    }

    #[test]
    fn a_timeout_of_zero_is_no_timeout() {
        assert_eq!(read(json!({ "timeout": "0s" })).unwrap().timeout, None);
    }

    #[test]
    fn a_field_is_found_in_any_case_and_blamed_by_its_json_name() {
        let go = json!({ "MaxAttempts": 3, "InitialBackoff": ".1s", "RetryableStatusCodes": [14] });
        let usual =
            json!({ "maxAttempts": 3, "initialBackoff": "0.1s", "retryableStatusCodes": ["UNAVAILABLE"] });
        assert_eq!(plan(go), plan(usual));
        let error = read(json!({ "retry_policy": { "max_backoff": "1" } })).unwrap_err();
        assert_eq!(error.setting(), "methodConfig[0].retryPolicy.maxBackoff");
    }

    #[test]
    fn a_list_is_not_taken_for_an_object() {
        assert_eq!(read(json!({ "retryPolicy": [] })).unwrap_err().setting(), "methodConfig[0].retryPolicy");
    }
}
