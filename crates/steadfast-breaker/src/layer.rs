//! The layer and its settings.

use std::sync::Arc;
use std::time::Duration;

use steadfast_core::kit::Rng;
use steadfast_core::{Event, IntoOutcome, InvalidSetting};
use steadfast_http::kit::ClassifyResponse;
use steadfast_http::{Attempt, Http};
use tower::Layer;

use crate::handle::BreakerHandle;
use crate::rule::OpenRule;
use crate::service::CircuitBreaker;
use crate::shared::Breakers;

/// Stops calling an origin, route or item that is down, and lets one probe through now and then to
/// find out when it is back.
///
/// | setting | default | method |
/// |---|---|---|
/// | when it opens | [`OpenRule::BeyondChance`] | [`open_when`](Self::open_when) |
/// | for how long | 1 s, doubling to 5 s, times a random 50 to 90% | [`open_for`](Self::open_for) |
/// | a call while it is open | fails at once, unsent | [`wait_for_probe`](Self::wait_for_probe) |
/// | origins tracked | 10,000 | [`max_origins`](Self::max_origins) |
///
/// Errors, timeouts, 408, most 5xx, their gRPC kin and a response body that breaks off count as
/// failures. A 404 is a success; a rate limit is neither. Where the server answered, the default rule
/// counts a call's failure once, however often it is retried. A dropped call is no failure, but 10 s of nothing but
/// dropped calls (three at least) opens the breaker, since that is a hang under someone else's timeout.
/// If the last failure came with a hint, it stays open for that long, up to a minute.
///
/// State is made with the layer and shared by its clones and services. It emits
/// [`Breaker`](steadfast_core::EventKind::Breaker) and
/// [`Rejected`](steadfast_core::EventKind::Rejected) events.
#[derive(Clone, Debug)]
pub struct CircuitBreakerLayer<P = Http> {
    pub(crate) shared: Arc<Breakers>,
    pub(crate) protocol: P,
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self { shared: Arc::default(), protocol: Http::default() }
    }
}

/// What `layer` is made of.
pub fn parts<P>(layer: &CircuitBreakerLayer<P>) -> (&Arc<Breakers>, &P) {
    (&layer.shared, &layer.protocol)
}

/// The same, to change for this layer and not for its clones.
pub fn parts_mut<P>(layer: &mut CircuitBreakerLayer<P>) -> (&mut Breakers, &mut P) {
    (Arc::make_mut(&mut layer.shared), &mut layer.protocol)
}

/// Wraps `inner` as service number 0, whose state is the same however often this is called.
pub fn stateless_layer<S, P: Clone>(layer: &CircuitBreakerLayer<P>, inner: S) -> CircuitBreaker<S, P> {
    layer.around(layer.protocol.clone(), inner)
}

impl CircuitBreakerLayer {
    /// Has a closure judge the server's health from each result but timeouts. `Continue` is a
    /// success, `Retry` a failure, and `Backoff`, `Abort` and `Stop` neither; `Fail` and `Fatal` count
    /// as their error does. Returning `None` keeps the built-in rules.
    #[must_use]
    pub fn classify<O: IntoOutcome>(
        self,
        classifier: impl Fn(Attempt<'_>) -> O + Send + Sync + 'static,
    ) -> Self {
        Self { protocol: self.protocol.classify(classifier), ..self }
    }

    /// Has one of tower-http's classifiers say which response heads are failures.
    #[must_use]
    pub fn classify_with(self, classifier: impl ClassifyResponse + Clone + Send + Sync + 'static) -> Self {
        Self { protocol: self.protocol.classify_with(classifier), ..self }
    }
}

impl<P> CircuitBreakerLayer<P> {
    fn with(mut self, change: impl FnOnce(&mut Breakers)) -> Self {
        change(Arc::make_mut(&mut self.shared));
        self
    }

    fn checked(self) -> Result<Self, InvalidSetting> {
        self.shared.settings.validate().map(|()| self)
    }

    /// Opens when any of `rules` says so, in place of the default rule.
    pub fn open_when(self, rules: impl IntoIterator<Item = OpenRule>) -> Result<Self, InvalidSetting> {
        let rules: Vec<_> = rules.into_iter().collect();
        InvalidSetting::unless(!rules.is_empty(), "open_when", "needs at least one rule")?;
        rules.iter().try_for_each(OpenRule::validate)?;
        Ok(self.with(|shared| shared.settings.rules = rules))
    }

    /// Stays open for `first`, doubling with each failed probe up to `max`. Each period is cut by a
    /// random part of up to half, so that clients do not all probe together.
    pub fn open_for(self, first: Duration, max: Duration) -> Result<Self, InvalidSetting> {
        self.with(|shared| (shared.settings.open_for, shared.settings.open_for_max) = (first, max)).checked()
    }

    /// Has a call wait up to `limit` for an open breaker to let it through. One that could not get
    /// through within that, or before its deadline, still fails at once.
    #[must_use]
    pub fn wait_for_probe(self, limit: Duration) -> Self {
        self.with(|shared| shared.settings.wait = limit)
    }

    /// Tracks at most this many origins (one at least). Only those that failed lately take a place,
    /// and closed breakers are forgotten before open ones.
    #[must_use]
    pub fn max_origins(self, max: usize) -> Self {
        self.with(|shared| shared.max_origins = max)
    }

    /// Makes the jitter repeatable, for tests.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        self.with(|shared| shared.rng = Rng::seeded(seed))
    }

    /// Calls `listener` with each event. It runs outside every lock, and may use the handle.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.with(|shared| {
            shared.events.add(listener);
            shared.state.audience.join(&shared.events);
        })
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q>(self, protocol: Q) -> CircuitBreakerLayer<Q> {
        CircuitBreakerLayer { shared: self.shared, protocol }
    }

    /// A handle to read the breakers and to force them open or closed.
    pub fn handle(&self) -> BreakerHandle {
        BreakerHandle(self.shared.state.clone())
    }

    fn around<Q, S>(&self, protocol: Q, inner: S) -> CircuitBreaker<S, Q> {
        CircuitBreaker { inner, layer: CircuitBreakerLayer { shared: self.shared.clone(), protocol }, id: 0 }
    }

    steadfast_core::execute_methods!();
}

impl<S: Clone, P: Clone> Layer<S> for CircuitBreakerLayer<P> {
    type Service = CircuitBreaker<S, P>;

    fn layer(&self, inner: S) -> CircuitBreaker<S, P> {
        CircuitBreaker { id: self.shared.next_service(), ..stateless_layer(self, inner) }
    }
}
