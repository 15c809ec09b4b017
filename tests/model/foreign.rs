//! Parts that are not ours, and that answer one request with the result of another.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use steadfast::{BoxError, CircuitBreakerLayer, Error, ResilienceLayer, RetryLayer, TimeoutLayer};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_http::follow_redirect::FollowRedirectLayer;

use crate::backend::{Habits, RECEIPT};
use crate::body::{Boxed, Payload};
use crate::spy::Client;
use crate::stack::boxed;
use crate::world::World;

type Answer = Result<Response<Boxed>, BoxError>;

/// tower-http's redirect layer, over a spy that counts the follow-ups which come back as proved unsent.
pub fn redirect(world: &World, inner: Client) -> Client {
    let world = world.clone();
    let watched = After(inner, move |is_receipt, answer: Answer| {
        let error = answer.as_ref().err().and_then(|error| error.downcast_ref::<Error>());
        if is_receipt && error.is_some_and(|error| !error.is_ambiguous()) {
            world.count("seen: foreign follow-up refused");
        }
        Box::pin(std::future::ready(answer)) as BoxFuture<'static, Answer>
    });
    Client::new(FollowRedirectLayer::new().layer(watched))
}

/// Forwards the request. If that succeeds it sends a mail through steadfast, and fails if the mail does.
pub fn nested_call(world: &World, habits: &Arc<Habits>, inner: Client) -> Client {
    let (world, habits, mailer) = (world.clone(), habits.clone(), refusing_client(world));
    Client::new(After(inner, move |_, answer: Answer| {
        let succeeded = answer.as_ref().is_ok_and(|response| {
            response.status().as_u16() < 400 && !response.headers().contains_key("grpc-status")
        });
        if !succeeded || !habits.is_sick(&world, 40) {
            return Box::pin(std::future::ready(answer)) as BoxFuture<'static, Answer>;
        }
        let mail = Request::post("http://mail.test/send").body(Payload::default()).unwrap();
        let (world, mail) = (world.clone(), mailer.clone().oneshot(mail));
        let mail: BoxFuture<'static, Answer> = Box::pin(mail);
        Box::pin(async move {
            mail.await.inspect_err(|error| {
                world.note(format_args!("  a nested call fails: {error}"));
                world.count("seen: nested call refused");
            })?;
            answer
        })
    }))
}

/// One of our layers, over a server that can't be reached.
fn refusing_client(world: &World) -> Client {
    let refuse = |_: Request<Payload>| std::future::ready::<Answer>(Err(Error::not_sent("refused").into()));
    let (inner, seed) = (Client::new(service_fn(refuse)), world.below(1 << 30) as u64);
    match world.below(4) {
        0 => boxed(TimeoutLayer::default().layer(inner)),
        1 => boxed(RetryLayer::default().seed(seed).layer(inner)),
        2 => boxed(CircuitBreakerLayer::default().seed(seed).layer(inner)),
        _ => boxed(ResilienceLayer::default().seed(seed).layer(inner)),
    }
}

/// Hands each answer to a closure, with whether the request was for a receipt.
#[derive(Clone)]
struct After<F>(Client, F);

impl<F> Service<Request<Payload>> for After<F>
where
    F: Fn(bool, Answer) -> BoxFuture<'static, Answer> + Clone + Send + Sync + 'static,
{
    type Response = Response<Boxed>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Answer>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Payload>) -> Self::Future {
        let (is_receipt, then) = (request.uri().path() == RECEIPT, self.1.clone());
        let answer = self.0.call(request);
        Box::pin(async move { then(is_receipt, answer.await).await })
    }
}
