//! What is refused, and that the full key is named whatever the format.

use steadfast::{BoxError, Config, ResilienceLayer};

use crate::support::{configured, secs};

fn refusal(config: Result<Config, BoxError>) -> String {
    config
        .and_then(|config| Ok(ResilienceLayer::from_config(&config)?))
        .map_or_else(|e| e.to_string(), |_| "accepted".into())
}

/// Each line is a config, with `;` between its keys, and then the key that its error must name.
fn assert_refused(cases: &str) {
    for case in cases.lines().filter(|line| !line.trim().is_empty()) {
        let (text, key) = case.split_once(" => ").unwrap();
        let text = text.replace(';', "\n");
        let json = serde_json::to_string_pretty(&toml::from_str::<toml::Table>(&text).unwrap()).unwrap();
        let from_toml = refusal(toml::from_str(&text).map_err(BoxError::from));
        for message in [from_toml, refusal(serde_json::from_str(&json).map_err(BoxError::from))] {
            assert!(message.starts_with(&format!("`{key}`")), "{text}\n{message}");
        }
    }
}

#[test]
fn a_malformed_value_is_refused_by_key() {
    assert_refused(
        r#"
        retry.base_delay = 500 => retry.base_delay
        retry.base_delay = 0.5 => retry.base_delay
        retry.base_delay = "500" => retry.base_delay
        retry.base_delay = "0" => retry.base_delay
        retry.base_delay = "" => retry.base_delay
        retry.base_delay = "-1s" => retry.base_delay
        retry.base_delay = "1,5s" => retry.base_delay
        retry.base_delay = "off" => retry.base_delay
        retry.max_hint = "99999999999999999999999 years" => retry.max_hint
        timeout.call = "5M" => timeout.call
        timeout.call = "0s" => timeout.call
        timeout = "5s" => timeout
        retry.max_retries = -1 => retry.max_retries
        retry.jitter = "some" => retry.jitter
        retry.replay_limit = "lots" => retry.replay_limit
        retry.replay_limit = -1 => retry.replay_limit
        retry.key_header = "no spaces" => retry.key_header
        origins."http://a".routes."GET /x".timeout.idle = 5 => origins."http://a".routes."GET /x".timeout.idle
        breaker.open_when = [{ failure_rate = { rate = 0.5, min_calls = 5, window = 10 } }] => breaker.open_when[0].failure_rate.window
        grpc.service_config = "{" => grpc.service_config
        grpc.service_config = '{"methodConfig": [{"timeout": "2"}]}' => grpc.service_config.methodConfig[0].timeout
        "#,
    );
}

#[test]
fn an_unknown_or_misplaced_key_is_refused() {
    assert_refused(
        r#"
        retries.max_retries = 1 => retries
        retry.max_retry = 1 => retry.max_retry
        hedge.budget.enabled = false => hedge.budget.enabled
        routes."/x".retry.budget.token = 1 => routes."/x".retry.budget.token
        retry.repeatable = true => retry.repeatable
        origins."http://a".retry.repeatable = true => origins."http://a".retry.repeatable
        origins."http://a".max_origins = 5 => origins."http://a".max_origins
        routes."/x".retry.key_header = "x-key" => routes."/x".retry.key_header
        routes."/x".grpc.service_config = "{}" => routes."/x".grpc.service_config
        routes."/x".routes."/y" = {} => routes."/x".routes
        routes."/x".origins."http://a" = {} => routes."/x".origins
        "#,
    );
}

