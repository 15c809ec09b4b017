//! tower's rules: readiness, backpressure, any order, and dropping.

use std::task::{Context, Poll};

use tower::{buffer::BufferLayer, limit::ConcurrencyLimitLayer};

use crate::support::*;

type Wrap = fn(&Client) -> Client;

const TIMEOUT: Wrap = |inner| inner.under(timeout(30));
const RETRY: Wrap = |inner| inner.under(exact());
const BREAKER: Wrap = |inner| inner.under(CircuitBreakerLayer::default());
const WHOLE: Wrap = |inner| inner.under(ResilienceLayer::default());
/// Both panic if they are called on an instance that was not made ready.
const STRICT: [Wrap; 2] =
    [|inner| inner.under(ConcurrencyLimitLayer::new(1)), |inner| inner.under(BufferLayer::new(1))];

fn orders() -> impl Iterator<Item = Vec<Wrap>> {
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    orders
        .into_iter()
        .map(|order| order.map(|at| [TIMEOUT, RETRY, BREAKER][at]).to_vec())
        .chain([vec![WHOLE]])
}

fn stack(inner: &Client, layers: &[Wrap]) -> Client {
    layers.iter().fold(inner.clone(), |inner, wrap| wrap(&inner))
}

fn is_ready(client: &Client) -> bool {
    client.0.clone().ready().now_or_never().is_some()
}

