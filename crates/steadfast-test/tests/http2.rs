//! The errors that a real client gets from the faults peculiar to HTTP/2.

mod support;

use h2::Reason;
use http_body_util::BodyExt;
use steadfast_test::{Reply, Server};
use support::*;

#[tokio::test]
async fn a_refused_stream_is_a_remote_reset_and_spares_the_connection() {
    let (server, client) = (Server::start([Reply::refused(), Reply::ok()]).await, http2());
    let (_open, request) = streaming(server.url("/"));
    let error = soon(client.request(request)).await.unwrap_err();
    let cause = h2_cause(&error).unwrap();
    assert!(cause.is_remote() && cause.is_reset() && !cause.is_go_away());
    assert_eq!(cause.reason(), Some(Reason::REFUSED_STREAM));
    assert_eq!(server.ledger().ran(), 0);

    client.request(post(server.url("/"), "x")).await.unwrap();
    assert_eq!(server.ledger().connections(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn going_away_is_a_remote_go_away_even_for_the_first_stream() {
    let server = Server::start(Reply::go_away()).await;
    for _ in 0..50 {
        let error = soon(http2().request(post(server.url("/"), "x"))).await.unwrap_err();
        let cause = h2_cause(&error).unwrap();
        assert!(cause.is_remote() && cause.is_go_away(), "{cause:?}");
        assert_eq!(cause.reason(), Some(Reason::NO_ERROR));
    }
    assert_eq!((server.ledger().arrived(), server.ledger().ran()), (50, 0));
    soon(server.ledger().wait_until(|ledger| ledger.open_connections() == 0)).await;
}

#[tokio::test]
async fn going_away_lets_earlier_streams_finish() {
    let (server, client) =
        (Server::start([Reply::grpc_echo(), Reply::go_away(), Reply::ok()]).await, http2());
    let (mut sender, request) = streaming(server.url("/"));
    let earlier = soon(client.request(request)).await.unwrap();

    let error = soon(client.request(post(server.url("/"), "x"))).await.unwrap_err();
    assert!(h2_cause(&error).unwrap().is_go_away());

    sender.send_data("still here".into()).await.unwrap();
    drop(sender);
    assert_eq!(soon(earlier.collect()).await.unwrap().to_bytes(), "still here");
    soon(client.request(post(server.url("/"), "x"))).await.unwrap();
    assert_eq!(server.ledger().connections(), 2);
}

#[tokio::test]
async fn going_away_never_disowns_a_stream_that_ran() {
    let script = [Reply::go_away().delay(5 * MOMENT), Reply::stall()];
    let (server, client) = (Server::start(script).await, http2());
    let first = tokio::spawn(client.request(post(server.url("/"), "x")));
    soon(server.ledger().wait_until(|ledger| ledger.arrived() == 1)).await;
    let second = tokio::spawn(client.request(post(server.url("/"), "x")));

    let error = soon(first).await.unwrap().unwrap_err();
    assert_eq!(h2_cause(&error).unwrap().reason(), Some(Reason::REFUSED_STREAM));
    assert!(hangs(second).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn streams_that_race_a_go_away_run_only_if_they_are_answered() {
    for _ in 0..30 {
        let (server, client) = (Server::start([Reply::ok(), Reply::go_away(), Reply::ok()]).await, http2());
        let calls: Vec<_> =
            (0..8).map(|_| tokio::spawn(client.request(post(server.url("/"), "x")))).collect();
        let mut answered = 0;
        for call in calls {
            answered += usize::from(soon(call).await.unwrap().is_ok());
        }
        assert_eq!(server.ledger().ran(), answered);
    }
}

#[tokio::test]
async fn a_reset_stream_has_run() {
    let server = Server::start([Reply::reset(), Reply::reset_with(Reason::ENHANCE_YOUR_CALM)]).await;
    for reason in [Reason::INTERNAL_ERROR, Reason::ENHANCE_YOUR_CALM] {
        let error = soon(http2().request(post(server.url("/"), "x"))).await.unwrap_err();
        let cause = h2_cause(&error).unwrap();
        assert!(cause.is_remote() && cause.is_reset());
        assert_eq!(cause.reason(), Some(reason));
    }
    assert_eq!(server.ledger().ran(), 2);
}

#[tokio::test]
async fn over_http1_these_faults_drop_the_connection() {
    let server = Server::start([Reply::refused(), Reply::go_away(), Reply::reset()]).await;
    for _ in 0..3 {
        soon(http1().request(post(server.url("/"), "x"))).await.unwrap_err();
    }
    assert_eq!(server.ledger().ran(), 1);
}
