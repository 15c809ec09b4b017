//! The layer and its settings.

use std::sync::Arc;
use std::time::Duration;

use steadfast_core::kit::Rng;
use steadfast_core::{Event, InvalidSetting};
use steadfast_http::Http;
use tower::Layer;
use tower::retry::budget::Budget;

use crate::backoff::{Jitter, RetryPolicy};
use crate::budget::RetryBudget;
use crate::control::Control;
use crate::hedge::Hedging;
use crate::service::Retry;
use crate::settings::{Backoff, Budgeting, RetrySettings};
use crate::shared::Retries;

/// Tries a failed call again, when that is safe and might help.
///
/// A request that may have run is sent again only if it is repeatable: its method is idempotent, it
/// has an `Idempotency-Key`, or it is marked ([`repeatable`](Self::repeatable), or the
/// [`Repeatable`](crate::Repeatable) extension). One proved unsent is retried whatever its method.
///
/// When it gives up, the last response comes back untouched, with a
/// [report](crate::ResponseExt::report); if there was none, an [`Error`](crate::Error) does. It never
/// sleeps past the deadline of a timeout around it.
///
/// | setting | default | method |
/// |---|---|---|
/// | retries and delays | 3, from 500 ms doubling to 8 s | [`new`](Self::new), [`backoff`](Self::backoff) |
/// | jitter | half of each delay | [`jitter`](Self::jitter) |
/// | budget, per origin | 100 retries that fail; 0.2 for a success, 1 a second | [`budget`](Self::budget) |
/// | a server's hint | waited in full, and up to 5% more; 60 s at most | [`max_hint`](Self::max_hint), [`cap_hints`](Self::cap_hints) |
/// | a rate limit with a hint | pauses that path for the tenant | [`pause_on_rate_limit`](Self::pause_on_rate_limit) |
/// | a rate-limited POST | not resent | [`resend_rate_limited`](Self::resend_rate_limited) |
/// | streamed request bodies | recorded up to 256 KiB | [`replay_limit`](Self::replay_limit) |
/// | response bodies | not buffered | [`buffer_responses`](Self::buffer_responses) |
/// | idempotency keys | the caller's only | [`generate_keys`](Self::generate_keys) |
///
/// State is made with the layer and shared by its clones and services. It emits an event for each
/// attempt, retry, hedge, pause, abort and rejection, and when it gives up.
#[derive(Clone, Debug)]
pub struct RetryLayer<P = Http> {
    shared: Arc<Retries>,
    protocol: P,
}

/// What `layer` is made of.
pub fn parts<P>(layer: &RetryLayer<P>) -> (&Arc<Retries>, &P) {
    (&layer.shared, &layer.protocol)
}

/// The same, to change for this layer and not for its clones.
pub fn parts_mut<P>(layer: &mut RetryLayer<P>) -> (&mut Retries, &mut P) {
    (Arc::make_mut(&mut layer.shared), &mut layer.protocol)
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::new(RetryPolicy::default())
    }
}

impl RetryLayer {
    /// Retries by `policy`. If its delays contradict each other, `max_delay` wins.
    pub fn new(policy: RetryPolicy) -> Self {
        Self { shared: Arc::default(), protocol: Http::default() }.policy(policy)
    }

    /// The same as [`new`](Self::new) for a policy from outside the program: it refuses a bad one.
    pub fn try_new(policy: RetryPolicy) -> Result<Self, InvalidSetting> {
        policy.validate().map(|()| Self::new(policy))
    }

    pub(crate) fn map_http(self, change: impl FnOnce(Http) -> Http) -> Self {
        Self { protocol: change(self.protocol), ..self }
    }

    steadfast_http::http_methods!();

    /// Gives each request that is not idempotent, and has no key, a random `Idempotency-Key` that
    /// all its attempts share, and so makes it repeatable. Only for servers known to honour the key:
    /// any other will run the request again.
    #[must_use]
    pub fn generate_keys(self, generate: bool) -> Self {
        self.with(|settings| settings.save.generate_key = generate)
    }

    /// Counts the key on a request that came in through a server. By default a proxy does not, since
    /// the key is a stranger's claim about a backend that may not honour it.
    #[must_use]
    pub fn trust_forwarded_keys(self, trust: bool) -> Self {
        self.with(|settings| settings.save.trust_forwarded_key = trust)
    }

    /// Records up to this many bytes of a streamed request body. A longer one is sent once.
    #[must_use]
    pub fn replay_limit(self, bytes: usize) -> Self {
        self.with(|settings| settings.save.replay_limit = bytes)
    }

    /// Reads up to this many bytes of each response body before judging the attempt, so that a body
    /// which breaks off is retried and a classifier can read it. The caller still gets all of it.
    /// gRPC responses and event streams are never buffered.
    #[must_use]
    pub fn buffer_responses(self, bytes: usize) -> Self {
        self.with(|settings| settings.buffer_limit = bytes)
    }
}

impl<P> RetryLayer<P> {
    pub(crate) fn with_shared(mut self, change: impl FnOnce(&mut Retries)) -> Self {
        change(Arc::make_mut(&mut self.shared));
        self
    }

