//! A layer below ours may send several requests and hand back only the last one's result.

use std::future::{Ready, ready};

use tower::buffer::BufferLayer;
use tower::limit::ConcurrencyLimitLayer;
use tower_http::follow_redirect::FollowRedirectLayer;

use crate::cases::*;
use crate::support::*;

/// Whether a foreign layer's later requests carry the first one's extensions.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Extensions {
    Kept,
    Dropped,
}

use Extensions::{Dropped, Kept};

fn tower_http_redirects(extensions: Extensions) -> FollowRedirectLayer {
    FollowRedirectLayer::new().preserve_extensions(extensions == Kept)
}

/// A plain reqwest client, which follows redirects, behind a service that takes `http::Request`.
fn reqwest_adapter(extensions: Extensions) -> Client {
    let client = reqwest_builder().build().unwrap();
    let send = move |mut request: Text| {
        if extensions == Dropped {
            request.extensions_mut().clear();
        }
        let body = |body: Full<Bytes>| body.into_inner().unwrap_or_default();
        client.execute(request.map(body).try_into().unwrap()).map(|result| result.map(Response::from))
    };
    service_fn(send).erase()
}

/// A `tower::retry` policy that sends a request once more after a 503, to `fallback` if there is one.
#[derive(Clone)]
struct OnceMore {
    extensions: Extensions,
    fallback: Option<String>,
    spent: bool,
}

fn tower_retries(extensions: Extensions, fallback: Option<String>) -> tower::retry::RetryLayer<OnceMore> {
    tower::retry::RetryLayer::new(OnceMore { extensions, fallback, spent: false })
}

impl tower::retry::Policy<Text, Response<AnyBody>, BoxError> for OnceMore {
    type Future = Ready<()>;

    fn retry(
        &mut self,
        request: &mut Text,
        result: &mut Result<Response<AnyBody>, BoxError>,
    ) -> Option<Ready<()>> {
        if self.spent || !result.as_ref().is_ok_and(|response| response.status() == 503) {
            return None;
        }
        self.spent = true;
        if let Some(fallback) = &self.fallback {
            *request.uri_mut() = fallback.parse().unwrap();
        }
        Some(ready(()))
    }

    fn clone_request(&mut self, request: &Text) -> Option<Text> {
        let mut copy = Request::new(request.body().clone());
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        if self.extensions == Kept {
            *copy.extensions_mut() = request.extensions().clone();
        }
        Some(copy)
    }
}

/// Sends each write through each stack over `inner`, to a server that runs it and plays `script`.
async fn check_all(cases: &mut Cases, case: impl std::fmt::Debug, inner: &Client, script: impl Into<Script>) {
    let script = script.into();
    for (stack, write) in stacks_and_writes() {
        let server = Server::start(script.clone()).await;
        let answer = stack.around(inner).send(write.to(server.url("/pay"))).await;
        cases.ran_and_is_ambiguous((&case, stack), write, payments(server.ledger()), report(&answer));
    }
}

fn receipt_gets(reply: Reply) -> Script {
    Script::from_head(move |request| match request.uri.path() {
        "/pay" => redirect(303, "/receipt"),
        _ => reply.clone(),
    })
}

#[tokio::test]
async fn a_write_that_an_adapted_reqwest_client_redirects_to_a_closed_port_is_ambiguous() {
    let (mut cases, closed) = (Cases::default(), ClosedPort::reserve());
    for extensions in [Kept, Dropped] {
        let reply = redirect(303, closed.url("/receipt"));
        check_all(&mut cases, extensions, &reqwest_adapter(extensions), reply).await;
    }
}

