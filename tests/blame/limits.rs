//! Time in the client's own queue, or within a limit that the user raised, is not the server's fault.

use tower::limit::ConcurrencyLimitLayer;

use crate::harness::*;

/// The last of them waits 26 s for its place, and so ends just inside the call's limit.
#[tokio::test(start_paused = true)]
async fn calls_that_queue_for_a_concurrency_limit_are_all_served() {
    on_each_stack(async |stack| {
        let (server, _) = mock(Reply::ok().delay(secs(2)));
        let client = stack.around(&server.under(ConcurrencyLimitLayer::new(4)));
        assert_all_served(&every(Duration::ZERO, 56, |_| client.fetch(get())).await, "queued calls");
        assert_eq!(stack.breakers().state(API), BreakerState::Closed);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_queue_too_long_to_serve_does_not_open_the_breaker() {
    on_each_stack(async |stack| {
        let (server, _) = mock(Reply::ok().delay(secs(2)));
        let client = stack.around(&server.under(ConcurrencyLimitLayer::new(4)));
        let calls = every(Duration::ZERO, 200, |_| client.fetch(get())).await;
        let shed = calls.iter().filter(|call| call.ending == SHED).count();
        assert_eq!((shed, client.fetch(get()).await), (0, SERVED), "calls shed, and the next call");
    })
    .await;
}

async fn is_sent_once_and_served(layer: ResilienceLayer, request: Text, takes: Duration) {
    let (server, ledger) = mock(Reply::ok().delay(takes));
    let (ending, took) = timed(server.under(layer).fetch(request)).await;
    assert_eq!((ending, ledger.arrived(), took), (SERVED, 1, takes));
}

#[tokio::test(start_paused = true)]
async fn raising_the_calls_limit_lets_a_slow_get_finish() {
    is_sent_once_and_served(whole().timeout(secs(90)), get(), secs(60)).await;
}

#[tokio::test(start_paused = true)]
async fn raising_the_calls_limit_lets_a_slow_keyed_post_finish() {
    is_sent_once_and_served(whole().timeout(secs(120)), keyed(post()), secs(45)).await;
}

#[tokio::test(start_paused = true)]
async fn an_attempt_limit_that_was_set_holds_under_a_raised_call_limit() {
    on_each_stack(async |stack| {
        let (server, ledger) = mock([Reply::ok().delay(secs(60)), Reply::ok()]);
        let (ending, took) = timed(stack.with_limits(secs(90), secs(15)).around(&server).fetch(get())).await;
        assert_eq!((ending, ledger.arrived(), took.as_secs()), (SERVED, 2, 15));
    })
    .await;
}