#[test]
fn values_that_cannot_work_are_refused() {
    assert_refused(
        r#"
        retry.base_delay = "2s"; retry.max_delay = "1s" => retry.max_delay
        retry.base_delay = "9s" => retry.base_delay
        retry.max_delay = "1s"; routes."/x".retry.base_delay = "2s" => routes."/x".retry.base_delay
        origins."http://a".retry.max_delay = "1s"; routes."/x".retry.base_delay = "2s" => routes."/x".retry.base_delay
        timeout.call = "1s"; timeout.attempt = "2s" => timeout.attempt
        retry.budget.tokens = 0; routes."/x".retry.max_retries = 1 => retry.budget.tokens
        retry.budget.per_second = 0; routes."/x".retry.budget.per_success = 0 => routes."/x".retry.budget.per_second
        hedge.after = "1s"; hedge.quantile = 0.9 => hedge.quantile
        hedge.enabled = false; hedge.quantile = 98 => hedge.quantile
        hedge.max_hedges = 0 => hedge.max_hedges
        hedge.budget.tokens = 0 => hedge.budget.tokens
        breaker.open_for = "0s" => breaker.open_for
        breaker.open_for = "1 min" => breaker.open_for
        breaker.open_when = [] => breaker.open_when
        breaker.open_when = ["beyond_chance", { consecutive = 0 }] => breaker.open_when[1].consecutive
        breaker.open_when = [{ failure_rate = { rate = 50, min_calls = 5, window = "1s" } }] => breaker.open_when[0].failure_rate.rate
        max_origins = 0 => max_origins
        "#,
    );
}

#[test]
fn an_override_that_could_never_match_is_refused() {
    let origins = [
        "api.example.com",
        "localhost:80",
        "https://a/v1",
        "https://*.a",
        "https://",
        "http://a:x",
        "http://a:",
    ];
    for origin in origins {
        assert_refused(&format!("origins.{origin:?} = {{}} => origins.{origin:?}"));
    }
    assert_refused("origins.service-1 = {} => origins.service-1\nroutes.POST = {} => routes.POST");
    for route in
        ["", "https://a/x", "/users/:id", "/x/{id", "/x/{*rest}", "/{a}.json", "GET,PUT /x", "/x GET"]
    {
        assert_refused(&format!("routes.{route:?} = {{}} => routes.{route:?}"));
    }
    assert_refused(
        r#"
        origins."http://A:80" = {}; origins."http://a/" = {} => origins."http://a/"
        routes."GET /{a}" = {}; routes."get  /{b}" = {} => routes."get  /{b}"
        routes."/x?key=secret" = {} => routes."/x?"
        origins."https://me:secret@a" = {} => origins."https://...@a"
        "#,
    );
}

#[test]
fn a_key_given_twice_in_json_is_refused() {
    for (json, word) in [
        (r#"{"retry": {"max_retries": 1, "max_retries": 2}}"#, "max_retries"),
        (r#"{"routes": {"/x": {}, "/x": {}}}"#, r#"routes."/x""#),
    ] {
        assert!(refusal(serde_json::from_str(json).map_err(BoxError::from)).contains(word), "{json}");
    }
}

#[test]
fn values_are_read_as_people_type_them() {
    for (text, millis) in [
        ("500ms", 500),
        ("1.5s", 1500),
        ("2 min", 120_000),
        (" 1m 30s ", 90_000),
        ("2 seconds", 2000),
        ("500MS", 500),
        ("2 Min", 120_000),
        ("3\u{a0}s", 3000),
    ] {
        let limit = configured(&format!("timeout.call = '{text}'")).settings_for("", "", "").call.limit;
        assert_eq!(limit.as_millis(), millis, "{text}");
    }
    for (text, bytes) in [("4096", 4096), ("'1 MiB'", 1 << 20), ("'64kB'", 64_000)] {
        let settings = configured(&format!("retry.buffer_responses = {text}")).settings_for("", "", "");
        assert_eq!(settings.retry.buffer_limit, bytes);
    }
    let huge = configured("timeout.call = '500000000000 years'").settings_for("", "", "");
    assert!(huge.call.limit > secs(86_400 * 365));
    assert_eq!(
        serde_json::from_str::<Config>(r#"{"retry": {"max_delay": null}}"#).unwrap(),
        Config::default()
    );
}
