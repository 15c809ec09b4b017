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
}

impl<X: Facts, T> Call<X, T> {
    fn fail(&self, mut error: Error) -> Error {
        if let Some(timed_out) = error.claim_timeout(self.context.own) {
            self.shared.events.emit(None, EventKind::Timeout(timed_out));
        }
        self.context.hand_up(self.facts, error)
    }
}

pin_project! {
    #[project = StateProjection]
    #[project_replace = StateTaken]
    enum State<F> {
        Waiting { #[pin] future: F, #[pin] timer: Timer, sent: Sent, witness: Option<Witness> },
        Unsent { error: Error },
        Done,
    }
}

pin_project! {
    /// The response future of [`Timeout`](crate::Timeout).
    #[must_use = "futures do nothing unless polled"]
    pub struct TimeoutFuture<F, X, T> {
        #[pin]
        state: State<F>,
        call: Call<X, T>,
    }
}

impl<F, X, T> TimeoutFuture<F, X, T> {
    pub(crate) fn new(sent: Result<(F, Sent, Option<Witness>), Error>, call: Call<X, T>) -> Self {
        let state = match sent {
            Ok((future, sent, witness)) => State::Waiting { future, timer: Timer::default(), sent, witness },
            Err(error) => State::Unsent { error },
        };
        Self { state, call }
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
        let Call { shared, facts, target, context, limits } = &*this.call;
        let StateProjection::Waiting { future, timer, sent, witness } = this.state.as_mut().project() else {
            let StateTaken::Unsent { error } = this.state.project_replace(State::Done) else {
                panic!("polled after completion")
            };
            return Poll::Ready(Err(this.call.fail(error)));
        };
        let error = match context.poll(context.due(), cx, |cx| future.poll(cx)) {
            Poll::Ready(Ok(mut response)) => {
                shared.connections.answered(target, sent, facts.is_multiplexed(&response));
                if context.answers_another(*facts, target, witness.as_ref(), X::details(&response)) {
                    facts.doubt(&mut response);
                }
                this.state.set(State::Done);
                return Poll::Ready(Ok(
                    facts.limit_body(response, || limits.for_body(context, &shared.events))
                ));
            }
            Poll::Ready(Err(error)) => {
                CallContext::read_error(*facts, error.into(), &context.link, witness.as_ref())
            }
            Poll::Pending => {
                let Some(deadline) = context.due() else { return Poll::Pending };
                ready!(timer.poll_until(Some(deadline.at), cx));
                Error::expired(deadline, Phase::Response)
            }
        };
        shared.connections.failed(target, sent, &error);
        this.state.set(State::Done);
        Poll::Ready(Err(this.call.fail(error)))
    }
}

/// Leaves out the inner future, since reqwest's prints its URL.
impl<F, X, T> fmt::Debug for TimeoutFuture<F, X, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sent = matches!(self.state, State::Waiting { .. });
        f.debug_struct("TimeoutFuture").field("sent", &sent).finish_non_exhaustive()
    }
}
