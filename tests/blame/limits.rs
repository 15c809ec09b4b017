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

#[tokio::test(start_paused = true)]
async fn the_last_attempt_may_use_all_the_time_that_is_left() {
    let (server, _) = mock([reply(503), reply(503), reply(503), Reply::ok().delay(secs(18))]);
    assert_eq!(Stack::Whole(whole().into()).around(&server).fetch(get()).await, SERVED);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_its_caller_gave_up_is_not_charged_to_the_next() {
    let (server, _) = mock(Reply::ok().delay(secs(5)));
    let limited = tower::limit::ConcurrencyLimit::new(server.0, 1);
    let (mut holder, mut client) = (limited.clone(), whole().layer(limited));
    ServiceExt::<Text>::ready(&mut holder).await.unwrap();
    abandon(millis(100), ServiceExt::<Text>::ready(&mut client)).await;
    drop(holder);
    sleep(secs(29)).await;
    assert_eq!(client.oneshot(post()).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_during_its_backoff_costs_no_token() {
    let budget = steadfast::RetryBudget { tokens: 1, per_success: 0.01, per_second: 0.0 };
    let (server, _) = mock([reply(503), reply(503), reply(200)]);
    let client =
        Stack::Whole(whole().try_retry(|retry| retry.budget(budget)).unwrap().into()).around(&server);
    abandon(millis(100), client.fetch(get())).await;
    assert_eq!(client.fetch(get()).await, SERVED);
}
