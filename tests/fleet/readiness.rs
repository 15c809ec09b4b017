//! tower's contract: each attempt is readied on the instance that is called, and waiting holds nothing.

use futures_util::FutureExt;
use steadfast::{CircuitBreakerLayer, ErrorKind, HedgeLayer, ResilienceLayer, ResponseExt, Scope};
use steadfast_test::{Mock, Reply, Script};
use tokio::time::{Instant, sleep};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Service, ServiceExt};

use crate::support::*;

pub fn limited(permits: usize, inner: Client) -> Client {
    boxed(ConcurrencyLimit::new(inner, permits))
}

pub fn buffered(inner: Client) -> Client {
    boxed(Buffer::new(inner, 1))
}

/// Both of these panic when called without being readied.
const STRICT: [fn(Client) -> Client; 2] = [buffered, |inner| limited(1, inner)];

#[tokio::test(start_paused = true)]
async fn every_retry_is_readied() {
    let stacks: [fn(Client) -> Client; 4] = [
        |inner| wrap(retry(), inner),
        |inner| wrap(ResilienceLayer::default(), inner),
        |inner| wrap(retry(), wrap(HedgeLayer::after(ms(5)), inner)),
        |inner| wrap(retry(), boxed(failover([inner.clone(), inner]))),
    ];
    for (stack, strict) in stacks.into_iter().flat_map(|stack| STRICT.map(|strict| (stack, strict))) {
        let script =
            Script::from_fn(|seen| Reply::status(if seen.index < 4 { 503 } else { 200 }).delay(ms(10)));
        let client = stack(strict(bare(&Mock::new(script))));
        all_succeed([(); 4].map(|()| start(&client, get("/")))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_readied_and_waits_for_a_permit() {
    for (strict, attempts) in STRICT.into_iter().zip([2, 1]) {
        let mock = once(Reply::ok().delay(secs(1)), Reply::ok());
        let client = wrap(HedgeLayer::after(ms(10)), strict(bare(&mock)));
        assert_eq!(send(&client, get("/")).await.unwrap().report().attempts, attempts);
        all_succeed([start(&client, get("/"))]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_permit_is_held_during_a_backoff_or_a_pause() {
    for reply in [Reply::status(503), throttled(5)] {
        let (mock, layer) = (once(reply, Reply::ok()), retry());
        layer.control().pause("http://paused", secs(9));
        let (client, began) = (wrap(layer, limited(1, bare(&mock))), Instant::now());
        let waiting = [start(&client, get("/")), start(&client, get("http://paused/"))];
        sleep(ms(100)).await;
        send(&client, get("http://other/")).await.unwrap();
        assert_eq!(began.elapsed(), ms(100));
        all_succeed(waiting).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_waiting_for_a_permit_when_a_pause_begins_is_held() {
    let mock = Mock::new(Script::sequence([Reply::status(503), Reply::ok().delay(secs(2)), Reply::ok()]));
    let layer = retry();
    let (control, client, began) = (layer.control(), wrap(layer, limited(1, bare(&mock))), Instant::now());
    let calls = [(); 2].map(|()| start(&client, get("/")));
    sleep(secs(1)).await;
    control.pause(Scope::All, secs(5));
    all_succeed(calls).await;
    assert_eq!(arrivals(&mock, began), [0, 0, 6000]);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_passes_backpressure_on_and_leaks_no_permit() {
    let (breaker, inner) = (CircuitBreakerLayer::default(), limited(1, bare(&Mock::new(Reply::ok()))));
    breaker.handle().force_open("http://api");
    let mut client = wrap(retry(), wrap(breaker, inner.clone()));

    let holder = inner.clone().ready_oneshot().await.unwrap();
    assert!(client.ready().now_or_never().is_none());
    drop(holder);

    let mut rejected = client.ready().await.unwrap().call(get("/"));
    let error = (&mut rejected).await.unwrap_err();
    assert_eq!(error.downcast_ref::<steadfast::Error>().unwrap().kind(), ErrorKind::CircuitOpen);
    assert!(inner.ready_oneshot().now_or_never().is_some());
}
