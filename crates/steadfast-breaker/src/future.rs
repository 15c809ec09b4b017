//! The response future of the breaker and of failover.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use steadfast_core::kit::{Alarm, Changes, Itinerary, Moment, Span, ambient};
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
        unsent: Option<Box<Unsent<S, Req>>>,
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
    let (future, routed) = Itinerary::is_routed(|| service.call(request));
    // Endpoints have breakers of their own, and one's failures must not shut out the rest.
    if routed {
        permit.waive();
    }
    future
}

impl<S: Service<Req>, P: Protocol<Req>, Req, T: Locate> BreakerFuture<S, P, Req, T> {
    #[inline]
    pub(crate) fn sent(inner: S::Future, permit: Permit<T>, protocol: P, facts: P::Facts) -> Self {
        Self {
            inner: Some(inner),
            unsent: None,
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
        Self { inner: None, unsent: Some(Box::new(unsent)), permit, protocol, facts, alarm: Alarm::default() }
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

/// What a classifier's ruling means for the server's health.
fn ruled(mut verdict: Verdict, ruling: Ruling) -> Verdict {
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
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let facts = *this.facts;
        let deadline = ambient::current();
        // A timeout above us knows what the limit would have been, where the request alone does not.
        if let Some(permit) = this.permit.as_mut().filter(|_| deadline.at != Moment::NEVER) {
            permit.hurried = deadline.shortened;
        }
        let result = loop {
            let phase = match this.inner.as_mut().as_pin_mut() {
                Some(inner) => match inner.poll(cx) {
                    Poll::Ready(result) => break result.map_err(|error| facts.error(error)),
                    Poll::Pending => Phase::Response,
                },
                None => match poll_send(this.unsent, this.permit.as_mut(), this.alarm, cx) {
                    Poll::Ready(Ok(future)) => {
                        this.inner.set(Some(future));
                        continue;
                    }
                    Poll::Ready(Err(error)) => break Err(facts.present(error)),
                    Poll::Pending => Phase::Sending,
                },
            };
            break Err(facts.present(Error::expired(ready!(ambient::poll_expired(this.alarm, cx)), phase)));
        };
        let classify = this.protocol.has_classifier();
        match result {
            Ok(response) => {
                let mut held = P::hold(facts, response);
                let mut verdict = P::verdict(facts, &held);
                if classify {
                    verdict = ruled(verdict, this.protocol.rule(Ok(&held)));
                }
                if let Some(permit) = this.permit.take_if(|permit| verdict.provisional && permit.is_held()) {
                    P::watch(&mut held, Box::new(Streaming::new(permit)));
                } else if let Some(permit) = this.permit {
                    permit.finish(&verdict);
                }
                Poll::Ready(Ok(P::release(held)))
            }
            Err(error) => {
                let mut verdict = error.verdict();
                if classify && error.kind() != ErrorKind::Timeout && !error.kind().is_rejection() {
                    verdict = ruled(verdict, this.protocol.rule(Err(&error)));
                }
                this.permit.iter_mut().for_each(|permit| permit.finish(&verdict));
                this.inner.set(None);
                *this.unsent = None;
                Poll::Ready(Err(error))
            }
        }
    }
}

/// Whether a caller has given the request less time than we would have.
#[inline]
pub(crate) fn is_hurried<P: Protocol<Req>, Req>(protocol: &P, request: &Req, facts: P::Facts) -> bool {
    let by_override = protocol.limit_override(request).map(|span| RequestLimit { span, by_caller: true });
    protocol
        .time_limit(request, facts)
        .or(by_override)
        .is_some_and(|limit| limit.deadline(Span::FOREVER).shortened)
}

impl<S: Service<Req>, P: Protocol<Req>, Req, T: Locate> fmt::Debug for BreakerFuture<S, P, Req, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerFuture").field("sent", &self.inner.is_some()).finish_non_exhaustive()
    }
}
