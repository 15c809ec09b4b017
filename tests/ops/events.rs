//! Each kind of event comes exactly when it should. A `?` marks one that says "ambiguous".

use std::sync::{Arc, Mutex};

use steadfast::{BreakerState, EventKind, Outcome, ResilienceLayer, Scope};
use steadfast_test::{Reply, Script};

use crate::support::{Client, Log, configured, failing_over, grpc_request, secs};

const GET: &str = "GET http://a/";

fn logged(text: &str) -> (ResilienceLayer, Log) {
    Log::of(configured(&format!("retry.jitter = 'none'\n{text}")))
}

async fn events_of(text: &str, line: &str, script: impl Into<Script>) -> String {
    let (layer, log) = logged(text);
    Client::new(&layer, script).attempts(line).await;
    log.take().join(", ")
}

#[tokio::test(start_paused = true)]
async fn each_attempt_and_retry_is_told_once() {
    assert_eq!(events_of("", GET, Reply::ok()).await, "attempt 1 200");
    assert_eq!(
        events_of("", GET, [Reply::status(503), Reply::refused(), Reply::ok()]).await,
        "attempt 1 503?, retry 1 in 500ms, attempt 2 connect, retry 2 in 1s, attempt 3 200"
    );
}

#[tokio::test(start_paused = true)]
async fn giving_up_says_why() {
    let busy = || Reply::status(503);
    for (text, line, reply, expected) in [
        ("", GET, Reply::status(404), "attempt 1 404, gave up not_retryable"),
        ("", "POST http://a/", busy(), "attempt 1 503?, gave up not_repeatable?"),
        ("retry.enabled = false", GET, busy(), "attempt 1 503?, gave up exhausted?"),
        ("timeout.call = '400ms'", GET, busy(), "attempt 1 503?, gave up deadline?"),
        ("", GET, busy().header("retry-after", 61), "attempt 1 503?, gave up hint_too_long?"),
        ("", GET, busy().header("x-should-retry", false), "attempt 1 503?, gave up server_refused?"),
        (
            "retry.budget = { tokens = 1, per_second = 0 }",
            GET,
            busy(),
            "attempt 1 503?, retry 1 in 500ms, attempt 2 503?, gave up budget?",
        ),
    ] {
        assert_eq!(events_of(text, line, reply).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_told_once_with_its_limit() {
    assert_eq!(
        events_of("", GET, [Reply::stall(), Reply::ok()]).await,
        "timeout attempt response, attempt 1 timeout?, retry 1 in 500ms, attempt 2 200"
    );
    assert_eq!(
        events_of("timeout.call = '1s'", GET, Reply::stall()).await,
        "attempt 1 timeout?, gave up deadline?, timeout call response"
    );
    let stalling = || Reply::ok().body("half").stall_body();
    assert_eq!(events_of("", GET, stalling()).await, "attempt 1 200, timeout body_idle body");
    assert_eq!(
        events_of("timeout.body = '1s'", GET, stalling()).await,
        "attempt 1 200, timeout body_total body"
    );

    let (layer, log) = logged("");
    let mut grpc = grpc_request("http://a");
    grpc.headers_mut().insert("grpc-timeout", "1S".parse().unwrap());
    Client::new(&layer, Reply::stall()).send(grpc).await.unwrap_err();
    let timeouts: Vec<_> = log.take().into_iter().filter(|words| words.starts_with("timeout")).collect();
    assert_eq!(timeouts, ["timeout request response"]);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_tells_of_each_transition_and_rejection() {
    let (layer, log) = logged("retry.enabled = false\nbreaker.open_when = [{ consecutive = 1 }]");
    let client = Client::new(&layer, [Reply::status(500), Reply::ok()]);
    client.attempts(GET).await;
    assert_eq!(log.take(), ["breaker open", "attempt 1 500?", "gave up exhausted?"]);
    client.attempts(GET).await;
    assert_eq!(log.take(), ["rejected circuit_open", "gave up rejected"]);
    tokio::time::sleep(secs(1)).await;
    client.attempts(GET).await;
    assert_eq!(log.take(), ["breaker half_open", "breaker closed", "attempt 1 200"]);

    let handle = layer.breaker_handle();
    handle.force_open("http://a");
    handle.force_open("http://a");
    handle.reset("http://a");
    handle.reset("http://b");
    assert_eq!(log.take(), ["breaker forced_open", "breaker closed"]);
}

#[tokio::test(start_paused = true)]
async fn hedges_and_failovers_are_told_only_when_they_go() {
    assert_eq!(events_of("hedge.after = '1s'", GET, Reply::ok()).await, "attempt 1 200");
    assert_eq!(
        events_of("hedge.after = '1s'", GET, [Reply::stall(), Reply::ok()]).await,
        "hedge 2, attempt 2 200"
    );

    let (layer, log) = logged("");
    failing_over(&layer).attempts("POST /").await;
    assert_eq!(log.take(), ["attempt 1 connect", "retry 1 in 0ns", "failover http://b", "attempt 2 200"]);
}

#[tokio::test(start_paused = true)]
async fn pauses_aborts_and_stops_are_told_by_hand_and_by_rule() {
    assert_eq!(
        events_of("", GET, [Reply::status(429).header("retry-after", 2), Reply::ok()]).await,
        "attempt 1 429, pause 2s, retry 1 in 2s, attempt 2 200"
    );

    let (layer, log) = logged("");
    let layer = layer.classify(|attempt| (attempt.status()? == 401).then(Outcome::abort));
    let (client, control) = (Client::new(&layer, Reply::status(401)), layer.control());
    client.attempts(GET).await;
    assert_eq!(log.take(), ["abort", "attempt 1 401", "gave up rejected"]);
    client.attempts(GET).await;
    control.resume(Scope::All);
    control.pause("http://a", secs(600));
    client.attempts(GET).await;
    control.stop();
    control.stop();
    client.attempts(GET).await;
    assert_eq!(
        log.take().join(", "),
        "rejected aborted, gave up rejected, resume, pause 600s, rejected paused, gave up rejected, \
         stop, rejected stopped, gave up rejected"
    );
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_use_every_handle() {
    let (layer, config) = configured("breaker.open_when = [{ consecutive = 1 }]").reloadable();
    let (control, breakers) = (layer.control(), layer.breaker_handle());
    let layer = layer.on_event(move |event| {
        drop((control.inspect(), breakers.states()));
        match event.kind {
            EventKind::Breaker { to: BreakerState::Open, .. } => breakers.reset("http://a"),
            EventKind::Pause { .. } => control.resume(Scope::All),
            EventKind::Retry { .. } => config.reload(&Default::default()).unwrap(),
            EventKind::GaveUp(_) => control.stop(),
            _ => {}
        }
    });
    let limited = Reply::status(429).header("retry-after", 1);
    let client = Client::new(&layer, [Reply::status(500), limited, Reply::status(404)]);
    assert_eq!(client.attempts(GET).await, 3);
    assert!(layer.control().is_stopped());
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_costs_neither_the_call_nor_other_listeners() {
    let layer = configured("retry.jitter = 'none'").on_event(|_| std::panic::resume_unwind(Box::new(())));
    let (layer, log) = Log::of(layer);
    assert_eq!(Client::new(&layer, [Reply::status(503), Reply::ok()]).call(GET).await.unwrap().attempts, 2);
    assert_eq!(log.take(), ["attempt 1 503?", "retry 1 in 500ms", "attempt 2 200"]);
}

#[test]
fn racing_transitions_can_be_put_in_order_by_their_numbers() {
    let (layer, seen) = (ResilienceLayer::default(), Arc::new(Mutex::new(Vec::new())));
    let (breakers, log) = (layer.breaker_handle(), seen.clone());
    let layer = layer.on_event(move |event| {
        if let EventKind::Breaker { from, to, sequence, .. } = event.kind {
            breakers.state("http://a");
            log.lock().unwrap().push((sequence, from, to));
            std::panic::resume_unwind(Box::new(()));
        }
    });
    let handle = layer.breaker_handle();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                for _ in 0..200 {
                    handle.force_open("http://a");
                    handle.reset("http://a");
                }
            });
        }
    });
    let mut seen = seen.lock().unwrap().clone();
    seen.sort_by_key(|transition| transition.0);
    assert!(seen.len() >= 400);
    assert!(seen.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].2 == pair[1].1));
    assert_eq!(seen.last().unwrap().2, handle.state("http://a"));
}
