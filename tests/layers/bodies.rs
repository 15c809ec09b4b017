//! Sending a request body again.

use std::convert::Infallible;

use http::HeaderMap;
use http_body_util::{Channel, Empty, combinators::BoxBody};
use steadfast::types::ReplayBody;

use crate::support::*;

const LIMIT: usize = 256 * 1024;

fn put<B>(url: impl AsRef<str>, body: B) -> Request<B> {
    Request::put(url.as_ref()).body(body).unwrap()
}

fn frames<E>() -> StreamBody<impl stream::Stream<Item = Result<Frame<Bytes>, E>> + Send + Sync> {
    StreamBody::new(stream::iter(["one ", "", "two"]).map(|text| Ok(Frame::data(Bytes::from(text)))))
}

/// The bodies that arrive at a server that fails twice.
async fn arrivals<B: ReplayBody<Error: Into<BoxError>> + Send + 'static>(body: B) -> Vec<Bytes> {
    let server = Mock::new([Reply::status(503), Reply::lost(), Reply::ok()]);
    drop(quick().layer(server.clone()).oneshot(put(API, body)).await);
    server.ledger().requests().into_iter().filter(|seen| seen.complete).map(|seen| seen.body).collect()
}

#[tokio::test(start_paused = true)]
async fn every_known_body_type_is_replayed() {
    let thrice = ["one two"; 3];
    assert_eq!(arrivals(Empty::new()).await, [""; 3]);
    assert_eq!(arrivals(Full::from("one two")).await, thrice);
    assert_eq!(arrivals(String::from("one two")).await, thrice);
    assert_eq!(arrivals(BoxBody::new(frames::<Infallible>())).await, thrice);
    assert_eq!(arrivals(AnyBody::new(frames())).await, thrice);
    assert_eq!(arrivals(axum::body::Body::new(frames::<Infallible>())).await, thrice);
    assert_eq!(arrivals(tonic::body::Body::new(frames::<Infallible>())).await, thrice);
    assert_eq!(arrivals(Replay::new(Full::new(&b"one two"[..]))).await, thrice);
}

