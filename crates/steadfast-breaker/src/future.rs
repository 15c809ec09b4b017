//! The response future of the breaker and of failover.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::{Alarm, Changes, Itinerary, Moment, Rare, Span, ambient, aside};
use steadfast_core::protocol::{Classify, Facts, Health, Locate, Protocol, RequestLimit, Verdict};
use steadfast_core::{BoxError, Error, ErrorKind, Outcome, Phase, Ruling};
use tower::Service;

use crate::permit::{Permit, Streaming};

/// A call that was not sent by `call`.
pub(crate) enum Unsent<S, Req> {
    Failed(Error),
    /// It waits for its permit, if it has none, and then for `service`.
    Waiting {
        service: S,
        request: Req,
        patience: Moment,
        changes: Changes,
    },
}

impl<S, Req> Unsent<S, Req> {
    pub(crate) fn waiting(service: S, request: Req, patience: Moment) -> Self {
        Self::Waiting { service, request, patience, changes: Changes::default() }
    }
}

pin_project! {
    /// The response future of [`CircuitBreaker`](crate::CircuitBreaker) and [`Failover`](crate::Failover).
    #[must_use = "futures do nothing unless polled"]
    pub struct BreakerFuture<S, P, Req, T>
    where
        S: Service<Req>,
        P: Protocol<Req>,
        T: Locate,
    {
        #[pin]
        inner: Option<S::Future>,
        unsent: Rare<Box<Unsent<S, Req>>>,
        permit: Option<Permit<T>>,
        protocol: P,
        facts: P::Facts,
        alarm: Alarm,
    }
}

/// Sends a request that has its permit.
#[inline]
pub(crate) fn send<S: Service<Req>, Req, T: Locate>(
    service: &mut S,
    request: Req,
    permit: &mut Permit<T>,
) -> S::Future {
    let routed = Itinerary::routed();
    let future = service.call(request);
    // Endpoints have breakers of their own, and one's failures must not shut out the rest.
    if routed != Itinerary::routed() {
        permit.waive();
    }
    future
}

impl<S: Service<Req>, P: Protocol<Req>, Req, T: Locate> BreakerFuture<S, P, Req, T> {
    #[inline(always)]
    pub(crate) fn sent(inner: S::Future, permit: Permit<T>, protocol: P, facts: P::Facts) -> Self {
        Self {
            inner: Some(inner),
            unsent: Rare::NONE,
            permit: Some(permit),
            protocol,
            facts,
            alarm: Alarm::default(),
        }
    }

    pub(crate) fn unsent(
        unsent: Unsent<S, Req>,
        permit: Option<Permit<T>>,
        protocol: P,
        facts: P::Facts,
    ) -> Self {
        Self {
            inner: None,
            unsent: Some(Box::new(unsent)).into(),
            permit,
            protocol,
            facts,
            alarm: Alarm::default(),
        }
    }
}

/// Waits until the call can be sent, and sends it.
fn poll_send<S: Service<Req, Error: Into<BoxError>>, Req, T: Locate>(
    slot: &mut Option<Box<Unsent<S, Req>>>,
    mut permit: Option<&mut Permit<T>>,
    alarm: &mut Alarm,
    cx: &mut Context<'_>,
) -> Poll<Result<S::Future, Error>> {
    if let (Some(Unsent::Waiting { service, patience, changes, .. }), Some(permit)) =
        (slot.as_deref_mut(), &mut permit)
    {
        if !permit.is_held() {
            changes.follow(&permit.shared().state.changed, cx);
            if let Err(blocked) = permit.acquire() {
                let now = Moment::now();
                let limit = ambient::current().started(now).at.min(*patience);
                if now >= limit || !blocked.probing && blocked.until >= limit {
                    return Poll::Ready(Err(permit.reject(blocked.until)));
                }
                alarm.wake_at(blocked.until.min(limit), cx);
                return Poll::Pending;
            }
        }
        ready!(service.poll_ready(cx)).map_err(|error| Error::unready(error.into()))?;
        if let Some(deadline) = ambient::expired() {
            return Poll::Ready(Err(Error::expired(deadline, Phase::Sending)));
        }
    }
    Poll::Ready(match (*slot.take().expect("polled after completion"), permit) {
        (Unsent::Waiting { mut service, request, .. }, Some(permit)) => {
            Ok(send(&mut service, request, permit))
        }
        (Unsent::Failed(error), _) => Err(error),
        (Unsent::Waiting { .. }, None) => unreachable!("a waiting call always has a permit to fill"),
    })
}

