//! gRPC replies on the wire.

mod support;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use steadfast_test::{Reply, Server, grpc};
use support::*;

#[tokio::test]
async fn trailers_only_is_a_single_headers_frame() {
    let reply = Reply::grpc_status(grpc::UNAVAILABLE).header("grpc-retry-pushback-ms", -1);
    let server = Server::start(reply).await;
    let response = http2().request(post(server.url("/pkg.Svc/Get"), grpc::frame("x"))).await.unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["content-type"], "application/grpc");
    assert_eq!(response.headers()["grpc-status"], "14");
    assert_eq!(response.headers()["grpc-retry-pushback-ms"], "-1");
    assert!(response.body().is_end_stream());
}

#[tokio::test]
async fn messages_are_framed_and_followed_by_the_status() {
    let failing = Reply::grpc(["one", "", "three"]).gap(MOMENT).grpc_trailer_status(grpc::INTERNAL);
    let server = Server::start([failing, Reply::grpc([""; 0])]).await;
    for (messages, status) in [(vec!["one", "", "three"], "13"), (vec![], "0")] {
        let response = http2().request(post(server.url("/"), "")).await.unwrap();
        assert!(!response.headers().contains_key("grpc-status"));
        let body = response.collect().await.unwrap();
        assert_eq!(body.trailers().unwrap()["grpc-status"], status);
        assert_eq!(grpc::messages(&body.to_bytes()), messages);
    }
}

#[tokio::test]
async fn the_echo_answers_each_message_before_the_next_is_sent() {
    let server = Server::start(Reply::grpc_echo()).await;
    let (mut sender, request) = streaming(server.url("/"));
    let mut body = soon(http2().request(request)).await.unwrap().into_body();
    for message in ["ping", "pong"] {
        sender.send_data(grpc::frame(message)).await.unwrap();
        assert_eq!(next_chunk(&mut body).await, grpc::frame(message));
    }
    drop(sender);
    assert_eq!(soon(body.collect()).await.unwrap().trailers().unwrap()["grpc-status"], "0");

    let request = &server.ledger().requests()[0];
    assert!(request.ran && request.complete);
    assert_eq!(grpc::messages(&request.body), ["ping", "pong"]);
}

#[test]
fn framing_is_a_flag_and_a_big_endian_length() {
    assert_eq!(grpc::frame("hi"), &b"\0\0\0\0\x02hi"[..]);
    assert_eq!(grpc::messages(&Bytes::from_static(b"\0\0\0\0\x02hi\0\xff\xff\xff\xffcut")), ["hi"]);
}
