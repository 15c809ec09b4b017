//! gRPC service configs that leave out what gRFC A6 requires, as Google's published ones do.

use serde_json::{Value, json};
use steadfast::grpc::ServiceConfig;
use tonic::Code;

use crate::support::*;

/// What a server that gives `reply` sees of one call, under a config with this one entry.
async fn call_under(mut entry: Value, reply: Reply) -> (Answer, Ledger) {
    entry["name"] = json!([{ "service": "shop.Shop" }]);
    let config = ServiceConfig::from_json(&json!({ "methodConfig": [entry] }).to_string()).unwrap();
    let (inner, ledger) = mock(reply);
    let client = inner.under(ResilienceLayer::default().without_breaker().service_config(config));
    let call = request(Method::POST, format!("{API}/shop.Shop/Get"));
    (client.send(with_header(call, "content-type", "application/grpc")).await, ledger)
}

async fn unavailable_under(policy: Value) -> Ledger {
    call_under(json!({ "retryPolicy": policy }), Reply::grpc_status(Code::Unavailable)).await.1
}

#[tokio::test(start_paused = true)]
async fn a_policy_with_no_max_attempts_makes_five() {
    let policy = json!({
        "initialBackoff": "0.100s", "maxBackoff": "60s", "backoffMultiplier": 1.3,
        "retryableStatusCodes": ["UNAVAILABLE"]
    });
    assert_eq!(unavailable_under(policy).await.arrived(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_policy_with_no_codes_or_one_attempt_makes_no_retries() {
    for policy in [
        json!({}),
        json!({ "maxAttempts": 3, "retryableStatusCodes": [] }),
        json!({ "maxAttempts": 1, "retryableStatusCodes": ["UNAVAILABLE"] }),
        json!({ "maxAttempts": 0, "retryableStatusCodes": ["UNAVAILABLE"] }),
    ] {
        assert_eq!(unavailable_under(policy.clone()).await.arrived(), 1, "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_with_no_backoff_still_spaces_its_retries() {
    for policy in [
        json!({ "retryableStatusCodes": [14] }),
        json!({ "retryableStatusCodes": [14], "initialBackoff": "0s", "maxBackoff": "0s", "backoffMultiplier": 0 }),
    ] {
        let gaps = gaps(&unavailable_under(policy).await);
        assert!(gaps.len() == 4 && gaps.iter().all(|gap| *gap >= millis(400)), "{gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_of_zero_sets_no_limit() {
    let (answer, _) =
        call_under(json!({ "timeout": "0s" }), Reply::grpc_status(Code::Ok).delay(secs(1))).await;
    assert_eq!(answer.unwrap().headers()["grpc-status"], "0");
}
