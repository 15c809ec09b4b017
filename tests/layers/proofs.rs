//! What each kind of result proves: whether it ran, who is tried again, and what the breaker hears.

use hyper_util::{client::legacy, rt::TokioExecutor};
use tokio::io::AsyncWriteExt;

use crate::support::*;
use crate::tls;

#[derive(Debug, PartialEq)]
enum Breaker {
    Success,
    Neutral,
    Failure,
}

#[derive(Debug, PartialEq)]
struct Proof {
    ambiguous: bool,
    /// Attempts made for a PUT and for a POST.
    attempts: [u32; 2],
    breaker: Breaker,
}

const NOT_SENT: Proof = Proof { ambiguous: false, attempts: [4, 4], breaker: Breaker::Failure };
const UNSENDABLE: Proof = Proof { ambiguous: false, attempts: [1, 1], breaker: Breaker::Neutral };
const DECLINED: Proof = Proof { ambiguous: false, attempts: [1, 1], breaker: Breaker::Success };
const THROTTLED: Proof = Proof { ambiguous: false, attempts: [4, 1], breaker: Breaker::Neutral };
const UNKNOWN: Proof = Proof { ambiguous: true, attempts: [4, 1], breaker: Breaker::Failure };

/// Finds out how a breaker counts `request`, by putting it between two failures.
async fn heard<B: Body<Data = Bytes> + Send + 'static>(
    inner: &Client<B>,
    request: impl Fn() -> Request<B>,
) -> Breaker {
    let inner = inner.clone();
    let sabotaged = service_fn(move |request: Request<B>| match request.headers().contains_key("sabotage") {
        true => std::future::ready(Err(Error::not_sent("sabotage").into())).boxed(),
        false => inner.0.clone().oneshot(request).boxed(),
    });
    let breaker = opens_after(2).open_for(secs(600), secs(600)).unwrap();
    let client = sabotaged.erase().under(breaker);
    let fail = || client.send(with_header(request(), "sabotage", "1"));
    fail().await.unwrap_err();
    drop(client.send(request()).await);
    for verdict in [Breaker::Failure, Breaker::Neutral] {
        if fail().await.unwrap_err().kind() == ErrorKind::CircuitOpen {
            return verdict;
        }
    }
    Breaker::Success
}

async fn proof(inner: &Client, url: &str) -> Proof {
    let client = inner.under(quick());
    let put = report(&client.send(request(Method::PUT, url)).await);
    let post = report(&client.send(request(Method::POST, url)).await);
    assert_eq!(put.ambiguous, post.ambiguous);
    let breaker = heard(inner, || request(Method::POST, url)).await;
    Proof { ambiguous: post.ambiguous, attempts: [put.attempts, post.attempts], breaker }
}

async fn proof_of(wire: Wire, reply: Reply) -> Proof {
    let server = Server::start(reply).await;
    proof(&hyper(wire), &server.url("/")).await
}

async fn kind(inner: &Client, url: &str) -> ErrorKind {
    inner.under(quick()).send(request(Method::POST, url)).await.unwrap_err().kind()
}

#[tokio::test]
async fn a_refused_connection_was_not_sent() {
    let port = ClosedPort::reserve();
    for wire in WIRES {
        assert_eq!(proof(&hyper(wire), &port.url("/")).await, NOT_SENT, "{wire:?}");
        assert_eq!(kind(&hyper(wire), &port.url("/")).await, ErrorKind::Connect);
    }
}

#[tokio::test]
async fn a_refused_stream_or_a_goaway_was_not_sent_and_its_resends_are_capped() {
    assert_eq!(proof_of(Wire::Http2, Reply::refused()).await, NOT_SENT);
    assert_eq!(proof_of(Wire::Http2, Reply::go_away()).await, NOT_SENT);
}

#[tokio::test]
async fn a_post_that_was_turned_away_runs_exactly_once() {
    for reply in [Reply::refused(), Reply::go_away()] {
        let server = Server::start([reply, Reply::ok()]).await;
        let answer = hyper(Wire::Http2).under(quick()).send(request(Method::POST, server.url("/"))).await;
        assert_eq!((answer.unwrap().report().attempts, server.ledger().ran()), (2, 1));
        assert_eq!(server.ledger().requests()[1].body, "10 EUR");
    }
}

#[tokio::test]
async fn parallel_calls_to_a_server_that_always_goes_away_end() {
    let server = Server::start(Reply::go_away()).await;
    let client = hyper(Wire::Http2).under(quick());
    for answer in join_all([(); 2].map(|()| client.send(request(Method::PUT, server.url("/"))))).await {
        assert_eq!(answer.unwrap_err().attempts(), 4);
    }
    assert!(server.ledger().arrived() <= 8);
    assert_eq!(server.ledger().ran(), 0);
}

