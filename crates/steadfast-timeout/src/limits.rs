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

/// What is left to know of a call's limits once its deadline is in its [`CallContext`].
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The request's limit on the whole call, which goes on through the body.
    pub whole_call: Option<Deadline>,
    /// The request asked for a limit in place of the layer's.
    pub is_overridden: bool,
    idle: Option<Duration>,
    idle_is_explicit: bool,
    /// Upload progress restarts a gap.
    follows_upload: bool,
    body: Option<Duration>,
}

impl Limits {
    /// Gives `context` the deadline that `settings` and the request call for. The call waited for
    /// readiness from `started` until `now`.
    pub fn start<P: Protocol<Req>, Req>(
        settings: &TimeoutSettings,
        (protocol, facts, request): (&P, P::Facts, &Req),
        context: &mut CallContext,
        (started, now): (Instant, Instant),
    ) -> Self {
        let usual = Some(settings.limit);
        let by_override =
            protocol.limit_override(request).map(|length| RequestLimit { length, by_caller: true });
        let of_whole_call = protocol.time_limit(request, facts);
        let whole_call = of_whole_call.and_then(|limit| limit.deadline(now, usual));
        let replacement = by_override.or(of_whole_call.filter(|_| settings.is_default));
        let head = match replacement {
            None => settings.deadline(started),
            Some(_) => by_override.and_then(|limit| limit.deadline(started, usual)),
        };
        context.limit(whole_call, true);
        // A handler's answer is of no use after its limit, so the servers that it calls may as well know.
        context.limit(head, settings.name == Limit::Handler);
        let length = replacement.map_or(settings.limit, |limit| limit.length);
        Self {
            whole_call,
            is_overridden: by_override.is_some(),
            idle: finite(settings.idle.unwrap_or(length)),
            idle_is_explicit: settings.idle.is_some(),
            follows_upload: settings.is_default && replacement.is_none(),
            body: finite(settings.body),
        }
    }

    /// The limits on the body of a response that has just come.
    #[inline]
    pub fn for_body(&self, context: &CallContext, events: &Events) -> BodyLimits {
        let total = self.body.and_then(|length| Deadline::new(Instant::now(), length, Limit::BodyTotal));
        BodyLimits {
            idle: self.idle,
            idle_is_explicit: self.idle_is_explicit,
            end: Deadline::earliest(self.whole_call, total),
            upload: context.link.upload.clone().filter(|_| self.follows_upload),
            attempts: None,
            events: Some(events.clone()),
        }
    }
}
