//! Racing a slow attempt with another.

use std::time::Duration;

use steadfast_core::{Event, InvalidSetting};
use steadfast_http::Http;
use tower::Layer;

use crate::backoff::RetryPolicy;
use crate::budget::RetryBudget;
use crate::control::Control;
use crate::layer::RetryLayer;
use crate::service::Retry;

mod latency;

pub(crate) use latency::Latencies;

/// How long an attempt runs before it is hedged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HedgeDelay {
    /// A fixed time.
    After(Duration),
    /// Longer than this share of the origin's recent answers took: 0.98 hedges the slowest 2%.
    /// Nothing is hedged until enough answers have been seen to tell.
    Quantile(f64),
}

/// When to hedge, and how much.
///
/// The default sends one hedge for an attempt slower than 98% of recent ones, and keeps hedges to 5%
/// of an origin's successes beyond a reserve of 20.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hedging {
    /// How long to wait before each hedge.
    pub delay: HedgeDelay,
    /// The most hedges in one call.
    pub max_hedges: u32,
    /// Each origin's budget. Without a token, only the hedge is skipped.
    pub budget: RetryBudget,
}

impl Default for Hedging {
    fn default() -> Self {
        let budget = RetryBudget { tokens: 20, per_success: 0.05, per_second: 0.0 };
        Self { delay: HedgeDelay::Quantile(0.98), max_hedges: 1, budget }
    }
}

impl Hedging {
    /// The default, but after a fixed `delay`.
    pub fn after(delay: Duration) -> Self {
        Self { delay: HedgeDelay::After(delay), ..Self::default() }
    }

    /// Refuses settings that can't work.
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        if let HedgeDelay::Quantile(quantile) = self.delay {
            InvalidSetting::unless(
                quantile > 0.0 && quantile < 1.0,
                "quantile",
                "must be between 0 and 1, such as 0.98",
            )?;
        }
        InvalidSetting::unless((1..=16).contains(&self.max_hedges), "max_hedges", "must be from 1 to 16")?;
        self.budget.validate().map_err(|error| error.under("budget"))
    }
}

/// Sends a second copy of a slow request, and takes the first acceptable answer.
///
/// Only repeatable requests are hedged. Over a failover service the hedge goes to another endpoint.
/// A failure does not end the call while another attempt is in flight; when one answers, the rest are
/// dropped. The layer does not retry: put a [`RetryLayer`] around it, or give that layer
/// [`hedge`](RetryLayer::hedge), which is the same machine doing both.
///
/// ```
/// # use std::time::Duration;
/// let layer = steadfast_retry::HedgeLayer::after(Duration::from_millis(50));
/// ```
///
/// For the methods that a gRPC service config names, its `hedgingPolicy` replaces these settings.
#[derive(Clone, Debug)]
pub struct HedgeLayer<P = Http>(RetryLayer<P>);

impl Default for HedgeLayer {
    /// Hedges by [`Hedging::default`].
    fn default() -> Self {
        Self::unchecked(Hedging::default())
    }
}

impl HedgeLayer {
    /// Hedges by `hedging`.
    pub fn new(hedging: Hedging) -> Result<Self, InvalidSetting> {
        hedging.validate().map(|()| Self::unchecked(hedging))
    }

    /// Sends one hedge after `delay`, within the default budget.
    pub fn after(delay: Duration) -> Self {
        Self::unchecked(Hedging::after(delay))
    }

    fn unchecked(hedging: Hedging) -> Self {
        Self(RetryLayer::new(RetryPolicy { max_retries: 0, ..RetryPolicy::default() }).with_shared(
            |shared| {
                (shared.settings.hedging, shared.settings.pause_on_rate_limit) = (Some(hedging), false);
                shared.is_hedge_only = true;
            },
        ))
    }

    fn map_http(self, change: impl FnOnce(Http) -> Http) -> Self {
        Self(self.0.map_http(change))
    }

    steadfast_http::http_methods!();

    /// Records up to this many bytes of a streamed request body. A longer one is not hedged.
    #[must_use]
    pub fn replay_limit(self, bytes: usize) -> Self {
        Self(self.0.replay_limit(bytes))
    }
}

impl<P> HedgeLayer<P> {
    /// Calls `listener` with each event.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        Self(self.0.on_event(listener))
    }

    /// Makes the jitter repeatable, for tests. Only a service config's `retryPolicy` has any here.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self(self.0.seed(seed))
    }

    /// Sends no hedge while `control` holds the request's scope. Give it the handle of the retry
    /// layer around it.
    #[must_use]
    pub fn with_control(self, control: Control) -> Self {
        Self(self.0.with_control(control))
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q>(self, protocol: Q) -> HedgeLayer<Q> {
        HedgeLayer(self.0.protocol(protocol))
    }

    fn around<Q, S>(&self, protocol: Q, inner: S) -> Retry<S, Q> {
        self.0.around(protocol, inner)
    }

    steadfast_core::execute_methods!();
}

impl<S: Clone, P: Clone> Layer<S> for HedgeLayer<P> {
    type Service = Retry<S, P>;

    fn layer(&self, inner: S) -> Retry<S, P> {
        self.0.layer(inner)
    }
}