/// What a result means for the server's health, given the clock and a classifier's ruling.
fn ruled(mut verdict: Verdict, ruling: Ruling) -> Verdict {
    // A handler whose time is up fails however it likes, often by passing on its own call's timeout.
    verdict.out_of_time |= verdict.health == Health::Failure && ambient::expired().is_some();
    let Some(outcome) = ruling.outcome else { return verdict };
    verdict.health = match outcome {
        Outcome::Continue if verdict.provisional => return verdict,
        Outcome::Continue => Health::Success,
        Outcome::Retry { .. } => Health::Failure,
        Outcome::Fail(error) | Outcome::Fatal(error) => error.verdict().health,
        Outcome::Backoff { .. } | Outcome::Abort(_) | Outcome::Stop => Health::Neutral,
    };
    verdict.provisional = false;
    verdict
}

impl<S, P, Req, T> Future for BreakerFuture<S, P, Req, T>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Classify<Req, S::Response>,
    T: Locate + Send + Sync + 'static,
{
    type Output = Result<P::Output, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let deadline = ambient::current();
        // A timeout above us knows what the limit would have been, where the request alone does not.
        if let Some(permit) = self.as_mut().project().permit.as_mut().filter(|_| deadline.at != Moment::NEVER)
        {
            permit.hurried = deadline.is_shortened();
        }
        if self.inner.is_none() {
            ready!(self.as_mut().poll_unsent(cx))?;
        }
        let this = self.as_mut().project();
        let facts = *this.facts;
        match this.inner.as_pin_mut().expect("it has just been sent").poll(cx) {
            Poll::Ready(Ok(response))
                if P::is_plain_success(facts, &response)
                    && !this.protocol.has_classifier()
                    && this.permit.as_mut().is_none_or(Permit::finish_quietly) =>
            {
                Poll::Ready(Ok(P::release(P::hold(facts, response))))
            }
            Poll::Ready(result) => Poll::Ready(aside(move || match result {
                Ok(response) => Ok(self.judge(response)),
                Err(error) => Err(self.fail(facts.error(error))),
            })),
            Poll::Pending => {
                let deadline = ready!(ambient::poll_expired(this.alarm, cx));
                Poll::Ready(Err(self.fail(Error::expired(deadline, Phase::Response))))
            }
        }
    }
}

impl<S, P, Req, T> BreakerFuture<S, P, Req, T>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Classify<Req, S::Response>,
    T: Locate + Send + Sync + 'static,
{
    /// Ready once the call has been sent, or has failed unsent.
    #[cold]
    fn poll_unsent(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut this = self.as_mut().project();
        let error = match poll_send(this.unsent, this.permit.as_mut(), this.alarm, cx) {
            Poll::Ready(Ok(future)) => {
                this.inner.set(Some(future));
                return Poll::Ready(Ok(()));
            }
            Poll::Ready(Err(error)) => error,
            Poll::Pending => Error::expired(ready!(ambient::poll_expired(this.alarm, cx)), Phase::Sending),
        };
        Poll::Ready(Err(self.fail(error)))
    }

    /// Counts a response, now or when its stream ends.
    fn judge(self: Pin<&mut Self>, response: S::Response) -> P::Output {
        let this = self.project();
        let mut held = P::hold(*this.facts, response);
        let verdict = ruled(P::verdict(*this.facts, &held), this.protocol.rule(Ok(&held)));
        if let Some(permit) = this.permit.take_if(|permit| verdict.provisional && permit.is_held()) {
            P::watch(&mut held, Box::new(Streaming::new(permit)));
        } else if let Some(permit) = this.permit {
            permit.finish(&verdict);
        }
        P::release(held)
    }

    /// Counts an error, and lets go of the call.
    #[cold]
    fn fail(self: Pin<&mut Self>, error: Error) -> Error {
        let mut this = self.project();
        let ours = error.kind() == ErrorKind::Timeout || error.kind().is_rejection();
        let ruling = if ours { Ruling::default() } else { this.protocol.rule(Err(&error)) };
        if let Some(permit) = this.permit {
            permit.finish(&ruled(error.verdict(), ruling));
        }
        this.inner.set(None);
        **this.unsent = None;
        this.facts.present(error)
    }
}

/// Whether a caller has given the request less time than we would have.
#[inline(always)]
pub(crate) fn is_hurried<P: Protocol<Req>, Req>(protocol: &P, request: &Req, facts: P::Facts) -> bool {
    let by_override = protocol.limit_override(request).map(|span| RequestLimit { span, by_caller: true });
    protocol
        .time_limit(request, facts)
        .or(by_override)
        .is_some_and(|limit| limit.deadline(Span::FOREVER).is_shortened())
}

impl<S: Service<Req>, P: Protocol<Req>, Req, T: Locate> fmt::Debug for BreakerFuture<S, P, Req, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerFuture").field("sent", &self.inner.is_some()).finish_non_exhaustive()
    }
}