#[tokio::test]
async fn a_goaway_proves_nothing_about_a_request_with_no_body() {
    let server = Server::start([Reply::go_away(), Reply::ok()]).await;
    let empty = request(Method::POST, server.url("/")).map(|_| Full::default());
    let error = hyper(Wire::Http2).under(quick()).send(empty).await.unwrap_err();
    assert_eq!((error.is_ambiguous(), error.attempts()), (true, 1));
}

#[tokio::test]
async fn a_request_that_a_dead_connection_never_took_was_not_sent() {
    let dead_connection = service_fn(|request: Text| async {
        let pipe = hyper_util::rt::TokioIo::new(tokio::io::duplex(64).0);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(pipe).await?;
        drop(connection);
        sender.send_request(request).await
    });
    assert_eq!(proof(&dead_connection.erase(), API).await, NOT_SENT);
}

#[tokio::test]
async fn a_connection_task_that_ends_mid_call_is_not_blamed_on_an_absent_body() {
    let server = Server::start(Reply::stall()).await;
    let addr = server.addr();
    let dying = service_fn(move |request: Text| async move {
        let socket = hyper_util::rt::TokioIo::new(tokio::net::TcpStream::connect(addr).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        let response = sender.send_request(request);
        // One poll is enough for it to take the request from the queue.
        abandon(millis(20), connection).await;
        response.await
    });
    let error = dying.erase().under(quick()).send(get()).await.unwrap_err();
    assert_eq!((error.kind(), error.is_ambiguous(), error.attempts()), (ErrorKind::Transport, true, 4));
    assert!(error.source().unwrap().downcast_ref::<hyper::Error>().unwrap().is_user());
}

#[tokio::test]
async fn a_bad_uri_gets_one_attempt() {
    let port = ClosedPort::reserve();
    for url in ["/relative".into(), format!("ftp://{}/", port.addr()), format!("https://{}/", port.addr())] {
        assert_eq!(proof(&hyper(Wire::Http1), &url).await, UNSENDABLE, "{url}");
        assert_eq!(kind(&hyper(Wire::Http1), &url).await, ErrorKind::Unsendable, "{url}");
    }
}

fn over_tls() -> Client {
    legacy::Client::builder(TokioExecutor::new()).build(tls::connector()).erase()
}

#[tokio::test]
async fn an_untrusted_certificate_gets_one_attempt() {
    let url = format!("https://{}/", tls::self_signed().await);
    assert_eq!(proof(&over_tls(), &url).await, UNSENDABLE);
    assert_eq!(kind(&over_tls(), &url).await, ErrorKind::Unsendable);
}

#[tokio::test]
async fn a_handshake_that_fails_for_a_passing_reason_is_retried() {
    let alert = |description| vec![21, 3, 3, 0, 2, 2, description];
    let (internal_error, protocol_version, half_a_record) = (alert(80), alert(70), vec![22, 3, 3, 0, 90, 2]);
    for (greeting, expected) in [
        (Vec::new(), NOT_SENT),
        (half_a_record, NOT_SENT),
        (internal_error, NOT_SENT),
        (protocol_version, UNSENDABLE),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), UNSENDABLE),
    ] {
        let bytes = Bytes::from(greeting.clone());
        let addr = tls::listen(move |mut socket| {
            let bytes = bytes.clone();
            async move {
                socket.write_all(&bytes).await?;
                socket.shutdown().await?;
                // Closing with the client's hello unread would reset the connection.
                tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
            }
        });
        assert_eq!(proof(&over_tls(), &format!("https://{}/", addr.await)).await, expected, "{greeting:?}");
    }
}

#[tokio::test]
async fn a_broken_connection_or_a_reset_stream_is_ambiguous() {
    for wire in WIRES {
        for reply in [Reply::lost(), Reply::hang_up(), Reply::reset(), Reply::reset_with(h2::Reason::CANCEL)]
        {
            assert_eq!(proof_of(wire, reply.clone()).await, UNKNOWN, "{wire:?} {reply:?}");
        }
    }
}

#[tokio::test]
async fn a_reset_that_we_send_for_a_malformed_response_is_the_servers_fault() {
    assert_eq!(proof_of(Wire::Http2, Reply::ok().header("content-length", "many")).await, UNKNOWN);
}

#[tokio::test]
async fn a_post_whose_reply_is_lost_runs_once_and_is_ambiguous() {
    for wire in WIRES {
        let server = Server::start([Reply::lost(), Reply::ok()]).await;
        let client = hyper(wire).under(ResilienceLayer::default());
        let error = client.send(request(Method::POST, server.url("/"))).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_ambiguous(), error.is_retryable()),
            (ErrorKind::Transport, true, true)
        );
        assert_eq!((error.report().gave_up, server.ledger().arrived()), (Some(GaveUp::NotRepeatable), 1));
        assert!(error.source().unwrap().is::<legacy::Error>());
    }
}

