//! A server that acts on a request's head alone.

mod support;

use steadfast_test::{Mock, Reply, Script, Server};
use support::*;
use tower::{Service, ServiceExt};

#[tokio::test]
async fn an_upload_that_breaks_off_has_run() {
    for client in both() {
        let server = Server::start(Reply::ok().run_on_head()).await;
        let (mut sender, request) = streaming(server.url("/"));
        let call = tokio::spawn(client.request(request));
        sender.send_data("half".into()).await.unwrap();
        soon(server.ledger().wait_until(|ledger| ledger.body_bytes() == 4)).await;
        assert_eq!(server.ledger().ran(), 1);

        sender.abort("the disk failed".into());
        soon(call).await.unwrap().unwrap_err();
        let seen = &server.ledger().requests()[0];
        assert!(seen.ran && !seen.complete);
    }
}

#[tokio::test]
async fn a_whole_request_is_read_and_runs_once() {
    let reply = || Reply::ok().run_on_head();
    for client in both() {
        for script in [reply().into(), Script::from_head(move |_| reply()), Script::from_fn(move |_| reply())]
        {
            let server = Server::start(script).await;
            assert_eq!(soon(client.request(post(server.url("/"), "abc"))).await.unwrap().status(), 200);
            assert_eq!(server.ledger().ran(), 1);
            assert_eq!(server.ledger().requests()[0].body, "abc");
        }
    }
}

#[test]
fn a_mock_runs_the_request_even_if_its_future_is_never_polled() {
    for script in [Reply::ok().run_on_head().into(), Script::from_head(|_| Reply::ok().run_on_head())] {
        let mut mock = Mock::new(script);
        drop(mock.call(streaming("/").1));
        assert_eq!(mock.ledger().ran(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_reply_waits_for_the_body_unless_it_comes_before_it() {
    for (reply, waits) in [(Reply::ok(), true), (Reply::ok().before_body(), false), (Reply::hang_up(), false)]
    {
        let mock = Mock::new(reply.run_on_head());
        let (_sender, request) = streaming("/");
        assert_eq!((hangs(mock.clone().oneshot(request)).await, mock.ledger().ran()), (waits, 1));
    }
}

#[tokio::test]
async fn a_request_that_is_declined_or_refused_does_not_run() {
    for reply in [Reply::status(404), Reply::refused(), Reply::go_away(), Reply::ok().ran(false)] {
        let server = Server::start(reply.run_on_head()).await;
        let answer = soon(http2().request(post(server.url("/"), "abc"))).await;
        assert_eq!((server.ledger().arrived(), server.ledger().ran()), (1, 0), "{answer:?}");
    }
}

#[tokio::test]
async fn a_goaway_never_disowns_a_stream_that_ran() {
    let server = Server::start([Reply::ok(), Reply::go_away(), Reply::ok().run_on_head()]).await;
    let client = http2();
    let send = || client.request(post(server.url("/"), "abc"));
    soon(send()).await.unwrap();

    let (disowned, later) = soon(async { tokio::join!(biased; send(), send()) }).await;
    assert!(disowned.is_err());
    assert_eq!(server.ledger().ran(), 1 + usize::from(later.is_ok()), "{later:?}");
}
