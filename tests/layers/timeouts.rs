//! One timeout layer: readiness, the head and the body.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::limit::ConcurrencyLimitLayer;

use crate::support::*;

/// Reads the whole body of `reply`.
async fn download(layer: TimeoutLayer, reply: Reply) -> (Result<Bytes, Error>, Duration) {
    let response = mock(reply).0.under(layer).send(get()).await.unwrap();
    timed(text(response)).await
}

fn events() -> Reply {
    Reply::ok().header("content-type", "text/event-stream; charset=utf-8")
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_given_thirty_seconds_by_default() {
    let (answer, took) = timed(mock(Reply::stall()).0.under(TimeoutLayer::default()).send(post())).await;
    let error = answer.unwrap_err();
    assert_eq!((took, steadfast::DEFAULT_TIMEOUT), (secs(30), secs(30)));
    assert_eq!((fired(&error), error.is_ambiguous()), ((Limit::Layer, Phase::Response), true));
}

#[tokio::test(start_paused = true)]
async fn an_unready_service_fails_the_call_unsent_and_stays_usable() {
    let (inner, ledger) = mock(by_path());
    let limited = inner.under(ConcurrencyLimitLayer::new(1));
    let mut client = limited.under(timeout(2)).0;
    let hog = limited.0.clone().ready().await.unwrap().call(get_at("/stall"));
    for _ in 0..2 {
        let (answer, took) = timed((&mut client).oneshot(post())).await;
        let error = ours(answer.unwrap_err());
        assert_eq!(
            (fired(&error), error.is_ambiguous(), took),
            ((Limit::Layer, Phase::Sending), false, secs(2))
        );
    }
    drop(hog);
    (&mut client).oneshot(get()).await.unwrap();
    assert_eq!(ledger.arrived(), 2);
}

#[tokio::test(start_paused = true)]
async fn readiness_and_the_head_share_the_limit() {
    let limited = mock(by_path()).0.under(ConcurrencyLimitLayer::new(1));
    let calls = [limited.send(get_at("/slow/200")), limited.under(timeout(5)).send(get_at("/slow/200"))];
    let (mut answers, took) = timed(join_all(calls)).await;
    assert_eq!((fired(&answers.remove(1).unwrap_err()), took), ((Limit::Layer, Phase::Response), secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_readiness_that_no_call_followed_is_not_charged_to_a_later_one() {
    for held_for in [millis(4900), secs(61)] {
        let limited = mock(Reply::ok().delay(secs(1))).0.under(ConcurrencyLimitLayer::new(1));
        let (mut hog, mut client) = (limited.0.clone(), limited.under(timeout(5)).0);
        hog.ready().await.unwrap();
        tokio::spawn(async move {
            tokio::time::sleep(held_for).await;
            drop(hog);
        });
        client.ready().await.unwrap();
        tokio::time::sleep(secs(55)).await;
        client.oneshot(get()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_body_ends_and_a_long_steady_one_does_not() {
    let (result, took) = download(timeout(5), Reply::ok().body("x").stall_body()).await;
    assert_eq!((fired(&result.unwrap_err()), took), ((Limit::BodyIdle, Phase::Body), secs(5)));
    let (result, took) =
        download(timeout(5), Reply::ok().chunks(std::iter::repeat_n("x".repeat(50), 1000)).gap(secs(4)))
            .await;
    assert_eq!(result.unwrap().len(), 50_000);
    assert!(took > secs(3600));
}

#[tokio::test(start_paused = true)]
async fn gaps_and_the_whole_body_have_limits_of_their_own() {
    let trickle = || Reply::ok().chunks(["twenty bytes at once"; 100]).gap(secs(1));
    let (result, took) = download(timeout(5).whole_body(secs(20)), trickle()).await;
    assert_eq!((fired(&result.unwrap_err()).0, took), (Limit::BodyTotal, secs(20)));
    let (result, took) = download(timeout(5).idle(millis(900)), trickle()).await;
    assert_eq!((fired(&result.unwrap_err()).0, took), (Limit::BodyIdle, millis(900)));
    assert!(download(TimeoutLayer::new(millis(1)).idle(secs(2)), trickle()).await.0.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_blamed_on_the_server() {
    let client = mock(Reply::ok().chunks(["a", "b"]).gap(secs(1))).0.under(timeout(5));
    let mut body = client.send(get()).await.unwrap().into_body();
    for _ in 0..2 {
        sleep(secs(60)).await;
        body.frame().await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_may_go_quiet_once_it_has_spoken() {
    let quiet = || events().body("data: 1\n\n").stall_body();
    assert_eq!(download(timeout(5), quiet()).await.1, secs(300));
    assert_eq!(download(timeout(5), events().stall_body()).await.1, secs(5));
    assert_eq!(download(timeout(5).idle(secs(60)), quiet()).await.1, secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_request_can_shorten_or_lengthen_the_limit() {
    for limit in [secs(1), secs(100)] {
        let call = mock(Reply::stall()).0.under(timeout(5)).send(marked(get(), RequestTimeout(limit)));
        let (answer, took) = timed(call).await;
        assert_eq!((fired(&answer.unwrap_err()).0, took), (Limit::Request, limit));
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_inner_future_cannot_starve_the_timer() {
    let busy = service_fn(|_: Text| async {
        while Instant::now().elapsed() < secs(1) {
            tokio::task::consume_budget().await;
        }
        Ok::<_, BoxError>(Response::new(AnyBody::default()))
    });
    let call = tokio::spawn(busy.erase().under(timeout(1)).send(get()));
    for _ in 0..5 {
        tokio::time::advance(secs(1)).await;
    }
    assert!(call.is_finished());
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn stalls_on_a_socket_end_and_free_the_connection() {
    for wire in WIRES {
        let server = Server::start([Reply::ok().body("x").stall_body(), Reply::stall()]).await;
        let client = hyper(wire).under(timeout(60).idle(millis(30)));
        let response = client.send(request(Method::GET, server.url("/"))).await.unwrap();
        assert_eq!(fired(&text(response).await.unwrap_err()).0, Limit::BodyIdle);
        let hurried = marked(request(Method::POST, server.url("/")), RequestTimeout(millis(30)));
        assert!(client.send(hurried).await.unwrap_err().is_ambiguous());
        if wire == Wire::Http1 {
            server.ledger().wait_until(|ledger| ledger.open_connections() == 0).await;
        }
    }
}

#[tokio::test]
async fn an_upgraded_connection_is_left_alone() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let upgrade = hyper::service::service_fn(|request| async {
        tokio::spawn(async {
            let mut socket = hyper_util::rt::TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            sleep(millis(60)).await;
            socket.write_all(b"late").await.unwrap();
        });
        Response::builder().status(101).header("upgrade", "chat").body(String::new())
    });
    tokio::spawn(async move {
        let socket = hyper_util::rt::TokioIo::new(listener.accept().await.unwrap().0);
        hyper::server::conn::http1::Builder::new().serve_connection(socket, upgrade).with_upgrades().await
    });

    let layer = ResilienceLayer::default().idle_timeout(millis(5)).body_timeout(millis(5));
    let client = hyper(Wire::Http1).under(layer.retry(|retry| retry.buffer_responses(64)));
    let response = client.send(with_header(request(Method::GET, url), "upgrade", "chat")).await.unwrap();
    let mut socket = hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    let mut heard = String::new();
    socket.read_to_string(&mut heard).await.unwrap();
    assert_eq!(heard, "late");
}

#[tokio::test]
async fn a_timeout_or_a_keep_alive_ping_gets_past_a_frozen_http2_connection() {
    use hyper_util::rt::{TokioExecutor, TokioTimer};

    for pings in [None, Some(millis(50))] {
        let server = Server::start(Reply::ok()).await;
        let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, backend) = (format!("http://{}/", proxy.local_addr().unwrap()), server.addr());
        tokio::spawn(async move {
            let _frozen = proxy.accept().await;
            while let Ok((mut near, _)) = proxy.accept().await {
                let mut far = tokio::net::TcpStream::connect(backend).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        });

        let mut hyper = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        hyper.http2_only(true).timer(TokioTimer::new());
        let hyper = hyper.http2_keep_alive_interval(pings).http2_keep_alive_timeout(millis(250)).build_http();
        let attempt = TimeoutLayer::new(if pings.is_some() { secs(30) } else { millis(100) });
        let answer = hyper.erase().under(attempt).under(quick()).send(request(Method::GET, url)).await;
        assert_eq!(report(&answer).attempts, 2, "{answer:?}");
        assert!(answer.is_ok(), "{answer:?}");
    }
}
