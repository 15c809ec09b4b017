//! A service below ours does its work, then makes a steadfast call of its own and passes on its failure.
//!
//! That failure is definite, but only for the call that it came from.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use steadfast::Plain;
use tower::ServiceBuilder;

use crate::cases::*;
use crate::support::*;

type Mail = BoxFuture<'static, Result<(), Error>>;
type Step = Arc<dyn Fn() -> Mail + Send + Sync>;

fn mail() -> Text {
    request(Method::POST, "http://mail.test/send")
}

fn mail_through(client: Client) -> impl Fn() -> Mail + Clone + Send + Sync + 'static {
    let client = Arc::new(Mutex::new(client));
    move || client.lock().unwrap().send(mail()).map(|answer| answer.map(drop)).boxed()
}

/// Steadfast calls that fail without running, one for each thing that can refuse them.
fn refused_calls() -> Vec<(String, Step)> {
    let mut calls: Vec<(String, Step)> = Vec::new();
    for stack in Stack::ALL {
        calls.push((format!("{stack:?}"), Arc::new(mail_through(stack.around(&mock(Reply::refused()).0)))));
    }

    let (open, stopped) = (resilience(), resilience());
    open.breaker_handle().force_open_all();
    stopped.control().stop();
    for (name, layer) in [("open breaker", open), ("stopped client", stopped)] {
        calls.push((name.into(), Arc::new(mail_through(mock(Reply::ok()).0.under(layer)))));
    }

    let in_task = mail_through(mock(Reply::refused()).0.under(timeout(30)));
    calls.push(("spawned".into(), Arc::new(move || tokio::spawn(in_task()).map(Result::unwrap).boxed())));

    let refuse = |()| std::future::ready(Err::<(), _>(Error::not_sent("refused")));
    let plain = timeout(30).protocol(Plain::unrepeatable()).layer(service_fn(refuse));
    calls.push(("plain".into(), Arc::new(move || plain.clone().oneshot(()).boxed())));
    let closure = move || async move { timeout(30).execute_once(|| refuse(())).await }.boxed();
    calls.push(("closure".into(), Arc::new(closure)));
    calls
}

/// Forwards each request to `backend`, and then makes the nested call.
fn then_mails(backend: Client, mail: Step) -> Client {
    let serve = move |request| {
        let (forwarded, mail) = (backend.0.clone().oneshot(request).boxed(), mail.clone());
        async move {
            let response = forwarded.await?;
            mail().await?;
            Ok::<_, BoxError>(response)
        }
    };
    service_fn(serve).erase()
}

