//! A handler's deadline, and the client calls that it makes.

use std::future::Future;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{Request, StatusCode};
use steadfast::{CircuitBreakerLayer, GaveUp, ServerLayer, TimeoutLayer, deadline};
use steadfast_test::{Mock, Reply};
use tokio::time::{Instant, sleep};
use tonic::Code;
use tower::{Layer, ServiceExt};

use crate::shop::item;
use crate::support::*;

/// A router that allows `handler` five seconds.
fn app<F>(handler: impl FnOnce() -> F + Clone + Send + Sync + 'static) -> Router
where
    F: Future<Output = StatusCode> + Send + 'static,
{
    let breaker = CircuitBreakerLayer::default().open_when(AFTER_THREE).unwrap();
    Router::new()
        .route("/", get(handler))
        .layer(ServerLayer::from_parts(TimeoutLayer::new(ms(5000)), breaker))
}

fn calling(mut backend: Mocked) -> Router {
    app(move || async move {
        sleep(ms(1000)).await;
        backend.get(item("a")).await.map_or(StatusCode::BAD_GATEWAY, |_| StatusCode::OK)
    })
}

fn hurried(header: &str) -> http::request::Builder {
    Request::get("/").header("grpc-timeout", header)
}

#[tokio::test(start_paused = true)]
async fn what_is_left_of_the_shorter_deadline_bounds_a_grpc_call() {
    for (request, limit) in [(Request::get("/"), 5000), (hurried("3S"), 3000), (hurried("1H"), 5000)] {
        let ((backend, ledger), start) = (mocked(&quick(), Reply::stall()), Instant::now());
        // The call fails first, so the handler still gets to answer.
        assert_eq!(ask(&calling(backend), request).await.status(), 502);
        assert_eq!((start.elapsed(), timeouts(&ledger)), (ms(limit), vec![ms(limit - 1000)]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_http_call_does_not_wait_for_a_retry_that_would_come_too_late() {
    let backend = quick().layer(Mock::new(Reply::status(503).header("retry-after", 10)));
    let app = app(move || async move {
        let response = backend.oneshot(Request::new(tonic::body::Body::empty())).await.unwrap();
        assert_eq!(steadfast::ResponseExt::report(&response).gave_up, Some(GaveUp::Deadline));
        response.status()
    });
    let start = Instant::now();
    assert_eq!((ask(&app, Request::get("/")).await.status().as_u16(), start.elapsed()), (503, ms(0)));
}

/// How long a stalled call lasts when a handler wraps it by `wrap`, spawns it and returns.
async fn spawned(wrap: fn(Call) -> Call) -> (Duration, Vec<String>) {
    let (mut backend, ledger) = mocked(&quick(), Reply::stall());
    let (done, mut ended) = tokio::sync::mpsc::channel(1);
    let app = app(move || async move {
        tokio::spawn(wrap(Box::pin(async move {
            done.send(backend.get(item("a")).await.unwrap_err().code()).await.unwrap();
        })));
        StatusCode::ACCEPTED
    });
    let start = Instant::now();
    ask(&app, Request::get("/")).await;
    assert_eq!(ended.recv().await, Some(Code::DeadlineExceeded));
    (start.elapsed(), sent(&ledger, "grpc-timeout"))
}

type Call = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

#[tokio::test(start_paused = true)]
async fn a_spawned_task_has_the_deadline_only_if_it_is_carried() {
    assert_eq!(spawned(|call| Box::pin(deadline::carry(call))).await, (ms(5000), vec!["5000000u".into()]));
    assert_eq!(spawned(|call| call).await, (steadfast::DEFAULT_TIMEOUT, vec!["-".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_read_the_deadline_and_hide_it() {
    let app = app(|| async {
        sleep(ms(1500)).await;
        assert_eq!(deadline::remaining(), Some(ms(3500)));
        assert_eq!(deadline::detach(async { deadline::remaining() }).await, None);
        StatusCode::OK
    });
    assert_eq!(ask(&app, Request::get("/")).await.status(), 200);
    assert_eq!(deadline::remaining(), None);
}

#[tokio::test(start_paused = true)]
async fn requests_polled_by_one_task_keep_their_own_deadlines() {
    let (app, start) = (calling(mocked(&quick(), Reply::stall()).0), Instant::now());
    let timed = async |header| {
        ask(&app, hurried(header)).await;
        start.elapsed()
    };
    assert_eq!(tokio::join!(timed("4S"), timed("2S"), timed("3S")), (ms(4000), ms(2000), ms(3000)));
}

#[tokio::test(start_paused = true)]
async fn a_callers_tiny_deadlines_never_open_the_clients_breaker() {
    // A server may also notice the deadline first, and tonic's calls that CANCELLED.
    let slow = answer("a").delay(ms(100));
    for reply in [slow, Reply::grpc_status(Code::DeadlineExceeded), Reply::grpc_status(Code::Cancelled)] {
        let (mut client, ledger) = mocked(&touchy(), reply);
        for _ in 0..50 {
            client.get(within("a", ms(5))).await.unwrap_err();
            sleep(ms(1000)).await;
        }
        assert_eq!(ledger.arrived(), 50);
    }
}

#[tokio::test(start_paused = true)]
async fn the_handlers_own_limit_does_count_against_a_hung_backend() {
    let layer = touchy();
    let app = calling(mocked(&layer, Reply::stall()).0);
    for _ in 0..3 {
        ask(&app, Request::get("/")).await;
    }
    assert_eq!(layer.breaker_handle().states()[0].1, steadfast::BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn tiny_deadlines_open_neither_the_routes_breaker_nor_the_backends() {
    let app = calling(mocked(&touchy(), answer("a").delay(ms(100))).0);
    for (header, expected) in [("5m", 504), ("1005m", 502)] {
        for _ in 0..50 {
            assert_eq!(ask(&app, hurried(header)).await.status(), expected);
        }
    }
    assert_eq!(ask(&app, Request::get("/")).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_bounds_a_closure_too() {
    let app = app(|| async {
        let error = quick().execute(std::future::pending::<Result<(), String>>).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (steadfast::ErrorKind::Timeout, 1));
        StatusCode::BAD_GATEWAY
    });
    let start = Instant::now();
    assert_eq!((ask(&app, hurried("3S")).await.status().as_u16(), start.elapsed()), (502, ms(3000)));
}

#[tokio::test]
async fn the_deadline_bounds_a_reqwest_call_too() {
    let server = steadfast_test::Server::start(Reply::stall()).await;
    let (client, url) = (own(builder(), quick()), server.url("/"));
    let app = app(move || async move {
        let error = client.get(url).send().await.unwrap_err();
        let timed_out = steadfast::reqwest::ErrorExt::steadfast(&error).unwrap().timed_out().unwrap();
        assert_eq!(timed_out.after, ms(500));
        StatusCode::BAD_GATEWAY
    });
    assert_eq!(ask(&app, hurried("500m")).await.status(), 502);
}
