//! The response future. A first attempt that succeeds ends here; anything else takes a [`Course`].

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::{Alarm, Deadline, Rare, ambient, aside};
use steadfast_core::protocol::{Classify, Delivery, Facts, Resend, Saved};
use steadfast_core::{BoxError, Error, EventKind, Phase};
use tower::Service;

use crate::call::Call;
use crate::course::Course;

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
        first: Option<S::Future>,
        course: Rare<Box<Course<S, P, Req>>>,
        // After the attempts, so that a dropped call counts as in flight until they are gone.
        call: Call<S, P, Req>,
        // The request's own limit on the whole call.
        deadline: Rare<Box<Deadline>>,
        alarm: Alarm,
    }
}

impl<S, P, Req> RetryFuture<S, P, Req>
where
    S: Service<Req>,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    #[inline(always)]
    pub(crate) fn new(
        first: Option<S::Future>,
        call: Call<S, P, Req>,
        course: Option<Box<Course<S, P, Req>>>,
        deadline: Option<Box<Deadline>>,
    ) -> Self {
        Self { first, call, course: course.into(), deadline: deadline.into(), alarm: Alarm::default() }
    }
}

impl<S, P, Req> Future for RetryFuture<S, P, Req>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    type Output = Result<P::Output, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        let (call, unusual) = (this.call, this.course.is_some() || this.deadline.is_some());
        let Some(first) = this.first.as_pin_mut().filter(|_| !unusual) else {
            return aside(|| self.poll_course(None, cx));
        };
        call.hint_attempt_limit();
        let facts = call.facts;
        match first.poll(cx) {
            Poll::Ready(Ok(response))
                if P::is_plain_success(facts, &response)
                    && takes_success_as_is(call)
                    && call.is_unnoticed() =>
            {
                Poll::Ready(Ok(P::release(P::hold(facts, response))))
            }
            Poll::Ready(result) => aside(|| self.land(result, cx)),
            Poll::Pending => {
                let deadline = ready!(ambient::poll_expired(this.alarm, cx));
                aside(move || Poll::Ready(self.end(Err(deadline))))
            }
        }
    }
}

#[inline(always)]
fn takes_success_as_is<S, P, Req>(call: &Call<S, P, Req>) -> bool
where
    S: Service<Req> + Clone,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    !call.protocol.has_classifier() && call.saved.throttle().is_none() && call.settings().buffer_limit == 0
}

impl<S, P, Req> RetryFuture<S, P, Req>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    /// Takes the result of the first attempt.
    fn land(
        mut self: Pin<&mut Self>,
        result: Result<S::Response, S::Error>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>> {
        let call = self.as_mut().project().call;
        let held = match result {
            Ok(response) => P::hold(call.facts, response),
            Err(error) => {
                let error = call.facts.error(error);
                return self.poll_course(Some(Err(error)), cx);
            }
        };
        let verdict = P::verdict(call.facts, &held);
        if verdict.delivery != Delivery::Succeeded || !takes_success_as_is(call) {
            return self.poll_course(Some(Ok(held)), cx);
        }
        call.earn();
        call.emit_attempt(1, &verdict, None);
        call.standing.leave();
        Poll::Ready(Ok(P::release(held)))
    }

    /// `landed`: the result of the first attempt, if it has only just come.
    #[inline(never)]
    fn poll_course(
        mut self: Pin<&mut Self>,
        landed: Option<Result<P::Held, Error>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>> {
        let mut this = self.as_mut().project();
        let step = |cx: &mut Context<'_>| match landed {
            Some(result) => {
                this.first.set(None);
                Course::after_first(result, this.call, this.course, this.first, cx)
            }
            None => this
                .course
                .get_or_insert_with(|| Box::new(Course::under_way()))
                .poll(this.call, this.first, cx),
        };
        let ended = match this.deadline.as_deref_mut() {
            None => match step(cx) {
                Poll::Ready(result) => Ok(result),
                Poll::Pending => Err(ready!(ambient::poll_expired(this.alarm, cx))),
            },
            Some(own) => {
                let announced = own.at;
                ready!(ambient::within(own, announced, this.alarm, cx, step))
            }
        };
        Poll::Ready(self.end(ended))
    }

    /// Ends the call with its result, or because a deadline has passed.
    #[inline(never)]
    fn end(
        self: Pin<&mut Self>,
        ended: Result<Result<P::Output, Error>, Deadline>,
    ) -> Result<P::Output, Error> {
        let mut this = self.project();
        let mut result = ended.unwrap_or_else(|deadline| {
            let course = this.course.get_or_insert_with(|| Box::new(Course::under_way()));
            let phase = if course.is_in_flight() { Phase::Response } else { Phase::Sending };
            course.cut_short(Error::expired(deadline, phase), this.call)
        });
        if let (Err(error), Some(own)) = (&mut result, &**this.deadline)
            && let Some(timed_out) = error.claim_timeout(own)
        {
            this.call.emit(EventKind::Timeout(timed_out));
        }
        if this.course.take().is_some() {
            this.first.set(None);
            this.call.release_service();
        }
        this.call.standing.leave();
        result
    }
}

impl<S, P, Req> fmt::Debug for RetryFuture<S, P, Req>
where
    S: Service<Req>,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryFuture").finish_non_exhaustive()
    }
}
