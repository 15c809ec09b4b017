//! The response future, which drives a call's attempts.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::{CallContext, Timer};
use steadfast_core::protocol::{Classify, Resend};
use steadfast_core::{BoxError, Error};
use tower::Service;

use crate::call::{Call, Start};
use crate::guard::Guard;

/// Instant failures with no delay between them must not keep the thread from other tasks.
const TURNS_PER_POLL: usize = 32;

pin_project! {
    /// One call's attempts, behind the guard `G`.
    #[must_use = "futures do nothing unless polled"]
    pub struct Attempts<S, P, Req, G>
    where
        S: Service<Req>,
        P: Resend<Req>,
        P: Classify<Req, G::Response>,
        G: Guard<P, Req, S::Response>,
    {
        // Room for one attempt's future. Only a hedge has to be boxed.
        #[pin]
        slot: Option<S::Future>,
        #[pin]
        timer: Timer,
        // Boxed, since a future is moved several times before it is first polled.
        call: Box<Call<S, P, Req, G>>,
    }
}

impl<S, P, Req, G> Attempts<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// Begins a call on `service`, which must be ready unless the call's deadline has passed.
    #[inline]
    pub fn start(
        service: &mut S,
        mut request: Req,
        start: Start<P, Req>,
        context: CallContext,
        guard: G,
    ) -> Self {
        let now = start.now;
        let mut call = Call::new(service, &mut request, start, context, guard);
        Self { slot: call.send_first(request, now), timer: Timer::default(), call }
    }
}

impl<S, P, Req, G> Future for Attempts<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    type Output = Result<P::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        for _ in 0..TURNS_PER_POLL {
            // Each step that has to wait for a time brings this forward.
            let mut wake_at = None;
            if let done @ Poll::Ready(_) = this.call.poll_attempts(this.slot.as_mut(), &mut wake_at, cx) {
                return done;
            }
            match this.call.poll_next(this.slot.as_mut(), &mut wake_at, cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error)) => return Poll::Ready(this.call.fail_unsent(error)),
                Poll::Pending => {
                    ready!(this.timer.as_mut().poll_until(wake_at, cx));
                    this.call.expire_attempts(this.slot.as_mut());
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<S, P, Req, G> fmt::Debug for Attempts<S, P, Req, G>
where
    S: Service<Req>,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempts").finish_non_exhaustive()
    }
}

pin_project! {
    /// The response future of [`Retry`](crate::Retry).
    #[must_use = "futures do nothing unless polled"]
    pub struct RetryFuture<S, P, Req>
    where
        S: Service<Req>,
        P: Resend<Req>,
        P: Classify<Req, S::Response>,
    {
        #[pin]
        attempts: Attempts<S, P, Req, ()>,
    }
}

impl<S: Service<Req>, P: Resend<Req> + Classify<Req, S::Response>, Req> RetryFuture<S, P, Req> {
    pub(crate) fn new(attempts: Attempts<S, P, Req, ()>) -> Self {
        Self { attempts }
    }
}

impl<S, P, Req> Future for RetryFuture<S, P, Req>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    type Output = Result<P::Output, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().attempts.poll(cx)
    }
}

impl<S: Service<Req>, P: Resend<Req> + Classify<Req, S::Response>, Req> fmt::Debug
    for RetryFuture<S, P, Req>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryFuture").finish_non_exhaustive()
    }
}
