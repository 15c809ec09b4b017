//! `ServerLayer` in an axum router.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::{any, get};
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use steadfast::{BreakerState, CircuitBreakerLayer, ErrorKind, ServerLayer, TimeoutLayer};
use tokio::time::Instant;
use tower::util::option_layer;
use tower::{ServiceBuilder, ServiceExt};

use crate::support::*;

fn routes() -> Router {
    let status = |Path(status): Path<u16>| async move { StatusCode::from_u16(status).unwrap() };
    let stalls =
        || async { Body::from_stream(stream::iter([Ok::<_, String>("a")]).chain(stream::pending())) };
    Router::new()
        .route("/", get(|| async { "hello" }))
        .route("/slow", any(pending::<()>))
        .route("/stalls", get(stalls))
        .route("/a/{status}", any(status))
        .route("/b/{status}", any(status))
}

fn breaker() -> CircuitBreakerLayer {
    CircuitBreakerLayer::default().open_when(AFTER_THREE).unwrap().open_for(ms(10_000), ms(10_000)).unwrap()
}

fn guard() -> ServerLayer {
    ServerLayer::from_parts(TimeoutLayer::new(ms(2000)), breaker())
}

async fn status(app: &Router, path: &str) -> u16 {
    ask(app, Request::post(path)).await.status().as_u16()
}

#[tokio::test(start_paused = true)]
async fn a_slow_post_is_504_however_the_layer_is_added() {
    let trace = tower_http::trace::TraceLayer::new_for_http();
    for app in [
        routes().layer(guard()),
        routes().route_layer(guard()),
        routes().layer(option_layer(Some(guard()))),
        routes().layer(ServiceBuilder::new().layer(trace).layer(guard()).concurrency_limit(1)),
        routes().layer(ServerLayer::from(TimeoutLayer::new(ms(2000)))),
    ] {
        let start = Instant::now();
        assert_eq!((status(&app, "/slow").await, start.elapsed()), (504, ms(2000)));
        let hello = ask(&app, Request::get("/")).await;
        assert_eq!(
            (&hello.body()[..], hello.headers()["content-length"].as_bytes()),
            (&b"hello"[..], &b"5"[..])
        );
    }
    let app = routes().layer(option_layer(None::<ServerLayer>));
    assert!(tokio::time::timeout(HOUR, status(&app, "/slow")).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_is_503_until_the_time_that_it_names() {
    // Called directly, a router runs `Layer::layer` again for every request.
    let layer = guard();
    let app = routes().layer(layer.clone());
    for failure in ["/a/500", "/a/502", "/a/504"] {
        status(&app, failure).await;
    }
    let refused = ask(&app, Request::get("/a/200")).await;
    let wait: u64 = refused.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(refused.status() == 503 && (5..=10).contains(&wait));
    assert_eq!(layer.breaker_handle().states(), [("/a/{status}".to_owned(), BreakerState::Open)]);
    assert_eq!(status(&app, "/b/200").await, 200);

    tokio::time::sleep(Duration::from_secs(wait)).await;
    assert_eq!(status(&app, "/a/200").await, 200);
}

#[tokio::test]
async fn state_survives_new_connections() {
    let layer = ServerLayer::from(breaker().open_for(HOUR, HOUR).unwrap());
    let url = serve(routes().layer(layer)).await;
    let client = builder().pool_max_idle_per_host(0).build().unwrap();
    for expected in [500, 500, 500, 503] {
        assert_eq!(client.get(format!("{url}/a/500")).send().await.unwrap().status(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_cannot_choose_the_breaker_that_it_gets() {
    let layer = guard();
    let app = routes().layer(layer.clone());
    for host in ["one", "two", "three"] {
        let request = Request::get(format!("http://{host}.test/a/500")).header("host", host);
        ask(&app, request.header("content-type", "application/grpc")).await;
    }
    assert_eq!(layer.breaker_handle().states(), [("/a/{status}".to_owned(), BreakerState::Open)]);
}

#[tokio::test(start_paused = true)]
async fn timeouts_open_the_breaker_and_client_errors_do_not() {
    let app = routes().layer(guard());
    for expected in [504, 504, 504, 503] {
        assert_eq!(status(&app, "/slow").await, expected);
        assert_eq!((status(&app, "/a/404").await, status(&app, "/nowhere").await), (404, 404));
    }
}

#[tokio::test(start_paused = true)]
async fn both_answers_can_be_replaced() {
    for (kind, expected) in
        [(ErrorKind::Timeout, [599, 599, 599, 503]), (ErrorKind::CircuitOpen, [504, 504, 504, 599])]
    {
        let app = routes().layer(guard().respond_with(move |error| {
            (error.kind() == kind).then(|| Response::builder().status(599).body("mine").unwrap())
        }));
        for expected in expected {
            let response = ask(&app, Request::get("/slow")).await;
            assert_eq!((response.status().as_u16(), response.body() == "mine"), (expected, expected == 599));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_body_that_stalls_is_broken_off() {
    let request = Request::get("/stalls").body(Body::empty()).unwrap();
    let (response, start) = (routes().layer(guard()).oneshot(request).await.unwrap(), Instant::now());
    assert!(response.into_body().collect().await.is_err());
    assert_eq!(start.elapsed(), ms(2000));
}

#[tokio::test(start_paused = true)]
async fn extreme_limits_and_headers_are_safe() {
    for (limit, header, expected) in [
        (Duration::ZERO, "junk", 504),
        (Duration::MAX, "99999999H", 200),
        (Duration::MAX, "999999999999999999999H", 200),
        (HOUR, "-1S", 200),
        (HOUR, "0n", 504),
    ] {
        let app = routes().layer(ServerLayer::new(limit));
        assert_eq!(ask(&app, Request::get("/").header("grpc-timeout", header)).await.status(), expected);
    }
}

/// A JSON route answers 200 with no gRPC trailers, which for a real gRPC call would be a failure.
#[tokio::test(start_paused = true)]
async fn claiming_to_speak_grpc_does_not_turn_plain_answers_into_failures() {
    let app = Router::new().route(
        "/{status}",
        any(async |Path(status): Path<u16>| (StatusCode::from_u16(status).unwrap(), "plain")),
    );
    let app = app.layer(guard());
    for answer in [200, 201, 303, 415] {
        for _ in 0..5 {
            ask(&app, Request::post(format!("/{answer}")).header("content-type", "application/grpc")).await;
        }
        assert_eq!(status(&app, "/200").await, 200, "after {answer}");
    }
}
