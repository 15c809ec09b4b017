//! The response future of the breaker and of failover.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::{BoxedTimer, CallContext, Instant, Witness, earliest};
use steadfast_core::protocol::{Classify, Protocol};
use steadfast_core::{BoxError, Error, Phase};
use tower::Service;

use crate::failover::Selection;
use crate::permit::{Permit, Waiting};

/// What a call keeps from its start.
pub(crate) struct Call<P: Protocol<Req>, Req> {
    /// `None` once the call has ended.
    pub(crate) permit: Option<Box<Permit<P::Target>>>,
    pub(crate) protocol: P,
    pub(crate) facts: P::Facts,
    pub(crate) context: CallContext,
    pub(crate) witness: Option<Witness>,
    /// Under a failover service: the endpoint that it picked, and the others.
    pub(crate) selection: Option<Box<Selection>>,
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    #[inline]
    pub(crate) fn new(
        permit: Box<Permit<P::Target>>,
        protocol: &P,
        facts: P::Facts,
        context: CallContext,
    ) -> Self {
        Self {
            permit: Some(permit),
            protocol: protocol.clone(),
            facts,
            context,
            witness: None,
            selection: None,
        }
    }

    #[inline]
    fn send<S: Service<Req>>(&mut self, service: &mut S, mut request: Req) -> S::Future {
        let Self { permit, protocol, facts, context, witness, .. } = self;
        *witness = context.mark(protocol, *facts, &mut request);
        let _entered = permit.as_ref().map(|permit| permit.enter());
        context.call(service, request, *facts, &None, witness)
    }
}

/// A call that `call` did not send.
enum Unsent<S, Req> {
    Failed(Error),
    /// It waits for the breaker, if that has not let it through yet, and then for `service`.
    Waiting {
        service: S,
        request: Req,
        breaker: Option<Waiting>,
    },
}

pin_project! {
    /// The response future of [`CircuitBreaker`](crate::CircuitBreaker) and [`Failover`](crate::Failover).
    #[must_use = "futures do nothing unless polled"]
    pub struct BreakerFuture<S, P, Req>
    where
        S: Service<Req>,
        P: Protocol<Req>,
    {
        #[pin]
        inner: Option<S::Future>,
        timer: BoxedTimer,
        unsent: Option<Box<Unsent<S, Req>>>,
        call: Call<P, Req>,
    }
}

impl<S: Service<Req>, P: Protocol<Req>, Req> BreakerFuture<S, P, Req> {
    /// Sends a call that has its permit on `service`, which must be ready.
    #[inline]
    pub(crate) fn send(service: &mut S, request: Req, mut call: Call<P, Req>) -> Self {
        Self { inner: Some(call.send(service, request)), timer: BoxedTimer::default(), unsent: None, call }
    }

    pub(crate) fn wait(service: S, request: Req, breaker: Option<Waiting>, call: Call<P, Req>) -> Self {
        Self::unsent(Unsent::Waiting { service, request, breaker }, call)
    }

    pub(crate) fn fail(error: Error, call: Call<P, Req>) -> Self {
        Self::unsent(Unsent::Failed(error), call)
    }

    #[cold]
    fn unsent(unsent: Unsent<S, Req>, call: Call<P, Req>) -> Self {
        Self { inner: None, timer: BoxedTimer::default(), unsent: Some(Box::new(unsent)), call }
    }
}

impl<S, P, Req> BreakerFuture<S, P, Req>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Classify<Req, S::Response>,
{
    /// Ready once the call has been sent, or has failed unsent.
    #[cold]
    fn poll_sent(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut this = self.project();
        while let Some(Unsent::Waiting { service, breaker, .. }) = this.unsent.as_deref_mut() {
            let (now, due) = (Instant::now(), this.call.context.due());
            if let Some(deadline) = this.call.context.expired(now) {
                return Poll::Ready(Err(Error::expired(deadline, Phase::Sending)));
            }
            let permit = this.call.permit.as_mut().expect("polled after completion");
            let again = breaker
                .as_mut()
                .map_or(Ok(None), |waiting| waiting.acquire(permit, now, &this.call.context, Some(cx)))?;
            if again.is_none() {
                (*breaker, permit.sent) = (None, now);
                if service.poll_ready(cx).map_err(|error| Error::unready(error.into()))?.is_ready() {
                    break;
                }
            }
            ready!(this.timer.poll_until(earliest(again, due.map(|deadline| deadline.at)), cx));
        }
        match this.unsent.take().map(|unsent| *unsent) {
            Some(Unsent::Failed(error)) => return Poll::Ready(Err(error)),
            Some(Unsent::Waiting { mut service, request, .. }) => {
                this.inner.set(Some(this.call.send(&mut service, request)));
            }
            None => {}
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn poll_result(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<P::Held, Error>> {
        if self.unsent.is_some() {
            let sent = ready!(self.as_mut().poll_sent(cx));
            *self.as_mut().project().unsent = None;
            sent?;
        }
        let this = self.project();
        let Call { permit, facts, context, witness, .. } = &*this.call;
        let (permit, inner) = permit.as_ref().zip(this.inner.as_pin_mut()).expect("polled after completion");
        let _entered = permit.enter();
        Poll::Ready(match context.poll(inner, &context.due(), cx) {
            Poll::Ready(Ok(response)) => {
                let mut held = P::hold(*facts, response);
                context.read_response::<P, Req, S::Response>(
                    *facts,
                    permit.target(),
                    witness.as_ref(),
                    &mut held,
                );
                Ok(held)
            }
            Poll::Ready(Err(error)) => {
                Err(context.read_error(*facts, error.into(), context.link.upload.as_ref(), witness.as_ref()))
            }
            Poll::Pending => {
                let Some(deadline) = context.due() else { return Poll::Pending };
                ready!(this.timer.poll_until(Some(deadline.at), cx));
                Err(Error::expired(deadline, Phase::Response))
            }
        })
    }
}

impl<S, P, Req> Future for BreakerFuture<S, P, Req>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Classify<Req, S::Response>,
{
    type Output = Result<P::Output, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut result = ready!(self.as_mut().poll_result(cx));
        let mut this = self.project();
        this.inner.set(None);
        let Call { permit, protocol, facts, context, selection, .. } = this.call;
        let permit = permit.take().expect("polled after completion");
        match selection.take() {
            None => permit.judge((protocol, *facts), &mut result, context),
            Some(selection) => selection.judge(permit, (protocol, *facts), &mut result, context),
        }
        Poll::Ready(result.map(P::release).map_err(|error| context.hand_up(*facts, error)))
    }
}

impl<S: Service<Req>, P: Protocol<Req>, Req> fmt::Debug for BreakerFuture<S, P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerFuture").field("sent", &self.inner.is_some()).finish_non_exhaustive()
    }
}