#[tokio::test]
async fn a_write_that_tower_http_redirects_to_a_closed_port_is_ambiguous() {
    let (mut cases, closed) = (Cases::default(), ClosedPort::reserve());
    for wire in WIRES {
        for extensions in [Kept, Dropped] {
            let inner = hyper(wire).under(tower_http_redirects(extensions));
            check_all(&mut cases, (wire, extensions), &inner, redirect(303, closed.url("/receipt"))).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_buffer_on_either_side_does_not_hide_a_redirect() {
    let (mut cases, closed) = (Cases::default(), ClosedPort::reserve());
    for wire in WIRES {
        let above = hyper(wire).under(tower_http_redirects(Kept)).under(BufferLayer::new(8));
        let below = hyper(wire).under(BufferLayer::new(8)).under(tower_http_redirects(Kept));
        for (side, inner) in [("above", above), ("below", below)] {
            check_all(&mut cases, (wire, side), &inner, redirect(303, closed.url("/receipt"))).await;
        }
    }
}

#[tokio::test]
async fn a_write_whose_follow_up_gets_a_refused_stream_is_ambiguous() {
    let inner = hyper(Wire::Http2).under(tower_http_redirects(Kept));
    let mut cases = Cases::default();
    check_all(&mut cases, "REFUSED_STREAM", &inner, receipt_gets(Reply::refused())).await;
    check_all(&mut cases, "GOAWAY", &inner, receipt_gets(Reply::go_away())).await;
}

#[tokio::test]
async fn a_write_whose_follow_up_is_declined_is_ambiguous() {
    let mut cases = Cases::default();
    let tower_http = hyper(Wire::Http1).under(tower_http_redirects(Kept));
    for (name, inner) in [("tower-http", tower_http), ("reqwest", reqwest_adapter(Kept))] {
        for status in [404, 425] {
            check_all(&mut cases, (name, status), &inner, receipt_gets(Reply::status(status))).await;
        }
    }
}

#[tokio::test]
async fn a_write_that_tower_retries_at_a_closed_port_is_ambiguous() {
    let (mut cases, closed) = (Cases::default(), ClosedPort::reserve());
    for wire in WIRES {
        for extensions in [Kept, Dropped] {
            let inner = hyper(wire).under(tower_retries(extensions, Some(closed.url("/pay"))));
            check_all(&mut cases, (wire, extensions), &inner, Reply::status(503)).await;
        }
    }
}

#[tokio::test]
async fn a_write_whose_tower_retry_is_turned_away_is_ambiguous() {
    let (mut cases, inner) = (Cases::default(), hyper(Wire::Http2).under(tower_retries(Kept, None)));
    for (name, refusal) in [("REFUSED_STREAM", Reply::refused()), ("425", Reply::status(425))] {
        let by_turns = Script::from_head(move |request| match request.index % 2 {
            0 => Reply::status(503),
            _ => refusal.clone(),
        });
        check_all(&mut cases, name, &inner, by_turns).await;
    }
}

#[tokio::test]
async fn a_write_is_ambiguous_when_the_service_below_fails_to_connect_for_a_second_request() {
    let (mut cases, closed) = (Cases::default(), ClosedPort::reserve());
    for wire in WIRES {
        let (hyper, receipt) = (hyper(wire), closed.url("/receipt"));
        let inner = service_fn(move |payment: Text| {
            let payment = hyper.0.clone().oneshot(payment).boxed();
            let receipt = hyper.0.clone().oneshot(request(Method::GET, &receipt)).boxed();
            async move {
                payment.await?;
                receipt.await
            }
        });
        check_all(&mut cases, wire, &inner.erase(), Reply::ok()).await;
    }
}

/// Layers that could have sent a second request, or that move the request to another task.
fn bystanders(wire: Wire) -> [(&'static str, Client); 6] {
    [
        ("nothing", hyper(wire)),
        ("redirects", hyper(wire).under(tower_http_redirects(Kept))),
        ("retries", hyper(wire).under(tower_retries(Kept, None))),
        ("buffer", hyper(wire).under(BufferLayer::new(8))),
        ("buffer over redirects", hyper(wire).under(tower_http_redirects(Kept)).under(BufferLayer::new(8))),
        ("limit", hyper(wire).under(ConcurrencyLimitLayer::new(1))),
    ]
}

async fn check_that_a_refused_connection_is_proof() {
    let (mut cases, closed) = (Cases::default(), ClosedPort::reserve());
    for wire in WIRES {
        for (between, inner) in bystanders(wire) {
            for stack in Stack::ALL {
                let report = report(&stack.around(&inner).send(Write::Post.to(closed.url("/pay"))).await);
                if Stack::RETRYING.contains(&stack) {
                    cases.was_retried_and_is_definite((wire, between, stack), report);
                } else {
                    cases.check((wire, between, stack), !report.ambiguous, report);
                }
            }
        }
    }
}

#[tokio::test]
async fn a_refused_connection_is_still_proof_when_nothing_was_sent_before_it() {
    check_that_a_refused_connection_is_proof().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_refused_connection_is_still_proof_in_a_task_that_can_change_threads() {
    tokio::spawn(check_that_a_refused_connection_is_proof()).await.unwrap();
}

#[tokio::test]
async fn a_refused_stream_is_still_proof_when_nothing_was_sent_before_it() {
    let mut cases = Cases::default();
    for (between, inner) in bystanders(Wire::Http2) {
        for stack in Stack::RETRYING {
            let server = Server::start([Reply::refused(), Reply::refused(), Reply::ok()]).await;
            let answer = stack.around(&inner).send(Write::Post.to(server.url("/pay"))).await;
            let found = (answer.is_ok(), report(&answer).attempts, server.ledger().ran());
            cases.check((between, stack), found == (true, 3, 1), found);
        }
    }
}

#[tokio::test]
async fn a_declined_post_is_still_definite_when_nothing_was_sent_before_it() {
    let mut cases = Cases::default();
    for (between, inner) in bystanders(Wire::Http1) {
        for stack in Stack::ALL {
            let server = Server::start(Reply::status(404)).await;
            let report = report(&stack.around(&inner).send(Write::Post.to(server.url("/pay"))).await);
            cases.check((between, stack), !report.ambiguous && server.ledger().arrived() == 1, report);
        }
    }
}

#[tokio::test]
async fn a_refused_connection_is_still_proof_for_a_reqwest_request_that_is_cloned_on_its_way() {
    let (closed, client) =
        (ClosedPort::reserve(), steadfast::reqwest::Client::new(reqwest_builder()).unwrap());
    let keeps_a_spare = client.clone().map_request(|request: reqwest::Request| request.try_clone().unwrap());
    let request = client.post(closed.url("/pay")).body("10 EUR").build().unwrap();
    let error = resilience().without_breaker().layer(keeps_a_spare).oneshot(request).await.unwrap_err();
    assert_eq!((error.attempts(), error.is_ambiguous()), (4, false));
}
