//! What errors and events say, and what they never say.

use crate::support::*;

async fn message(client: Client, request: Text) -> String {
    client.send(request).await.unwrap_err().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_timeout_says_what_it_waited_for_and_what_that_means() {
    let (stalled, _) = mock(Reply::stall());
    assert_eq!(
        message(stalled.under(timeout(15)).under(exact()).under(timeout(30)), post()).await,
        "timed out after 15s waiting for the response; the server may have processed the request \
         (1 attempt; not retried: POST is not idempotent)"
    );
    assert_eq!(
        message(stalled.under(ResilienceLayer::default()), get()).await,
        "timed out after 30s waiting for the response (whole-call limit); the server may have processed \
         the request (2 attempts; gave up: no time left before the deadline)"
    );
    assert_eq!(
        message(stalled.under(tower::limit::ConcurrencyLimitLayer::new(0)).under(timeout(2)), post()).await,
        "timed out after 2s waiting to send the request; the request was not sent (1 attempt)"
    );
}

#[tokio::test]
async fn a_connection_fault_names_its_kind_and_why_retrying_stopped() {
    let (client, port) = (hyper(Wire::Http1).under(quick()), ClosedPort::reserve());
    assert_eq!(
        message(client.clone(), request(Method::POST, port.url("/"))).await,
        "could not reach the server (connection refused); the request did not take effect \
         (4 attempts; gave up: no retries left)"
    );
    assert_eq!(
        message(client, request(Method::GET, "/relative")).await,
        "the request can't be sent: check its URL and the certificate; the request was not sent \
         (1 attempt; not retried: this kind of failure is not retried)"
    );
}

#[tokio::test(start_paused = true)]
async fn an_earlier_attempt_that_may_have_run_is_mentioned() {
    assert_eq!(
        message(mock([Reply::lost(), Reply::refused()]).0.under(quick()), get()).await,
        "could not reach the server (connection refused); the server may have processed an earlier attempt \
         (4 attempts; gave up: no retries left)"
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_says_when_to_try_again() {
    let client = mock(Reply::status(503)).0.under(opens_after(1)).under(quick());
    client.send(post()).await.unwrap();
    let error = client.send(post()).await.unwrap_err();
    let wait = error.retry_after().unwrap();
    assert_eq!(
        error.to_string(),
        format!(
            "the circuit breaker is open; the request was not sent (0 attempts; try again in {wait:.1?})"
        )
    );
}

#[tokio::test]
async fn nothing_shows_userinfo_path_query_or_header_values() {
    let throttled = Reply::status(429).header("retry-after-ms", 1).header("x-note", "MARKER");
    let server = Server::start([throttled, Reply::lost()]).await;
    let said = Arc::new(Mutex::new(String::new()));
    let log = said.clone();
    let layer = ResilienceLayer::default().retry(|_| quick()).breaker(|_| opens_after(2));
    let layer = layer.on_event(move |event| {
        *log.lock().unwrap() += &format!("{event:?} {:?}\n", event.origin.map(|origin| origin.to_string()));
    });
    let mut service = layer.layer(hyper(Wire::Http1).0);
    for scheme in ["http", "http", "ftp"] {
        let url = format!("{scheme}://MARKER:MARKER@{}/MARKER?MARKER", server.addr());
        let secret = with_header(request(Method::PUT, url), "authorization", "MARKER");
        let call = service.ready().await.unwrap().call(secret);
        let pending = format!("{call:?}");
        let error = call.await.unwrap_err();
        let states = layer.breaker_handle().states();
        *said.lock().unwrap() += &format!("{error} {error:?} {pending} {states:?} {service:?}\n");
    }
    let said = said.lock().unwrap();
    assert!(["Retry", "Pause", "Breaker", "GaveUp"].iter().all(|event| said.contains(event)), "{said}");
    assert!(!said.to_uppercase().contains("MARKER"), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_time_at_all_makes_no_attempt_and_blames_no_server() {
    let (inner, ledger) = mock(Reply::ok());
    assert_eq!(
        message(inner.under(timeout(0)), post()).await,
        "timed out after 0ns waiting to send the request; the request was not sent (0 attempts)"
    );
    let breaker = opens_after(1);
    for client in [
        inner.under(timeout(0)).under(breaker.clone()).under(exact()),
        inner.under(ResilienceLayer::default().timeout(Duration::ZERO)),
    ] {
        let (answer, took) = timed(client.send(get())).await;
        assert_eq!((answer.unwrap_err().attempts(), took), (0, Duration::ZERO));
    }
    assert_eq!((breaker.handle().state(API), ledger.arrived()), (BreakerState::Closed, 0));
}
