//! The whole stack as one layer.

use crate::support::*;

async fn stalled(layer: ResilienceLayer, request: Text) -> (Limit, Duration, u32) {
    let (answer, took) = timed(mock(Reply::stall()).0.under(layer).send(request)).await;
    let error = answer.unwrap_err();
    (fired(&error).0, took, error.attempts())
}

fn default() -> ResilienceLayer {
    ResilienceLayer::default().retry(|retry| retry.jitter(Jitter::None))
}

#[tokio::test(start_paused = true)]
async fn a_stalled_get_is_tried_again_at_fifteen_seconds_and_ends_at_thirty() {
    assert_eq!(stalled(default(), get()).await, (Limit::Call, secs(30), 2));
    assert_eq!(stalled(default(), keyed(post())).await, (Limit::Call, secs(30), 2));
    let (answer, took) = timed(mock([Reply::stall(), Reply::ok()]).0.under(default()).send(get())).await;
    assert_eq!((answer.unwrap().report().attempts, took), (2, millis(15_500)));
}

#[tokio::test(start_paused = true)]
async fn the_default_attempt_limit_spares_a_request_that_cannot_be_repeated() {
    mock(Reply::ok().delay(secs(29))).0.under(default()).send(post()).await.unwrap();
    assert_eq!(stalled(default(), post()).await, (Limit::Call, secs(30), 1));
    assert_eq!(stalled(default().without_retry(), get()).await, (Limit::Call, secs(30), 1));
    assert_eq!(stalled(default().attempt_timeout(secs(15)), post()).await, (Limit::Attempt, secs(15), 1));
}

#[tokio::test(start_paused = true)]
async fn upload_progress_restarts_the_default_limits_but_not_explicit_ones() {
    let upload = |layer, gap| {
        let request = Request::put(API).body(drip(["x"; 20], secs(gap))).unwrap();
        timed(mock_of(Reply::ok()).0.under(layer).send(request))
    };
    let (answer, took) = upload(default(), 10).await;
    assert_eq!((answer.unwrap().report().attempts, took), (1, secs(200)));
    let (answer, took) = upload(default().timeout(secs(30)), 10).await;
    assert_eq!((fired(&answer.unwrap_err()).0, took), (Limit::Call, secs(30)));
    let (answer, took) = upload(default(), 1000).await;
    assert_eq!((fired(&answer.unwrap_err()).0, took), (Limit::Call, secs(30)));
}

#[tokio::test(start_paused = true)]
async fn a_large_body_in_memory_is_given_time_to_go_out() {
    let large = request(Method::PUT, API).map(|_| Full::from(vec![0; 8 << 20]));
    let response = mock(Reply::ok().delay(secs(60))).0.under(default()).send(large).await.unwrap();
    assert_eq!(response.report().attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn an_override_replaces_both_limits() {
    for limit in [secs(2), secs(100)] {
        assert_eq!(
            stalled(default(), marked(get(), RequestTimeout(limit))).await,
            (Limit::Request, limit, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_limit_can_be_set_or_removed() {
    assert_eq!(stalled(default().timeout(secs(3)), get()).await, (Limit::Call, secs(3), 1));
    assert_eq!(stalled(default().attempt_timeout(secs(1)), get()).await, (Limit::Attempt, millis(7500), 4));
    assert_eq!(stalled(default().without_attempt_timeout(), get()).await, (Limit::Call, secs(30), 1));
    let endless = default().without_timeout().without_attempt_timeout();
    abandon(secs(86_400), stalled(endless, get())).await;
    assert_eq!(stalled(default().without_timeout(), get()).await.0, Limit::Attempt);
}

#[tokio::test(start_paused = true)]
async fn the_body_is_watched_by_the_calls_limit_or_by_its_own() {
    for (layer, limit, after) in [
        (default(), Limit::BodyIdle, 30),
        (default().idle_timeout(secs(50)), Limit::BodyIdle, 50),
        (default().body_timeout(secs(7)), Limit::BodyTotal, 7),
    ] {
        let response = mock(Reply::ok().stall_body()).0.under(layer).send(get()).await.unwrap();
        let (result, took) = timed(text(response)).await;
        assert_eq!((fired(&result.unwrap_err()).0, took), (limit, secs(after)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_retry_and_the_breaker_can_be_changed_or_removed() {
    let twitchy = |layer: ResilienceLayer| {
        layer
            .try_breaker(|it| it.open_when([OpenRule::Consecutive(2)])?.open_for(secs(99), secs(99)))
            .unwrap()
    };
    let at_once = |retries| default().retry_policy(policy(retries, millis(1), millis(1)));
    for (layer, arrivals) in [
        (default(), 4),
        (default().without_retry(), 1),
        (at_once(50), 51),
        (twitchy(at_once(50)).without_breaker(), 51),
        (twitchy(at_once(50)), 2),
    ] {
        let (inner, ledger) = mock(Reply::status(503));
        assert!(report(&inner.under(layer).send(get()).await).ambiguous);
        assert_eq!(ledger.arrived(), arrivals);
    }
}

#[tokio::test]
async fn it_sheds_an_outage_and_recovers_on_a_real_socket() {
    let server = Server::start(Reply::ok()).await;
    let layer = default().retry(|_| quick()).try_breaker(|it| it.open_for(millis(20), millis(20))).unwrap();
    let client = hyper(Wire::Http1).under(layer);
    let pay = || client.send(request(Method::POST, server.url("/")));
    server.go_down().await;
    loop {
        let error = pay().await.unwrap_err();
        assert!(!error.is_ambiguous());
        if error.kind() == ErrorKind::CircuitOpen {
            break;
        }
    }
    server.come_back().await;
    sleep(millis(20)).await;
    pay().await.unwrap();
    assert_eq!(server.ledger().ran(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_attempt_limit_bounds_a_gap_in_the_body_only_while_a_retry_could_follow() {
    let slow = || Reply::ok().chunks(["one", "two", "three"]).gap(secs(20));
    let buffering = |bytes| default().retry(move |retry| retry.buffer_responses(bytes));
    let late_second_chunk = || Reply::ok().chunks(["one", "two"]).gap(secs(20));
    let events = slow().header("content-type", "text/event-stream");
    for (layer, reply, request) in
        [(buffering(64), events, get()), (buffering(64), late_second_chunk(), post())]
    {
        let (inner, ledger) = mock(reply);
        let result = async { text(inner.under(layer.timeout(secs(100))).send(request).await?).await }.await;
        assert!(result.is_ok_and(|text| text.starts_with(b"onetwo")) && ledger.arrived() == 1);
    }

    let (inner, _) = mock(Reply::ok().body("past the buffer").stall_body());
    let (result, took) = timed(text(inner.under(buffering(2)).send(get()).await.unwrap())).await;
    assert_eq!((fired(&result.unwrap_err()).0, took), (Limit::BodyIdle, secs(30)));
}