#[tokio::test]
async fn each_status_proves_what_it_should() {
    let too_early = Proof { breaker: Breaker::Neutral, ..NOT_SENT };
    let spent = |status| Reply::status(status).header("x-ratelimit-remaining", 0);
    for wire in WIRES {
        assert_eq!(proof_of(wire, Reply::status(425)).await, too_early);
        assert_eq!(proof_of(wire, Reply::status(429)).await, THROTTLED);
        assert_eq!(proof_of(wire, spent(403)).await, THROTTLED);
        assert_eq!(proof_of(wire, spent(404)).await, DECLINED);
        for status in [200, 304, 400, 401, 403, 404, 409, 413, 421, 422, 501, 505] {
            assert_eq!(proof_of(wire, Reply::status(status)).await, DECLINED, "{status}");
        }
        for status in [408, 500, 502, 503, 504, 599] {
            assert_eq!(proof_of(wire, Reply::status(status)).await, UNKNOWN, "{status}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_on_a_key_is_ambiguous_and_retried_only_behind_our_own_attempt() {
    let (inner, _) = mock(Reply::status(409));
    let first = report(&inner.under(quick()).send(keyed(post())).await);
    assert_eq!((first.ambiguous, first.attempts), (true, 1));
    assert_eq!(heard(&inner, || keyed(post())).await, Breaker::Neutral);

    let (inner, _) = mock([Reply::refused(), Reply::status(409), Reply::ok()]);
    assert_eq!(inner.under(quick()).send(keyed(post())).await.unwrap().status(), 409);

    let (inner, _) = mock([Reply::lost(), Reply::status(409), Reply::status(409), Reply::ok()]);
    let response = inner.under(quick()).send(keyed(post())).await.unwrap();
    assert_eq!((response.status().as_u16(), response.report().ambiguous), (200, false));
}

#[tokio::test(start_paused = true)]
async fn with_no_retry_layer_to_say_that_there_was_no_key_a_conflict_is_ambiguous() {
    let (inner, _) = mock(Reply::status(409));
    for client in [inner.under(timeout(1)), inner.under(opens_after(2))] {
        assert!(report(&client.send(keyed(post())).await).ambiguous);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_ambiguous_unless_it_came_before_the_call() {
    let (stalled, ledger) = mock(Reply::stall());
    assert_eq!(proof(&stalled.under(timeout(1)), API).await, UNKNOWN);

    let arrived = ledger.arrived();
    let unready = stalled.under(tower::limit::ConcurrencyLimitLayer::new(0)).under(timeout(1));
    assert_eq!(proof(&unready, API).await, Proof { breaker: Breaker::Neutral, ..NOT_SENT });
    assert_eq!(ledger.arrived(), arrived);
}

#[tokio::test(start_paused = true)]
async fn our_own_rejection_is_not_retried_and_says_nothing_of_the_server() {
    let breaker = CircuitBreakerLayer::default();
    breaker.handle().force_open(API);
    let rejecting = mock(Reply::ok()).0.under(breaker);
    assert_eq!(proof(&rejecting, API).await, Proof { attempts: [0, 0], ..UNSENDABLE });
}

#[tokio::test]
async fn a_connect_error_inside_a_foreign_error_proves_nothing() {
    let port = ClosedPort::reserve();
    let client: Client = hyper(Wire::Http1);
    let wrapped = client.0.map_err(std::io::Error::other).erase();
    assert_eq!(proof(&wrapped, &port.url("/")).await, UNKNOWN);
}

#[tokio::test]
async fn a_failing_request_body_is_ambiguous_final_and_not_the_servers_fault() {
    for wire in WIRES {
        let (server, port) = (Server::start(Reply::ok()).await, ClosedPort::reserve());
        // The body's error is another call's refused connection, which must not be taken for ours.
        let upload = || {
            let feed = hyper::<Full<Bytes>>(Wire::Http1).0.oneshot(request(Method::GET, port.url("/")));
            let failure = stream::once(feed.map(|result| Err(result.unwrap_err()))).boxed();
            let frames = stream::iter([Ok(Frame::data(Bytes::from("half")))]).chain(failure);
            Request::put(server.url("/")).body(Replay::new(StreamBody::new(frames))).unwrap()
        };
        let error = hyper(wire).under(quick()).send(upload()).await.unwrap_err();
        assert_eq!((error.kind(), error.is_ambiguous(), error.attempts()), (ErrorKind::RequestBody, true, 1));
        assert_eq!(heard(&hyper(wire), upload).await, Breaker::Neutral, "{wire:?}");
        assert_eq!(server.ledger().ran(), 0);
    }
}
