//! `hedgingPolicy`, by gRFC A6.

use serde_json::{Value, json};
use steadfast::grpc;
use steadfast_test::{Reply, Script};
use tokio::time::Instant;
use tonic::Code;

use crate::shop::item;
use crate::support::*;

fn policy(max_attempts: u32) -> Value {
    for_all(json!({ "timeout": "20s", "hedgingPolicy": {
        "maxAttempts": max_attempts, "hedgingDelay": "1s", "nonFatalStatusCodes": ["UNAVAILABLE"]
    }}))
}

/// Makes one call. Gives its code, and when each attempt went and the call ended, in milliseconds.
async fn timeline(config: Value, script: impl Into<Script>) -> (Code, Vec<u128>, u128) {
    let ((mut client, ledger), start) = (mocked(&configured(config), script), Instant::now());
    let code = client.get(item("a")).await.map_or_else(|status| status.code(), |_| Code::Ok);
    let ended = start.elapsed().as_millis();
    tokio::time::sleep(HOUR).await;
    (code, ledger.requests().iter().map(|seen| (seen.at - start).as_millis()).collect(), ended)
}

#[tokio::test(start_paused = true)]
async fn hedges_go_a_delay_apart_up_to_five_under_one_deadline() {
    let (mut client, ledger) = mocked(&configured(policy(9)), Reply::stall());
    let status = client.get(item("a")).await.unwrap_err();
    assert_eq!((status.code(), grpc::is_ambiguous(&status)), (Code::DeadlineExceeded, true));
    assert_eq!(timeouts(&ledger), [20, 19, 18, 17, 16].map(|seconds| ms(seconds * 1000)));
    assert_eq!(sent(&ledger, "grpc-previous-rpc-attempts"), ["-", "1", "2", "3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn with_no_delay_all_go_at_once() {
    let config = for_all(json!({ "hedgingPolicy": { "maxAttempts": 3 } }));
    assert_eq!(timeline(config, answer("a").delay(ms(50))).await, (Code::Ok, vec![0, 0, 0], 50));
}

#[tokio::test(start_paused = true)]
async fn the_first_success_ends_the_call() {
    let script = [Reply::stall(), answer("a").delay(ms(10))];
    assert_eq!(timeline(policy(5), script).await, (Code::Ok, vec![0, 1000], 1010));
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_not_fatal_brings_the_next_hedge_forward() {
    let script = [Reply::stall(), unavailable().delay(ms(10)), Reply::stall(), answer("a")];
    assert_eq!(timeline(policy(5), script).await, (Code::Ok, vec![0, 1000, 1010, 2010], 2010));
    let always = unavailable().delay(ms(10));
    assert_eq!(timeline(policy(3), always).await, (Code::Unavailable, vec![0, 10, 20], 30));
}

#[tokio::test(start_paused = true)]
async fn any_other_code_ends_the_call_which_stays_ambiguous() {
    for code in [Code::NotFound, Code::Internal] {
        let script = || [Reply::stall(), Reply::grpc_status(code)];
        assert_eq!(timeline(policy(5), script()).await, (code, vec![0, 1000], 1000));
        let (mut client, _) = mocked(&configured(policy(5)), script());
        assert!(grpc::is_ambiguous(&client.get(item("a")).await.unwrap_err()));
    }
}

#[tokio::test(start_paused = true)]
async fn response_headers_commit_to_one_hedge() {
    let script = [Reply::stall(), in_trailers(Code::Unavailable)];
    assert_eq!(timeline(policy(5), script).await, (Code::Unavailable, vec![0, 1000], 1000));
}

#[tokio::test(start_paused = true)]
async fn throttling_stops_hedges() {
    let mut config = policy(5);
    config["retryThrottling"] = json!({ "maxTokens": 2, "tokenRatio": 0.1 });
    let script = [answer("a").delay(ms(5000)), unavailable()];
    assert_eq!(timeline(config, script).await, (Code::Ok, vec![0, 1000], 5000));
}

#[tokio::test(start_paused = true)]
async fn a_method_marked_unrepeatable_is_never_hedged() {
    let (mut client, ledger) = mocked(&configured(policy(5)).unrepeatable("*/Buy"), Reply::stall());
    client.buy(item("a")).await.unwrap_err();
    assert_eq!(ledger.arrived(), 1);
}

#[tokio::test(start_paused = true)]
async fn pushback_delays_or_stops_further_hedges() {
    let script = [Reply::stall(), pushback("300"), Reply::stall(), answer("a")];
    assert_eq!(timeline(policy(5), script).await, (Code::Ok, vec![0, 1000, 1300, 2300], 2300));
    let script = [answer("a").delay(ms(5000)), pushback("-1")];
    assert_eq!(timeline(policy(5), script).await, (Code::Ok, vec![0, 1000], 5000));
    let script = [unavailable().delay(ms(5000)), pushback("-1")];
    assert_eq!(timeline(policy(5), script).await, (Code::Unavailable, vec![0, 1000], 5000));
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_is_fatal_unless_unavailable_is_listed() {
    let script = || [answer("a").delay(ms(1500)), Reply::lost()];
    assert_eq!(timeline(policy(2), script()).await, (Code::Ok, vec![0, 1000], 1500));
    let strict = for_all(json!({ "hedgingPolicy": { "maxAttempts": 2, "hedgingDelay": "1s" } }));
    assert_eq!(timeline(strict, script()).await, (Code::Unavailable, vec![0, 1000], 1000));
}
