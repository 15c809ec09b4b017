//! What reqwest's failures prove, given that it redirects and retries by itself.

use std::error::Error as _;
use std::sync::{Arc, Mutex};

use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use steadfast::reqwest::ErrorExt;
use steadfast::{ErrorKind, Report, ResilienceLayer, ResponseExt};
use steadfast_test::{ClosedPort, Reply, Script, Server};

use crate::support::*;

/// A client that steadfast did not build.
fn foreign(layer: ResilienceLayer) -> ClientWithMiddleware {
    ClientBuilder::new(builder().build().unwrap()).with(layer).build()
}

async fn post(client: &ClientWithMiddleware, url: String) -> Report {
    match client.post(url).body("pay").send().await {
        Ok(response) => response.report(),
        Err(error) => error.steadfast().unwrap().report(),
    }
}

#[tokio::test]
async fn a_post_that_ran_and_was_redirected_is_neither_resent_nor_called_unsent() {
    let closed = ClosedPort::reserve();
    // Even a layer that was told to trust rate limits must not trust the follow-up's.
    let layer = || quick().without_breaker().retry(|retry| retry.resend_rate_limited(true));
    for client in [own(builder(), layer()), foreign(layer())] {
        for location in [&closed.url("/"), "/429", "/425", "/404", "/loop", "ftp://127.0.0.1/", "/pay"] {
            let location = location.to_owned();
            let server = Server::start(Script::from_fn({
                let location = location.clone();
                move |request| match (request.method.as_str(), request.uri.path()) {
                    ("POST", _) | (_, "/loop") => Reply::status(303).header("location", &location),
                    (_, path) => Reply::status(path[1..].parse().unwrap_or(429)),
                }
            }))
            .await;
            let report = post(&client, server.url("/pay")).await;
            let posts = server.ledger().requests().iter().filter(|seen| seen.method == "POST").count();
            assert_eq!((posts, report.ambiguous), (1, true), "{location}");
        }
    }
}

#[tokio::test]
async fn a_redirect_to_a_url_that_does_not_parse_is_handed_back() {
    let server = Server::start(Reply::status(303).header("location", "http://127.0.0.1.1/")).await;
    let response = own(builder(), quick()).post(server.url("/")).body("pay").send().await.unwrap();
    assert_eq!((response.status().as_u16(), server.ledger().arrived()), (303, 1));
}

#[tokio::test]
async fn a_url_that_reqwest_fails_to_parse_while_sending_may_have_come_in_a_redirect() {
    use tower::{Layer, ServiceExt};
    let refusing = tower::service_fn(async |_: http::Request<String>| {
        let error = builder().build().unwrap().get("http://127.0.0.1.1/").build().unwrap_err();
        Err::<http::Response<String>, _>(error)
    });
    let error = quick().layer(refusing).oneshot(http::Request::default()).await.unwrap_err();
    assert_eq!((error.is_ambiguous(), error.attempts()), (true, 1));
}

#[tokio::test]
async fn only_our_own_client_can_prove_that_a_post_was_not_sent() {
    let (closed, declines) = (ClosedPort::reserve(), Server::start(Reply::status(400)).await);
    for (client, proves) in [(own(builder(), quick()), true), (foreign(quick()), false)] {
        let report = post(&client, closed.url("/")).await;
        assert_eq!((report.attempts, report.ambiguous), (if proves { 4 } else { 1 }, !proves));
        assert_eq!(post(&client, declines.url("/")).await.ambiguous, !proves);
    }
    let error = foreign(quick()).get(closed.url("/")).send().await.unwrap_err();
    assert_eq!(error.steadfast().unwrap().attempts(), 4);
}

#[tokio::test]
async fn one_calls_redirect_casts_no_doubt_on_another_in_the_same_task() {
    let closed = ClosedPort::reserve();
    let server = Server::start(Reply::status(303).header("location", closed.url("/"))).await;
    let client = own(builder(), quick().without_breaker());
    let (redirected, direct) = tokio::join!(post(&client, server.url("/")), post(&client, closed.url("/")));
    assert_eq!((redirected.ambiguous, direct.ambiguous), (true, false));
}

#[tokio::test]
async fn a_redirect_that_is_not_followed_is_just_a_response() {
    let server = Server::start(Reply::status(303).header("location", "/there")).await;
    let client = steadfast::reqwest::Client::with_redirects(builder(), reqwest::redirect::Policy::none());
    let client = steadfast::reqwest::with_layer(client.unwrap(), quick()).build();
    assert!(!post(&client, server.url("/")).await.ambiguous);
    assert_eq!(server.ledger().arrived(), 1);
}

#[tokio::test]
async fn each_http2_fault_is_read_and_reqwest_adds_no_retries_of_its_own() {
    for (reply, arrived, ambiguous) in [
        (Reply::refused(), 4, false),
        (Reply::go_away(), 4, false),
        (Reply::reset(), 1, true),
        (Reply::lost(), 1, true),
    ] {
        let server = Server::start(reply).await;
        let report = post(&own(builder().http2_prior_knowledge(), quick()), server.url("/")).await;
        assert_eq!((report.attempts as usize, report.ambiguous), (arrived, ambiguous));
        assert!(server.ledger().arrived() <= arrived);
    }
}

#[tokio::test]
async fn a_url_that_can_never_work_gets_one_attempt() {
    let error = own(builder(), quick()).get("ftp://127.0.0.1/").send().await.unwrap_err();
    let error = error.steadfast().unwrap();
    assert_eq!((error.kind(), error.attempts(), error.is_ambiguous()), (ErrorKind::Unsendable, 1, false));
}