#[tokio::test(start_paused = true)]
async fn a_body_in_one_piece_is_replayed_whatever_its_size() {
    let large = Bytes::from(vec![7; 4 * LIMIT]);
    let thrice = vec![large.clone(); 3];
    assert!(arrivals(Full::new(large.clone())).await == thrice);
    assert!(arrivals(Replay::new(Full::new(large))).await == thrice);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_replayed_up_to_the_limit_and_past_it_goes_once_whole() {
    for (layer, size, sends) in [
        (quick(), LIMIT, 2),
        (quick(), LIMIT + 1, 1),
        (quick().replay_limit(LIMIT + 1), LIMIT + 1, 2),
        (quick().replay_limit(0), 2, 1),
    ] {
        let (inner, ledger) = mock_of([Reply::status(503), Reply::ok()]);
        let body = drip([vec![1; size - 1], vec![2]], millis(1));
        let report = report(&inner.under(layer).send(put(API, body)).await);
        assert_eq!(report.gave_up, (sends == 1).then_some(GaveUp::NotReplayable));
        let sizes: Vec<_> = ledger.requests().iter().map(|seen| seen.body.len()).collect();
        assert_eq!(sizes, vec![size; sends]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_many_small_and_large_frames_is_replayed_byte_for_byte() {
    let frames: Vec<_> = (0..200u8).map(|at| vec![at; if at % 50 == 30 { 5000 } else { 3 }]).collect();
    assert!(arrivals(drip(frames.clone(), millis(1))).await == vec![frames.concat(); 3]);
}

#[tokio::test]
async fn a_one_shot_stream_arrives_twice_the_same_with_its_trailers() {
    for wire in WIRES {
        let server = Server::start([Reply::status(503), Reply::ok()]).await;
        let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 42.into())]);
        let body = drip(["a", "bc", "def"], millis(1)).with_trailers(async { Some(Ok(trailers)) }.boxed());
        let upload = with_header(put(server.url("/"), Replay::new(body)), "trailer", "checksum");
        assert_eq!(hyper(wire).under(quick()).send(upload).await.unwrap().status(), 200);
        assert_eq!(server.ledger().arrived(), 2);
        for seen in server.ledger().requests() {
            assert_eq!((seen.body, &seen.trailers["checksum"]), ("abcdef".into(), &42.into()), "{wire:?}");
        }
    }
}

#[tokio::test]
async fn a_replayed_body_keeps_its_content_length() {
    let server = Server::start([Reply::status(503), Reply::ok()]).await;
    let client = hyper(Wire::Http1).under(ResilienceLayer::default().retry(|_| quick()));
    client.send(put(server.url("/"), Replay::new(Full::from(&b"12345"[..]) as Full<Bytes>))).await.unwrap();
    let lengths: Vec<_> =
        server.ledger().requests().iter().map(|seen| seen.headers["content-length"].clone()).collect();
    assert_eq!(lengths, ["5", "5"]);
}

#[tokio::test]
async fn each_byte_goes_once_per_attempt_wherever_the_failure_falls() {
    let chunks = ["a", "b", "c"];
    for (wire, failure) in [
        (Wire::Http2, Reply::refused()),
        (Wire::Http2, Reply::status(503).before_body()),
        (Wire::Http1, Reply::hang_up()),
    ] {
        for early in 0..=chunks.len() {
            let server = Server::start([failure.clone(), Reply::ok()]).await;
            let (mut sender, body) = Channel::<Bytes, BoxError>::new(4);
            for chunk in &chunks[..early] {
                sender.send_data(Bytes::from(*chunk)).await.unwrap();
            }
            let call = tokio::spawn(hyper(wire).under(quick()).send(put(server.url("/"), Replay::new(body))));
            server.ledger().wait_until(|ledger| ledger.arrived() == 2).await;
            for chunk in &chunks[early..] {
                sender.send_data(Bytes::from(*chunk)).await.unwrap();
            }
            drop(sender);
            assert_eq!(call.await.unwrap().unwrap().status(), 200);
            assert_eq!(
                (server.ledger().requests()[1].body.clone(), server.ledger().ran()),
                ("abc".into(), 1)
            );
        }
    }
}

#[tokio::test]
async fn a_large_stream_to_a_healthy_server_goes_through_once() {
    for wire in WIRES {
        let server = Server::start(Reply::ok()).await;
        let parts: Vec<_> = (0..16).map(|part| vec![part; LIMIT / 4]).collect();
        let upload = Request::post(server.url("/")).body(drip(parts.clone(), Duration::ZERO)).unwrap();
        hyper(wire).under(ResilienceLayer::default()).send(upload).await.unwrap();
        assert!(server.ledger().requests().iter().map(|seen| &seen.body).eq([&parts.concat()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_was_never_read_is_resent_whatever_its_size() {
    let (inner, ledger) = mock_of([Reply::refused(), Reply::ok()]);
    let upload = Request::post(API).body(drip(vec![vec![0; LIMIT]; 3], millis(1))).unwrap();
    inner.under(quick()).send(upload).await.unwrap();
    assert_eq!((ledger.ran(), ledger.body_bytes()), (1, 3 * LIMIT as u64));
}

/// A client that answers 503 and keeps the body, as hyper's HTTP/2 task may.
fn hoarder<B: Send + 'static>() -> (Client<B>, Arc<Mutex<Vec<B>>>) {
    let hoard = Arc::new(Mutex::new(Vec::new()));
    let kept = hoard.clone();
    let service = service_fn(move |request: Request<B>| {
        kept.lock().unwrap().push(request.into_body());
        std::future::ready(Response::builder().status(503).body(AnyBody::default()))
    });
    (service.erase(), hoard)
}

#[tokio::test(start_paused = true)]
async fn a_superseded_attempts_body_fails_and_never_ends_cleanly() {
    let (inner, hoard) = hoarder();
    inner.under(quick()).send(put(API, drip(["a", "b"], millis(1)))).await.unwrap();
    let mut bodies = std::mem::take(&mut *hoard.lock().unwrap());
    assert_eq!(bodies.pop().unwrap().collect().await.unwrap().to_bytes(), "ab");
    assert_eq!(bodies.len(), 3);
    for body in bodies {
        assert!(!body.is_end_stream());
        assert!(body.collect().await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_cannot_fail_is_retried_only_once_the_old_attempt_lets_go() {
    let (inner, hoard) = hoarder();
    let layer = RetryLayer::new(policy(1, millis(1), millis(1)));
    let upload = || inner.under(layer.clone()).send(put(API, BoxBody::new(frames::<Infallible>())));

    let call = tokio::spawn(upload());
    sleep(millis(500)).await;
    let mut old = hoard.lock().unwrap().pop().unwrap();
    abandon(millis(1), old.frame()).await;
    assert!(hoard.lock().unwrap().is_empty());
    drop(old);
    assert_eq!(report(&call.await.unwrap()).attempts, 2);

    let held = report(&upload().await);
    assert_eq!((held.attempts, held.ambiguous, held.gave_up), (1, true, Some(GaveUp::NotReplayable)));
}
