//! With buffering on, the whole stack retries a response body that stalls.

use steadfast::ResilienceLayer;
use steadfast_test::Reply;

use crate::support::{Client, Log, config, configured, secs};

/// The attempts and whole seconds of a call whose first response stalls in its body.
async fn stalled_once(layer: &ResilienceLayer, path: &str) -> (usize, u64) {
    let client = Client::new(layer, [Reply::ok().body("half").stall_body(), Reply::ok().body("whole")]);
    let time = client.time_taken(&format!("GET http://a{path}")).await;
    (client.mock.ledger().arrived(), time.as_secs())
}

fn buffering(layer: ResilienceLayer) -> ResilienceLayer {
    layer.retry(|retry| retry.buffer_responses(64))
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_retried_at_the_attempts_limit_or_the_idle_one() {
    let plain = ResilienceLayer::default;
    for (layer, expected) in [
        (plain(), (1, 30)),
        (buffering(plain()), (2, 15)),
        (buffering(plain()).attempt_timeout(secs(4)), (2, 4)),
        (buffering(plain()).idle_timeout(secs(2)), (2, 2)),
        (buffering(plain().idle_timeout(secs(20))), (2, 20)),
        (buffering(plain()).retry(|retry| retry.buffer_responses(0)), (1, 30)),
        (configured("retry.buffer_responses = 64"), (2, 15)),
        (configured("retry.buffer_responses = 64").idle_timeout(secs(2)), (2, 2)),
        (buffering(configured("timeout.attempt = '4s'")), (2, 4)),
        (buffering(configured("timeout.idle = '2s'")), (2, 2)),
        (buffering(configured("retry.buffer_responses = 0")), (1, 30)),
    ] {
        assert_eq!(stalled_once(&layer, "/").await, expected, "{layer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn that_follows_overrides_and_reloads() {
    let (layer, handle) =
        configured("timeout.attempt = '4s'\nroutes.'/on'.retry.buffer_responses = 64").reloadable();
    assert_eq!((stalled_once(&layer, "/on").await, stalled_once(&layer, "/").await), ((2, 4), (1, 30)));
    handle.reload(&config("retry.buffer_responses = 64\nroutes.'/on'.timeout.idle = '2s'")).unwrap();
    assert_eq!((stalled_once(&layer, "/on").await, stalled_once(&layer, "/").await), ((2, 2), (2, 15)));
}

#[tokio::test(start_paused = true)]
async fn a_stall_past_the_buffer_is_told_once_and_not_retried() {
    let (layer, log) = Log::of(configured("retry.buffer_responses = 2\ntimeout.idle = '2s'"));
    assert_eq!(stalled_once(&layer, "/").await, (1, 2));
    assert_eq!(log.take(), ["attempt 1 200", "timeout body_idle body"]);
}
