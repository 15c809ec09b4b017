//! Forwarding an inbound request through the client stack.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use http::Method;
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use steadfast::{Replay, ResilienceLayer, ServerLayer};
use steadfast_test::{Mock, Reply, Server};
use tonic::Code;
use tower::{Layer, ServiceExt};

use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;

async fn axum_proxy(layer: ResilienceLayer, backend: &Server, http2: bool) -> String {
    let client = layer.layer(Client::builder(TokioExecutor::new()).http2_only(http2).build_http::<Body>());
    let base = backend.url("");
    let forward = async move |mut request: Request| {
        *request.uri_mut() = format!("{base}{}", request.uri().path()).parse().unwrap();
        client.oneshot(request).await.map_err(|_| http::StatusCode::BAD_GATEWAY)
    };
    serve(Router::new().fallback(forward).layer(ServerLayer::default())).await
}

async fn hyper_proxy(layer: ResilienceLayer, backend: &Server) -> String {
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http::<Replay>());
    let uri: http::Uri = backend.url("/").parse().unwrap();
    let forward = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
        *request.uri_mut() = uri.clone();
        client.clone().oneshot(request.map(Replay::new))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let io = TokioIo::new(listener.accept().await.unwrap().0);
        hyper::server::conn::http1::Builder::new().serve_connection(io, forward).await
    });
    url
}

/// Sends a keyed request through each proxy to a backend that fails once. Gives what the backend saw.
async fn forward(
    layer: ResilienceLayer,
    method: Method,
    body: fn() -> reqwest::Body,
) -> [Vec<bytes::Bytes>; 2] {
    let mut seen = [Vec::new(), Vec::new()];
    for (index, seen) in seen.iter_mut().enumerate() {
        let backend = Server::start([Reply::status(503), Reply::ok()]).await;
        let url = match index {
            0 => axum_proxy(layer.clone(), &backend, false).await,
            _ => hyper_proxy(layer.clone(), &backend).await,
        };
        let request = builder().build().unwrap().request(method.clone(), url).header("idempotency-key", "k");
        let status = request.body(body()).send().await.unwrap().status();
        seen.extend(backend.ledger().requests().into_iter().map(|request| request.body));
        assert_eq!(status, if seen.len() == 2 { 200 } else { 503 });
    }
    seen
}

fn streamed() -> reqwest::Body {
    reqwest::Body::wrap_stream(tokio_stream::iter(["one ", "two"].map(Ok::<_, Infallible>)))
}

#[tokio::test]
async fn a_forwarded_body_is_replayed() {
    assert_eq!(forward(quick(), Method::PUT, streamed).await, [["one two"; 2]; 2]);
    assert_eq!(forward(quick(), Method::PUT, || "sized".into()).await, [["sized"; 2]; 2]);
}

#[tokio::test]
async fn a_body_past_the_replay_limit_is_forwarded_whole_and_once() {
    let seen = forward(quick(), Method::PUT, || vec![7; 1 << 20].into()).await;
    assert!(seen.iter().all(|bodies| *bodies == [vec![7; 1 << 20]]));
}

#[tokio::test]
async fn a_strangers_key_counts_only_if_it_is_trusted() {
    assert_eq!(forward(quick(), Method::POST, streamed).await, [["one two"]; 2]);
    assert_eq!(forward(quick(), Method::POST, || "".into()).await, [[""]; 2]);
    let trusting = quick().retry(|retry| retry.trust_forwarded_keys(true));
    assert_eq!(forward(trusting, Method::POST, streamed).await, [["one two"; 2]; 2]);
}

#[tokio::test]
async fn a_grpc_call_is_forwarded_in_every_frame_timing() {
    let replies = [
        (answer("a"), Code::Ok),
        (answer("a").delay(ms(5)), Code::Ok),
        (answer("a").gap(ms(5)), Code::Ok),
        (answer("a").chunks(["\0\0\0", "\0\x03\n", "", "\x01a"]).gap(ms(5)), Code::Ok),
        (in_trailers(Code::NotFound), Code::NotFound),
        (Reply::grpc_status(Code::NotFound), Code::NotFound),
    ];
    for (reply, expected) in replies {
        let backend = Server::start([unavailable(), reply]).await;
        let url = axum_proxy(quick().repeatable("*"), &backend, true).await;
        let result = ShopClient::new(channel(url)).get(item("b")).await;
        let result = result.map(|reply| assert_eq!(reply.into_inner(), item("a")));
        assert_eq!(result.map_or_else(|status| status.code(), |()| Code::Ok), expected);
        let requests = backend.ledger().requests();
        assert!(requests[1].complete && requests[0].body == requests[1].body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_response_keeps_its_frames_size_hint_and_end_flag() {
    async fn steps(mut body: Body) -> Vec<(bool, Option<u64>, Option<String>)> {
        let mut steps = Vec::new();
        while steps.last().is_none_or(|(_, _, frame): &(_, _, Option<_>)| frame.is_some()) {
            let (ended, size) = (body.is_end_stream(), body.size_hint().exact());
            steps.push((ended, size, body.frame().await.map(|frame| format!("{:?}", frame.unwrap()))));
        }
        steps
    }
    let request = || {
        let head = http::Request::post("/a.B/C").header("content-type", "application/grpc");
        head.body(tonic::body::Body::empty()).unwrap()
    };
    for reply in [answer("a"), Reply::grpc(["a", "b"]).gap(ms(5)), in_trailers(Code::Ok), unavailable()] {
        let bare = Mock::new(reply.clone()).oneshot(request()).await.unwrap().into_body();
        let ours = quick().layer(Mock::new(reply)).oneshot(request()).await.unwrap().into_body();
        assert_eq!(steps(Body::new(ours)).await, steps(Body::new(bare)).await);
    }
}
