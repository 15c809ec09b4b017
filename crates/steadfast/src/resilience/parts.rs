//! What a `ResilienceLayer`'s services and calls share.

use std::sync::Arc;
use std::time::Duration;

use steadfast_breaker::kit::{BreakerSettings, Breakers};
use steadfast_core::protocol::{Events, Protocol, Route};
use steadfast_core::{DEFAULT_TIMEOUT, Limit};
use steadfast_retry::kit::{Retries, RetrySettings};
use steadfast_timeout::kit::{Connections, TimeoutSettings};

const DEFAULT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);

/// Everything that a config can set for one request.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "serde"), expect(unreachable_pub))]
pub struct Settings {
    /// The limits on the call and its body.
    pub call: TimeoutSettings,
    /// The limit on each attempt.
    pub attempt: TimeoutSettings,
    /// Retries and hedges.
    pub retry: Arc<RetrySettings>,
    /// The breaker.
    pub breaker: Arc<BreakerSettings>,
}

#[derive(Clone, Debug)]
pub(crate) struct Parts {
    pub(crate) call: TimeoutSettings,
    pub(crate) attempt: TimeoutSettings,
    pub(crate) timeout_events: Events,
    pub(crate) connections: Arc<Connections>,
    pub(crate) retries: Arc<Retries>,
    pub(crate) breakers: Arc<Breakers>,
    #[cfg(feature = "serde")]
    pub(crate) config: Option<Arc<crate::config::Lookup>>,
}

impl Parts {
    pub(super) fn new(retries: Arc<Retries>, breakers: Arc<Breakers>) -> Self {
        let default = |limit, name| TimeoutSettings { is_default: true, ..TimeoutSettings::new(limit, name) };
        Self {
            call: default(DEFAULT_TIMEOUT, Limit::Call),
            attempt: default(DEFAULT_ATTEMPT_TIMEOUT, Limit::Attempt),
            timeout_events: Events::default(),
            connections: Arc::default(),
            retries,
            breakers,
            #[cfg(feature = "serde")]
            config: None,
        }
    }

    /// Takes up the code's latest settings, and lays any config over them.
    pub(super) fn follow(&mut self, retries: Arc<Retries>, breakers: Arc<Breakers>) {
        (self.retries, self.breakers) = (retries, breakers);
        #[cfg(feature = "serde")]
        if let Some(config) = self.config.take() {
            self.config =
                Some(Arc::new(crate::config::Lookup::new(config.handle().clone(), self.code_settings())));
        }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn code_settings(&self) -> Settings {
        let (retry, breaker) = (self.retries.settings.clone(), self.breakers.settings.clone());
        Settings {
            call: self.call,
            attempt: self.attempt,
            retry: Arc::new(retry),
            breaker: Arc::new(breaker),
        }
    }

    /// The settings that take the place of the code's, if there is a config.
    pub(crate) fn pick(&self, _route: &Route<'_>) -> Option<Arc<Settings>> {
        cfg_select! {
            feature = "serde" => { self.config.as_ref().map(|config| config.pick(_route)) }
            _ => { None }
        }
    }

    /// The same for `request`, whose route is read only if there is a config.
    #[inline]
    pub(super) fn pick_for<P: Protocol<Req>, Req>(
        &self,
        _protocol: &P,
        _request: &Req,
    ) -> Option<Arc<Settings>> {
        cfg_select! {
            feature = "serde" => { self.config.as_ref().map(|config| _protocol.with_route(_request, |route| config.pick(route))) }
            _ => { None }
        }
    }

    /// The settings for the call and for each attempt.
    #[inline]
    pub(super) fn timeouts<'a>(
        &'a self,
        picked: Option<&'a Settings>,
    ) -> (&'a TimeoutSettings, &'a TimeoutSettings) {
        picked.map_or((&self.call, &self.attempt), |picked| (&picked.call, &picked.attempt))
    }
}
