//! The service.

use std::sync::Arc;
use std::task::{Context, Poll};

use steadfast_core::kit::{CallContext, Instant};
use steadfast_core::protocol::{LimitBody, Protocol};
use steadfast_core::{BoxError, Error, Phase};
use steadfast_http::Http;
use tower::Service;

use crate::future::{Call, TimeoutFuture};
use crate::layer::Shared;
use crate::limits::Limits;
use crate::readiness::Readiness;

/// The service that [`TimeoutLayer`](crate::TimeoutLayer) makes.
#[derive(Clone, Debug)]
pub struct Timeout<S, P = Http> {
    inner: S,
    protocol: P,
    shared: Arc<Shared>,
    readiness: Readiness,
}

impl<S, P> Timeout<S, P> {
    pub(crate) fn new(inner: S, protocol: P, shared: Arc<Shared>) -> Self {
        Self { inner, protocol, shared, readiness: Readiness::default() }
    }

    /// The service inside.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The service inside.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The service inside.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, P, Req> Service<Req> for Timeout<S, P>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Protocol<Req, Facts: LimitBody<S::Response>>,
{
    type Response = <P::Facts as LimitBody<S::Response>>::Limited;
    type Error = Error;
    type Future = TimeoutFuture<S::Future, P::Facts, P::Target>;

    /// When the limit passes this reports ready, and the call fails: in tower, an error here would
    /// end the service for good.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let inner = self.inner.poll_ready(cx).map_err(|error| Error::unready(error.into()));
        self.readiness.poll(inner, |waiting_since| self.shared.settings.deadline(waiting_since), cx)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let (protocol, shared, now) = (&self.protocol, self.shared.clone(), Instant::now());
        let (facts, target) = (protocol.facts(&request), protocol.target(&request));
        let mut context = CallContext::start(protocol, facts, &mut request);

        // The limit on an attempt starts when it is sent, if a limit on the call has covered its wait.
        let is_attempt = context.link.attempt.is_some() && context.due().is_some();
        let waiting_since = self.readiness.take(now);
        let started = waiting_since.ok().filter(|_| !is_attempt).unwrap_or(now);
        let limits =
            Limits::start(&shared.settings, (protocol, facts, &request), &mut context, (started, now));
        if let Err(deadline) = waiting_since {
            context.expire(deadline);
        }

        let sent = match (waiting_since, context.expired(now)) {
            (Ok(_), None) => {
                Ok(shared.connections.send(&target, now, || protocol.capture_connection(&mut request)))
            }
            // It did not wait, so it had no time to begin with.
            (Ok(waiting_since), Some(deadline)) if waiting_since == now => Err(Error::too_late(deadline)),
            (Err(deadline), _) | (_, Some(deadline)) => Err(Error::expired(deadline, Phase::Sending)),
        };
        let mut witness = None;
        let inner = sent.is_ok().then(|| {
            witness = context.mark(protocol, facts, &mut request);
            context.call(&mut self.inner, request, facts, &None, &mut witness)
        });
        TimeoutFuture::new(inner, Call { shared, facts, target, context, limits, witness, sent })
    }
}
