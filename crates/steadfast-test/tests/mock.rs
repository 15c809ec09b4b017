//! The in-memory service, on a paused clock.

mod support;

use std::{io::ErrorKind, time::Duration};

use http_body::Body;
use http_body_util::BodyExt;
use steadfast_test::{Mock, Reply, ReplyBody, grpc};
use support::*;
use tokio::time::Instant;
use tower::ServiceExt;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn the_mock_and_its_body_can_cross_threads() {
    fn shareable<T: Send + Sync + Unpin + 'static>() {}
    shareable::<Mock>();
    shareable::<ReplyBody>();
}

#[tokio::test(start_paused = true)]
async fn delays_gaps_and_arrivals_follow_the_paused_clock() {
    let mock = Mock::new(Reply::ok().delay(HOUR).chunks(["a", "b", "c"]).gap(HOUR));
    let start = Instant::now();
    for _ in 0..2 {
        mock.clone().oneshot(post("/", "")).await.unwrap().collect().await.unwrap();
    }
    let arrivals: Vec<_> = mock.ledger().requests().iter().map(|request| request.at - start).collect();
    assert_eq!(arrivals, [Duration::ZERO, 3 * HOUR]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_delay_is_a_stall() {
    assert!(hangs(Mock::new(Reply::ok().delay(Duration::MAX)).oneshot(post("/", ""))).await);
}

#[tokio::test]
async fn connection_faults_become_io_errors() {
    for (reply, kind, ran) in [
        (Reply::refused(), ErrorKind::ConnectionRefused, 0),
        (Reply::go_away(), ErrorKind::ConnectionRefused, 0),
        (Reply::hang_up(), ErrorKind::ConnectionReset, 0),
        (Reply::lost(), ErrorKind::ConnectionReset, 1),
        (Reply::reset(), ErrorKind::ConnectionReset, 1),
    ] {
        let mock = Mock::new(reply);
        assert_eq!(io_kind(mock.clone().oneshot(post("/", "x")).await.unwrap_err()), kind);
        assert_eq!((mock.ledger().arrived(), mock.ledger().ran()), (1, ran));
    }
}

#[tokio::test]
async fn a_body_reports_its_size_and_its_end_truthfully() {
    let mut body =
        Mock::new(Reply::ok().chunks(["ab", "c"])).oneshot(post("/", "")).await.unwrap().into_body();
    for left in [3, 1] {
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(left), false));
        next_chunk(&mut body).await;
    }
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
}

#[tokio::test]
async fn a_body_breaks_at_half_its_bytes_across_chunks() {
    let mock = Mock::new(Reply::ok().chunks(["ab", "cd", "ef"]).break_body());
    let mut body = mock.oneshot(post("/", "")).await.unwrap().into_body();
    assert_eq!([next_chunk(&mut body).await, next_chunk(&mut body).await], ["ab", "c"]);
    assert_eq!(io_kind(body.collect().await.unwrap_err()), ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn a_failing_request_body_returns_its_own_error() {
    let mock = Mock::new(Reply::ok());
    let (sender, request) = streaming("/");
    sender.abort("the disk failed".into());
    assert_eq!(mock.clone().oneshot(request).await.unwrap_err().to_string(), "the disk failed");
    assert_eq!(mock.ledger().ran(), 0);
}

#[tokio::test]
async fn the_echo_does_not_wait_for_the_request_to_end() {
    let (mut sender, request) = streaming("/");
    let mut body = soon(Mock::new(Reply::grpc_echo()).oneshot(request)).await.unwrap().into_body();
    sender.send_data(grpc::frame("ping")).await.unwrap();
    assert_eq!(next_chunk(&mut body).await, grpc::frame("ping"));
}
