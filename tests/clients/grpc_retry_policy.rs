//! `retryPolicy` and `retryThrottling`, by gRFC A6.

use std::time::Duration;

use serde_json::{Value, json};
use steadfast::grpc::{self, ServiceConfig};
use steadfast::{GaveUp, ResilienceLayer, RetryLayer};
use steadfast_test::{ClosedPort, Mock, Reply, Script};
use tokio::time::Instant;
use tonic::Code;
use tower::Layer;

use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;

const PREVIOUS: &str = "grpc-previous-rpc-attempts";

fn retrying(max_attempts: u32) -> ResilienceLayer {
    configured(for_all(json!({ "retryPolicy": retry_policy(max_attempts) })))
}

fn with(field: &str, value: Value) -> ResilienceLayer {
    let mut policy = retry_policy(5);
    policy[field] = value;
    configured(for_all(json!({ "retryPolicy": policy })))
}

/// Each gap is within 20% of its nominal length, give or take the timer's millisecond.
#[track_caller]
fn assert_jittered(gaps: &[Duration], nominal: &[u64]) {
    let near =
        |(gap, nominal): (&Duration, &u64)| (ms(nominal * 8 / 10)..=ms(nominal * 12 / 10 + 1)).contains(gap);
    assert!(gaps.len() == nominal.len() && gaps.iter().zip(nominal).all(near), "{gaps:?} for {nominal:?}");
}