    fn with(self, change: impl FnOnce(&mut RetrySettings)) -> Self {
        self.with_shared(|shared| change(&mut shared.settings))
    }

    /// Replaces the policy, as [`new`](RetryLayer::new) takes it.
    #[must_use]
    pub fn policy(self, policy: RetryPolicy) -> Self {
        self.with(|settings| settings.policy = policy)
    }

    /// Sets how much of each delay is random. With [`Jitter::None`], a server's hint is waited exactly.
    #[must_use]
    pub fn jitter(self, jitter: Jitter) -> Self {
        self.with(|settings| settings.jitter = jitter)
    }

    /// Has a closure choose each delay, in place of jitter. It gets the retry's number, from 0, and
    /// the policy's delay for it.
    #[must_use]
    pub fn backoff(self, delay: impl Fn(u32, Duration) -> Duration + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.backoff = Some(Backoff(Arc::new(delay))))
    }

    /// Makes the jitter repeatable, for tests.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        self.with_shared(|shared| shared.rng = Rng::seeded(seed))
    }

    /// Sets each origin's budget. A retry after a pause is free, as is a move to an endpoint that is
    /// untried and has not failed lately.
    pub fn budget(self, budget: RetryBudget) -> Result<Self, InvalidSetting> {
        budget.validate().map_err(|error| error.under("budget"))?;
        Ok(self.with(|settings| settings.budget = Budgeting::PerOrigin(budget)))
    }

    /// Uses one of tower's budgets for all origins together, in place of the built-in one. It is
    /// charged for every retry, whether or not that succeeds.
    #[must_use]
    pub fn custom_budget(self, budget: Arc<dyn Budget + Send + Sync>) -> Self {
        self.with(|settings| settings.budget = Budgeting::Custom(budget))
    }

    /// Removes the budget. In an outage, every call then makes all of its retries.
    #[must_use]
    pub fn without_budget(self) -> Self {
        self.with(|settings| settings.budget = Budgeting::Unlimited)
    }

    /// Sets the longest that a server's hint may hold a call; past that, the call returns at once
    /// with the hint readable. It also bounds how long a hint pauses other calls and, for a call with
    /// no deadline, all such waits together.
    #[must_use]
    pub fn max_hint(self, limit: Duration) -> Self {
        self.with(|settings| settings.max_hint = limit)
    }

    /// Cuts a server's hint down to the policy's `max_delay`, which retries earlier than it asked.
    #[must_use]
    pub fn cap_hints(self, cap: bool) -> Self {
        self.with(|settings| settings.cap_hints = cap)
    }

    /// Sets whether a rate-limit response with a hint holds other calls too. The pause covers that
    /// path within the request's [`Tag`](crate::Tag), and the whole tag once a second path is throttled.
    #[must_use]
    pub fn pause_on_rate_limit(self, pause: bool) -> Self {
        self.with(|settings| settings.pause_on_rate_limit = pause)
    }

    /// Resends any request after a rate-limit response. Only for servers known to throttle before
    /// acting: a handler may also pass on a 429 that it got after doing its work.
    #[must_use]
    pub fn resend_rate_limited(self, resend: bool) -> Self {
        self.with(|settings| settings.resend_rate_limited = resend)
    }

    /// Also hedges slow attempts, as [`HedgeLayer`](crate::HedgeLayer) does.
    pub fn hedge(self, hedging: Hedging) -> Result<Self, InvalidSetting> {
        hedging.validate()?;
        Ok(self.with(|settings| settings.hedging = Some(hedging)))
    }

    /// Keeps state for at most this many origins, and as many tags. Aborted tags are kept regardless.
    #[must_use]
    pub fn max_origins(self, max: usize) -> Self {
        self.with_shared(|shared| shared.max_origins = max)
    }

    /// Calls `listener` with each event. It runs outside every lock, and may use the control handle.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.with_shared(|shared| {
            shared.events.add(listener);
            shared.control.0.audience.join(&shared.events);
        })
    }

    /// A handle to pause, resume, abort, stop and drain this layer's calls.
    pub fn control(&self) -> Control {
        self.shared.control.clone()
    }

    /// Shares pauses, aborts and stopping with every other layer that has `control`.
    #[must_use]
    pub fn with_control(self, control: Control) -> Self {
        control.0.audience.join(&self.shared.events);
        self.with_shared(|shared| shared.control = control)
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q>(self, protocol: Q) -> RetryLayer<Q> {
        RetryLayer { shared: self.shared, protocol }
    }

    /// Wraps `inner` as service number 0, whose state is the same however often this is called.
    pub(crate) fn around<Q, S>(&self, protocol: Q, inner: S) -> Retry<S, Q> {
        Retry { inner, shared: self.shared.clone(), protocol, id: 0, has_queued: false }
    }

    steadfast_core::execute_methods!();
}

impl<S: Clone, P: Clone> Layer<S> for RetryLayer<P> {
    type Service = Retry<S, P>;

    fn layer(&self, inner: S) -> Retry<S, P> {
        Retry { id: self.shared.next_service(), ..self.around(self.protocol.clone(), inner) }
    }
}
