//! Hedging alone.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Method;
use http_body::Frame;
use http_body_util::StreamBody;
use steadfast::grpc::ServiceConfig;
use steadfast::{Error, HedgeDelay, HedgeLayer, Hedging, Outcome, Repeatable, ResponseExt, RetryBudget};
use steadfast_test::{Mock, Reply, Script, grpc};
use tokio::time::{Instant, sleep, timeout};
use tower::{ServiceExt, service_fn};

use crate::support::*;

pub fn hedge() -> HedgeLayer {
    HedgeLayer::after(ms(100))
}

#[tokio::test(start_paused = true)]
async fn only_a_slow_attempt_is_hedged_and_the_first_answer_wins() {
    for (first, second, took, attempts) in [(99, 0, 99, 1), (1000, 10, 110, 2), (150, 500, 150, 2)] {
        let mock = once(Reply::ok().delay(ms(first)), Reply::ok().delay(ms(second)));
        let began = Instant::now();
        let report = send(&wrap(hedge(), bare(&mock)), get("/")).await.unwrap().report();
        assert_eq!((began.elapsed(), report.attempts, report.ambiguous), (ms(took), attempts, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_does_not_end_the_race() {
    let late = Reply::ok().delay(secs(1));
    for failure in [Reply::status(503), Reply::lost(), Reply::refused(), Reply::status(429)] {
        for mock in
            [once(late.clone(), failure.clone().delay(ms(1))), once(failure.delay(ms(101)), late.clone())]
        {
            assert_eq!(send(&wrap(hedge(), bare(&mock)), get("/")).await.unwrap().status(), 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_ends_the_race_even_if_it_is_no() {
    let final_word = hedge().classify(|_| Outcome::Continue);
    for (layer, status) in [(hedge(), 404), (final_word, 503)] {
        let client = wrap(layer, bare(&once(Reply::ok().delay(secs(1)), Reply::status(status))));
        assert_eq!(send(&client, get("/")).await.unwrap().status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn when_both_fail_the_call_is_ambiguous_if_either_may_have_run() {
    let mock = once(Reply::refused().delay(secs(1)), Reply::lost());
    let error = send(&wrap(hedge(), bare(&mock)), get("/")).await.unwrap_err();
    assert_eq!((error.attempts(), error.is_ambiguous()), (2, true));
}

#[tokio::test(start_paused = true)]
async fn losers_are_dropped_when_one_wins_and_when_the_caller_goes() {
    for second in [Reply::ok(), Reply::stall()] {
        let (mock, alive) = (once(Reply::stall(), second), Arc::new(()));
        let (inner, token) = (bare(&mock), Arc::downgrade(&alive));
        let counted = service_fn(move |request| {
            let (call, token) = (inner.clone().oneshot(request), token.upgrade());
            async move { (call.await, token).0 }
        });
        let _ = timeout(secs(1), send(&wrap(hedge(), boxed(counted)), get("/"))).await;
        assert_eq!((mock.ledger().arrived(), Arc::strong_count(&alive)), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn only_repeatable_requests_are_hedged() {
    let marked = |mut request: http::Request<Body>, safe| {
        request.extensions_mut().insert(Repeatable(safe));
        request
    };
    let requests =
        [(post("/"), 1), (marked(get("/"), false), 1), (keyed("/"), 2), (marked(post("/"), true), 2)];
    for (request, attempts) in requests {
        let mock = Mock::new(Reply::ok().delay(secs(1)));
        send(&wrap(hedge(), bare(&mock)), request).await.unwrap();
        assert_eq!(mock.ledger().arrived(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_with_its_own_first_attempt_does_not_end_a_keyed_race() {
    let mock = once(Reply::ok().delay(secs(1)), Reply::status(409));
    assert_eq!(send(&wrap(hedge(), bare(&mock)), keyed("/")).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn an_empty_budget_skips_only_the_hedge() {
    let budget = RetryBudget { tokens: 1, per_success: 0.25, per_second: 0.0 };
    let layer = HedgeLayer::new(Hedging { budget, ..Hedging::after(ms(100)) }).unwrap();
    let (client, mut attempts) = (wrap(layer, bare(&Mock::new(Reply::ok().delay(secs(1))))), Vec::new());
    for _ in 0..6 {
        attempts.push(send(&client, get("/")).await.unwrap().report().attempts);
    }
    assert_eq!(attempts, [2, 1, 1, 1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn several_hedges_are_spaced_and_end_with_the_deadline() {
    let layer = HedgeLayer::new(Hedging { max_hedges: 3, ..Hedging::after(ms(100)) }).unwrap();
    let (mock, began) = (Mock::new(Reply::stall()), Instant::now());
    let error = send(&within(secs(1), wrap(layer, bare(&mock))), get("/")).await.unwrap_err();
    assert_eq!(
        (arrivals(&mock, began), error.attempts(), error.is_ambiguous()),
        (vec![0, 100, 200, 300], 4, true)
    );
}

#[tokio::test(start_paused = true)]
async fn the_default_delay_is_learnt_from_each_origins_answers() {
    let slow = |seen: &steadfast_test::Received| seen.uri.path() == "/slow" && seen.index.is_multiple_of(2);
    let mock =
        Mock::new(Script::from_fn(move |seen| Reply::ok().delay(if slow(seen) { secs(5) } else { ms(20) })));
    let client = wrap(HedgeLayer::default(), bare(&mock));
    for _ in 0..200 {
        assert_eq!(send(&client, get("/")).await.unwrap().report().attempts, 1);
    }
    let began = Instant::now();
    send(&client, get("/slow")).await.unwrap();
    assert!((ms(41)..=ms(45)).contains(&began.elapsed()), "{:?}", began.elapsed());
    assert_eq!(send(&client, get("http://new/slow")).await.unwrap().report().attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn a_streamed_body_reaches_both_attempts_whole_unless_it_is_past_the_limit() {
    for (limit, bodies) in [(1024, 2), (3, 1)] {
        // The hedge goes out halfway through the upload.
        let chunks = stream::iter(["aa", "bb", "cc", "dd"]).then(|chunk| async move {
            sleep(ms(40)).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(chunk)))
        });
        let request = request(Method::PUT, "/").map(|_| Body::new(StreamBody::new(chunks)));
        let mock = once(Reply::ok().delay(secs(1)), Reply::ok());
        send(&wrap(hedge().replay_limit(limit), bare(&mock)), request).await.unwrap();
        let seen: Vec<_> = mock.ledger().requests().into_iter().map(|seen| seen.body).collect();
        assert_eq!(seen, vec!["aabbccdd"; bodies]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_outgrows_the_limit_during_the_race_still_arrives_whole() {
    let chunks = stream::iter(["aa", "bb", "cc", "dd", "ee", "ff"]).then(|chunk| async move {
        sleep(ms(40)).await;
        Ok::<_, Infallible>(Frame::data(Bytes::from(chunk)))
    });
    let request = request(Method::PUT, "/").map(|_| Body::new(StreamBody::new(chunks)));
    let mock = Mock::new(Reply::ok().delay(secs(1)));
    assert_eq!(send(&wrap(hedge().replay_limit(5), bare(&mock)), request).await.unwrap().status(), 200);
    let seen = mock.ledger().requests();
    assert!(seen.len() == 2 && seen.iter().all(|seen| !seen.complete || seen.body == "aabbccddeeff"));
}

#[tokio::test(start_paused = true)]
async fn a_closure_is_hedged() {
    let mut delays = [secs(9), ms(5)].into_iter();
    let operation = || {
        let delay = delays.next().unwrap();
        async move {
            sleep(delay).await;
            Ok::<_, Error>(delay)
        }
    };
    assert_eq!(hedge().execute(operation).await.unwrap(), ms(5));
}

#[tokio::test(start_paused = true)]
async fn a_grpc_hedging_policy_replaces_the_layers_settings() {
    let config = r#"{"methodConfig": [{"name": [{"service": "shop.Catalog"}], "hedgingPolicy":
        {"maxAttempts": 3, "hedgingDelay": "0.5s", "nonFatalStatusCodes": ["UNAVAILABLE"]}}]}"#;
    let status = |code| Reply::grpc_status(code).delay(ms(20));
    for (second, times, succeeds) in [
        (Reply::stall(), &[0, 500, 1000][..], true),
        (status(grpc::UNAVAILABLE), &[0, 500, 520], true),
        (status(grpc::INTERNAL), &[0, 500], false),
        (Reply::lost().delay(ms(20)), &[0, 500, 520], true),
    ] {
        let (mock, began) =
            (Mock::new(Script::sequence([Reply::stall(), second, grpc_ok()])), Instant::now());
        let layer = hedge().service_config(ServiceConfig::from_json(config).unwrap());
        assert_eq!(unary(&wrap(layer, bare(&mock))).await.is_ok(), succeeds);
        assert_eq!(arrivals(&mock, began), times);
    }
}

#[test]
fn bad_settings_are_refused_by_name() {
    let usual = Hedging::default();
    for (hedging, name) in [
        (Hedging { delay: HedgeDelay::Quantile(f64::NAN), ..usual }, "quantile"),
        (Hedging { delay: HedgeDelay::Quantile(98.0), ..usual }, "quantile"),
        (Hedging { max_hedges: 0, ..usual }, "max_hedges"),
        (Hedging { budget: RetryBudget { tokens: 0, ..usual.budget }, ..usual }, "tokens"),
    ] {
        assert!(HedgeLayer::new(hedging).unwrap_err().to_string().contains(name));
    }
}
