//! The whole stack as one layer.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use steadfast_breaker::{BreakerHandle, CircuitBreaker, CircuitBreakerLayer};
use steadfast_core::kit::Span;
use steadfast_core::protocol::{LimitBody, Resend};
use steadfast_core::{DEFAULT_TIMEOUT, Error, Event, InvalidSetting, Limit};
use steadfast_http::Http;
use steadfast_retry::{Control, Retry, RetryLayer, RetryPolicy};
use steadfast_timeout::{Timeout, TimeoutLayer};
use tower::{Layer, Service};

const DEFAULT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);

/// The attempt layer's limit on gaps in the body. A body that has begun is not retried, so only the
/// call's layer watches it, unless it is being buffered, when that layer has yet to see it.
pub(crate) fn attempt_idle(buffer_limit: usize, call_idle: Option<Span>) -> Option<Span> {
    if buffer_limit > 0 { call_idle } else { Some(Span::FOREVER) }
}

fn explicit(mut layer: TimeoutLayer<()>, limit: Duration) -> TimeoutLayer<()> {
    layer.configure(|settings| (settings.limit, settings.gentle) = (limit.into(), false));
    layer
}

/// A timeout on the whole call, around retries, around a circuit breaker, around a timeout on each
/// attempt.
///
/// ```
/// use std::time::Duration;
/// use steadfast::{Jitter, ResilienceLayer};
///
/// let layer = ResilienceLayer::default()
///     .timeout(Duration::from_secs(10))
///     .repeatable("POST /search")
///     .retry(|retry| retry.jitter(Jitter::Full));
/// ```
///
/// The default limits, 30 s for the call and 15 s for an attempt, are gentler than ones that you set:
///
/// - Upload progress restarts them, so a long PUT or client stream lives. A client takes a large
///   frame whole, so each 128 KiB in one counts as a second of progress.
/// - The attempt's limit does not cut short a request that can't be repeated.
/// - A `grpc-timeout` or a service config's `timeout` replaces both.
///
/// See [`RetryLayer`] and [`CircuitBreakerLayer`] for their defaults. Around a
/// [`Failover`](crate::Failover), this layer's breaker stands aside for the endpoints' own: see
/// [`endpoint_breakers`](Self::endpoint_breakers).
#[derive(Clone, Debug)]
pub struct ResilienceLayer<P = Http> {
    // The timeouts are given the retry layer's protocol when a service is made.
    pub(crate) call: TimeoutLayer<()>,
    pub(crate) retry: RetryLayer<P>,
    pub(crate) breaker: CircuitBreakerLayer<P>,
    pub(crate) attempt: TimeoutLayer<()>,
    #[cfg(feature = "serde")]
    pub(crate) config: Option<crate::config::Attached>,
}

impl Default for ResilienceLayer {
    fn default() -> Self {
        let gentle = |limit, name, idle| {
            let mut layer = TimeoutLayer::new(limit).protocol(());
            layer.configure(|settings| (settings.name, settings.gentle, settings.idle) = (name, true, idle));
            layer
        };
        Self {
            call: gentle(DEFAULT_TIMEOUT, Limit::Call, None),
            retry: RetryLayer::default(),
            breaker: CircuitBreakerLayer::default(),
            attempt: gentle(DEFAULT_ATTEMPT_TIMEOUT, Limit::Attempt, attempt_idle(0, None)),
            #[cfg(feature = "serde")]
            config: None,
        }
    }
}

impl ResilienceLayer {
    fn map_http(self, change: impl FnOnce(Http) -> Http) -> Self {
        self.retry(|retry| retry.map_http(change))
    }

    steadfast_http::http_methods!();
}

