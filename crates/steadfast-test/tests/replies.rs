//! What a real client sees of each reply, over both HTTP versions.

mod support;

use http::Method;
use http_body_util::BodyExt;
use steadfast_test::{Reply, Script, Server};
use support::*;
use tokio::time::Instant;

#[tokio::test]
async fn a_sequence_plays_in_order_and_repeats_its_last_reply() {
    for client in both() {
        let throttled = Reply::status(429).header("retry-after", 3).body("later");
        let server = Server::start([throttled, Reply::ok()]).await;
        let first = client.request(post(server.url("/"), "")).await.unwrap();
        assert_eq!(first.status(), 429);
        assert_eq!(first.headers()["retry-after"], "3");
        assert_eq!(first.collect().await.unwrap().to_bytes(), "later");
        for _ in 0..2 {
            assert_eq!(client.request(post(server.url("/"), "")).await.unwrap().status(), 200);
        }
        assert_eq!((server.ledger().arrived(), server.ledger().ran()), (3, 2));
    }
}

#[tokio::test]
async fn bodies_larger_than_the_flow_control_windows_arrive_whole() {
    let payload: Vec<u8> = (0..=250).cycle().take(6 << 20).collect();
    for client in both() {
        let server = Server::start(Script::from_fn(|request| Reply::ok().body(request.body.clone()))).await;
        let response = soon(client.request(post(server.url("/"), payload.clone()))).await.unwrap();
        assert!(soon(response.collect()).await.unwrap().to_bytes() == payload);
    }
}

#[tokio::test]
async fn a_head_request_gets_the_length_and_no_body() {
    for client in both() {
        let server = Server::start(Reply::ok().body("hello")).await;
        let mut request = post(server.url("/"), "");
        *request.method_mut() = Method::HEAD;
        let response = client.request(request).await.unwrap();
        assert_eq!(response.headers()["content-length"], "5");
        assert_eq!(response.collect().await.unwrap().to_bytes(), "");
    }
}

#[tokio::test]
async fn a_delay_holds_back_the_head() {
    for client in both() {
        let server = Server::start(Reply::ok().delay(MOMENT)).await;
        let start = Instant::now();
        client.request(post(server.url("/"), "")).await.unwrap();
        assert!(start.elapsed() >= MOMENT);
    }
}

#[tokio::test]
async fn a_stalled_request_runs_and_is_never_answered() {
    for client in both() {
        let server = Server::start(Reply::stall()).await;
        let call = tokio::spawn(client.request(post(server.url("/"), "x")));
        soon(server.ledger().wait_until(|ledger| ledger.ran() == 1)).await;
        assert!(hangs(call).await);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lost_reply_has_run_and_proves_nothing() {
    for client in both() {
        let server = Server::start(Reply::lost()).await;
        let error = soon(client.request(post(server.url("/"), "pay"))).await.unwrap_err();
        assert!(!error.is_connect() && h2_cause(&error).is_none(), "{error:?}");
        assert_eq!(server.ledger().ran(), 1);
        assert_eq!(server.ledger().requests()[0].body, "pay");
        soon(server.ledger().wait_until(|ledger| ledger.open_connections() == 0)).await;
    }
}

#[tokio::test]
async fn hanging_up_does_not_wait_for_the_body() {
    for client in both() {
        let server = Server::start(Reply::hang_up()).await;
        let (_open, request) = streaming(server.url("/"));
        soon(client.request(request)).await.unwrap_err();
        assert_eq!((server.ledger().arrived(), server.ledger().ran()), (1, 0));
    }
}

#[tokio::test]
async fn an_early_answer_reaches_a_client_that_is_still_uploading() {
    for client in both() {
        let server = Server::start(Reply::status(503).before_body()).await;
        let (_open, request) = streaming(server.url("/"));
        assert_eq!(soon(client.request(request)).await.unwrap().status(), 503);
        let large = post(server.url("/"), vec![0; 8 << 20]);
        assert_eq!(soon(client.request(large)).await.unwrap().status(), 503);
        assert_eq!((server.ledger().ran(), server.ledger().body_bytes()), (0, 0));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_broken_body_always_delivers_the_head_and_half_the_bytes_first() {
    for client in both() {
        let server = Server::start(Reply::ok().body("abcdefgh").break_body()).await;
        for _ in 0..50 {
            let mut body = soon(client.request(post(server.url("/"), ""))).await.unwrap().into_body();
            assert_eq!(next_chunk(&mut body).await, "abcd");
            soon(body.frame()).await.unwrap().unwrap_err();
        }
    }
}

#[tokio::test]
async fn an_empty_body_can_break_too() {
    for client in both() {
        let server = Server::start(Reply::ok().break_body()).await;
        let response = soon(client.request(post(server.url("/"), ""))).await.unwrap();
        soon(response.collect()).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_stalled_body_never_ends() {
    for client in both() {
        let server = Server::start([Reply::ok().stall_body(), Reply::ok().body("start").stall_body()]).await;
        let mut silent = soon(client.request(post(server.url("/"), ""))).await.unwrap().into_body();
        assert!(hangs(silent.frame()).await);
        let mut started = soon(client.request(post(server.url("/"), ""))).await.unwrap().into_body();
        assert_eq!(next_chunk(&mut started).await, "start");
        assert!(hangs(started.frame()).await);
    }
}

#[tokio::test]
async fn a_dripped_body_is_spaced_and_ends_with_its_trailers() {
    for client in both() {
        let reply = Reply::ok().chunks(["a", "b", "c"]).gap(MOMENT).trailer("one", 1).trailer("two", 2);
        let server = Server::start(reply).await;
        let start = Instant::now();
        let body = client.request(post(server.url("/"), "")).await.unwrap().collect().await.unwrap();
        assert!(start.elapsed() >= 2 * MOMENT);
        assert_eq!(body.trailers().unwrap()["one"], "1");
        assert_eq!(body.trailers().unwrap()["two"], "2");
        assert_eq!(body.to_bytes(), "abc");
    }
}