#[tokio::test(start_paused = true)]
async fn every_order_retries_what_is_safe_and_tells_the_truth() {
    for order in orders() {
        let call = |script: [Reply; 2], request| {
            let (inner, ledger) = mock(script);
            stack(&inner, &order).send(request).map(move |answer| (report(&answer).ambiguous, ledger.ran()))
        };
        assert_eq!(call([Reply::lost(), Reply::ok()], get()).await, (false, 2));
        assert_eq!(call([Reply::refused(), Reply::ok()], post()).await, (false, 1));
        assert_eq!(call([Reply::refused(), Reply::refused()], post()).await, (false, 0));
        for fault in [Reply::lost(), Reply::stall(), Reply::status(502)] {
            assert_eq!(call([fault, Reply::ok()], post()).await, (true, 1));
        }
        assert_eq!(call([Reply::lost(), Reply::status(404)], get()).await, (true, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_is_readied_on_the_instance_that_is_called() {
    for (order, strict) in orders().flat_map(|order| STRICT.map(|strict| (order.clone(), strict))) {
        let mut script = vec![Reply::status(503).delay(millis(10)); 4];
        script.push(Reply::ok().delay(millis(10)));
        let (inner, ledger) = mock(script);
        let client = stack(&strict(&inner), &order);
        for answer in join_all([(); 3].map(|()| tokio::spawn(client.send(get())))).await {
            assert_eq!(answer.unwrap().unwrap().status(), 200);
        }
        assert_eq!(ledger.arrived(), 7);
    }
}

#[tokio::test(start_paused = true)]
async fn tower_layers_fit_between_ours_and_keep_the_proof() {
    for between in STRICT {
        let (inner, ledger) = mock([Reply::refused(), Reply::lost()]);
        let client = stack(&inner, &[TIMEOUT, between, BREAKER, between, RETRY, between, TIMEOUT]);
        let error = client.send(post()).await.unwrap_err();
        assert_eq!((error.is_ambiguous(), error.attempts(), ledger.ran()), (true, 2, 1));
        assert!(error.source().unwrap().is::<std::io::Error>(), "the error is flat");
    }
}

#[tokio::test(start_paused = true)]
async fn backpressure_passes_through() {
    let limited = mock(Reply::stall()).0.under(ConcurrencyLimitLayer::new(1));
    let open = CircuitBreakerLayer::default();
    open.handle().force_open_all();
    let mut clients = [TIMEOUT, RETRY, BREAKER, WHOLE].map(|wrap| wrap(&limited)).to_vec();
    clients.push(limited.under(open));
    let hog = limited.0.clone().ready().await.unwrap().call(get());
    assert!(!clients.iter().any(is_ready));
    drop(hog);
    assert!(clients.iter().all(is_ready));
}

#[tokio::test(start_paused = true)]
async fn a_rejection_keeps_no_permit() {
    let limited = mock(Reply::ok()).0.under(ConcurrencyLimitLayer::new(1));
    let (breaker, retry, whole) = (CircuitBreakerLayer::default(), exact(), ResilienceLayer::default());
    breaker.handle().force_open(API);
    whole.breaker_handle().force_open(API);
    retry.control().stop();
    for mut client in [limited.under(breaker), limited.under(retry), limited.under(whole)] {
        (&mut client.0).oneshot(get()).await.unwrap_err();
        assert!(is_ready(&limited), "the idle service still holds the permit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_unsent_keeps_no_permit() {
    let limited = mock(Reply::ok()).0.under(ConcurrencyLimitLayer::new(1));
    let late = || marked(get(), RequestTimeout(Duration::ZERO));
    let mut client = limited.under(ResilienceLayer::default());
    (&mut client.0).oneshot(late()).await.unwrap_err();
    assert!(is_ready(&limited), "the idle service still holds the permit");

    // Nor does its place in the queue win one later.
    let mut other = limited.clone();
    other.0.ready().await.unwrap();
    (&mut client.0).oneshot(get()).await.unwrap_err();
    drop(other);
    assert!(is_ready(&limited), "the idle service was given the permit");
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_a_layer_below_the_retry_did_not_use_is_given_back() {
    let limited = mock(Reply::ok()).0.under(ConcurrencyLimitLayer::new(1));
    let mut client = stack(&limited, &[TIMEOUT, RETRY]);
    (&mut client.0).oneshot(marked(get(), RequestTimeout(Duration::ZERO))).await.unwrap_err();
    assert!(is_ready(&limited), "the idle service still holds the permit");
}

#[tokio::test(start_paused = true)]
async fn no_permit_is_held_through_a_backoff_a_pause_or_a_wait_for_the_probe() {
    let waiting: Wrap = |inner| inner.under(opens_after(1).wait_for_probe(secs(5)));
    let throttled = Reply::status(429).header("retry-after", 5);
    for (wrap, reply) in [(RETRY, Reply::status(503)), (WHOLE, throttled), (waiting, Reply::status(503))] {
        let limited = mock([reply.clone(), reply, Reply::ok()]).0.under(ConcurrencyLimitLayer::new(1));
        let mut client = wrap(&limited).0;
        (&mut client).oneshot(post()).await.unwrap();
        let mut call = client.ready().await.unwrap().call(get());
        abandon(millis(200), &mut call).await;
        assert!(is_ready(&limited));
        call.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_is_passed_on_and_nothing_was_sent() {
    #[derive(Clone)]
    struct Closed;

    impl Service<Text> for Closed {
        type Response = Response<AnyBody>;
        type Error = BoxError;
        type Future = std::future::Pending<Result<Self::Response, BoxError>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            Poll::Ready(Err("closed".into()))
        }

        fn call(&mut self, _: Text) -> Self::Future {
            panic!("called after failing to become ready")
        }
    }

    for order in orders() {
        let error = stack(&Closed.erase(), &order).send(post()).await.unwrap_err();
        assert_eq!((error.kind(), error.is_ambiguous()), (ErrorKind::Unready, false));
        assert_eq!(error.source().unwrap().to_string(), "closed");
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_call_at_any_point_leaks_nothing() {
    // In turn: an attempt, a drain, a backoff, a wait for the probe, the probe, a pause, an attempt.
    let script = || {
        let replies =
            [Reply::status(503).stall_body(), Reply::status(429).header("retry-after", 1), Reply::ok()];
        replies.map(|reply| reply.delay(millis(100)))
    };
    let mut finished = false;
    for moment in (0..3000).step_by(25).map(millis) {
        let (inner, ledger) = mock_of(script());
        let limited = inner.under(ConcurrencyLimitLayer::new(1));
        let layer = ResilienceLayer::default().breaker(|_| opens_after(1).wait_for_probe(secs(5))).seed(1);
        let (client, control) = (limited.under(layer.clone()), layer.control());
        let upload = || Request::put(API).body(drip(["a", "b"], millis(30))).unwrap();

        let token = Arc::new(());
        finished = tokio::time::timeout(moment, client.send(marked(upload(), token.clone()))).await.is_ok();
        assert_eq!(Arc::strong_count(&token), 1, "the request outlived its call at {moment:?}");
        assert!(limited.0.clone().ready().now_or_never().is_some(), "a permit leaked at {moment:?}");
        assert!(control.drained().now_or_never().is_some(), "still counted at {moment:?}");

        let arrived = ledger.arrived();
        sleep(millis(10)).await;
        assert_eq!(ledger.arrived(), arrived);
        let (answer, took) = timed(client.send(upload())).await;
        assert!(answer.unwrap().status() == 200 && took < secs(3), "{took:?} after a drop at {moment:?}");
    }
    assert!(finished, "the sweep must reach the end of the call");
}