#[tokio::test(start_paused = true)]
async fn max_attempts_counts_the_first_and_stops_at_five() {
    for (max, expected) in [(2, 2), (5, 5), (1000, 5)] {
        let (mut client, ledger) = mocked(&retrying(max), unavailable());
        let status = client.buy(item("a")).await.unwrap_err();
        assert_eq!(sent(&ledger, PREVIOUS), ["-", "1", "2", "3", "4"][..expected]);
        assert_eq!((report(&status).gave_up, grpc::is_ambiguous(&status)), (Some(GaveUp::Exhausted), true));
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_grows_to_its_cap_with_a_fifth_of_jitter_either_way() {
    let mut capped = Vec::new();
    for seed in 0..50 {
        let (mut client, ledger) = mocked(&retrying(5).seed(seed), unavailable());
        client.buy(item("a")).await.unwrap_err();
        assert_jittered(&gaps(&ledger), &[1000, 2000, 4000, 4000]);
        capped.push(gaps(&ledger)[3]);
    }
    assert!(capped.iter().any(|gap| *gap < ms(3600)) && capped.iter().any(|gap| *gap > ms(4400)));
}

#[tokio::test(start_paused = true)]
async fn a_multiplier_may_be_below_one_or_enormous() {
    for (multiplier, nominal) in [(0.5, [1000, 500, 250, 125]), (1e300, [1000, 4000, 4000, 4000])] {
        let (mut client, ledger) = mocked(&with("backoffMultiplier", json!(multiplier)), unavailable());
        client.buy(item("a")).await.unwrap_err();
        assert_jittered(&gaps(&ledger), &nominal);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_listed_codes_are_retried_even_for_a_repeatable_method() {
    let layer = with("retryableStatusCodes", json!(["NOT_FOUND", "RESOURCE_EXHAUSTED"])).repeatable("*");
    for (reply, expected) in [
        (Reply::grpc_status(Code::NotFound), 5),
        (Reply::grpc_status(Code::ResourceExhausted), 5),
        (unavailable(), 1),
        (pushback("10"), 1),
        (Reply::lost(), 1),
    ] {
        let (mut client, ledger) = mocked(&layer, reply);
        client.get(item("a")).await.unwrap_err();
        assert_eq!(ledger.arrived(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_and_a_proxys_503_count_as_unavailable() {
    let (mut client, ledger) = mocked(&retrying(3), [Reply::lost(), Reply::status(503), answer("a")]);
    client.buy(item("a")).await.unwrap();
    assert_jittered(&gaps(&ledger), &[1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn a_mark_that_forbids_repeating_outranks_the_config() {
    let (mut client, ledger) = mocked(&retrying(5).unrepeatable("*/Buy"), unavailable());
    client.buy(item("a")).await.unwrap_err();
    assert_eq!(ledger.arrived(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_every_attempt() {
    let layer = configured(for_all(json!({ "timeout": "2s", "retryPolicy": retry_policy(5) })));
    let ((mut client, ledger), start) = (mocked(&layer, [pushback("1500"), Reply::stall()]), Instant::now());
    assert_eq!(client.buy(item("a")).await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!((start.elapsed(), timeouts(&ledger)), (ms(2000), vec![ms(2000), ms(500)]));
}

#[tokio::test(start_paused = true)]
async fn a_retry_layer_alone_keeps_the_deadline_too() {
    let config = for_all(json!({ "timeout": "2s", "retryPolicy": retry_policy(5) })).to_string();
    let layer = RetryLayer::default().service_config(ServiceConfig::from_json(&config).unwrap());
    let mock = Mock::new(pushback("1500"));
    let status = ShopClient::new(layer.layer(mock.clone())).buy(item("a")).await.unwrap_err();
    assert_eq!(report(&status).gave_up, Some(GaveUp::Deadline));
    assert_eq!(timeouts(mock.ledger()), [ms(2000), ms(500)]);
}

#[tokio::test(start_paused = true)]
async fn pushback_is_exact_and_restarts_the_backoff() {
    for wait in [0, 7, 9000] {
        let script = [unavailable(), unavailable(), pushback(&wait.to_string()), unavailable()];
        let (mut client, ledger) = mocked(&retrying(5), script);
        client.buy(item("a")).await.unwrap_err();
        let mut gaps = gaps(&ledger);
        assert_eq!(gaps.remove(2), ms(wait));
        assert_jittered(&gaps, &[1000, 2000, 1000]);
    }
}

#[tokio::test(start_paused = true)]
async fn pushback_adds_no_attempts_and_holds_no_other_call() {
    let layer = with("retryableStatusCodes", json!(["RESOURCE_EXHAUSTED"]));
    let reply = Reply::grpc_status(Code::ResourceExhausted).header("grpc-retry-pushback-ms", 1000);
    let ((mut client, ledger), start) = (mocked(&layer, reply), Instant::now());
    client.buy(item("a")).await.unwrap_err();
    client.buy(item("a")).await.unwrap_err();
    assert_eq!((ledger.arrived(), start.elapsed()), (10, ms(8000)));
}

#[tokio::test(start_paused = true)]
async fn negative_or_unreadable_pushback_forbids_a_retry() {
    for value in ["-1", "", "soon", "1.5", "2147483648"] {
        let (mut client, _) = mocked(&retrying(5), pushback(value));
        let report = report(&client.buy(item("a")).await.unwrap_err());
        assert_eq!((report.attempts, report.gave_up), (1, Some(GaveUp::ServerRefused)), "{value:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn response_headers_commit_the_call() {
    for reply in [in_trailers(Code::Unavailable), answer("a").break_body()] {
        let (mut client, ledger) = mocked(&retrying(5), reply);
        client.buy(item("a")).await.unwrap_err();
        assert_eq!(ledger.arrived(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn overflowing_the_buffer_commits_the_call_but_it_is_still_sent() {
    for (count, attempts) in [(200, 2), (300, 1)] {
        let (mut client, ledger) = mocked(&retrying(2), unavailable());
        client.upload(tokio_stream::iter(vec![item("x".repeat(1024)); count])).await.unwrap_err();
        let whole = |seen: &steadfast_test::Received| steadfast_test::grpc::messages(&seen.body).len();
        assert_eq!(ledger.requests().iter().map(whole).collect::<Vec<_>>(), vec![count; attempts]);
    }
}

#[tokio::test]
async fn a_unary_request_past_the_replay_limit_is_still_retried() {
    let (mut client, server) = scripted(&quick().repeatable("*"), [unavailable(), answer("a")]).await;
    client.put(item("x".repeat(1 << 20))).await.unwrap();
    let seen = server.ledger().requests();
    assert!(seen[0].body.len() > 1 << 20 && seen[0].body == seen[1].body);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_never_left_uses_up_no_attempt() {
    let script = [Reply::refused(), Reply::refused(), unavailable(), Reply::refused(), unavailable()];
    let (mut client, ledger) = mocked(&retrying(2), script);
    client.buy(item("a")).await.unwrap_err();
    assert_eq!(sent(&ledger, PREVIOUS), ["-", "-", "-", "1", "1"]);
}

#[tokio::test]
async fn a_refused_stream_is_transparent_once_and_then_up_to_the_policy() {
    let mut policy = retry_policy(3);
    policy["initialBackoff"] = json!("0.001s");
    let layer = configured(for_all(json!({ "retryPolicy": policy })));
    for reply in [Reply::refused(), Reply::go_away()] {
        let (mut client, server) = scripted(&layer, reply).await;
        let status = client.buy(item("a")).await.unwrap_err();
        assert_eq!(sent(server.ledger(), PREVIOUS), ["-", "-", "1", "2"]);
        assert!(!grpc::is_ambiguous(&status));
    }
    // Three transparent retries, the layer's own limit, and then the policy's three attempts.
    let closed = ClosedPort::reserve();
    assert_eq!(report(&wired(&layer, closed.url("")).buy(item("a")).await.unwrap_err()).attempts, 6);
}

/// A client with four tokens, whose server does what each item's name says.
fn throttled(ratio: f64) -> Mocked {
    let mut config = for_all(json!({ "retryPolicy": retry_policy(5) }));
    config["retryThrottling"] = json!({ "maxTokens": 4, "tokenRatio": ratio });
    let script = Script::from_fn(|request| match &request.body[7..] {
        b"ok" => answer("ok"),
        b"fail" => unavailable(),
        b"fail late" => in_trailers(Code::Unavailable),
        b"forbid" => Reply::grpc_status(Code::Internal).header("grpc-retry-pushback-ms", -1),
        b"unsent" if request.index % 2 == 0 => Reply::refused(),
        _ => Reply::grpc_status(Code::Internal),
    });
    mocked(&configured(config), script).0
}

/// The attempts that a failing call gets after `earlier` calls.
async fn attempts_after(mut client: Mocked, earlier: &[&str]) -> u32 {
    for name in earlier {
        assert_eq!(client.buy(item(*name)).await.is_ok(), *name == "ok");
    }
    report(&client.buy(item("fail")).await.unwrap_err()).attempts
}

#[tokio::test(start_paused = true)]
async fn throttling_stops_retries_at_half_and_counts_only_retryable_failures() {
    for (earlier, expected) in [
        (&[][..], 2),
        (&["ok"; 9], 2),
        (&["other"; 9], 2),
        (&["unsent"; 9], 2),
        (&["fail"], 1),
        (&["fail late"], 1),
        (&["forbid"], 1),
    ] {
        assert_eq!(attempts_after(throttled(0.5), earlier).await, expected, "{earlier:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn successes_refill_the_throttle_by_its_ratio_cut_to_three_decimals() {
    // From empty, a retry needs more than three tokens: its own failure takes one.
    for (ratio, successes, expected) in [(0.5, 6, 1), (0.5, 7, 2), (0.5009, 6, 1), (0.501, 6, 2)] {
        let earlier = [vec!["fail"; 9], vec!["ok"; successes]].concat();
        assert_eq!(attempts_after(throttled(ratio), &earlier).await, expected, "{ratio} x {successes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_call_does_not_wait_and_time_refills_nothing() {
    let mut client = throttled(0.5);
    client.buy(item("fail")).await.unwrap_err();
    tokio::time::sleep(HOUR).await;
    let start = Instant::now();
    let report = report(&client.buy(item("fail")).await.unwrap_err());
    assert_eq!((report.attempts, report.gave_up, start.elapsed()), (1, Some(GaveUp::Budget), ms(0)));
}

#[tokio::test(start_paused = true)]
async fn each_server_has_its_own_throttle() {
    let mut config = for_all(json!({ "retryPolicy": retry_policy(5) }));
    config["retryThrottling"] = json!({ "maxTokens": 4, "tokenRatio": 1 });
    let layer = configured(config);
    for _ in 0..2 {
        assert_eq!(attempts_after(mocked(&layer, unavailable()).0, &[]).await, 2);
    }
}
