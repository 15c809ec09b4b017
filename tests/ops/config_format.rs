//! Config files outlive releases. A sample under `formats/` is never edited: new keys get a new one.

use std::time::Duration;

use steadfast::{Config, HedgeDelay, Jitter, OpenRule, RetryPolicy};
use steadfast_test::Reply;

use crate::config_manual::every_key;
use crate::support::{Client, config, configured, grpc_request, request, secs};

const TOML: &str = include_str!("formats/0.1.toml");
const JSON: &str = include_str!("formats/0.1.json");

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[test]
fn the_newest_sample_has_every_key() {
    let sample: serde_json::Value = serde_json::from_str(JSON).unwrap();
    let tables = [&sample, &sample["routes"]["POST /orders/{id}/quote"]];
    for key in every_key() {
        let pointer = format!("/{}", key.replace('.', "/"));
        assert!(tables.iter().any(|table| table.pointer(&pointer).is_some()), "{key}");
    }
}

#[test]
fn the_format_and_the_order_of_keys_make_no_difference() {
    let from_json = |json| serde_json::from_str::<Config>(json).unwrap();
    assert_eq!(from_json(JSON), config(TOML));
    assert_eq!(
        from_json(r#"{"routes": {"/a": {}, "/b": {}}}"#),
        from_json(r#"{"routes": {"/b": {}, "/a": {}}}"#)
    );
}

#[test]
fn a_config_can_be_part_of_a_larger_one() {
    let outer: std::collections::BTreeMap<String, Config> =
        serde_json::from_str(&format!(r#"{{"shop": {JSON}}}"#)).unwrap();
    assert_eq!(outer["shop"], config(TOML));
}

#[test]
fn the_first_format_means_what_it_did() {
    let top = configured(TOML).settings_for("https://a", "GET", "/");
    let limits = [top.call.limit, top.attempt.limit, top.call.idle.unwrap(), top.call.body];
    assert_eq!(limits, [secs(20), millis(1500), secs(60), secs(5400)]);

    let retry = top.retry;
    assert_eq!(retry.policy, RetryPolicy { max_retries: 5, base_delay: millis(100), max_delay: secs(2) });
    assert_eq!((retry.jitter, retry.max_hint), (Jitter::Full, secs(120)));
    assert!(retry.cap_hints && !retry.pause_on_rate_limit && retry.resend_rate_limited);
    assert!(retry.save.generate_key && retry.save.trust_forwarded_key);
    assert_eq!((retry.save.repeatable, retry.save.replay_limit, retry.buffer_limit), (None, 1 << 20, 64_000));

    let hedging = retry.hedging.unwrap();
    assert_eq!((hedging.delay, hedging.max_hedges), (HedgeDelay::Quantile(0.9), 2));
    let budgets =
        [retry.budget.per_origin().unwrap(), hedging.budget].map(|b| (b.tokens, b.per_success, b.per_second));
    assert_eq!(budgets, [(30, 0.25, 2.0), (7, 0.125, 0.5)]);

    let rules = [
        OpenRule::BeyondChance,
        OpenRule::Consecutive(10),
        OpenRule::FailureRate { rate: 0.5, min_calls: 20, window: secs(10) },
        OpenRule::SlowCalls { slower_than: secs(2), rate: 0.75, min_calls: 30, window: secs(60) },
    ];
    assert_eq!(top.breaker.rules, rules);
    let periods = [top.breaker.open_for, top.breaker.open_for_max, top.breaker.wait];
    assert_eq!(periods, [secs(2), secs(40), secs(3)]);
}

#[test]
fn the_first_formats_overrides_mean_what_they_did() {
    let layer = configured(TOML);
    let quote = layer.settings_for("https://a", "POST", "/orders/7/quote").retry;
    assert_eq!(
        (quote.save.repeatable, quote.jitter, quote.save.replay_limit),
        (Some(true), Jitter::Half, 4096)
    );
    assert_eq!(quote.hedging.unwrap().delay, HedgeDelay::After(millis(50)));

    let export = layer.settings_for("https://reports.example.com", "GET", "/exports/2/all");
    assert_eq!([export.call.limit, export.attempt.limit], [Duration::MAX; 2]);
    let retry = export.retry;
    assert_eq!(
        (retry.policy.max_retries, retry.jitter, retry.save.repeatable),
        (0, Jitter::None, Some(false))
    );
    assert!(
        retry.budget.per_origin().is_none() && retry.hedging.is_none() && export.breaker.rules.is_empty()
    );
}

#[tokio::test(start_paused = true)]
async fn the_first_formats_fixed_keys_mean_what_they_did() {
    let layer = configured(TOML);
    let client = Client::new(&layer, Reply::ok());
    client.send(request("POST https://a/")).await.unwrap();
    assert!(client.mock.ledger().requests()[0].headers.contains_key("x-request-key"));

    let start = tokio::time::Instant::now();
    Client::new(&layer, Reply::stall()).send(grpc_request("https://reports.example.com")).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(4));
}
