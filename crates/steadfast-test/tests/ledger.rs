//! What the ledger records.

mod support;

use http::{HeaderMap, Version};
use steadfast_test::{Reply, Script, Server, grpc};
use support::*;

#[tokio::test]
async fn every_part_of_a_request_is_recorded() {
    for (client, version) in [(http1(), Version::HTTP_11), (http2(), Version::HTTP_2)] {
        let server = Server::start(Reply::ok()).await;
        let (mut sender, request) = streaming(server.url("orders?page=2"));
        sender.send_data("ab".into()).await.unwrap();
        sender.send_data("cd".into()).await.unwrap();
        let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 7.into())]);
        sender.send_trailers(trailers.clone()).await.unwrap();
        drop(sender);
        soon(client.request(request)).await.unwrap();

        let seen = &server.ledger().requests()[0];
        assert_eq!((seen.index, seen.method.as_str(), seen.version), (0, "POST", version));
        assert_eq!(seen.uri.path_and_query().unwrap(), "/orders?page=2");
        assert_eq!(seen.headers["trailer"], "checksum");
        assert_eq!(seen.body, "abcd");
        assert_eq!(seen.trailers, trailers);
        assert!(seen.complete && seen.ran);
    }
}

#[tokio::test]
async fn an_upload_that_breaks_off_is_incomplete_and_does_not_run() {
    for client in both() {
        let server = Server::start(Reply::ok()).await;
        let (mut sender, request) = streaming(server.url("/"));
        let call = tokio::spawn(client.request(request));
        sender.send_data("half".into()).await.unwrap();
        soon(server.ledger().wait_until(|ledger| ledger.body_bytes() == 4)).await;
        sender.abort("the disk failed".into());
        soon(call).await.unwrap().unwrap_err();
        drop(client);
        soon(server.ledger().wait_until(|ledger| ledger.open_connections() == 0)).await;

        let seen = &server.ledger().requests()[0];
        assert_eq!(seen.body, "half");
        assert!(!seen.complete && !seen.ran);
    }
}

#[tokio::test]
async fn counts_go_on_when_requests_are_not_kept() {
    let scripts = [
        Script::from(Reply::ok()),
        Script::from_head(|request| Reply::status(if request.body.is_empty() { 200 } else { 400 })),
        Script::from_fn(|request| Reply::status(if request.body == "abc" { 200 } else { 400 })),
    ];
    for script in scripts {
        let server = Server::start(script).await;
        let ledger = server.ledger();
        ledger.keep_requests(false);
        http1().request(post(server.url("/"), "abc")).await.unwrap();
        assert_eq!((ledger.arrived(), ledger.ran(), ledger.body_bytes()), (1, 1, 3));
        assert!(ledger.requests().is_empty());
    }
}

#[test]
fn only_replies_that_decline_a_request_leave_it_unrun() {
    let run = [200, 303, 408, 500, 503].map(Reply::status).into_iter().chain([
        Reply::grpc_status(grpc::UNAVAILABLE),
        Reply::status(429).ran(true),
        Reply::ok().ran(true).before_body(),
    ]);
    let not_run = [404, 425, 429, 501].map(Reply::status).into_iter().chain([
        Reply::grpc_status(grpc::NOT_FOUND),
        Reply::status(503).ran(false),
        Reply::ok().before_body(),
    ]);
    run.for_each(|reply| assert!(reply.counts_as_run(), "{reply:?}"));
    not_run.for_each(|reply| assert!(!reply.counts_as_run(), "{reply:?}"));
}
