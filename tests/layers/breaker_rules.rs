//! When a closed breaker opens.

use steadfast_test::FaultLayer;

use crate::support::*;

/// A request to `/`, which [`one_route`] answers as it would `path`.
fn with_reply(path: &str) -> Text {
    with_header(get(), "x-path", path)
}

/// Hides the paths of [`by_path`] from the breaker, which would tell them apart.
fn one_route(client: Client) -> Client {
    let redirect = |request: Text| {
        request.headers().get("x-path").map_or_else(get, |path| get_at(path.to_str().unwrap()))
    };
    client.under(tower::util::MapRequestLayer::new(redirect))
}

/// Makes calls `gap` apart, cycling through `paths`. Gives how many it took to open, of 400 at most.
async fn calls_to_open(breaker: CircuitBreakerLayer, paths: &[&str], gap: Duration) -> Option<usize> {
    let client = one_route(mock(by_path()).0).under(breaker.clone());
    for (index, path) in paths.iter().cycle().take(400).enumerate() {
        client.send(with_reply(path)).await.unwrap();
        if breaker.handle().state(API) == BreakerState::Open {
            return Some(index + 1);
        }
        sleep(gap).await;
    }
    None
}

fn when(rules: impl IntoIterator<Item = OpenRule>) -> CircuitBreakerLayer {
    CircuitBreakerLayer::default().open_when(rules).unwrap()
}

#[tokio::test(start_paused = true)]
async fn by_default_it_opens_on_a_run_that_is_long_in_calls_or_in_time() {
    for (gap, calls) in [(millis(1), 20), (millis(100), 11), (millis(250), 5), (secs(2), 5), (secs(60), 5)] {
        assert_eq!(
            calls_to_open(CircuitBreakerLayer::default(), &["/503"], gap).await,
            Some(calls),
            "{gap:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_it_opens_on_a_rate_that_is_surely_over_half() {
    let default = |paths| calls_to_open(CircuitBreakerLayer::default(), paths, millis(10));
    assert_eq!(default(&["/503", "/503", "/503", "/"]).await, Some(21));
    assert_eq!(default(&["/503", "/"]).await, None);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_brownout_is_not_shed() {
    for gap in [millis(1), millis(200)] {
        let faults = FaultLayer::builder(3).lost_reply(0.3).build().unwrap();
        let client = mock(Reply::ok()).0.under(faults).under(CircuitBreakerLayer::default().seed(3));
        let mut shed = 0;
        for _ in 0..5000 {
            shed += u32::from(client.send(get()).await.is_err_and(|error| error.kind().is_rejection()));
            sleep(gap).await;
        }
        assert!(shed < 50, "{shed} shed at {gap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn client_errors_and_rate_limits_never_open_it() {
    for path in ["/404", "/429", "/501"] {
        assert_eq!(calls_to_open(CircuitBreakerLayer::default(), &[path], millis(100)).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consecutive_rule_is_reset_by_a_success_only() {
    assert_eq!(calls_to_open(opens_after(3), &["/503"], secs(1)).await, Some(3));
    assert_eq!(calls_to_open(opens_after(3), &["/503", "/429"], secs(1)).await, Some(5));
    assert_eq!(calls_to_open(opens_after(3), &["/503", "/503", "/"], secs(1)).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_rate_rule_opens_at_its_minimum_and_forgets_old_calls() {
    let rate = || when([OpenRule::FailureRate { rate: 0.5, min_calls: 5, window: secs(10) }]);
    assert_eq!(calls_to_open(rate(), &["/503"], secs(1)).await, Some(5));
    assert_eq!(calls_to_open(rate(), &["/", "/503"], secs(1)).await, Some(6));
    assert_eq!(calls_to_open(rate(), &["/", "/", "/503"], secs(1)).await, None);
    assert_eq!(calls_to_open(rate(), &["/503"], secs(4)).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_rule_counts_slow_successes_and_combines_with_others() {
    let slow = |slower_than| OpenRule::SlowCalls { slower_than, rate: 0.5, min_calls: 4, window: secs(60) };
    assert_eq!(calls_to_open(when([slow(secs(2))]), &["/", "/slow/200"], secs(1)).await, Some(4));
    assert_eq!(calls_to_open(when([slow(secs(4))]), &["/slow/200", "/503"], secs(1)).await, None);
    assert_eq!(
        calls_to_open(when([slow(secs(4)), OpenRule::Consecutive(2)]), &["/503"], secs(1)).await,
        Some(2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hang_opens_it_whichever_side_the_timeout_is_on() {
    let (inner, _) = mock(Reply::stall());
    let inside = inner.under(timeout(1)).under(CircuitBreakerLayer::default());
    let outside = inner.under(CircuitBreakerLayer::default()).under(timeout(1));
    for client in [inside, outside] {
        for _ in 0..5 {
            assert_eq!(client.send(get()).await.unwrap_err().kind(), ErrorKind::Timeout);
        }
        assert_eq!(client.send(get()).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_are_neither_failures_nor_successes() {
    let breaker = opens_after(2);
    let client = mock(by_path()).0.under(breaker.clone());
    client.send(get_at("/503")).await.unwrap();
    for _ in 0..100 {
        abandon(millis(10), client.send(get_at("/stall"))).await;
    }
    assert_eq!(breaker.handle().state(API), BreakerState::Closed);
    client.send(get_at("/503")).await.unwrap();
    assert_eq!(breaker.handle().state(API), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn ten_seconds_of_nothing_but_dropped_calls_is_a_hang() {
    let breaker = CircuitBreakerLayer::default();
    let client = one_route(mock(by_path()).0).under(breaker.clone());
    for _ in 0..3 {
        client.get_times(1).await;
        for _ in 0..10 {
            abandon(secs(1), client.send(with_reply("/stall"))).await;
        }
        assert_eq!(breaker.handle().state(API), BreakerState::Closed);
    }
    abandon(secs(1), client.send(with_reply("/stall"))).await;
    assert_eq!(breaker.handle().state(API), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_callers_tiny_deadlines_cannot_open_it() {
    let (inner, _) = mock(by_path());
    let (inside, outside, whole) = (opens_after(2), opens_after(2), ResilienceLayer::default());
    for (handle, client) in [
        (inside.handle(), inner.under(timeout(5)).under(inside)),
        (outside.handle(), inner.under(outside).under(timeout(5))),
        (whole.breaker_handle(), inner.under(whole)),
    ] {
        for _ in 0..200 {
            let hurried = marked(get_at("/slow/200"), RequestTimeout(millis(100)));
            assert_eq!(client.send(hurried).await.unwrap_err().kind(), ErrorKind::Timeout);
        }
        assert_eq!(handle.state(API), BreakerState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn our_own_attempt_limit_counts_under_a_callers_longer_deadline() {
    let (stalled, _) = mock(Reply::stall());
    let call = || with_header(with_header(post(), "content-type", "application/grpc"), "grpc-timeout", "10S");
    let (alone, whole) = (opens_after(2), ResilienceLayer::default().breaker(|_| opens_after(2)));
    for (handle, client) in [
        (alone.handle(), stalled.under(timeout(1)).under(alone)),
        (whole.breaker_handle(), stalled.under(whole.attempt_timeout(secs(1)))),
    ] {
        for _ in 0..2 {
            let (answer, took) = timed(client.send(call())).await;
            assert_eq!((answer.unwrap_err().kind(), took), (ErrorKind::Timeout, secs(1)));
        }
        assert_eq!(handle.state(API), BreakerState::Open);
    }
}
