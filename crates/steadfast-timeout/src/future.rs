//! The response future.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::Alarm;
use steadfast_core::kit::ambient::Frame;
use steadfast_core::protocol::LimitBody;
use steadfast_core::{BoxError, Error, Phase};

use crate::clock::Clock;

pin_project! {
    /// The response future of [`Timeout`](crate::Timeout).
    #[must_use = "futures do nothing unless polled"]
    pub struct TimeoutFuture<F, X> {
        // `None` if the request was not sent.
        #[pin]
        pub(crate) inner: Option<F>,
        pub(crate) clock: Clock,
        pub(crate) alarm: Alarm,
        pub(crate) facts: X,
    }
}

impl<F, X, Res, E> Future for TimeoutFuture<F, X>
where
    F: Future<Output = Result<Res, E>>,
    X: LimitBody<Res>,
    E: Into<BoxError>,
{
    type Output = Result<X::Limited, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (clock, facts) = (this.clock, *this.facts);
        let Some(inner) = this.inner.as_mut().as_pin_mut() else {
            let error = clock.extras().unsent.take().expect("polled after completion");
            return Poll::Ready(Err(clock.fail(error)));
        };
        clock.relax();
        let frame = Frame::enter(clock.limits.own, clock.announced(), cx);
        let error = match inner.poll(cx) {
            Poll::Ready(Ok(response)) => {
                drop(frame);
                return Poll::Ready(Ok(facts.limit_body(response, || clock.body_limits())));
            }
            Poll::Ready(Err(error)) => {
                drop(frame);
                facts.error(error)
            }
            Poll::Pending => {
                let deadline = ready!(frame.poll_expired(&mut clock.limits.own, this.alarm, cx));
                this.inner.set(None);
                facts.present(Error::expired(deadline, Phase::Response))
            }
        };
        Poll::Ready(Err(clock.fail(error)))
    }
}

/// Leaves out the inner future, since reqwest's prints its URL.
impl<F, X> fmt::Debug for TimeoutFuture<F, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimeoutFuture").field("sent", &self.inner.is_some()).finish_non_exhaustive()
    }
}
