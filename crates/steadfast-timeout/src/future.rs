//! The response future.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::{CallContext, Timer, Witness};
use steadfast_core::protocol::{Facts, LimitBody, Locate};
use steadfast_core::{BoxError, Error, EventKind, Phase};

use crate::connections::Sent;
use crate::layer::Shared;
use crate::limits::Limits;

/// What a call keeps from its start.
pub(crate) struct Call<X, T> {
    pub(crate) shared: Arc<Shared>,
    pub(crate) facts: X,
    pub(crate) target: T,
    pub(crate) context: CallContext,
    pub(crate) limits: Limits,
    pub(crate) witness: Option<Witness>,
    /// The error, if it had no time left to be sent.
    pub(crate) sent: Result<Sent, Error>,
}

impl<X: Facts, T: Locate> Call<X, T> {
    #[cold]
    fn fail(&self, mut error: Error) -> Error {
        if let Ok(sent) = &self.sent {
            self.shared.connections.failed(&self.target, sent, &error);
        }
        if let Some(timed_out) = error.claim_timeout(self.context.own()) {
            self.shared.events.emit(None, EventKind::Timeout(timed_out));
        }
        self.context.hand_up(self.facts, error)
    }
}

pin_project! {
    /// The response future of [`Timeout`](crate::Timeout).
    #[must_use = "futures do nothing unless polled"]
    pub struct TimeoutFuture<F, X, T> {
        #[pin]
        inner: Option<F>,
        #[pin]
        timer: Timer,
        call: Call<X, T>,
    }
}

impl<F, X, T> TimeoutFuture<F, X, T> {
    #[inline]
    pub(crate) fn new(inner: Option<F>, call: Call<X, T>) -> Self {
        Self { inner, timer: Timer::default(), call }
    }
}

impl<F, X, T, Res, E> Future for TimeoutFuture<F, X, T>
where
    F: Future<Output = Result<Res, E>>,
    X: LimitBody<Res>,
    T: Locate,
    E: Into<BoxError>,
{
    type Output = Result<X::Limited, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Call { shared, facts, target, context, limits, witness, sent } = &*this.call;
        let sent = sent.as_ref().map_err(|unsent| this.call.fail(unsent.clone()))?;
        let inner = this.inner.as_mut().as_pin_mut().expect("polled after completion");
        let error = match context.poll(inner, &context.due(), cx) {
            Poll::Ready(Ok(mut response)) => {
                shared.connections.answered(target, sent, facts.is_multiplexed(&response));
                if context.answers_another(*facts, target, witness.as_ref(), X::details(&response)) {
                    facts.doubt(&mut response);
                }
                if context.is_outermost() {
                    facts.end_call(&mut response);
                }
                this.inner.set(None);
                this.timer.set(Timer::default());
                return Poll::Ready(Ok(
                    facts.limit_body(response, || limits.for_body(&shared.settings, context, &shared.events))
                ));
            }
            Poll::Ready(Err(error)) => {
                context.read_error(*facts, error.into(), context.link.upload.as_ref(), witness.as_ref())
            }
            Poll::Pending => {
                let Some(deadline) = context.due() else { return Poll::Pending };
                ready!(this.timer.as_mut().poll_until(Some(deadline.at), cx));
                Error::expired(deadline, Phase::Response)
            }
        };
        this.inner.set(None);
        this.timer.set(Timer::default());
        Poll::Ready(Err(this.call.fail(error)))
    }
}

/// Leaves out the inner future, since reqwest's prints its URL.
impl<F, X, T> fmt::Debug for TimeoutFuture<F, X, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimeoutFuture").field("sent", &self.inner.is_some()).finish_non_exhaustive()
    }
}
