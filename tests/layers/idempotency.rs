//! What may be sent twice, and what the caller is told across attempts.

use crate::support::*;

/// How often `request` arrives at a server that loses every reply.
async fn sends(layer: RetryLayer, request: Text) -> usize {
    let (inner, ledger) = mock(Reply::lost());
    assert!(inner.under(layer).send(request).await.unwrap_err().is_ambiguous());
    ledger.arrived()
}

fn keys(ledger: &Ledger, header: &str) -> Vec<String> {
    ledger.requests().iter().map(|request| request.headers[header].to_str().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn only_idempotent_methods_are_repeated() {
    for method in ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY"] {
        assert_eq!(sends(quick(), request(method.parse().unwrap(), API)).await, 4, "{method}");
    }
    for method in ["POST", "PATCH", "CONNECT", "CHARGE", "get"] {
        assert_eq!(sends(quick(), request(method.parse().unwrap(), API)).await, 1, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_that_stalls_past_the_attempt_limit_goes_once() {
    let (inner, ledger) = mock([Reply::stall(), Reply::ok()]);
    let client = inner.under(timeout(15)).under(RetryLayer::default()).under(timeout(30));
    let (answer, took) = timed(client.send(post())).await;
    assert_eq!((report(&answer).ambiguous, took, ledger.arrived()), (true, secs(15), 1));
}

#[tokio::test(start_paused = true)]
async fn a_callers_key_makes_a_post_repeatable_unless_it_is_blank() {
    assert_eq!(sends(quick(), keyed(post())).await, 4);
    for blank in ["", " ", "\"\""] {
        assert_eq!(sends(quick(), with_header(post(), "idempotency-key", blank)).await, 1, "{blank:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_key_header_can_be_renamed() {
    let layer = || quick().key_header("paypal-request-id".parse().unwrap());
    assert_eq!(sends(layer(), with_header(post(), "paypal-request-id", "1")).await, 4);
    assert_eq!(sends(layer(), keyed(post())).await, 1);
}

#[tokio::test(start_paused = true)]
async fn marks_allow_and_forbid_and_forbidding_wins() {
    let search = || request(Method::POST, format!("{API}/search?q=1"));
    assert_eq!(sends(quick(), marked(post(), Repeatable(true))).await, 4);
    assert_eq!(sends(quick().repeatable("POST /search"), search()).await, 4);
    assert_eq!(sends(quick().repeatable("POST /search"), post()).await, 1);
    assert_eq!(sends(quick(), marked(get(), Repeatable(false))).await, 1);
    assert_eq!(sends(quick(), marked(keyed(post()), Repeatable(false))).await, 1);
    assert_eq!(sends(quick().generate_keys(true), marked(post(), Repeatable(false))).await, 1);
    assert_eq!(sends(quick().repeatable("POST /search"), marked(search(), Repeatable(false))).await, 1);
    assert_eq!(sends(quick().unrepeatable("POST /search"), marked(search(), Repeatable(true))).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_request_is_still_resent_when_it_never_left() {
    let (inner, ledger) = mock([Reply::refused(), Reply::ok()]);
    inner.under(quick()).send(marked(post(), Repeatable(false))).await.unwrap();
    assert_eq!((ledger.arrived(), ledger.ran()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_generated_key_lasts_for_one_call_and_never_replaces_the_callers() {
    let (inner, ledger) = mock([Reply::status(503), Reply::status(503), Reply::ok()]);
    let client = inner.under(quick().generate_keys(true));
    for request in [post(), post(), keyed(post())] {
        assert_eq!(client.send(request).await.unwrap().status(), 200);
    }
    let keys = keys(&ledger, "idempotency-key");
    assert_eq!(keys[..3], [keys[0].as_str(); 3]);
    assert_ne!(keys[3], keys[0]);
    assert_eq!(keys[4], "order-1");
    assert!(keys[0].starts_with('"') && keys[0].len() == 38, "a quoted UUID: {}", keys[0]);

    client.send(get()).await.unwrap();
    assert!(ledger.requests()[5].headers.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rate_limited_post_is_resent_only_by_choice() {
    for (resend, status) in [(false, 429), (true, 200)] {
        let (inner, _) = mock([Reply::status(429), Reply::ok()]);
        assert_eq!(
            inner.under(quick().resend_rate_limited(resend)).send(post()).await.unwrap().status(),
            status
        );
    }
    assert_eq!(sends(quick().resend_rate_limited(true), post()).await, 1);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_starts_from_the_original_request() {
    let (inner, ledger) = mock([Reply::status(503), Reply::lost(), Reply::ok()]);
    let count = ledger.clone();
    let signed = inner.0.map_request(move |mut request: Text| {
        assert_eq!(request.extensions_mut().remove::<u8>(), Some(7));
        request.headers_mut().append("nonce", count.arrived().into());
        request
    });
    let original = marked(keyed(request(Method::POST, format!("{API}/pay?to=me"))), 7u8);
    signed.erase().under(quick()).send(original).await.unwrap();
    assert_eq!(keys(&ledger, "nonce"), ["0", "1", "2"]);
    for request in ledger.requests() {
        assert_eq!((request.headers.len(), request.uri.query()), (2, Some("to=me")));
        assert_eq!(request.body, "10 EUR");
    }
}

#[tokio::test(start_paused = true)]
async fn ambiguity_outlasts_a_later_definite_failure() {
    for last in [Reply::refused(), Reply::status(404), Reply::status(429), Reply::status(425)] {
        let (inner, _) = mock([Reply::lost(), last.clone()]);
        let answer = inner.under(quick()).send(request(Method::DELETE, API)).await;
        assert!(report(&answer).ambiguous, "{last:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn ambiguity_outlasts_a_breaker_that_opens_between_attempts() {
    let (inner, _) = mock(Reply::lost());
    let error = inner
        .under(opens_after(1).open_for(secs(60), secs(60)).unwrap())
        .under(quick())
        .under(timeout(10))
        .send(get())
        .await
        .unwrap_err();
    assert_eq!((error.kind(), error.is_ambiguous(), error.attempts()), (ErrorKind::CircuitOpen, true, 1));
    assert!(error.find_cause::<std::io::Error>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_success_ends_the_ambiguity() {
    let (inner, _) = mock([Reply::lost(), Reply::ok()]);
    let report = report(&inner.under(quick()).send(get()).await);
    assert_eq!((report.ambiguous, report.attempts, report.gave_up), (false, 2, None));
}

#[tokio::test(start_paused = true)]
async fn stacked_retry_layers_do_not_multiply() {
    for reply in [Reply::reset(), Reply::status(503), Reply::refused()] {
        let (inner, ledger) = mock(reply);
        let answer = inner.under(quick()).under(timeout(30)).under(quick()).send(get()).await;
        assert_eq!((report(&answer).attempts, ledger.arrived()), (4, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_retry_layer_is_not_misled_by_an_inner_ones_last_attempt() {
    let (inner, ledger) = mock([Reply::lost(), Reply::refused()]);
    let client = inner.under(quick().generate_keys(true)).under(quick());
    assert!(client.send(post()).await.unwrap_err().is_ambiguous());
    assert_eq!(ledger.arrived(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_redirect_elsewhere_does_not_end_the_ambiguity() {
    for (status, ambiguous) in
        [(301, true), (302, true), (307, true), (308, true), (303, false), (304, false)]
    {
        for layers in [1, 2] {
            let (inner, _) = mock([Reply::lost(), Reply::status(status).ran(false)]);
            // The classifier has the outer layer write a report of its own.
            let outer = || quick().classify(|_| None::<Outcome>);
            let client = if layers == 1 { inner.under(quick()) } else { inner.under(quick()).under(outer()) };
            let first = report(&client.send(keyed(post())).await);
            assert_eq!((first.attempts, first.ambiguous), (2, ambiguous), "{status} under {layers}");
            assert!(!report(&client.send(get()).await).ambiguous, "{status} under {layers}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_mark_may_name_its_route_by_url() {
    for route in ["http://api.test/transfer", "PUT http://API.test:80/trans*", "/transfer?dry_run=0"] {
        let client = mock(Reply::lost()).0.under(quick().unrepeatable(route));
        let attempts = async |url| report(&client.send(request(Method::PUT, url)).await).attempts;
        assert_eq!(attempts("http://api.test/transfer?dry_run=0").await, 1, "{route}");
        assert_eq!(attempts("http://api.test/notes").await, 4, "{route}");
        assert_eq!(attempts("http://other.test/transfer").await == 1, route.starts_with('/'), "{route}");
    }
    let client = mock(Reply::lost()).0.under(quick().unrepeatable(API));
    assert_eq!(report(&client.send(get_at("/anything")).await).attempts, 1);
}
