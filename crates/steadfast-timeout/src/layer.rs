//! The layer and its settings.

use std::sync::Arc;
use std::time::Duration;

use steadfast_core::protocol::Events;
use steadfast_core::{DEFAULT_TIMEOUT, Event, InvalidSetting, Limit};
use steadfast_http::Http;
use tower::Layer;

use crate::connections::Connections;
use crate::limits::TimeoutSettings;
use crate::service::Timeout;

/// Fails a call that takes too long.
///
/// | what is timed | limit | setting |
/// |---|---|---|
/// | readiness and the response head, together | the one given | [`new`](Self::new) |
/// | each gap in the response body | the same | [`idle`](Self::idle) |
/// | the whole response body | none | [`whole_body`](Self::whole_body) |
///
/// A call whose time runs out before the inner service is ready fails unsent, and the service stays
/// usable. A [`RequestTimeout`](crate::RequestTimeout) extension replaces the limit, and a
/// `grpc-timeout` applies beside it. Between a retry layer and its service, with another timeout around
/// them, the limit starts when each attempt is sent.
///
/// Unless [`idle`](Self::idle) is set, the limit on gaps suits itself to the body. One of declared
/// length must average 10 bytes a second. Once it has begun, an event stream may be quiet for 5 minutes,
/// and a gRPC stream for as long as its connection lives.
///
/// Over hyper, an HTTP/2 connection is given no more requests once one has timed out with no answer
/// from that origin since it was sent.
///
/// The inner service need not be `Clone`, so this layer can't make it give back a permit that it
/// reserved for a call that then failed unsent. As after any `ready` with no `call`, that instance
/// keeps the permit for its next call, or until it is dropped.
///
/// It emits [`Timeout`](steadfast_core::EventKind::Timeout) events.
#[derive(Clone, Debug)]
pub struct TimeoutLayer<P = Http> {
    shared: Arc<Shared>,
    protocol: P,
}

/// What a layer's services and calls share.
#[derive(Clone, Debug)]
pub(crate) struct Shared {
    pub(crate) settings: TimeoutSettings,
    pub(crate) events: Events,
    pub(crate) connections: Arc<Connections>,
}

/// Makes `layer` the limit on a server's handlers, which the calls that they make pass on to other servers.
pub fn for_handlers<P>(layer: TimeoutLayer<P>) -> TimeoutLayer<P> {
    layer.with(|shared| shared.settings.name = Limit::Handler)
}

impl TimeoutLayer {
    /// Allows each call `limit`. With zero every call fails unsent; `Duration::MAX` is no limit.
    pub fn new(limit: Duration) -> Self {
        let settings = TimeoutSettings::new(limit, Limit::Layer);
        let shared = Shared { settings, events: Events::default(), connections: Arc::default() };
        Self { shared: Arc::new(shared), protocol: Http::default() }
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
    fn with(mut self, change: impl FnOnce(&mut Shared)) -> Self {
        change(Arc::make_mut(&mut self.shared));
        self
    }

    /// Limits each gap in the response body, whatever its kind, and asks nothing else of its pace.
    #[must_use]
    pub fn idle(self, limit: Duration) -> Self {
        self.with(|shared| shared.settings.idle = Some(limit))
    }

    /// Limits the whole response body, from when its head arrives.
    #[must_use]
    pub fn whole_body(self, limit: Duration) -> Self {
        self.with(|shared| shared.settings.body = limit)
    }

    /// Calls `listener` with each event.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.with(|shared| shared.events.add(listener))
    }

    /// Swaps in another protocol, such as [`Plain`](crate::Plain) for requests that are not HTTP.
    pub fn protocol<Q>(self, protocol: Q) -> TimeoutLayer<Q> {
        TimeoutLayer { shared: self.shared, protocol }
    }

    fn around<Q, S>(&self, protocol: Q, inner: S) -> Timeout<S, Q> {
        Timeout::new(inner, protocol, self.shared.clone())
    }

    steadfast_core::execute_methods!();
}

impl<S, P: Clone> Layer<S> for TimeoutLayer<P> {
    type Service = Timeout<S, P>;

    fn layer(&self, inner: S) -> Timeout<S, P> {
        self.around(self.protocol.clone(), inner)
    }
}
