//! reqwest, as a middleware and as a tower service.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use http::Extensions;
use reqwest::multipart::{Form, Part};
use reqwest_middleware::{Middleware, Next};
use steadfast::reqwest::{Client, ErrorExt};
use steadfast::{ErrorKind, GaveUp, Limit, Repeatable, ResponseExt};
use steadfast_test::{Reply, Server};
use tower::{Layer, ServiceExt};

use crate::support::*;

fn stream(chunks: usize) -> reqwest::Body {
    reqwest::Body::wrap_stream(tokio_stream::iter(vec![Ok::<_, Infallible>(vec![b'x'; 1024]); chunks]))
}

#[tokio::test]
async fn send_keeps_working_and_the_response_is_whole() {
    let server = Server::start([Reply::lost(), Reply::status(503), Reply::ok().body("done")]).await;
    let (client, url) = (own(builder(), quick()), server.url("/a?b"));
    let response = tokio::spawn(client.get(&url).send()).await.unwrap().unwrap();
    assert_eq!((response.report().attempts, response.report().ambiguous), (3, false));
    assert_eq!((response.url().as_str(), response.remote_addr()), (&*url, Some(server.addr())));
    assert_eq!(response.content_length(), Some(4));
    assert_eq!(response.text().await.unwrap(), "done");
}

#[tokio::test]
async fn giving_up_returns_the_last_response_with_its_report() {
    let server = Server::start(Reply::status(503).header("why", "busy").body("sorry")).await;
    let response = own(builder(), quick()).get(server.url("/")).send().await.unwrap();
    let report = response.report();
    assert_eq!((report.attempts, report.ambiguous, report.gave_up), (4, true, Some(GaveUp::Exhausted)));
    assert_eq!(response.headers()["why"], "busy");
    assert_eq!(response.text().await.unwrap(), "sorry");
    assert_eq!(server.ledger().connections(), 1);
}

#[tokio::test]
async fn a_post_is_resent_only_with_a_key_or_a_mark() {
    let server = Server::start(Reply::lost()).await;
    let client = own(builder(), quick().without_breaker());
    let post = || client.post(server.url("/")).body("pay");
    for (request, attempts) in [
        (post(), 1),
        (post().header("idempotency-key", "k"), 4),
        (post().with_extension(Repeatable(true)), 4),
        (client.get(server.url("/")).with_extension(Repeatable(false)), 1),
    ] {
        let before = server.ledger().ran();
        assert!(request.send().await.unwrap_err().is_ambiguous());
        assert_eq!(server.ledger().ran() - before, attempts);
    }
}

#[tokio::test]
async fn a_stream_is_replayed_within_the_limit_and_memory_at_any_size() {
    for (body, length, attempts) in
        [(stream(3), 3, 2), (stream(300), 300, 1), (vec![b'x'; 1 << 20].into(), 1024, 2)]
    {
        let server = Server::start([Reply::status(503), Reply::ok()]).await;
        own(builder(), quick()).put(server.url("/")).body(body).send().await.unwrap();
        let bodies: Vec<_> = server.ledger().requests().into_iter().map(|seen| seen.body).collect();
        assert!(bodies == vec![vec![b'x'; length * 1024]; attempts], "{length} KiB");
    }
}

#[tokio::test]
async fn a_multipart_upload_arrives_whole_on_each_attempt() {
    for (kib, script, attempts) in [
        (2, vec![Reply::ok()], 1),
        (600, vec![Reply::ok()], 1),
        (2, vec![Reply::status(425), Reply::ok()], 2),
    ] {
        let server = Server::start(script).await;
        let form = Form::new().text("title", "tea").part("file", Part::stream(stream(kib)));
        let end = format!("--{}--\r\n", form.boundary());
        let response = own(builder(), quick()).post(server.url("/")).multipart(form).send().await.unwrap();
        let seen = server.ledger().requests();
        assert_eq!((response.status().as_u16(), seen.len()), (200, attempts));
        assert!(seen[0].body.len() > kib * 1024 && seen[0].body.ends_with(end.as_bytes()));
        assert!(seen.iter().all(|request| request.body == seen[0].body));
    }
}

