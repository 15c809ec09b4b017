//! A timeout layer's plain-data settings.

use steadfast_core::Limit;
use steadfast_core::kit::{Lease, Linger, Live, MaybeLease, Span, Tunable};

/// Everything about a timeout layer that a config can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeoutSettings {
    /// The limit on readiness and the response head. `Span::FOREVER` is none.
    pub limit: Span,
    /// What errors call it.
    pub name: Limit,
    /// Nobody chose this limit, so it gives way: to upload progress, to the request's own limit and,
    /// for an attempt, to a request that can't be repeated.
    pub gentle: bool,
    /// The limit on a gap in the body, where it is not `limit`.
    pub idle: Option<Span>,
    /// The limit on the whole body.
    pub body: Span,
}

impl Linger for TimeoutSettings {
    steadfast_core::shelf!(with_shelf, TimeoutSettings);
}

impl Tunable for TimeoutSettings {
    steadfast_core::shelf!(with_live_shelf, Live<TimeoutSettings>);
}

impl TimeoutSettings {
    /// An explicit limit.
    pub const fn new(limit: Span, name: Limit) -> Self {
        Self { limit, name, gentle: false, idle: None, body: Span::FOREVER }
    }
}

/// A layer has this if a call can't start its clock from the layer's limit alone.
#[derive(Debug)]
pub(crate) struct Unusual {
    pub(crate) body: Span,
    pub(crate) live: Option<Lease<Live<TimeoutSettings>>>,
}

impl Linger for Unusual {
    steadfast_core::shelf!(with_shelf, Unusual);
}

impl Unusual {
    pub(crate) fn of(
        settings: &TimeoutSettings,
        live: Option<Lease<Live<TimeoutSettings>>>,
    ) -> MaybeLease<Self> {
        let needed = live.is_some() || settings.limit == Span::ZERO || settings.body != Span::FOREVER;
        needed.then(|| Lease::new(Self { body: settings.body, live })).into()
    }
}