impl<P: 'static> ResilienceLayer<P> {
    /// The layer as the code set it. Every change of a setting starts here.
    pub(crate) fn unsettled(self) -> Self {
        #[cfg(feature = "serde")]
        if let Some(config) = self.config.clone() {
            return config.lift_from(self);
        }
        self
    }

    /// Every change of a setting ends here, so that a config stays on top of it.
    pub(crate) fn settled(mut self) -> Self {
        let idle = attempt_idle(self.retry.settings().buffer_limit, self.call.settings().idle);
        self.attempt.configure(|settings| settings.idle = idle);
        #[cfg(feature = "serde")]
        if let Some(config) = self.config.take() {
            return config.handle.lay_over(self);
        }
        self
    }

    fn edit(self, change: impl FnOnce(Self) -> Self) -> Self {
        change(self.unsettled()).settled()
    }

    /// Limits the whole call, retries included, until the response head, and then each gap in the body.
    #[must_use]
    pub fn timeout(self, limit: Duration) -> Self {
        self.edit(|layer| Self { call: explicit(layer.call, limit), ..layer })
    }

    /// Limits each attempt until the response head. With [`RetryLayer::buffer_responses`] and no
    /// [`idle_timeout`](Self::idle_timeout) it also limits each gap in what is buffered, so that a stall
    /// is retried.
    #[must_use]
    pub fn attempt_timeout(self, limit: Duration) -> Self {
        self.edit(|layer| Self { attempt: explicit(layer.attempt, limit), ..layer })
    }

    /// Limits each gap in the response body, also for streams that could otherwise go quiet.
    #[must_use]
    pub fn idle_timeout(self, limit: Duration) -> Self {
        self.edit(|layer| Self { call: layer.call.idle(limit), ..layer })
    }

    /// Limits the whole response body, from when its head arrives.
    #[must_use]
    pub fn body_timeout(self, limit: Duration) -> Self {
        self.edit(|layer| Self { call: layer.call.whole_body(limit), ..layer })
    }

    /// Replaces the retry policy.
    #[must_use]
    pub fn retry_policy(self, policy: RetryPolicy) -> Self {
        self.retry(|retry| retry.policy(policy))
    }

    /// Changes the retry layer's settings.
    #[must_use]
    pub fn retry(self, change: impl FnOnce(RetryLayer<P>) -> RetryLayer<P>) -> Self {
        self.edit(|layer| Self { retry: change(layer.retry), ..layer })
    }

    /// Changes those of the retry layer's settings that can be refused, such as hedging and the budget.
    pub fn try_retry(
        self,
        change: impl FnOnce(RetryLayer<P>) -> Result<RetryLayer<P>, InvalidSetting>,
    ) -> Result<Self, InvalidSetting> {
        let layer = self.unsettled();
        Ok(Self { retry: change(layer.retry)?, ..layer }.settled())
    }

    /// Changes the breaker's settings.
    #[must_use]
    pub fn breaker(self, change: impl FnOnce(CircuitBreakerLayer<P>) -> CircuitBreakerLayer<P>) -> Self {
        self.edit(|layer| Self { breaker: change(layer.breaker), ..layer })
    }

    /// Changes those of the breaker's settings that can be refused, such as its rules.
    pub fn try_breaker(
        self,
        change: impl FnOnce(CircuitBreakerLayer<P>) -> Result<CircuitBreakerLayer<P>, InvalidSetting>,
    ) -> Result<Self, InvalidSetting> {
        let layer = self.unsettled();
        Ok(Self { breaker: change(layer.breaker)?, ..layer }.settled())
    }

    /// Removes the limit on the whole call, and with it the one on gaps in the body.
    #[must_use]
    pub fn without_timeout(self) -> Self {
        self.timeout(Duration::MAX)
    }

    /// Removes the limit on each attempt.
    #[must_use]
    pub fn without_attempt_timeout(self) -> Self {
        self.attempt_timeout(Duration::MAX)
    }

    /// Makes no retries. Pauses, the control handle and reports still work.
    #[must_use]
    pub fn without_retry(self) -> Self {
        self.retry(|mut retry| {
            retry.configure(|settings| settings.policy.max_retries = 0);
            retry
        })
    }

    /// Removes the breaker.
    #[must_use]
    pub fn without_breaker(self) -> Self {
        self.breaker(CircuitBreakerLayer::disabled)
    }

    /// Makes all jitter repeatable, for tests.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        self.retry(|retry| retry.seed(seed)).breaker(|breaker| breaker.seed(!seed))
    }

    /// Calls `listener` with each event of every part. It runs outside every lock, and may use the
    /// handles.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        let listener = Arc::new(listener);
        let copy = || {
            let listener = listener.clone();
            move |event: &Event<'_>| listener(event)
        };
        Self {
            call: self.call.on_event(copy()),
            retry: self.retry.on_event(copy()),
            breaker: self.breaker.on_event(copy()),
            attempt: self.attempt.on_event(copy()),
            #[cfg(feature = "serde")]
            config: self.config,
        }
    }

    /// A handle to pause, resume, abort, stop and drain this layer's calls.
    pub fn control(&self) -> Control {
        self.retry.control()
    }

    /// Shares pauses, aborts and stopping with every other layer that has `control`.
    #[must_use]
    pub fn with_control(self, control: Control) -> Self {
        self.retry(|retry| retry.with_control(control))
    }

    /// A handle to read the breakers and to force them open or closed.
    pub fn breaker_handle(&self) -> BreakerHandle {
        self.breaker.handle()
    }

    /// Breakers to give to [`Failover::breaker`](crate::Failover::breaker). They have this layer's
    /// breaker settings, listeners and config, and state of their own.
    pub fn endpoint_breakers(&self) -> CircuitBreakerLayer<P>
    where
        P: Clone,
    {
        self.breaker.clone().with_own_state()
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q: Clone + 'static>(self, protocol: Q) -> ResilienceLayer<Q> {
        let layer = self.unsettled();
        ResilienceLayer {
            call: layer.call,
            retry: layer.retry.protocol(protocol.clone()),
            breaker: layer.breaker.protocol(protocol),
            attempt: layer.attempt,
            #[cfg(feature = "serde")]
            config: layer.config,
        }
        .settled()
    }

    fn around<Q: Clone, S>(&self, protocol: Q, inner: S) -> Resilience<S, Q> {
        self.around_with(protocol.clone(), protocol, inner)
    }

    /// Wraps `inner` as service number 0, whose state is the same however often this is called.
    pub(crate) fn around_with<Q: Clone, S>(&self, protocol: Q, for_breaker: Q, inner: S) -> Resilience<S, Q> {
        let attempt = self.breaker.around(for_breaker, self.attempt.around(protocol.clone(), inner));
        Resilience(self.call.around(protocol.clone(), self.retry.around(protocol, attempt)))
    }

    steadfast_core::execute_methods!();
}

