//! Events as `tracing` events and as metrics. Without those features, all of this compiles away.

use crate::event::Event;

#[cfg(any(feature = "metrics", feature = "tracing"))]
mod attributes;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "metrics")]
mod series;
#[cfg(feature = "tracing")]
mod tracing;

/// Where one layer's events go, besides its own listeners.
#[derive(Clone, Default)]
pub(crate) struct Telemetry {
    #[cfg(feature = "metrics")]
    keys: std::sync::Arc<metrics::Keys>,
}

impl Telemetry {
    /// Whether a subscriber or a recorder may want to hear of every attempt. `metrics` does not say
    /// whether a recorder is installed.
    #[inline]
    pub(crate) fn wants_attempts() -> bool {
        cfg_select! {
            feature = "metrics" => true,
            feature = "tracing" => tracing::wants_attempts(),
            _ => false,
        }
    }

    pub(crate) fn trace(&self, _event: &Event<'_>) {
        #[cfg(feature = "tracing")]
        tracing::record(_event);
    }

    pub(crate) fn count(&self, _event: &Event<'_>) {
        #[cfg(feature = "metrics")]
        self.keys.record(_event);
    }
}