#[tokio::test]
async fn a_body_in_memory_still_follows_a_307() {
    let server = Server::start([Reply::status(307).header("location", "/there"), Reply::ok()]).await;
    let response = own(builder(), quick()).post(server.url("/")).body("pay").send().await.unwrap();
    assert_eq!(response.url().path(), "/there");
    assert_eq!(server.ledger().requests()[1].body, "pay");
}

#[tokio::test]
async fn a_stalled_download_fails_with_our_error_in_reach() {
    let server = Server::start(Reply::ok().body("half").stall_body()).await;
    let response = own(builder(), quick().idle_timeout(ms(20))).get(server.url("/")).send().await.unwrap();
    let error = response.text().await.unwrap_err();
    assert_eq!(error.steadfast().unwrap().timed_out().unwrap().limit, Limit::BodyIdle);
}

#[tokio::test]
async fn a_requests_own_timeout_covers_the_whole_call() {
    let server = Server::start(Reply::stall()).await;
    let error = own(builder(), quick()).get(server.url("/")).timeout(ms(50)).send().await.unwrap_err();
    let error = error.steadfast().unwrap();
    assert_eq!((error.kind(), error.report().gave_up), (ErrorKind::Timeout, Some(GaveUp::Deadline)));
}

#[tokio::test]
async fn buffering_retries_a_body_that_breaks_off() {
    let server = Server::start([Reply::ok().body("broken").break_body(), Reply::ok().body("whole")]).await;
    let client = own(builder(), quick().retry(|retry| retry.buffer_responses(1024)));
    let response = client.get(server.url("/a")).send().await.unwrap();
    assert_eq!((response.url().path(), response.report().attempts), ("/a", 2));
    assert_eq!(response.text().await.unwrap(), "whole");
}

#[tokio::test]
async fn the_breaker_is_kept_between_calls_and_per_origin() {
    let (bad, good) = (Server::start(Reply::status(500)).await, Server::start(Reply::ok()).await);
    let client = own(builder(), touchy());
    for _ in 0..3 {
        client.get(bad.url("/")).send().await.unwrap();
    }
    let error = client.get(bad.url("/other")).send().await.unwrap_err();
    assert_eq!((error.steadfast().unwrap().kind(), error.is_ambiguous()), (ErrorKind::CircuitOpen, false));
    client.get(good.url("/")).send().await.unwrap();
}

struct Nonce(AtomicU32);

#[async_trait::async_trait]
impl Middleware for Nonce {
    async fn handle(
        &self,
        mut request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let nonce = self.0.fetch_add(1, SeqCst);
        request.headers_mut().append("nonce", nonce.into());
        extensions.insert(nonce);
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn later_middleware_runs_for_each_attempt() {
    let server = Server::start([Reply::status(503), Reply::ok()]).await;
    let client = steadfast::reqwest::with_layer(Client::new(builder()).unwrap(), quick());
    let (client, mut extensions) = (client.with(Nonce(AtomicU32::new(0))).build(), Extensions::new());
    client
        .execute_with_extensions(client.get(server.url("/")).build().unwrap(), &mut extensions)
        .await
        .unwrap();
    assert_eq!(sent(server.ledger(), "nonce"), ["0", "1"]);
    assert_eq!(extensions.get(), Some(&1u32));
}

#[tokio::test]
async fn the_client_is_also_a_tower_service() {
    let server = Server::start([Reply::status(425), Reply::ok().body("done")]).await;
    let client = Client::new(builder()).unwrap();
    let request = client.post(server.url("/")).body(stream(2)).build().unwrap();
    let response = tokio::spawn(quick().layer(client).oneshot(request)).await.unwrap().unwrap();
    assert_eq!((response.report().attempts, server.ledger().body_bytes()), (2, 4096));
    assert_eq!(response.text().await.unwrap(), "done");
}