impl<S: Clone, P: Clone> Layer<S> for ResilienceLayer<P> {
    type Service = Resilience<S, P>;

    fn layer(&self, inner: S) -> Resilience<S, P> {
        let protocol = self.retry.get_protocol();
        let attempt = self.breaker.layer(self.attempt.around(protocol.clone(), inner));
        Resilience(self.call.around(protocol.clone(), self.retry.layer(attempt)))
    }
}

type Retried<S, P> = Retry<CircuitBreaker<Timeout<S, P>, P>, P>;

/// The service that [`ResilienceLayer`] makes.
///
/// If rustc says only that its "trait bounds were not satisfied", write the call as
/// `ServiceExt::oneshot(client, request)`, and it says which and why.
#[derive(Clone)]
pub struct Resilience<S, P = Http>(Timeout<Retried<S, P>, P>);

impl<S: fmt::Debug, P> fmt::Debug for Resilience<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resilience").field("inner", self.get_ref()).finish_non_exhaustive()
    }
}

impl<S, P> Resilience<S, P> {
    /// The service inside.
    pub fn get_ref(&self) -> &S {
        self.0.get_ref().get_ref().get_ref().get_ref()
    }

    /// The service inside.
    pub fn into_inner(self) -> S {
        self.0.into_inner().into_inner().into_inner().into_inner()
    }
}

impl<S, P, Req> Service<Req> for Resilience<S, P>
where
    Retried<S, P>: Service<Req, Error = Error> + Clone,
    P: Resend<Req, Facts: LimitBody<<Retried<S, P> as Service<Req>>::Response>>,
{
    type Response = <Timeout<Retried<S, P>, P> as Service<Req>>::Response;
    type Error = Error;
    type Future = <Timeout<Retried<S, P>, P> as Service<Req>>::Future;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        // A clone holds none of what `poll_ready` reserved.
        self.0.call_watched(request, P::watch_upload, |inner| *inner = inner.clone())
    }
}