#[tokio::test(start_paused = true)]
async fn a_write_is_ambiguous_when_a_nested_call_is_refused() {
    let mut cases = Cases::default();
    for (stack, write) in stacks_and_writes() {
        for (nested, mail) in refused_calls() {
            let (backend, ledger) = mock(Reply::ok());
            let answer = stack.around(&then_mails(backend, mail)).send(write.to(API)).await;
            cases.ran_and_is_ambiguous((stack, nested), write, ledger.ran(), report(&answer));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_through_the_same_layer_to_the_same_origin_proves_nothing() {
    let mut cases = Cases::default();
    for write in Write::ALL {
        let (layer, (backend, ledger)) = (resilience(), mock(Reply::ok()));
        let nested = Mutex::new(mock(Reply::refused()).0.under(layer.clone()));
        let mail = move || nested.lock().unwrap().send(post()).map(|answer| answer.map(drop)).boxed();
        let answer = then_mails(backend, Arc::new(mail)).under(layer).send(write.to(API)).await;
        cases.ran_and_is_ambiguous((), write, ledger.ran(), report(&answer));
    }
}

/// Services copy the extensions to pass on a trace or a tenant, and so copy whatever we put there.
#[tokio::test]
async fn a_nested_call_that_copies_the_requests_extensions_proves_nothing() {
    let (mut cases, closed) = (Cases::default(), ClosedPort::reserve());
    for (stack, write) in stacks_and_writes() {
        for nested in [Stack::Timeout, Stack::Resilience] {
            let (backend, mailer) = (hyper(Wire::Http1), nested.around(&hyper(Wire::Http1)));
            let (server, url) = (Server::start(Reply::ok()).await, closed.url("/send"));
            let inner = service_fn(move |payment: Text| {
                let mut mail = request(Method::POST, &url);
                *mail.extensions_mut() = payment.extensions().clone();
                let (payment, mail) = (backend.0.clone().oneshot(payment).boxed(), mailer.send(mail));
                async move {
                    payment.await?;
                    Ok::<_, BoxError>(mail.await?)
                }
            });
            let answer = stack.around(&inner.erase()).send(write.to(server.url("/pay"))).await;
            cases.ran_and_is_ambiguous((stack, nested), write, server.ledger().ran(), report(&answer));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_ambiguous_when_it_is_answered_with_a_nested_calls_refusal() {
    let mut cases = Cases::default();
    for (stack, write) in stacks_and_writes() {
        for status in [404, 425] {
            let ((backend, ledger), mailer) =
                (mock(Reply::ok()), mock(Reply::status(status)).0.under(resilience()));
            let inner = service_fn(move |payment: Text| {
                let (payment, mail) = (backend.0.clone().oneshot(payment).boxed(), mailer.send(mail()));
                async move {
                    payment.await?;
                    Ok::<_, BoxError>(mail.await?)
                }
            });
            let answer = stack.around(&inner.erase()).send(write.to(API)).await;
            cases.ran_and_is_ambiguous((stack, status), write, ledger.ran(), report(&answer));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_only_forwards_keeps_the_proof() {
    let mut cases = Cases::default();
    for stack in Stack::RETRYING {
        for below in [Stack::Timeout, Stack::Breaker] {
            let backend = below.around(&mock(Reply::refused()).0);
            let forward = service_fn(move |request| backend.send(request));
            let answer = stack.around(&forward.erase()).send(post()).await;
            cases.was_retried_and_is_definite((stack, below), report(&answer));
        }
    }
}

/// Calls `$service` through `$stack`, with `$protocol` in each layer, and gives the error.
macro_rules! fail_through {
    ($stack:expr, $service:expr, $request:expr $(, $protocol:expr)?) => {{
        let (service, request) = ($service, $request);
        let (timeout, retry) = (|| timeout(30)$(.protocol($protocol))?, quick()$(.protocol($protocol))?);
        let breaker = CircuitBreakerLayer::default()$(.protocol($protocol))?;
        match $stack {
            Stack::FourLayers => {
                let layers = ServiceBuilder::new().layer(timeout()).layer(retry).layer(breaker).layer(timeout());
                layers.service(service).oneshot(request).await.map(drop)
            }
            Stack::Resilience => resilience()$(.protocol($protocol))?.layer(service).oneshot(request).await.map(drop),
            Stack::Retry => retry.layer(service).oneshot(request).await.map(drop),
            Stack::Timeout => timeout().layer(service).oneshot(request).await.map(drop),
            Stack::Breaker => breaker.layer(service).oneshot(request).await.map(drop),
            Stack::Hedge => {
                let hedge = steadfast::HedgeLayer::after(secs(3600))$(.protocol($protocol))?;
                hedge.layer(service).oneshot(request).await.map(drop)
            }
        }
        .unwrap_err()
    }};
}

async fn plain_call(stack: Stack, protocol: fn() -> Plain, step: Step) -> Error {
    fail_through!(stack, service_fn(move |_: u32| step()), 7, protocol())
}

#[tokio::test(start_paused = true)]
async fn a_plain_request_is_ambiguous_when_a_nested_call_is_refused() {
    let mut cases = Cases::default();
    let protocols: [(_, fn() -> Plain); 2] =
        [(Write::Post, Plain::unrepeatable), (Write::Put, Plain::repeatable)];
    for stack in Stack::ALL {
        for (like, protocol) in protocols {
            for (nested, mail) in refused_calls() {
                let runs = Arc::new(AtomicUsize::new(0));
                let counted = runs.clone();
                let run_then_mail = move || {
                    let (runs, mail) = (counted.clone(), mail.clone());
                    async move {
                        runs.fetch_add(1, Relaxed);
                        tokio::task::yield_now().await;
                        mail().await
                    }
                    .boxed()
                };
                let error = plain_call(stack, protocol, Arc::new(run_then_mail)).await;
                cases.ran_and_is_ambiguous((stack, nested), like, runs.load(Relaxed), error.report());
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_services_own_word_that_nothing_was_sent_is_still_proof() {
    let mut cases = Cases::default();
    for stack in Stack::RETRYING {
        let refuse = || async { Err(Error::not_sent("refused")) }.boxed();
        let error = plain_call(stack, Plain::unrepeatable, Arc::new(refuse)).await;
        cases.was_retried_and_is_definite(stack, error.report());
    }
}

type ReqwestStep = BoxFuture<'static, Result<reqwest::Response, Error>>;

async fn reqwest_call(
    stack: Stack,
    request: reqwest::Request,
    serve: Arc<dyn Fn(reqwest::Request) -> ReqwestStep + Send + Sync>,
) -> Error {
    fail_through!(stack, service_fn(move |request| serve(request)), request)
}

fn reqwest_client() -> steadfast::reqwest::Client {
    steadfast::reqwest::Client::new(reqwest_builder()).unwrap()
}

#[tokio::test]
async fn a_reqwest_request_is_ambiguous_when_a_nested_call_is_refused() {
    let (mut cases, closed, client) = (Cases::default(), ClosedPort::reserve(), reqwest_client());
    let nested_calls = || {
        let mail = |client: &reqwest::Client, url: &str| client.post(url).body("sent").build().unwrap();
        let (bare, url) = (client.clone(), closed.url("/send"));
        let alone = move || bare.clone().oneshot(mail(&bare, &url)).map(|result| result.map(drop)).boxed();
        let (inner, url) = (client.clone(), closed.url("/send"));
        let layered = move || {
            let call = resilience().layer(inner.clone()).oneshot(mail(&inner, &url));
            call.map(|result| result.map(drop)).boxed()
        };
        let mut calls = refused_calls();
        calls.push(("reqwest alone".into(), Arc::new(alone)));
        calls.push(("reqwest under layers".into(), Arc::new(layered)));
        calls
    };
    for stack in Stack::ALL {
        for (like, method) in [(Write::Post, Method::POST), (Write::Put, Method::PUT)] {
            for (nested, mail) in nested_calls() {
                let (server, backend) = (Server::start(Reply::ok()).await, client.clone());
                let serve = move |request| {
                    let (forwarded, mail) = (backend.clone().oneshot(request).boxed(), mail.clone());
                    async move {
                        let response = forwarded.await?;
                        mail().await?;
                        Ok(response)
                    }
                    .boxed()
                };
                let payment =
                    client.request(method.clone(), server.url("/pay")).body("10 EUR").build().unwrap();
                let error = reqwest_call(stack, payment, Arc::new(serve)).await;
                cases.ran_and_is_ambiguous((stack, nested), like, server.ledger().ran(), error.report());
            }
        }
    }
}

#[tokio::test]
async fn a_service_that_only_forwards_a_reqwest_request_keeps_the_proof() {
    let (mut cases, closed, client) = (Cases::default(), ClosedPort::reserve(), reqwest_client());
    for stack in Stack::RETRYING {
        let (payment, backend) =
            (client.post(closed.url("/pay")).body("10 EUR").build().unwrap(), client.clone());
        let forward = move |request| backend.clone().oneshot(request).boxed();
        cases.was_retried_and_is_definite(
            stack,
            reqwest_call(stack, payment, Arc::new(forward)).await.report(),
        );
    }
}

#[tokio::test(start_paused = true)]
async fn two_calls_that_a_plain_service_starts_at_once_are_not_taken_for_its_own() {
    let plain = steadfast::Plain::unrepeatable;
    let client = |answer: fn() -> Result<(), Error>| {
        TimeoutLayer::default().protocol(plain()).layer(service_fn(move |()| std::future::ready(answer())))
    };
    let (charge, ship) = (client(|| Ok(())), client(|| Err(Error::not_sent("refused"))));
    let order = service_fn(move |()| {
        let (charged, shipped) = (charge.clone().call(()), ship.clone().call(()));
        async { charged.await.and(shipped.await) }
    });
    let error = ResilienceLayer::default().protocol(plain()).layer(order).oneshot(()).await.unwrap_err();
    assert_eq!((error.attempts(), error.is_ambiguous()), (1, true));
}

#[tokio::test(start_paused = true)]
async fn the_failed_response_of_any_other_call_is_ambiguous_whatever_the_write_went_through() {
    let mut cases = Cases::default();
    for (stack, mailer) in Stack::ALL.into_iter().flat_map(|stack| Stack::ALL.map(|mailer| (stack, mailer))) {
        for (status, is_wrapped) in [(404, false), (404, true), (425, false), (425, true)] {
            let (backend, ledger) = mock(Reply::ok());
            let backend = if is_wrapped { backend.under(timeout(30)) } else { backend };
            let mail_client = mailer.around(&mock(Reply::status(status)).0);
            let serve = move |request| {
                let (paid, mail_client) = (backend.0.clone().oneshot(request).boxed(), mail_client.clone());
                async move {
                    paid.await?;
                    let mailed = mail_client.send(mail());
                    Ok::<_, BoxError>(mailed.await?)
                }
            };
            let answer = stack.around(&service_fn(serve).erase()).send(post()).await;
            let found = (ledger.ran(), report(&answer).ambiguous);
            cases.check((stack, mailer, status, is_wrapped), found == (1, true), found);
        }
    }
}
