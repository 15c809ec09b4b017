//! The layer and its settings.

use std::time::Duration;

use steadfast_core::kit::{Events, Lease, Live, MaybeLease, Span};
use steadfast_core::{DEFAULT_TIMEOUT, Event, InvalidSetting, Limit};
use steadfast_http::Http;
use tower::Layer;

use crate::service::Timeout;
use crate::settings::{TimeoutSettings, Unusual};

/// Fails a call that takes too long.
///
/// | what is timed | limit | setting |
/// |---|---|---|
/// | readiness and the response head, together | the one given | [`new`](Self::new) |
/// | each gap in the response body | the same | [`idle`](Self::idle) |
/// | the whole response body | none | [`whole_body`](Self::whole_body) |
///
/// A call whose time runs out before the inner service is ready fails unsent, and the service stays
/// usable. gRPC and `text/event-stream` responses may go quiet after their first message, unless
/// [`idle`](Self::idle) is set. A [`RequestTimeout`](crate::RequestTimeout) extension replaces the
/// limit, and a `grpc-timeout` applies beside it.
///
/// The inner service need not be `Clone`, so this layer can't make it give back a permit that it
/// reserved for a call that then failed unsent. As after any `ready` with no `call`, that instance
/// keeps the permit for its next call, or until it is dropped.
///
/// It emits [`Timeout`](steadfast_core::EventKind::Timeout) events.
#[derive(Clone, Debug)]
pub struct TimeoutLayer<P = Http> {
    pub(crate) settings: TimeoutSettings,
    pub(crate) unusual: MaybeLease<Unusual>,
    pub(crate) events: Events,
    pub(crate) protocol: P,
}

impl TimeoutLayer {
    /// Allows each call `limit`. With zero every call fails unsent; `Duration::MAX` is no limit.
    pub fn new(limit: Duration) -> Self {
        let settings = TimeoutSettings::new(Span::new(limit), Limit::Layer);
        Self {
            settings,
            unusual: Unusual::of(&settings, None),
            events: Events::default(),
            protocol: Http::default(),
        }
    }

    /// The same as [`new`](Self::new) for a limit from outside the program: it refuses zero.
    pub fn try_new(limit: Duration) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(!limit.is_zero(), "limit", "must be above zero").map(|()| Self::new(limit))
    }
}

impl Default for TimeoutLayer {
    /// Allows each call [`DEFAULT_TIMEOUT`].
    fn default() -> Self {
        Self::new(DEFAULT_TIMEOUT)
    }
}

impl<P> TimeoutLayer<P> {
    /// Limits each gap in the response body, also for streams that could otherwise go quiet.
    #[must_use]
    pub fn idle(mut self, limit: Duration) -> Self {
        self.configure(|settings| settings.idle = Some(limit.into()));
        self
    }

    /// Limits the whole response body, from when its head arrives.
    #[must_use]
    pub fn whole_body(mut self, limit: Duration) -> Self {
        self.configure(|settings| settings.body = limit.into());
        self
    }

    /// Calls `listener` with each event.
    #[must_use]
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.events.add(listener);
        self
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q>(self, protocol: Q) -> TimeoutLayer<Q> {
        TimeoutLayer { settings: self.settings, unusual: self.unusual, events: self.events, protocol }
    }

    #[doc(hidden)]
    pub fn settings(&self) -> &TimeoutSettings {
        &self.settings
    }

    #[doc(hidden)]
    pub fn configure(&mut self, change: impl FnOnce(&mut TimeoutSettings)) {
        change(&mut self.settings);
        self.follow(self.unusual.get().and_then(|unusual| unusual.live.clone()));
    }

    /// Has `live` override the settings wherever one of its rules matches.
    #[doc(hidden)]
    pub fn follow(&mut self, live: Option<Lease<Live<TimeoutSettings>>>) {
        self.unusual = Unusual::of(&self.settings, live);
    }

    #[doc(hidden)]
    pub fn around<Q, S>(&self, protocol: Q, inner: S) -> Timeout<S, Q> {
        Timeout::new(inner, protocol, self)
    }

    steadfast_core::execute_methods!();
}

impl<S, P: Clone> Layer<S> for TimeoutLayer<P> {
    type Service = Timeout<S, P>;

    fn layer(&self, inner: S) -> Timeout<S, P> {
        self.around(self.protocol.clone(), inner)
    }
}
