//! The service.

use std::sync::Arc;
use std::task::{Context, Poll};

use steadfast_core::kit::{CallContext, Instant};
use steadfast_core::protocol::{Classify, Resend};
use steadfast_core::{BoxError, Error};
use steadfast_http::Http;
use tower::Service;

use crate::call::Start;
use crate::future::{Attempts, RetryFuture};
use crate::shared::Retries;

/// The service that [`RetryLayer`](crate::RetryLayer) and [`HedgeLayer`](crate::HedgeLayer) make.
#[derive(Clone, Debug)]
pub struct Retry<S, P = Http> {
    pub(crate) inner: S,
    pub(crate) shared: Arc<Retries>,
    pub(crate) protocol: P,
    pub(crate) id: u32,
    /// The inner service made the next call wait.
    pub(crate) has_queued: bool,
}

impl<S, P> Retry<S, P> {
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

impl<S, P, Req> Service<Req> for Retry<S, P>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, S::Response>,
{
    type Response = P::Output;
    type Error = Error;
    type Future = RetryFuture<S, P, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let poll = self.inner.poll_ready(cx);
        self.has_queued |= poll.is_pending();
        poll.map_err(|error| Error::unready(error.into()))
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let (protocol, now) = (self.protocol.clone(), Instant::now());
        let facts = protocol.facts(&request);
        let mut context = CallContext::start(&protocol, facts, &mut request);
        if let Some(deadline) =
            protocol.time_limit(&request, facts).and_then(|limit| limit.deadline(now, None))
        {
            context.limit(deadline, true);
        }
        context.link.has_queued |= std::mem::take(&mut self.has_queued);
        let start =
            Start { shared: self.shared.clone(), settings: None, service_id: self.id, protocol, facts, now };
        RetryFuture::new(Attempts::start(&mut self.inner, request, start, context, ()))
    }
}
