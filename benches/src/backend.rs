//! The in-memory service at the bottom of every stack.

use std::hint::black_box;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tower::Service;

use crate::exchange::Exchange;
use crate::wake::wake_self;

/// How a [`Backend`] answers.
#[derive(Clone, Copy, Debug)]
pub enum Behaviour {
    /// Succeeds on the first poll.
    Ready,
    /// Succeeds on the second poll. Only the drivers in [`load`](crate::load) hear its wake.
    PendingOnce,
    /// Counts the attempt and fails on the first poll.
    Fail(&'static AtomicUsize),
    /// Counts the attempt and never answers.
    Hang(&'static AtomicUsize),
}

/// A service that drops its request and answers in the types of `X`.
///
/// It is `Copy` and writes to no shared memory while healthy, so all contention comes from the layers.
#[derive(Clone, Copy, Debug)]
pub struct Backend<X> {
    behaviour: &'static Behaviour,
    exchange: PhantomData<fn() -> X>,
}

impl<X> Backend<X> {
    /// A backend that answers every call in the same way.
    pub fn new(behaviour: &'static Behaviour) -> Self {
        Self { behaviour, exchange: PhantomData }
    }
}

// Any request will do, since a layer may wrap the body on the way down.
impl<X: Exchange, Request> Service<Request> for Backend<X> {
    type Response = X::Response;
    type Error = X::Error;
    type Future = Answer<X>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), X::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Answer<X> {
        black_box(&request);
        if let Behaviour::Fail(attempts) | Behaviour::Hang(attempts) = self.behaviour {
            attempts.fetch_add(1, Relaxed);
        }
        Answer(*self)
    }
}

/// The future of a [`Backend`].
#[derive(Debug)]
pub struct Answer<X>(Backend<X>);

impl<X: Exchange> Future for Answer<X> {
    type Output = Result<X::Response, X::Error>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        match *self.0.behaviour {
            Behaviour::Ready => Poll::Ready(Ok(X::success())),
            Behaviour::PendingOnce => {
                self.0.behaviour = &Behaviour::Ready;
                wake_self();
                Poll::Pending
            }
            Behaviour::Fail(_) => Poll::Ready(X::failure()),
            Behaviour::Hang(_) => Poll::Pending,
        }
    }
}
