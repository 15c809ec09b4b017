//! An axum router, called directly. Each response body is read.

use std::time::Duration;

use axum::Router;
use axum::routing::put;
use http::StatusCode;
use steadfast::{ResilienceLayer, ServerLayer, deadline};
use steadfast_benches::exchange::{Exchange, Http, RESPONSE_BODY};
use steadfast_benches::frames::drain;
use steadfast_benches::local::call;
use steadfast_benches::wake::pending_once;
use tower::{Layer, ServiceExt};

use crate::row::{Row, Side, healthy_backend, repeat};

const ROUTE: &str = "/v1/orders/{id}";
/// Shorter than the client's own limits, so that the handler's deadline is the one in force.
const LIMIT: Duration = Duration::from_secs(10);

fn serving(router: Router) -> Side {
    // Without this, axum wraps the handler in its layers anew for each request.
    let (mut router, request) = (router.with_state::<()>(()), Http::template(1));
    repeat(async move || {
        let Ok(response) = call(&mut router, request.clone()).await;
        assert_eq!(response.status(), StatusCode::OK);
        assert_eq!(drain(response.into_body()).await, RESPONSE_BODY.len());
    })
}

fn answering() -> Router {
    let handler = async || {
        pending_once().await;
        RESPONSE_BODY
    };
    Router::new().route(ROUTE, put(handler))
}

/// A handler that makes one call, through our client or a bare one.
fn calling(protected: bool) -> Router {
    let backend = healthy_backend();
    let client = &*Box::leak(Box::new((ResilienceLayer::default().layer(backend), Http::template(1))));
    let handler = move || async move {
        let status = if protected {
            client.0.clone().oneshot(client.1.clone()).await.expect("the call succeeds").status()
        } else {
            backend.oneshot(client.1.clone()).await.expect("the call succeeds").status()
        };
        // On both sides, since it may read the clock.
        assert!(deadline::remaining().is_some_and(|left| left <= LIMIT), "the handler has a deadline");
        (status, RESPONSE_BODY)
    };
    Router::new().route(ROUTE, put(handler)).layer(ServerLayer::new(LIMIT))
}

pub fn rows() -> Vec<Row> {
    let ours = || serving(answering().layer(ServerLayer::new(LIMIT)));
    let timeout = tower_http::timeout::TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, LIMIT);
    vec![
        Row::new("axum: server layer", ours(), serving(answering())),
        Row::new("axum: server layer, beside a timeout alone", ours(), serving(answering().layer(timeout)))
            .beside("tower-http"),
        Row::new("axum: a client call under its deadline", serving(calling(true)), serving(calling(false)))
            .beside("bare client"),
    ]
}
