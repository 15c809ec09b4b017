//! A request that was redirected has been sent, whatever happens to the follow-up.

use steadfast::redirect::FollowRedirectLayer;
use tower_http::follow_redirect as foreign;

use crate::support::*;

fn redirect(status: u16, to: impl std::fmt::Display) -> Reply {
    Reply::status(status).header("location", to)
}

fn following(wire: Wire) -> Client {
    hyper(wire).under(FollowRedirectLayer::default()).under(quick().resend_rate_limited(true))
}

fn following_with_tower_http() -> Client {
    hyper(Wire::Http1).under(foreign::FollowRedirectLayer::new()).under(quick().resend_rate_limited(true))
}

#[tokio::test]
async fn a_post_is_not_resent_when_its_follow_up_cannot_connect() {
    let port = ClosedPort::reserve();
    for (wire, status) in [(Wire::Http1, 302), (Wire::Http1, 303), (Wire::Http1, 307), (Wire::Http2, 303)] {
        let server = Server::start(redirect(status, port.url("/receipt"))).await;
        let error = following(wire).send(request(Method::POST, server.url("/pay"))).await.unwrap_err();
        assert_eq!((error.is_ambiguous(), server.ledger().arrived()), (true, 1), "{status}");
    }
}

#[tokio::test]
async fn a_follow_up_that_is_turned_away_leaves_the_post_ambiguous() {
    for client in [following(Wire::Http1), following_with_tower_http()] {
        for status in [425, 429, 404] {
            let server = Server::start([redirect(303, "/receipt"), Reply::status(status), Reply::ok()]).await;
            let response = client.send(request(Method::POST, server.url("/pay"))).await.unwrap();
            assert_eq!((response.status().as_u16(), response.report().ambiguous), (status, true));
            assert_eq!(server.ledger().arrived(), 2);
        }
    }
}

#[tokio::test]
async fn a_redirect_back_to_the_same_uri_does_not_open_the_gate() {
    let plain_foreign = hyper(Wire::Http1).under(foreign::FollowRedirectLayer::new()).under(quick());
    for client in [following(Wire::Http1), plain_foreign, following_with_tower_http()] {
        let server = Server::start([redirect(303, "/pay"), Reply::status(425), Reply::ok()]).await;
        let response = client.send(request(Method::POST, server.url("/pay"))).await.unwrap();
        assert_eq!((response.status().as_u16(), server.ledger().arrived()), (425, 2));
    }
}

#[tokio::test]
async fn proof_still_holds_when_nothing_was_followed() {
    let server = Server::start([Reply::refused(), Reply::status(425), Reply::ok()]).await;
    let response = following(Wire::Http2).send(request(Method::POST, server.url("/"))).await.unwrap();
    assert_eq!((response.report().attempts, server.ledger().ran()), (3, 1));
}

#[tokio::test]
async fn a_repeatable_request_starts_again_from_its_own_uri_with_its_body() {
    let script = [redirect(307, "/new"), Reply::status(503), redirect(307, "/new"), Reply::ok()];
    let server = Server::start(script).await;
    let response = following(Wire::Http1).send(request(Method::PUT, server.url("/old"))).await.unwrap();
    assert_eq!((response.status().as_u16(), response.report().attempts), (200, 2));
    let requests = server.ledger().requests();
    assert_eq!(
        requests.iter().map(|seen| seen.uri.path()).collect::<Vec<_>>(),
        ["/old", "/new", "/old", "/new"]
    );
    assert!(requests.iter().all(|seen| seen.body == "10 EUR"));
}

#[tokio::test(start_paused = true)]
async fn one_calls_redirect_is_not_charged_to_its_neighbour() {
    let (inner, _) = mock(Script::from_head(|request| match request.uri.path() {
        "/moved" => redirect(303, "/gone").delay(secs(1)),
        _ => Reply::refused().delay(secs(2)),
    }));
    let client = inner.under(FollowRedirectLayer::default());
    let calls = ["/moved", "/direct"].map(|path| client.send(request(Method::POST, format!("{API}{path}"))));
    let ambiguous: Vec<_> = join_all(calls).await.iter().map(|answer| report(answer).ambiguous).collect();
    assert_eq!(ambiguous, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_follow_up_is_ambiguous_with_no_retry_layer_or_one_inside() {
    for failure in [Reply::status(404), Reply::status(429), Reply::refused()] {
        let inner = || mock([redirect(303, "/receipt"), failure.clone()]).0;
        for inner in [inner(), inner().under(quick())] {
            assert!(report(&inner.under(FollowRedirectLayer::default()).send(post()).await).ambiguous);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_ends_and_credentials_stay_at_their_origin() {
    let (inner, ledger) = mock(redirect(302, "http://other.test/"));
    let client = inner.under(FollowRedirectLayer::default()).under(quick());
    assert_eq!(client.send(with_header(get(), "authorization", "secret")).await.unwrap().status(), 302);
    assert_eq!(ledger.arrived(), 21);
    assert!(ledger.requests()[1..].iter().all(|seen| seen.headers.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn a_hint_given_to_a_lost_hedge_outlives_the_redirect_that_won() {
    for follow_up in [Reply::status(502), Reply::lost(), Reply::ok()] {
        let told_to_wait = Reply::status(503).header("retry-after", 20);
        let inner = mock([redirect(303, "/receipt").delay(secs(1)), told_to_wait, follow_up]).0;
        let hedged = inner.under(exact().hedge(steadfast::Hedging::after(millis(500))).unwrap());
        let (answer, took) = timed(hedged.under(FollowRedirectLayer::default()).send(get())).await;
        assert_eq!(report(&answer).retry_after, Some(millis(20_500) - took));
    }
}
