//! The whole stack as one layer.

use std::sync::Arc;
use std::time::Duration;

use steadfast_breaker::{BreakerHandle, CircuitBreakerLayer, kit as breaker};
use steadfast_core::{Event, InvalidSetting};
use steadfast_http::Http;
use steadfast_retry::{Control, RetryLayer, RetryPolicy, kit as retry};
use tower::Layer;

mod guard;
mod parts;
mod service;

pub(crate) use parts::Parts;
#[cfg(feature = "serde")]
pub(crate) use parts::Settings;
pub use service::{Resilience, ResilienceFuture};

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
/// - The attempt's limit does not cut short a request that can't be repeated, or any request once you have
///   given the call more than 30 s.
/// - A `grpc-timeout` or a service config's `timeout` replaces both.
///
/// An attempt's limit starts when it is sent, so a wait for the service's readiness counts only toward
/// the call's.
///
/// See [`RetryLayer`] and [`CircuitBreakerLayer`] for their defaults. Around a
/// [`Failover`](crate::Failover), this layer's breaker stands aside for the endpoints' own: see
/// [`endpoint_breakers`](Self::endpoint_breakers).
#[derive(Clone, Debug)]
pub struct ResilienceLayer<P = Http> {
    pub(crate) retry: RetryLayer<P>,
    pub(crate) breaker: CircuitBreakerLayer<P>,
    /// What a call needs of the two layers above, beside the timeouts and the config.
    pub(crate) parts: Arc<Parts>,
}

impl Default for ResilienceLayer {
    fn default() -> Self {
        let (retry, breaker) = (RetryLayer::default(), CircuitBreakerLayer::default());
        let parts = Arc::new(Parts::new(retry::parts(&retry).0.clone(), breaker::parts(&breaker).0.clone()));
        Self { retry, breaker, parts }
    }
}

impl ResilienceLayer {
    fn map_http(self, change: impl FnOnce(Http) -> Http) -> Self {
        self.retry(|mut layer| {
            let (_, protocol) = retry::parts_mut(&mut layer);
            *protocol = change(std::mem::take(protocol));
            layer
        })
    }

    steadfast_http::http_methods!();
}

