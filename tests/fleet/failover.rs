//! Choosing endpoints.

use std::task::{Context, Poll};

use steadfast::{
    BoxError, BreakerState, CircuitBreakerLayer, Endpoint, ErrorKind, Failover, GaveUp, ResilienceLayer,
    ResponseExt, RetryBudget,
};
use steadfast_test::{Mock, Reply, Script};
use tokio::time::{Instant, sleep};
use tower::Service;

use crate::support::*;

fn mocks<const N: usize>(replies: [Reply; N]) -> [Mock; N] {
    replies.map(Mock::new)
}

#[tokio::test(start_paused = true)]
async fn a_classifiers_error_below_still_lets_the_retry_move_at_once() {
    let [a, b] = mocks([Reply::status(503).header("retry-after", 20), Reply::ok()]);
    let judge = steadfast::HedgeLayer::after(secs(60))
        .classify(|attempt| (attempt.status()? == 503).then(|| steadfast::Error::transient("busy")));
    let (client, began) = (wrap(retry(), wrap(judge, boxed(over(&[&a, &b])))), Instant::now());
    assert_eq!(send(&client, get("/")).await.unwrap().status(), 200);
    assert_eq!((arrived([&a, &b]), began.elapsed()), ([1, 1], ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_retry_goes_at_once_to_an_untried_endpoint() {
    for whole in [false, true] {
        let [a, b, c] = mocks([Reply::refused(), Reply::status(503).header("retry-after", 20), Reply::ok()]);
        let inner = boxed(over(&[&a, &b, &c]));
        let client = if whole { wrap(ResilienceLayer::default(), inner) } else { wrap(retry(), inner) };
        let began = Instant::now();
        let response = send(&client, get("/")).await.unwrap();
        assert_eq!((response.status().as_u16(), response.report().attempts), (200, 3));
        assert_eq!((arrived([&a, &b, &c]), began.elapsed()), ([1, 1, 1], ms(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_larger_than_the_budget_all_moves_on() {
    let [a, b] = mocks([Reply::refused().delay(ms(10)), Reply::ok().delay(ms(10))]);
    let client = wrap(ResilienceLayer::default(), boxed(over(&[&a, &b])));
    all_succeed((0..500).map(|_| start(&client, post("/"))).collect::<Vec<_>>()).await;
    assert_eq!(arrived([&a, &b]), [500, 500]);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_counts_against_its_own_endpoint() {
    let [a, b] = mocks([Reply::status(500), Reply::ok()]);
    let (endpoints, stack) = (over(&[&a, &b]), ResilienceLayer::default());
    let (handle, outer) = (endpoints.handle(), stack.breaker_handle());
    let client = wrap(stack, boxed(endpoints));
    for _ in 0..100 {
        assert_eq!(send(&client, get("/")).await.unwrap().status(), 200);
    }
    assert_eq!(arrived([&a, &b]), [20, 100]);
    let states = [handle.state("a"), handle.state("b"), outer.state("http://api")];
    assert_eq!(states, [BreakerState::Open, BreakerState::Closed, BreakerState::Closed]);
}

#[tokio::test(start_paused = true)]
async fn a_hung_endpoint_is_left_at_the_attempt_limit_and_opens() {
    let [a, b] = mocks([Reply::stall(), Reply::ok()]);
    let endpoints = over(&[&a, &b]);
    let (handle, began) = (endpoints.handle(), Instant::now());
    let client = wrap(ResilienceLayer::default().attempt_timeout(secs(1)), boxed(endpoints));
    for _ in 0..5 {
        send(&client, get("/")).await.unwrap();
    }
    assert_eq!((began.elapsed(), handle.state("a")), (secs(5), BreakerState::Open));
}

#[tokio::test(start_paused = true)]
async fn it_wraps_round_with_backoff() {
    let [a, b] = mocks([Reply::status(503), Reply::status(503)]);
    let (client, began) = (wrap(retry(), boxed(over(&[&a, &b]))), Instant::now());
    assert_eq!(send(&client, get("/")).await.unwrap().report().gave_up, Some(GaveUp::Exhausted));
    assert_eq!((arrivals(&a, began), arrivals(&b, began)), (vec![0, 1000], vec![0, 3000]));

    let only = once(Reply::status(503), Reply::ok());
    let (client, began) = (wrap(retry(), boxed(over(&[&only]))), Instant::now());
    send(&client, get("/")).await.unwrap();
    assert_eq!(arrivals(&only, began), [0, 500]);
}

#[tokio::test(start_paused = true)]
async fn wrapping_round_keeps_to_what_the_first_endpoint_asked() {
    let (a, b) =
        (once(Reply::status(503).header("retry-after", 9), Reply::ok()), Mock::new(Reply::refused()));
    let (client, began) = (wrap(retry(), boxed(over(&[&a, &b]))), Instant::now());
    send(&client, get("/")).await.unwrap();
    assert_eq!(arrivals(&a, began), [0, 9000]);
}

#[tokio::test(start_paused = true)]
async fn with_every_breaker_open_it_fails_at_once_with_the_earliest_time() {
    let [a, b] = mocks([Reply::refused(), Reply::refused()]);
    let endpoints = boxed(over(&[&a, &b]));
    for _ in 0..40 {
        send(&endpoints, get("/")).await.unwrap_err();
    }
    let began = Instant::now();
    let error = send(&wrap(retry(), endpoints.clone()), get("/")).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), error.is_ambiguous()), (ErrorKind::CircuitOpen, 0, false));
    assert!(began.elapsed().is_zero());

    sleep(error.retry_after().unwrap() - ms(2)).await;
    send(&endpoints, get("/")).await.unwrap_err();
    assert_eq!(arrived([&a, &b]), [20, 20]);
    sleep(ms(2)).await;
    send(&endpoints, get("/")).await.unwrap_err();
    assert_eq!(arrived([&a, &b]).iter().sum::<usize>(), 41);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_costs_no_wait_and_no_budget() {
    let (mock, breaker) = (once(Reply::status(503), Reply::ok()), CircuitBreakerLayer::default());
    let layer = retry().budget(RetryBudget { tokens: 1, per_success: 0.1, per_second: 0.0 }).unwrap();
    let (handle, client, began) = (breaker.handle(), wrap(layer, wrap(breaker, bare(&mock))), Instant::now());
    handle.force_open("http://api");
    for _ in 0..10 {
        assert_eq!(send(&client, get("/")).await.unwrap_err().report().gave_up, Some(GaveUp::Rejected));
    }
    assert!(began.elapsed().is_zero());
    handle.reset("http://api");
    assert_eq!(send(&client, get("/")).await.unwrap().report().attempts, 2);
}

/// Not ready at first, and then broken.
#[derive(Clone)]
struct NeverReady(bool);

impl Service<http::Request<Body>> for NeverReady {
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = std::future::Pending<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut self.0, true) { Poll::Ready(Err("gone".into())) } else { Poll::Pending }
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        panic!("called without being ready")
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_turns_the_call_away_itself_is_passed_over() {
    let unused = Mock::new(Reply::ok());
    let (open, stopped) = (CircuitBreakerLayer::default(), retry());
    open.handle().force_open_all();
    stopped.control().stop();
    let (open, stopped) = (wrap(open, bare(&unused)), wrap(stopped, bare(&unused)));
    for first in [open, stopped, boxed(NeverReady(true)), boxed(NeverReady(false))] {
        let (b, began) = (Mock::new(Reply::ok()), Instant::now());
        send(&wrap(retry(), boxed(failover([first, bare(&b)]))), post("/")).await.unwrap();
        assert_eq!((arrived([&unused, &b]), began.elapsed()), ([0, 1], ms(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn traffic_returns_to_a_recovered_primary() {
    let back = Instant::now() + secs(20);
    let a =
        Mock::new(Script::from_fn(move |seen| if seen.at < back { Reply::refused() } else { Reply::ok() }));
    let b = Mock::new(Reply::ok());
    let client = wrap(retry(), boxed(over(&[&a, &b])));
    for _ in 0..300 {
        send(&client, post("/")).await.unwrap();
        sleep(ms(100)).await;
    }
    assert!(b.ledger().requests().last().unwrap().at < back + secs(5));
    assert_eq!(a.ledger().ran() + b.ledger().ran(), 300);
}

#[tokio::test(start_paused = true)]
async fn round_robin_spreads_calls_evenly_over_the_healthy() {
    let [a, b, c] = mocks([Reply::ok(), Reply::ok(), Reply::ok()]);
    let endpoints = over(&[&a, &b, &c]).round_robin();
    let (handle, client) = (endpoints.handle(), wrap(retry(), boxed(endpoints)));
    let thirty = || all_succeed((0..30).map(|_| start(&client, get("/"))));
    thirty().await;
    assert_eq!(arrived([&a, &b, &c]), [10, 10, 10]);
    handle.force_open("a");
    thirty().await;
    assert_eq!(arrived([&a, &b, &c]), [10, 25, 25]);
}

#[tokio::test(start_paused = true)]
async fn endpoints_are_replaced_while_calls_run() {
    let [a, b, c] = mocks([Reply::status(503).delay(secs(1)), Reply::ok(), Reply::ok()]);
    let endpoints = over(&[&a, &b]);
    let (set, handle, client) = (endpoints.endpoints(), endpoints.handle(), wrap(retry(), boxed(endpoints)));
    let call = start(&client, get("/"));
    sleep(ms(100)).await;
    handle.force_open("b");
    set.replace([Endpoint::new("c", bare(&c)), Endpoint::new("b", bare(&b))]).unwrap();
    all_succeed([call]).await;
    assert_eq!((arrived([&a, &b, &c]), handle.state("b")), ([1, 0, 1], BreakerState::ForcedOpen));

    assert!(set.replace([]).is_err());
    assert!(set.replace([Endpoint::new("x", bare(&a)), Endpoint::new("x", bare(&b))]).is_err());
    assert!(set.replace((0..).map(|number| Endpoint::new(number.to_string(), bare(&a)))).is_err());
    assert_eq!(set.names(), ["c", "b"]);
}

#[test]
fn a_bad_base_url_is_refused_without_being_repeated() {
    for base in ["", "example.com", "/secret", "http://user:secret@host", "http://host/?secret", "http://a b"]
    {
        let error = Failover::from_urls([base], ()).unwrap_err().to_string();
        assert!(error.contains("base URL") && !error.contains("secret"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_changes_place_or_comes_back_still_counts_as_tried() {
    for between in [0, 1, 30] {
        let a = Mock::new(Reply::status(503).header("retry-after", 20).delay(secs(1)));
        let b = Mock::new(Reply::ok());
        let failover = over(&[&a, &b]);
        let set = failover.endpoints();
        let call = start(&wrap(retry(), boxed(failover)), get("/"));
        sleep(ms(100)).await;
        for other in 0..between {
            set.replace([Endpoint::new(other.to_string(), bare(&b))]).unwrap();
        }
        set.replace([Endpoint::new("b", bare(&b)), Endpoint::new("a", bare(&a))]).unwrap();
        all_succeed([call]).await;
        assert_eq!(arrived([&a, &b]), [1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_set_of_new_names_can_each_be_tried_once() {
    let down = Mock::new(Reply::refused());
    let (failover, began) = (over(&[&down, &down]), Instant::now());
    for first in [0, 20, 40] {
        failover
            .endpoints()
            .replace((first..first + 32).map(|n| Endpoint::new(n.to_string(), bare(&down))))
            .unwrap();
    }
    let layer = steadfast::RetryLayer::new(steadfast::RetryPolicy { max_retries: 31, ..Default::default() });
    send(&wrap(layer, boxed(failover)), get("/")).await.unwrap_err();
    assert_eq!((down.ledger().arrived(), began.elapsed()), (32, ms(0)));
}
