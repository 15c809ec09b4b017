//! Responses that are handed back, discarded or buffered.

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn giving_up_returns_the_last_response_untouched_with_no_last_sleep() {
    let reply = Reply::status(503).header("content-type", "application/json").chunks(["{\"why\":", "1}"]);
    let (answer, took) = timed(mock(reply).0.under(exact()).send(get())).await;
    let (report, response) = (report(&answer), answer.unwrap());
    assert_eq!((report.attempts, report.ambiguous, report.gave_up), (4, true, Some(GaveUp::Exhausted)));
    assert_eq!((response.status().as_u16(), took), (503, millis(3500)));
    assert!(response.headers().keys().eq(["content-type", "content-length"]));
    assert_eq!(text(response).await.unwrap(), "{\"why\":1}");
}

#[tokio::test]
async fn a_first_success_is_left_exactly_as_it_was() {
    let layered = ResilienceLayer::default().layer(Mock::new(Reply::ok().body("abc")));
    let response = layered.oneshot(get()).await.unwrap();
    assert!(response.extensions().is_empty());
    assert!(response.headers().keys().eq(["content-length"]));
    assert_eq!((response.report().attempts, response.body().size_hint().exact()), (1, Some(3)));
}

#[tokio::test]
async fn discarded_responses_give_their_connection_to_the_next_attempt() {
    let server = Server::start(Reply::status(503).chunks(vec![vec![b'x'; 4096]; 8])).await;
    let layer = RetryLayer::new(policy(5, millis(20), millis(20))).jitter(Jitter::None);
    hyper(Wire::Http1).under(layer).send(request(Method::GET, server.url("/"))).await.unwrap();
    assert_eq!(server.ledger().arrived(), 6);
    // A starved machine may miss the drain's time limit now and then; without draining this is 6.
    assert!(server.ledger().connections() <= 3, "{:?}", server.ledger());
}

#[tokio::test(start_paused = true)]
async fn a_discarded_response_is_released_early_in_the_backoff_however_it_behaves() {
    let endless = Reply::status(503).chunks(vec![Bytes::from(vec![0; 1 << 16]); 1000]).gap(millis(1));
    for (reply, within) in [
        (Reply::status(503).body("short"), millis(1)),
        (Reply::status(503).body("half").break_body(), millis(1)),
        (endless, millis(5)),
        (Reply::status(503).body("x").stall_body(), millis(101)),
    ] {
        let (inner, ledger) = mock([reply, Reply::ok()]);
        let connection = Arc::new(());
        let held = Arc::downgrade(&connection);
        let holding = inner.0.map_response(move |response: Response<AnyBody>| {
            let held = held.upgrade();
            response.map(|body| {
                body.map_frame(move |frame| {
                    let _while_the_body_lives = &held;
                    frame
                })
            })
        });
        let call = tokio::spawn(holding.erase().under(exact()).send(get()));
        sleep(within).await;
        assert_eq!((ledger.arrived(), Arc::strong_count(&connection)), (1, 1));
        call.await.unwrap().unwrap();
        assert_eq!(gaps(&ledger), [millis(500)]);
    }
}

#[tokio::test]
async fn a_body_that_breaks_off_is_an_error_unless_buffering_can_retry_it() {
    for wire in WIRES {
        let script =
            || [Reply::ok().body("first try").break_body().gap(millis(20)), Reply::ok().body("second")];
        let server = Server::start(script()).await;
        let answer =
            hyper(wire).under(quick()).under(timeout(30)).send(request(Method::GET, server.url("/"))).await;
        // On HTTP/2 the reset may overtake the head, and then the whole request is retried.
        match text(answer.unwrap()).await {
            Ok(body) => assert_eq!((body, wire), ("second".into(), Wire::Http2)),
            Err(error) => assert_eq!((error.kind(), server.ledger().arrived()), (ErrorKind::ResponseBody, 1)),
        }

        let buffering = hyper(wire).under(quick().buffer_responses(1024));
        let server = Server::start(script()).await;
        let response = buffering.send(request(Method::GET, server.url("/"))).await.unwrap();
        assert_eq!(text(response).await.unwrap(), "second");

        let server = Server::start(script()).await;
        let error = buffering.send(request(Method::POST, server.url("/"))).await.unwrap_err();
        assert_eq!((error.is_ambiguous(), server.ledger().arrived()), (true, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_reads_a_buffered_body_and_the_caller_still_gets_it() {
    let layer = quick().buffer_responses(64).classify(|attempt| match attempt.body()? {
        b"out of credit" => Some(Outcome::Continue),
        b"slow down" => Some(Outcome::retry()),
        _ => None,
    });
    let last = Reply::status(429).chunks(["out of", " credit"]).gap(secs(1)).trailer("checksum", 1);
    let (inner, ledger) = mock([Reply::status(403).body("slow down"), last]);
    let body = inner.under(layer).send(get()).await.unwrap().into_body().collect().await.unwrap();
    assert_eq!(body.trailers().unwrap()["checksum"], "1");
    assert_eq!((body.to_bytes(), ledger.arrived()), ("out of credit".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn a_body_past_the_buffer_limit_streams_on_unseen() {
    let layer = quick().buffer_responses(3).classify(|attempt| assert_eq!(attempt.body(), None));
    let client = mock(Reply::ok().chunks(["ab", "cd", "ef", "gh"]).gap(secs(10))).0.under(layer);
    let (answer, took) = timed(client.send(get())).await;
    assert!(took <= secs(20), "{took:?}");
    assert_eq!(text(answer.unwrap()).await.unwrap(), "abcdefgh");
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_is_never_buffered() {
    let events = Reply::ok().header("content-type", "text/event-stream").body("data: 1\n\n").stall_body();
    let client = mock(events).0.under(quick().buffer_responses(1024)).under(timeout(5));
    assert_eq!(timed(client.send(get())).await.1, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_stall_while_buffering_ends_at_the_attempts_limit_and_is_retried() {
    let stalling = || mock([Reply::ok().body("half").stall_body(), Reply::ok().body("whole")]).0;
    for client in [
        stalling().under(timeout(5)).under(exact().buffer_responses(64)).under(timeout(30)),
        stalling().under(ResilienceLayer::default().retry(|retry| retry.buffer_responses(64))),
    ] {
        assert_eq!(text(client.send(get()).await.unwrap()).await.unwrap(), "whole");
    }
}
