//! Reading a service config, and finding a method's entry.

use serde_json::{Value, json};
use steadfast::grpc::ServiceConfig;
use steadfast_test::{Mock, Reply};
use tokio::time::Instant;
use tonic::Code;
use tower::Layer;

use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;

fn refused_field(config: &Value) -> String {
    ServiceConfig::from_json(&config.to_string()).expect_err(&config.to_string()).setting().to_owned()
}

#[test]
fn a_bad_policy_is_refused_with_its_field_named() {
    let durations = json!(["-1s", "1", "1ms", "s", "1é s", "1.0000000001s", "1e999s", 1]);
    for (policy, field, values) in [
        ("retryPolicy", "maxAttempts", &json!([-2, 2.5, "many", true])),
        ("retryPolicy", "initialBackoff", &durations),
        ("retryPolicy", "maxBackoff", &durations),
        ("retryPolicy", "backoffMultiplier", &json!([-1, "NaN", "inf", []])),
        ("retryPolicy", "retryableStatusCodes", &json!(["UNAVAILABLE", ["NOPE"], [17], [-1], [1.5]])),
        ("hedgingPolicy", "maxAttempts", &json!([null, 1, 0, -2, 2.5, "many", true])),
        ("hedgingPolicy", "hedgingDelay", &json!(["-1s", "soon", 1])),
        ("hedgingPolicy", "nonFatalStatusCodes", &json!([14, ["NOPE"]])),
    ] {
        for value in values.as_array().unwrap() {
            let mut entry = json!({ policy: retry_policy(3) });
            entry[policy][field] = value.clone();
            let named = refused_field(&for_all(entry));
            assert!(named.starts_with(&format!("methodConfig[0].{policy}.{field}")), "{named} for {value}");
        }
    }
}

#[test]
fn a_bad_config_is_refused_with_its_field_named() {
    let throttling = |max, ratio| json!({ "retryThrottling": { "maxTokens": max, "tokenRatio": ratio } });
    let names = |names| json!({ "methodConfig": [{ "name": [{ "service": "a" }] }, { "name": names }] });
    let both = json!({ "retryPolicy": retry_policy(2), "hedgingPolicy": { "maxAttempts": 2 } });
    for (config, field) in [
        (json!([]), "service config"),
        (json!({ "methodConfig": {} }), "methodConfig"),
        (json!({ "methodConfig": [3] }), "methodConfig[0]"),
        (for_all(json!({ "timeout": "2" })), "methodConfig[0].timeout"),
        (for_all(json!({ "retryPolicy": 2 })), "methodConfig[0].retryPolicy"),
        (for_all(both), "methodConfig[0].hedgingPolicy"),
        (names(json!([{ "method": "Get" }])), "methodConfig[1].name[0]"),
        (names(json!([{ "service": "b" }, { "service": "a", "method": "" }])), "methodConfig[1].name[1]"),
        (names(json!([{}, { "service": "" }])), "methodConfig[1].name[1]"),
        (names(json!([{ "service": 1 }])), "methodConfig[1].name[0].service"),
        (throttling(json!(0), json!(1)), "retryThrottling.maxTokens"),
        (throttling(json!(1001), json!(1)), "retryThrottling.maxTokens"),
        (throttling(json!(2.5), json!(1)), "retryThrottling.maxTokens"),
        (throttling(json!(10), json!(0)), "retryThrottling.tokenRatio"),
        (throttling(json!(10), json!(0.0009)), "retryThrottling.tokenRatio"),
        (throttling(json!(10), json!(null)), "retryThrottling.tokenRatio"),
    ] {
        assert_eq!(refused_field(&config), field);
    }
    assert!(ServiceConfig::from_json("{").unwrap_err().to_string().contains("not valid JSON"));
}

#[tokio::test(start_paused = true)]
async fn every_spelling_that_the_json_mapping_allows_is_read() {
    let layer = configured(json!({
        "loadBalancingConfig": [{ "round_robin": {} }],
        "method_config": [{
            "name": [{ "service": "shop.Shop", "method": null }],
            "waitForReady": true,
            "retry_policy": {
                "max_attempts": "4", "initial_backoff": "0.000000001s", "max_backoff": "315576000000s",
                "backoff_multiplier": "0.5", "retryable_status_codes": ["unavailable", 10, "Not_Found"]
            }
        }]
    }));
    let codes = [Code::Unavailable, Code::Aborted, Code::NotFound, Code::Internal];
    let (mut client, _) = mocked(&layer, codes.map(Reply::grpc_status));
    assert_eq!(client.buy(item("a")).await.unwrap_err().code(), Code::Internal);
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_entry_applies_whole() {
    let entry = |name, attempts| json!({ "name": [name], "retryPolicy": retry_policy(attempts) });
    let (fallback, other) = (entry(json!({}), 2), entry(json!({ "service": "shop.Sho" }), 5));
    let layer = configured(json!({ "methodConfig": [
        fallback,
        entry(json!({ "service": "shop.Shop" }), 3),
        entry(json!({ "service": "shop.Shop", "method": "Get" }), 4),
        { "name": [{ "service": "shop.Shop", "method": "Buy" }], "timeout": "9s" },
    ]}));
    // An origin's path goes before the method's name.
    let origin = "http://shop.test/api/v1".parse().unwrap();
    let prefixed: Mocked = ShopClient::with_origin(layer.layer(Mock::new(unavailable())), origin);
    for mut client in [mocked(&layer, unavailable()).0, prefixed] {
        assert_eq!(report(&client.get(item("a")).await.unwrap_err()).attempts, 4);
        assert_eq!(report(&client.put(item("a")).await.unwrap_err()).attempts, 3);
        assert_eq!(report(&client.buy(item("a")).await.unwrap_err()).attempts, 1);
    }
    for (entries, expected) in [(json!([other, fallback]), 2), (json!([other]), 1)] {
        let (mut client, _) = mocked(&configured(json!({ "methodConfig": entries })), unavailable());
        assert_eq!(report(&client.get(item("a")).await.unwrap_err()).attempts, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_shorter_of_the_configs_timeout_and_the_callers_applies() {
    let layer = configured(for_all(json!({ "timeout": "90s" })));
    for (request, limit) in
        [(tonic::Request::new(item("a")), 90_000), (within("a", HOUR), 90_000), (within("a", ms(500)), 500)]
    {
        let ((mut client, ledger), start) = (mocked(&layer, Reply::stall()), Instant::now());
        assert_eq!(client.get(request).await.unwrap_err().code(), Code::DeadlineExceeded);
        assert_eq!((start.elapsed(), timeouts(&ledger)), (ms(limit), vec![ms(limit)]));
    }
}
