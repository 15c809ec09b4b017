//! `ServerLayer` does not hold what a client does against the route.

use std::convert::Infallible;
use std::future::pending;

use axum::{Router, routing};
use steadfast::ServerLayer;

use crate::harness::*;

fn app() -> Router {
    let breaker = CircuitBreakerLayer::default().seed(1);
    Router::new()
        .route("/upload", routing::post(async |_: Bytes| sleep(LATENCY).await))
        .route("/poll", routing::post(async || sleep(secs(25)).await))
        .route("/stuck", routing::post(async |_: Bytes| pending::<()>().await))
        .layer(ServerLayer::from_parts(TimeoutLayer::default(), breaker))
}

fn send(app: &Router, path: &str, body: axum::body::Body) -> impl Future<Output = Ending> + Send + use<> {
    let call = app.clone().oneshot(Request::post(path).body(body).unwrap());
    call.map(|response| Ending::Status(response.unwrap().status().as_u16()))
}

/// A body that never ends, after these chunks.
fn stalled(chunks: &'static [&'static str]) -> axum::body::Body {
    let sent = stream::iter(chunks.iter().copied().map(Ok::<_, Infallible>));
    axum::body::Body::from_stream(sent.chain(stream::pending()))
}

#[tokio::test(start_paused = true)]
async fn one_client_that_stalls_its_uploads_does_not_shut_out_the_others() {
    for chunks in [&["the first part"][..], &[]] {
        let app = app();
        let (stalled, good) = tokio::join!(
            every(millis(250), 1200, |_| send(&app, "/upload", stalled(chunks))),
            every(secs(1), 300, |_| send(&app, "/upload", "all of it".into())),
        );
        assert!(stalled.iter().all(|call| call.ending != SERVED && call.ended - call.began <= secs(30)));
        assert_all_served(&good, "good uploads");
    }
}

#[tokio::test(start_paused = true)]
async fn clients_that_hang_up_on_long_polls_do_not_shut_out_the_others() {
    let app = app();
    let poll = || send(&app, "/poll", axum::body::Body::empty());
    let polls = every(secs(1), 600, |_| tokio::time::timeout(secs(20), poll())).await;
    let answered: Vec<_> = polls.iter().filter_map(|poll| poll.ending.as_ref().ok()).collect();
    assert!(answered.is_empty(), "{} of 600 polls were refused, with {:?}", answered.len(), answered[0]);
    assert_eq!(poll().await, SERVED);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_hangs_after_a_whole_upload_still_opens_its_routes_breaker() {
    let app = app();
    let calls = every(millis(250), 160, |_| send(&app, "/stuck", "all of it".into())).await;
    assert_eq!(calls[0].ending, Ending::Status(504));
    assert!(calls.iter().any(|call| call.ending == Ending::Status(503)), "no request was refused");
    assert_eq!(send(&app, "/upload", "all of it".into()).await, SERVED);
}
