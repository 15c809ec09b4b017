//! A timeout's settings, and the limits that they give one call.

use std::time::Duration;

use steadfast_core::Limit;
use steadfast_core::kit::{CallContext, Instant, finite};
use steadfast_core::protocol::{BodyLimits, Deadline, Events, Protocol, RequestLimit};

/// Everything about a timeout that a config can set. `Duration::MAX` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeoutSettings {
    /// The limit on readiness and the response head.
    pub limit: Duration,
    /// What errors call it.
    pub name: Limit,
    /// Nobody chose `limit`, so it gives way to upload progress and to the request's own limit.
    pub is_default: bool,
    /// The limit on a gap in the body, where someone chose one.
    pub idle: Option<Duration>,
    /// The limit on the whole body.
    pub body: Duration,
}

impl TimeoutSettings {
    /// A limit that someone chose.
    pub const fn new(limit: Duration, name: Limit) -> Self {
        Self { limit, name, is_default: false, idle: None, body: Duration::MAX }
    }

    /// Chooses the limit.
    pub fn set(&mut self, limit: Duration) {
        (self.limit, self.is_default) = (limit, false);
    }

    /// The limit, running from `started`.
    #[inline]
    pub fn deadline(&self, started: Instant) -> Option<Deadline> {
        let mut deadline = Deadline::new(started, self.limit, self.name)?;
        deadline.is_default = self.is_default;
        Some(deadline)
    }
}

/// The limits that a request brought with it, in a layer with some [`TimeoutSettings`]. Most bring none.
#[derive(Debug, Default)]
pub struct Limits(Option<Box<Requested>>);

#[derive(Debug)]
struct Requested {
    /// The limit on the whole call, which goes on through the body.
    whole_call: Option<Deadline>,
    /// What stands in for the layer's limit: an override, or for a default limit, the one on the whole call.
    replacement: Option<Duration>,
    /// It is an override.
    is_overridden: bool,
}

impl Limits {
    /// Gives `context` the deadline that `settings` and the request call for. The call waited for
    /// readiness from `started` until `now`.
    #[inline]
    pub fn start<P: Protocol<Req>, Req>(
        settings: &TimeoutSettings,
        (protocol, facts, request): (&P, P::Facts, &Req),
        context: &mut CallContext,
        (started, now): (Instant, Instant),
    ) -> Self {
        let (head, limits) = match (protocol.limit_override(request), protocol.time_limit(request, facts)) {
            (None, None) => (settings.deadline(started), Self(None)),
            requested => Self::requested(settings, requested, context, (started, now)),
        };
        // A handler's answer is of no use after its limit, so the servers that it calls may as well know.
        head.into_iter().for_each(|head| context.limit(head, settings.name == Limit::Handler));
        limits
    }

    /// Gives `context` the request's limit on the whole call, and gives the limit on the head.
    #[cold]
    fn requested(
        settings: &TimeoutSettings,
        (by_override, of_whole_call): (Option<Duration>, Option<RequestLimit>),
        context: &mut CallContext,
        (started, now): (Instant, Instant),
    ) -> (Option<Deadline>, Self) {
        let usual = Some(settings.limit);
        let whole_call = of_whole_call.and_then(|limit| limit.deadline(now, usual));
        whole_call.into_iter().for_each(|deadline| context.limit(deadline, true));
        let replacement =
            by_override.or(of_whole_call.filter(|_| settings.is_default).map(|limit| limit.length));
        let head = match replacement {
            None => settings.deadline(started),
            Some(_) => by_override
                .and_then(|length| RequestLimit { length, by_caller: true }.deadline(started, usual)),
        };
        (
            head,
            Self(Some(Box::new(Requested { whole_call, replacement, is_overridden: by_override.is_some() }))),
        )
    }

    /// Whether the request has a limit on the whole call.
    #[inline]
    pub fn covers_whole_call(&self) -> bool {
        self.0.as_ref().is_some_and(|requested| requested.whole_call.is_some())
    }

    /// Whether the request asked for a limit in place of the layer's.
    #[inline]
    pub fn is_overridden(&self) -> bool {
        self.0.as_ref().is_some_and(|requested| requested.is_overridden)
    }

    /// The limits on the body of a response that has just come.
    #[inline]
    pub fn for_body(&self, settings: &TimeoutSettings, context: &CallContext, events: &Events) -> BodyLimits {
        let mut limits = BodyLimits {
            idle: finite(settings.idle.unwrap_or(settings.limit)),
            idle_is_explicit: settings.idle.is_some(),
            events: Some(events.clone()),
            ..BodyLimits::default()
        };
        if self.0.is_some() || context.link.upload.is_some() || finite(settings.body).is_some() {
            self.allow_for_request(&mut limits, settings, context);
        }
        limits
    }

    /// Allows for the request's own limits, its upload, and any limit on the whole body.
    #[cold]
    fn allow_for_request(&self, limits: &mut BodyLimits, settings: &TimeoutSettings, context: &CallContext) {
        let (whole_call, replacement) =
            self.0.as_ref().map_or((None, None), |it| (it.whole_call, it.replacement));
        let total =
            finite(settings.body).and_then(|length| Deadline::new(Instant::now(), length, Limit::BodyTotal));
        limits.end = Deadline::earliest(whole_call, total);
        match replacement {
            Some(length) => limits.idle = finite(settings.idle.unwrap_or(length)),
            None => limits.upload = context.link.upload.clone().filter(|_| settings.is_default),
        }
    }
}
