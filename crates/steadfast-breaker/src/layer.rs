//! The layer and its settings.

use std::time::Duration;

use steadfast_core::kit::{Dice, Lease, Live};
use steadfast_core::{Event, IntoOutcome, InvalidSetting};
use steadfast_http::{Attempt, ClassifyResponse, Http};
use tower::Layer;

use crate::handle::BreakerHandle;
use crate::rule::OpenRule;
use crate::service::CircuitBreaker;
use crate::shared::{BreakerSettings, Shared};

/// Stops calling an origin that is down, and lets one probe through now and then to find out when
/// it is back.
///
/// | setting | default | method |
/// |---|---|---|
/// | when it opens | [`OpenRule::BeyondChance`] | [`open_when`](Self::open_when) |
/// | for how long | 1 s, doubling to 5 s, times a random 50 to 100% | [`open_for`](Self::open_for) |
/// | a call while it is open | fails at once, unsent | [`wait_for_probe`](Self::wait_for_probe) |
/// | origins tracked | 10,000 | [`max_origins`](Self::max_origins) |
///
/// Errors, timeouts, 408, most 5xx and their gRPC kin count as failures. A 404 is a success; a rate
/// limit is neither. Nor is a dropped call, but 10 s of nothing but dropped calls (three at least)
/// opens the breaker, since that is a hang under someone else's timeout.
///
/// State is made with the layer and shared by its clones and services. It emits
/// [`Breaker`](steadfast_core::EventKind::Breaker) and
/// [`Rejected`](steadfast_core::EventKind::Rejected) events.
#[derive(Clone, Debug)]
pub struct CircuitBreakerLayer<P = Http> {
    pub(crate) shared: Lease<Shared>,
    pub(crate) protocol: P,
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self { shared: Lease::default(), protocol: Http::default() }
    }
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
    /// Opens when any of `rules` says so, in place of the default rule.
    pub fn open_when(mut self, rules: impl IntoIterator<Item = OpenRule>) -> Result<Self, InvalidSetting> {
        let rules: Vec<_> = rules.into_iter().collect();
        InvalidSetting::unless(!rules.is_empty(), "open_when", "needs at least one rule")?;
        self.configure(|settings| settings.rules = rules);
        self.settings().validate().map(|()| self)
    }

    /// Stays open for `first`, doubling with each failed probe up to `max`. Each period is cut by a
    /// random part of up to half, so that clients do not all probe together.
    pub fn open_for(mut self, first: Duration, max: Duration) -> Result<Self, InvalidSetting> {
        self.configure(|settings| (settings.open_for, settings.open_for_max) = (first.into(), max.into()));
        self.settings().validate().map(|()| self)
    }

    /// Has a call wait up to `limit` for an open breaker to let it through. One that could not get
    /// through within that, or before its deadline, still fails at once.
    #[must_use]
    pub fn wait_for_probe(mut self, limit: Duration) -> Self {
        self.configure(|settings| settings.wait = limit.into());
        self
    }

    /// Tracks at most this many origins (one at least). Only those that failed lately take a place,
    /// and closed breakers are forgotten before open ones.
    #[must_use]
    pub fn max_origins(self, max: usize) -> Self {
        self.shared.state.circuits.set_max(max);
        self
    }

    /// Makes the jitter repeatable, for tests.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.shared.edit(|shared| shared.dice = Dice::seeded(seed));
        self
    }

    /// Calls `listener` with each event. It runs outside every lock, and may use the handle.
    #[must_use]
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.shared.edit(|shared| {
            shared.events.add(listener);
            shared.state.audience.join(&shared.events);
        });
        self
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q>(self, protocol: Q) -> CircuitBreakerLayer<Q> {
        CircuitBreakerLayer { shared: self.shared, protocol }
    }

    /// A handle to read the breakers and to force them open or closed.
    pub fn handle(&self) -> BreakerHandle {
        BreakerHandle(self.shared.state.clone())
    }

    /// With no rules, it passes every call and counts none.
    #[doc(hidden)]
    #[must_use]
    pub fn disabled(mut self) -> Self {
        self.configure(|settings| settings.rules.clear());
        self
    }

    /// The same settings and listeners, over circuits of its own.
    #[doc(hidden)]
    #[must_use]
    pub fn with_own_state(mut self) -> Self {
        self.shared.edit(|shared| {
            shared.state = Default::default();
            shared.state.audience.join(&shared.events);
        });
        self
    }

    #[doc(hidden)]
    pub fn get_protocol(&self) -> &P {
        &self.protocol
    }

    #[doc(hidden)]
    pub fn settings(&self) -> &BreakerSettings {
        &self.shared.settings
    }

    #[doc(hidden)]
    pub fn configure(&mut self, change: impl FnOnce(&mut BreakerSettings)) {
        self.shared.edit(|shared| change(&mut shared.settings));
    }

    /// Has `live` override the settings wherever one of its rules matches.
    #[doc(hidden)]
    pub fn follow(&mut self, live: Option<Lease<Live<BreakerSettings>>>) {
        self.shared.edit(|shared| shared.live = live);
    }

    /// Wraps `inner` as service number 0, whose state is the same however often this is called.
    #[doc(hidden)]
    pub fn around<Q, S>(&self, protocol: Q, inner: S) -> CircuitBreaker<S, Q> {
        let layer = CircuitBreakerLayer { shared: self.shared.clone(), protocol };
        CircuitBreaker { inner, layer, id: 0, simple: self.shared.is_simple() }
    }

    steadfast_core::execute_methods!();
}

impl<S: Clone, P: Clone> Layer<S> for CircuitBreakerLayer<P> {
    type Service = CircuitBreaker<S, P>;

    fn layer(&self, inner: S) -> CircuitBreaker<S, P> {
        CircuitBreaker { id: self.shared.state.services.next(), ..self.around(self.protocol.clone(), inner) }
    }
}
