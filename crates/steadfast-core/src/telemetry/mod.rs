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

/// Whether a subscriber or a recorder may want to hear of every attempt.
#[inline]
pub(crate) fn wants_attempts() -> bool {
    #[cfg(feature = "tracing")]
    if tracing::wants_attempts() {
        return true;
    }
    #[cfg(feature = "metrics")]
    if metrics::has_recorder() {
        return true;
    }
    false
}

/// Where events go besides a layer's own listeners.
pub(crate) const SINKS: &[fn(&Event<'_>)] = &[
    #[cfg(feature = "tracing")]
    tracing::record,
    #[cfg(feature = "metrics")]
    metrics::record,
];