#[tokio::test]
async fn no_error_or_event_prints_the_url() {
    let secret = |url: String| format!("{}/s3cret?s3cret", url.replace("//", "//s3cret:s3cret@"));
    let closed = ClosedPort::reserve();
    let redirect = |to: String| Reply::status(302).header("location", to);
    let printed = Arc::new(Mutex::new(String::new()));
    let log = printed.clone();
    let layer =
        quick().without_breaker().on_event(move |event| *log.lock().unwrap() += &format!("{event:?}"));
    let layer = layer.retry(|retry| retry.buffer_responses(1024));
    for client in [own(builder(), layer.clone()), foreign(layer)] {
        for reply in [
            Reply::lost(),
            Reply::ok().body("broken").break_body(),
            redirect(secret(closed.url(""))),
            redirect("/s3cret".into()),
            redirect(secret("ftp://127.0.0.1".into())),
        ] {
            let server = Server::start(reply).await;
            let error = client.get(secret(server.url(""))).send().await.unwrap_err();
            let mut text = format!("{error} {error:#} {error:?}");
            let causes = std::iter::successors(error.source(), |cause| (*cause).source());
            causes.for_each(|cause| text += &format!("{cause} {cause:?}"));
            assert!(!text.contains("s3cret"), "{text}");
        }
    }
    let printed = printed.lock().unwrap();
    assert!(printed.contains("Retry") && !printed.contains("s3cret"), "{printed}");
}

#[tokio::test]
async fn the_tower_form_knows_of_a_redirect_too_and_prints_no_url() {
    use tower::{Layer, ServiceExt};
    let (closed, limited) = (ClosedPort::reserve(), Server::start(Reply::status(429)).await);
    let layer = quick().without_breaker().retry(|retry| retry.resend_rate_limited(true));
    let client = steadfast::reqwest::Client::new(builder()).unwrap();
    for location in [closed.url("/s3cret"), limited.url("/s3cret")] {
        let server = Server::start(Reply::status(303).header("location", location)).await;
        let request = || client.post(server.url("/s3cret")).body("pay").build().unwrap();
        for result in [
            layer.layer(client.clone()).oneshot(request()).await,
            layer.layer(builder().build().unwrap()).oneshot(request()).await,
        ] {
            let report = result.map_or_else(
                |error| {
                    assert!(error.find_cause::<reqwest::Error>().unwrap().is_connect());
                    assert!(!format!("{error} {error:?}").contains("s3cret"), "{error:?}");
                    error.report()
                },
                |response| response.report(),
            );
            assert_eq!((report.attempts, report.ambiguous), (1, true));
        }
        assert_eq!(server.ledger().arrived(), 2);
    }
}

/// Sends the request, and then answers with the result of a GET of its own.
struct FollowUp(String);

#[async_trait::async_trait]
impl Middleware for FollowUp {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        next.run(request, extensions).await?;
        Ok(builder().build()?.get(&self.0).send().await?)
    }
}

#[tokio::test]
async fn the_failure_of_a_later_middlewares_own_request_proves_nothing() {
    let (closed, early) = (ClosedPort::reserve(), Server::start(Reply::status(425)).await);
    for url in [closed.url("/pay"), early.url("/pay")] {
        let server = Server::start(Reply::ok()).await;
        let client = ClientBuilder::from_client(own(builder(), quick())).with(FollowUp(url)).build();
        let report = post(&client, server.url("/pay")).await;
        assert_eq!((server.ledger().ran(), report.ambiguous), (1, true));
    }
}

#[tokio::test]
async fn stacked_middleware_neither_multiplies_attempts_nor_nests_errors() {
    let server = Server::start(Reply::lost()).await;
    let client = ClientBuilder::from_client(own(builder(), quick())).with(quick()).build();
    let error = client.get(server.url("/")).send().await.unwrap_err();
    let error = error.steadfast().unwrap();
    assert_eq!((server.ledger().arrived(), error.attempts(), error.kind()), (4, 4, ErrorKind::Transport));
}

#[tokio::test]
async fn a_pending_call_prints_no_url() {
    use tower::{Layer, Service};
    let (mut client, closed) = (steadfast::reqwest::Client::new(builder()).unwrap(), ClosedPort::reserve());
    let request = || builder().build().unwrap().get(closed.url("/s3cret?s3cret")).build().unwrap();
    let mut plain = steadfast::TimeoutLayer::default().layer(builder().build().unwrap());
    let printed = format!("{:?} {:?}", client.call(request()), plain.call(request()));
    assert!(!printed.contains("s3cret"), "{printed}");
}

#[tokio::test]
async fn only_reqwests_own_timeout_is_called_a_timeout() {
    use tower::{Layer, ServiceExt};
    let client = builder().timeout(ms(500)).build().unwrap();
    let strict = client.clone().map_result(|result| result?.error_for_status());
    for (reply, kind) in [(Reply::stall(), ErrorKind::Timeout), (Reply::status(500), ErrorKind::Transport)] {
        let server = Server::start(reply).await;
        let mut request = client.post(server.url("/")).build().unwrap();
        *request.timeout_mut() = (kind != ErrorKind::Timeout).then_some(ms(60_000));
        let error = quick().layer(strict.clone()).oneshot(request).await.unwrap_err();
        assert_eq!((error.kind(), error.is_ambiguous()), (kind, true));
    }
}

#[tokio::test]
async fn a_redirect_loop_is_not_gone_round_again() {
    let server = Server::start(Reply::status(302).header("location", "/")).await;
    let error = own(builder(), quick()).get(server.url("/")).send().await.unwrap_err();
    let error = error.steadfast().unwrap();
    assert_eq!((error.kind(), error.is_ambiguous(), error.attempts()), (ErrorKind::Other, true, 1));
}
