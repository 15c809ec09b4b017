//! What a layer's clones and calls share.

use std::fmt;
use std::sync::Arc;

use steadfast_core::kit::{DEFAULT_MAX_KEYS, Rng, ServiceIds};
use steadfast_core::protocol::Events;

use crate::budget::Buckets;
use crate::control::Control;
use crate::hedge::Latencies;
use crate::settings::RetrySettings;

/// Per-origin state. It is made with the layer, and outlives changes to the settings.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) retries: Buckets,
    pub(crate) hedges: Buckets,
    pub(crate) throttles: Buckets,
    pub(crate) latencies: Latencies,
    services: ServiceIds,
}

/// One layer's settings and listeners, and the state that it shares with its clones.
#[derive(Clone)]
pub struct Retries {
    /// The settings from code.
    pub settings: RetrySettings,
    pub(crate) max_origins: usize,
    pub(crate) state: Arc<State>,
    pub(crate) control: Control,
    pub(crate) events: Events,
    pub(crate) rng: Rng,
    /// It is a `HedgeLayer`, which leaves failures to whatever retries above it.
    pub(crate) is_hedge_only: bool,
}

impl Retries {
    /// The number of a service that is being wrapped.
    pub fn next_service(&self) -> u32 {
        self.state.services.next()
    }
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            settings: RetrySettings::default(),
            max_origins: DEFAULT_MAX_KEYS,
            state: Arc::default(),
            control: Control::default(),
            events: Events::default(),
            rng: Rng::default(),
            is_hedge_only: false,
        }
    }
}

impl fmt::Debug for Retries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
