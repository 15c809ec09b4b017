//! gRPC's service config, by the rules of gRFC A6.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use steadfast_core::kit::Span;
use steadfast_core::protocol::{Advice, Delivery, Plan, Schedule, Throttle, Verdict};
use steadfast_core::{Code, Error, InvalidSetting};

/// A6 reads any larger `maxAttempts` as this.
const MAX_ATTEMPTS: u32 = 5;

/// A standard gRPC service config: per-method timeouts, retry and hedging policies, and throttling.
///
/// Listing a status code is the service owner's word that a call which ends with it is safe to send
/// again. Fields that concern the channel, such as `loadBalancingConfig`, `waitForReady` and the
/// message size limits, are ignored.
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
    pub(crate) timeout: Option<Span>,
    pub(crate) plan: Option<Plan>,
    pub(crate) throttle: Option<Throttle>,
}

impl ServiceConfig {
    /// Parses and checks a config. The error names the field at fault.
    pub fn from_json(json: &str) -> Result<Self, InvalidSetting> {
        let root: Value = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| InvalidSetting::new("service config", format!("is not valid JSON: {error}")))?;
        let root = Field { path: String::new(), value: Some(&root) };
        let throttle = root.get("retryThrottling")?.optional(throttle)?;
        let mut methods = HashMap::new();
        for entry in root.get("methodConfig")?.items()? {
            let config = Arc::new(method(&entry, throttle)?);
            for name in entry.get("name")?.items()? {
                let key = match (name.get("service")?.text()?, name.get("method")?.text()?) {
                    (service, "") => service.to_owned(),
                    ("", _) => return Err(name.invalid("names a method but no service")),
                    (service, method) => format!("{service}/{method}"),
                };
                if methods.insert(key, config.clone()).is_some() {
                    return Err(name.invalid("repeats an earlier name"));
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

impl MethodConfig {
    /// Under a policy, the listed codes are retried and no others. A call that was never sent keeps
    /// its advice, since A6 retries those whatever the policy.
    pub(crate) fn review(&self, error: Option<&Error>, verdict: &mut Verdict) {
        let held_back = |error: &Error| error.kind().is_rejection() || verdict.advice == Advice::Final;
        let Some(plan) = self.plan.filter(|_| !error.is_some_and(held_back)) else { return };
        let code = error.map(|error| Code::Grpc(super::verdict::code_of(error))).or(verdict.code);
        verdict.advice = match verdict.advice {
            Advice::Refused => Advice::Refused,
            _ if plan.lists(code) => Advice::Authorised,
            Advice::Retry if verdict.delivery != Delivery::NotProcessed => Advice::Later,
            advice => advice,
        };
        // Pushback is for this call alone.
        verdict.rate_limited = false;
    }
}

fn method(entry: &Field<'_>, throttle: Option<Throttle>) -> Result<MethodConfig, InvalidSetting> {
    let timeout = entry.get("timeout")?.optional(Field::duration)?;
    let (retry, hedge) = (entry.get("retryPolicy")?, entry.get("hedgingPolicy")?);
    let (policy, schedule, codes) = match (retry.value, hedge.value) {
        (None, None) => return Ok(MethodConfig { timeout, plan: None, throttle }),
        (Some(_), Some(_)) => return Err(hedge.invalid("can't be set beside `retryPolicy`")),
        (Some(_), None) => {
            let backoff = |name| {
                let field = retry.get(name)?;
                field.require(field.duration()?, |span| *span > Span::ZERO, "must be above zero")
            };
            let (multiplier, codes) = (retry.get("backoffMultiplier")?, retry.get("retryableStatusCodes")?);
            let schedule = Schedule::Retry {
                initial: backoff("initialBackoff")?,
                max: backoff("maxBackoff")?,
                multiplier: multiplier.require(multiplier.number()?, |n| *n > 0.0, "must be above zero")?,
            };
            (
                &retry,
                schedule,
                codes.require(codes.codes()?, |codes| *codes != 0, "must list at least one code")?,
            )
        }
        (None, Some(_)) => {
            let delay = hedge.get("hedgingDelay")?.optional(Field::duration)?;
            (&hedge, Schedule::Hedge(delay.unwrap_or_default()), hedge.get("nonFatalStatusCodes")?.codes()?)
        }
    };
    let attempts = policy.get("maxAttempts")?;
    let max = attempts.require(
        attempts.number()?,
        |n| *n >= 2.0 && n.fract() == 0.0,
        "must be a whole number above 1",
    )?;
    let plan = Plan { max_attempts: (max as u32).min(MAX_ATTEMPTS), schedule, codes };
    Ok(MethodConfig { timeout, plan: Some(plan), throttle })
}

fn throttle(field: &Field<'_>) -> Result<Throttle, InvalidSetting> {
    let (max, ratio) = (field.get("maxTokens")?, field.get("tokenRatio")?);
    let in_range = |n: &f64| (1.0..=1000.0).contains(n) && n.fract() == 0.0;
    let max = max.require(max.number()?, in_range, "must be a whole number from 1 to 1000")?;
    let ratio = ratio.require(ratio.number()?, |n| *n >= 0.001, "must be at least 0.001")?;
    // Cut to three decimals. The nudge keeps 0.29, stored as 0.28999…, from losing a thousandth.
    Ok(Throttle { max: max as u32 * 1000, ratio: (ratio.min(1000.0) * 1000.0 + 1e-6) as u32 })
}

/// A place in the JSON, which may be empty, and the path to name in an error.
struct Field<'a> {
    path: String,
    value: Option<&'a Value>,
}

impl<'a> Field<'a> {
    fn invalid(&self, problem: &str) -> InvalidSetting {
        let name = self.path.strip_prefix('.').unwrap_or("service config");
        InvalidSetting::new(name, if self.value.is_none() { "is required" } else { problem })
    }

    fn require<T>(
        &self,
        value: T,
        holds: impl FnOnce(&T) -> bool,
        problem: &str,
    ) -> Result<T, InvalidSetting> {
        if holds(&value) { Ok(value) } else { Err(self.invalid(problem)) }
    }

    fn optional<T>(
        &self,
        read: impl FnOnce(&Self) -> Result<T, InvalidSetting>,
    ) -> Result<Option<T>, InvalidSetting> {
        self.value.map(|_| read(self)).transpose()
    }

    /// A member, under its JSON name or its proto name, as protobuf's JSON mapping allows.
    fn get(&self, name: &str) -> Result<Self, InvalidSetting> {
        let object =
            self.value.and_then(Value::as_object).ok_or_else(|| self.invalid("must be an object"))?;
        let found = object.iter().find(|(key, _)| key.replace('_', "").eq_ignore_ascii_case(name));
        let value = found.map(|(_, value)| value).filter(|value| !value.is_null());
        Ok(Self { path: format!("{}.{name}", self.path), value })
    }

    fn items(&self) -> Result<Vec<Self>, InvalidSetting> {
        let Some(value) = self.value else { return Ok(Vec::new()) };
        let items = value.as_array().ok_or_else(|| self.invalid("must be a list"))?.iter().enumerate();
        Ok(items
            .map(|(index, item)| Self { path: format!("{}[{index}]", self.path), value: Some(item) })
            .collect())
    }

    fn text(&self) -> Result<&'a str, InvalidSetting> {
        self.value.map_or(Some(""), Value::as_str).ok_or_else(|| self.invalid("must be a string"))
    }

    fn number(&self) -> Result<f64, InvalidSetting> {
        let number = self.value.and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        number.filter(|number| number.is_finite()).ok_or_else(|| self.invalid("must be a number"))
    }

    fn duration(&self) -> Result<Span, InvalidSetting> {
        // prost would drop the digits past a nanosecond, which the JSON mapping does not allow.
        let in_nanos =
            |text: &&str| text.split_once('.').is_none_or(|(_, rest)| rest.len() <= "123456789s".len());
        let text = self.value.and_then(Value::as_str).filter(in_nanos);
        let parsed = text.and_then(|text| text.parse::<prost_types::Duration>().ok());
        let duration = parsed.filter(|parsed| parsed.seconds >= 0 && parsed.nanos >= 0);
        let duration = duration.and_then(|duration| Duration::try_from(duration).ok());
        duration
            .map(Span::new)
            .ok_or_else(|| self.invalid(r#"must be seconds followed by "s", such as "0.1s""#))
    }

    fn codes(&self) -> Result<u32, InvalidSetting> {
        self.items()?.iter().try_fold(0, |codes, item| {
            let mut names = Code::GRPC_NAMES.iter().enumerate();
            let code = names.find(|(number, name)| match item.value {
                Some(Value::String(text)) => text.eq_ignore_ascii_case(name),
                value => value.and_then(Value::as_u64) == Some(*number as u64),
            });
            Ok(codes | 1 << code.ok_or_else(|| item.invalid("is not a gRPC status code"))?.0)
        })
    }
}
