//! What a call allocates, counted on the test's own thread.

use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::task::Poll;
use std::time::Duration;

use allocation_counter::{AllocationInfo, measure};
use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use steadfast::{CircuitBreakerLayer, Plain, Replay, ResilienceLayer, RetryLayer, TimeoutLayer};
use steadfast_test::{Mock, Reply, Script};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, Service, ServiceExt, service_fn};

const CALLS: u64 = 1000;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Pending once, as a real call is. A future that is ready at once would arm no timer.
fn answer<T>(value: T) -> impl Future<Output = Result<T, Infallible>> {
    let (mut value, mut waited) = (Some(value), false);
    poll_fn(move |cx| {
        if std::mem::replace(&mut waited, true) {
            return Poll::Ready(Ok(value.take().unwrap()));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Allocations for `CALLS` runs of `call`, after as many to warm up.
fn steady(mut call: impl AsyncFnMut()) -> u64 {
    let runtime = runtime();
    let mut round = || {
        runtime.block_on(async {
            for _ in 0..CALLS {
                call().await;
            }
        });
    };
    round();
    measure(round).count_total
}

/// Each call is made on a clone, as axum does.
fn plain(service: impl Service<u64, Response = u64, Error = steadfast::Error> + Clone) -> u64 {
    steady(async || assert_eq!(service.clone().oneshot(7).await.unwrap(), 7))
}

#[test]
fn a_healthy_plain_call_allocates_only_its_retry_state_and_its_permit() {
    let echo = service_fn(answer::<u64>);
    let timeout = |seconds| TimeoutLayer::new(Duration::from_secs(seconds)).protocol(Plain::repeatable());
    let retry = RetryLayer::default().protocol(Plain::repeatable());
    let breaker = CircuitBreakerLayer::default().protocol(Plain::repeatable());
    assert_eq!(plain(timeout(30).layer(echo)), 0);
    assert_eq!(plain(retry.layer(echo)), CALLS);
    assert_eq!(plain(breaker.layer(echo)), CALLS);
    assert_eq!(plain((timeout(30), retry, breaker, timeout(15)).layer(echo)), 2 * CALLS);
    assert_eq!(plain(ResilienceLayer::default().protocol(Plain::repeatable()).layer(echo)), 2 * CALLS);
}

fn put() -> Request<Full<Bytes>> {
    let head =
        Request::put("http://api.test/things/1").header("accept", "*/*").header("authorization", "key");
    head.body(Full::from("body")).unwrap()
}

/// Allocations beyond making the request, with the response body read to its end.
fn http<S, B>(service: S) -> u64
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error = steadfast::Error> + Clone,
    B: http_body::Body,
{
    let original = put();
    let calls = steady(async || {
        let mut body = std::pin::pin!(service.clone().oneshot(original.clone()).await.unwrap().into_body());
        while body.frame().await.is_some() {}
    });
    calls - steady(async || drop(original.clone()))
}

#[test]
fn a_healthy_http_write_allocates_only_a_few_times() {
    let server = service_fn(|_| answer(Response::new(Full::new(Bytes::from("done")))));
    assert!(steady(async || drop(put())) >= CALLS, "the counter is not counting");
    // The marker and the extensions that hold it, the call's state, a copy of the headers, and the breaker's permit.
    let counts = [
        http(TimeoutLayer::default().layer(server)),
        http(CircuitBreakerLayer::default().layer(server)),
        http(RetryLayer::default().layer(server)),
        http(ResilienceLayer::default().layer(server)),
    ];
    assert_eq!(counts.map(|count| count / CALLS), [4, 5, 7, 8]);
}

/// Sends `count` freshly allocated chunks of `size` bytes to a server that keeps none.
fn upload(layer: ResilienceLayer, method: &str, count: usize, size: usize) -> AllocationInfo {
    let (runtime, server) = (runtime(), Mock::new(Reply::ok()));
    server.ledger().keep_requests(false);
    let chunks = stream::unfold(count, move |left| {
        ready(
            left.checked_sub(1)
                .map(|left| (Ok::<_, Infallible>(Frame::data(Bytes::from(vec![0; size]))), left)),
        )
    });
    let request = Request::builder().method(method).body(Replay::new(StreamBody::new(chunks))).unwrap();
    let client = layer.layer(server.clone());
    let used = measure(|| drop(runtime.block_on(client.oneshot(request)).unwrap()));
    assert_eq!(server.ledger().body_bytes(), (count * size) as u64);
    used
}

const CHUNK: usize = 16 * 1024;
const GIB_IN_CHUNKS: usize = 64 * 1024;
/// The chunk in flight, and the call's own state.
const SLACK: u64 = 2 * CHUNK as u64;
const REPLAY_LIMIT: u64 = 256 * 1024;

#[test]
fn a_gibibyte_upload_holds_no_more_than_the_replay_limit() {
    for method in ["PUT", "POST"] {
        let held = upload(ResilienceLayer::default(), method, GIB_IN_CHUNKS, CHUNK).bytes_max;
        assert!((REPLAY_LIMIT..REPLAY_LIMIT + SLACK).contains(&held), "{method}: {held}");
    }
}

#[test]
fn nothing_is_recorded_where_no_retry_is_possible() {
    let held = upload(ResilienceLayer::default().without_retry(), "PUT", GIB_IN_CHUNKS, CHUNK).bytes_max;
    assert!(held < SLACK, "{held}");
}

#[test]
fn tiny_chunks_do_not_multiply_what_is_held() {
    let held = upload(ResilienceLayer::default(), "PUT", 300_000, 1).bytes_max;
    assert!(held < 2 * REPLAY_LIMIT, "{held}");
}

#[test]
fn calls_that_fail_and_are_retried_leave_nothing_behind() {
    let faults =
        [Reply::refused(), Reply::lost(), Reply::stall(), Reply::status(429).header("retry-after", 1)];
    let server = Mock::new(Script::from_head(move |request| {
        faults.get(request.index % 7).cloned().unwrap_or_else(Reply::ok)
    }));
    server.ledger().keep_requests(false);
    let (runtime, client) = (runtime(), ResilienceLayer::default().seed(1).layer(server.clone()));
    let round = || {
        runtime.block_on(async {
            for _ in 0..CALLS {
                drop(client.clone().oneshot(put().map(Replay::new)).await);
            }
        });
    };
    round();
    let kept = measure(|| (0..4).for_each(|_| round())).bytes_current;
    assert!(server.ledger().arrived() as u64 > 7 * CALLS, "{:?}", server.ledger());
    // The tables free their entries in batches, so a few may be waiting.
    assert!(kept < 16 * 1024, "{kept}");
}

/// The most that is held while `count` origins each fail once.
fn held_for_origins(count: u32) -> u64 {
    let failing = service_fn(|_| ready(Response::builder().status(503).body(String::new())));
    let (runtime, breaker) = (runtime(), CircuitBreakerLayer::default());
    let mut client = breaker.layer(failing);
    let calls = async {
        for origin in 0..count {
            let request = Request::get(format!("http://{origin:07}.test/")).body(String::new()).unwrap();
            (&mut client).oneshot(request).await.unwrap();
        }
    };
    measure(|| runtime.block_on(calls)).bytes_max
}

#[test]
fn a_flood_of_failing_origins_holds_little_more_than_a_full_table() {
    let (full, flooded) = (held_for_origins(10_000), held_for_origins(100_000));
    assert!(flooded < 2 * full, "{full} for a full table, then {flooded}");
}