impl<P: 'static> ResilienceLayer<P> {
    /// Every change of a setting ends here, so that the parts agree and any config stays on top.
    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Parts)) -> Self {
        change(Arc::make_mut(&mut self.parts));
        #[cfg(feature = "serde")]
        if let Some(config) = self.parts.config.clone() {
            self = config.handle().apply_fixed_keys(self);
        }
        breaker::parts_mut(&mut self.breaker).0.settings.max_hint =
            retry::parts(&self.retry).0.settings.max_hint;
        Arc::make_mut(&mut self.parts)
            .follow(retry::parts(&self.retry).0.clone(), breaker::parts(&self.breaker).0.clone());
        self
    }

    /// Limits the whole call, retries included, until the response head, and then each gap in the body.
    #[must_use]
    pub fn timeout(self, limit: Duration) -> Self {
        self.edit(|parts| parts.call.set(limit))
    }

    /// Limits each attempt until the response head. With [`RetryLayer::buffer_responses`] and no
    /// [`idle_timeout`](Self::idle_timeout) it also limits each gap in what is buffered, so that a stall
    /// is retried.
    #[must_use]
    pub fn attempt_timeout(self, limit: Duration) -> Self {
        self.edit(|parts| parts.attempt.set(limit))
    }

    /// Limits each gap in the response body, whatever its kind, and asks nothing else of its pace.
    #[must_use]
    pub fn idle_timeout(self, limit: Duration) -> Self {
        self.edit(|parts| parts.call.idle = Some(limit))
    }

    /// Limits the whole response body, from when its head arrives.
    #[must_use]
    pub fn body_timeout(self, limit: Duration) -> Self {
        self.edit(|parts| parts.call.body = limit)
    }

    /// Replaces the retry policy.
    #[must_use]
    pub fn retry_policy(self, policy: RetryPolicy) -> Self {
        self.retry(|retry| retry.policy(policy))
    }

    /// Changes the retry layer's settings.
    #[must_use]
    pub fn retry(self, change: impl FnOnce(RetryLayer<P>) -> RetryLayer<P>) -> Self {
        Self { retry: change(self.retry), ..self }.edit(|_| ())
    }

    /// Changes those of the retry layer's settings that can be refused, such as hedging and the budget.
    pub fn try_retry(
        self,
        change: impl FnOnce(RetryLayer<P>) -> Result<RetryLayer<P>, InvalidSetting>,
    ) -> Result<Self, InvalidSetting> {
        Ok(Self { retry: change(self.retry)?, ..self }.edit(|_| ()))
    }

    /// Changes the breaker's settings.
    #[must_use]
    pub fn breaker(self, change: impl FnOnce(CircuitBreakerLayer<P>) -> CircuitBreakerLayer<P>) -> Self {
        Self { breaker: change(self.breaker), ..self }.edit(|_| ())
    }

    /// Changes those of the breaker's settings that can be refused, such as its rules.
    pub fn try_breaker(
        self,
        change: impl FnOnce(CircuitBreakerLayer<P>) -> Result<CircuitBreakerLayer<P>, InvalidSetting>,
    ) -> Result<Self, InvalidSetting> {
        Ok(Self { breaker: change(self.breaker)?, ..self }.edit(|_| ()))
    }

    /// Removes the limit on the whole call, and with it the one on gaps in the body. The limit on each
    /// attempt stays, since nothing else would end a call to a silent server.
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
        let policy = RetryPolicy { max_retries: 0, ..self.parts.retries.settings.policy };
        self.retry_policy(policy)
    }

    /// Removes the breaker.
    #[must_use]
    pub fn without_breaker(self) -> Self {
        self.breaker(without_rules)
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
        Self { retry: self.retry.on_event(copy()), breaker: self.breaker.on_event(copy()), ..self }
            .edit(|parts| parts.timeout_events.add(copy()))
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
        let mut layer = self.breaker.clone();
        let (breakers, _) = breaker::parts_mut(&mut layer);
        breakers.detach();
        #[cfg(feature = "serde")]
        if let Some(config) = self.parts.config.clone() {
            breakers.overrides = Some(Arc::new(move |route| config.pick(route).breaker.clone()));
        }
        layer
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q: Clone + 'static>(self, protocol: Q) -> ResilienceLayer<Q> {
        let (retry, breaker) = (self.retry.protocol(protocol.clone()), self.breaker.protocol(protocol));
        ResilienceLayer { retry, breaker, parts: self.parts }.edit(|_| ())
    }

    fn around<Q: Clone, S>(&self, protocol: Q, inner: S) -> Resilience<S, Q> {
        Resilience::new(inner, self.parts.clone(), protocol.clone(), protocol)
    }

    steadfast_core::execute_methods!();
}

impl<P: Clone> ResilienceLayer<P> {
    /// Wraps `inner` as service number 0, whose state is the same however often this is called.
    pub(crate) fn stateless_layer<S>(&self, inner: S) -> Resilience<S, P> {
        let (for_retries, for_breaker) = (retry::parts(&self.retry).1, breaker::parts(&self.breaker).1);
        Resilience::new(inner, self.parts.clone(), for_retries.clone(), for_breaker.clone())
    }
}

impl<S: Clone, P: Clone> Layer<S> for ResilienceLayer<P> {
    type Service = Resilience<S, P>;

    fn layer(&self, inner: S) -> Resilience<S, P> {
        self.stateless_layer(inner).numbered()
    }
}

/// With no rules, a breaker passes every call and counts none.
pub(crate) fn without_rules<P>(mut layer: CircuitBreakerLayer<P>) -> CircuitBreakerLayer<P> {
    breaker::parts_mut(&mut layer).0.settings.rules.clear();
    layer
}
