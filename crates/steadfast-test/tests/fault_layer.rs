//! Seeded fault injection.

mod support;

use std::io::ErrorKind;

use http::{Response, StatusCode};
use http_body_util::BodyExt;
use steadfast_test::{FaultBody, FaultBuilder, FaultLayer, Mock, Reply, ReplyBody, Server};
use support::*;
use tokio::time::Instant;
use tower::{BoxError, Layer, Service, ServiceExt, limit::ConcurrencyLimit};

/// Makes one call, and says how many times it ran.
async fn call(faults: FaultBuilder) -> (Result<Response<FaultBody<ReplyBody>>, BoxError>, usize) {
    let mock = Mock::new(Reply::ok().body("abcd"));
    let result = faults.build().unwrap().layer(mock.clone()).oneshot(post("/", "")).await;
    (result, mock.ledger().ran())
}

#[tokio::test(start_paused = true)]
async fn latency_only_delays() {
    let start = Instant::now();
    let (result, ran) = call(FaultLayer::builder(0).latency(1.0, MOMENT)).await;
    assert_eq!(result.unwrap().collect().await.unwrap().to_bytes(), "abcd");
    assert_eq!((start.elapsed(), ran), (MOMENT, 1));
}

#[tokio::test]
async fn a_status_or_a_refusal_replaces_the_call() {
    let (result, ran) = call(FaultLayer::builder(0).status(1.0, StatusCode::BAD_GATEWAY)).await;
    assert_eq!((result.unwrap().status().as_u16(), ran), (502, 0));
    let (result, ran) = call(FaultLayer::builder(0).not_sent(1.0)).await;
    assert_eq!((io_kind(result.unwrap_err()), ran), (ErrorKind::ConnectionRefused, 0));
}

#[tokio::test]
async fn a_lost_reply_or_a_broken_body_comes_after_the_call() {
    let (result, ran) = call(FaultLayer::builder(0).lost_reply(1.0)).await;
    assert_eq!((io_kind(result.unwrap_err()), ran), (ErrorKind::ConnectionReset, 1));
    let (result, ran) = call(FaultLayer::builder(0).broken_body(1.0)).await;
    let mut body = result.unwrap().into_body();
    assert_eq!(next_chunk(&mut body).await, "ab");
    assert_eq!((io_kind(body.collect().await.unwrap_err()), ran), (ErrorKind::UnexpectedEof, 1));
}

#[tokio::test]
async fn it_wraps_a_real_client_and_breaks_even_an_empty_body() {
    let server = Server::start(Reply::ok()).await;
    let client = FaultLayer::builder(0).broken_body(1.0).build().unwrap().layer(http1());
    let response = tokio::spawn(client.oneshot(post(server.url("/"), ""))).await.unwrap().unwrap();
    response.collect().await.unwrap_err();
}

#[tokio::test]
async fn the_seed_decides_which_calls_fail_and_the_probability_how_many() {
    async fn failures(seed: u64) -> Vec<usize> {
        let service = FaultLayer::builder(seed).not_sent(0.3).build().unwrap().layer(Mock::new(Reply::ok()));
        let mut failed = Vec::new();
        for index in 0..1000 {
            failed.extend(service.clone().oneshot(post("/", "")).await.err().map(|_| index));
        }
        failed
    }
    assert_eq!(failures(1).await, failures(1).await);
    assert_ne!(failures(1).await, failures(2).await);
    assert!((250..350).contains(&failures(1).await.len()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_not_sent_gives_back_its_permit() {
    let mut limited = ConcurrencyLimit::new(Mock::new(Reply::ok()), 1);
    let mut service = FaultLayer::builder(0).not_sent(1.0).build().unwrap().layer(limited.clone());
    ServiceExt::<http::Request<TestBody>>::ready(&mut service).await.unwrap();
    service.call(post("/", "")).await.unwrap_err();
    soon((&mut limited).oneshot(post("/", ""))).await.unwrap();
}

#[test]
fn a_bad_probability_is_refused_by_name() {
    for bad in [-0.1, 1.1, f64::NAN, f64::INFINITY] {
        let faults = || FaultLayer::builder(0);
        for (setting, builder) in [
            ("latency", faults().latency(bad, MOMENT)),
            ("not_sent", faults().not_sent(bad)),
            ("status", faults().status(bad, StatusCode::BAD_GATEWAY)),
            ("lost_reply", faults().lost_reply(bad)),
            ("broken_body", faults().broken_body(bad)),
        ] {
            let error = builder.build().unwrap_err();
            assert_eq!(error.setting(), setting);
            assert!(error.to_string().contains(setting));
        }
    }
}
