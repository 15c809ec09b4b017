//! Each event as a `tracing` event, in the caller's current span.

use tracing::Level;

use super::attributes::{self, ErrorType, Text};
use crate::event::{BreakerState, Event, EventKind};
use crate::report::GaveUp;
use crate::verdict::Code;

#[cfg(not(feature = "metrics"))]
pub(super) fn wants_attempts() -> bool {
    use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
    Level::DEBUG <= STATIC_MAX_LEVEL && Level::DEBUG <= LevelFilter::current()
}

pub(super) fn record(event: &Event<'_>) {
    let server = || attributes::origin(event)?.host_and_port();
    // A call site's level is a constant, so a choice of level takes two sites.
    macro_rules! say {
        (if $test:expr => $then:ident else $otherwise:ident, $($rest:tt)+) => {
            if $test { say!($then, $($rest)+) } else { say!($otherwise, $($rest)+) }
        };
        ($level:ident, $message:literal $(, $name:literal = $value:expr)* $(,)?) => {
            tracing::event!(
                target: "steadfast",
                Level::$level,
                steadfast.origin = attributes::origin(event).map(|origin| display(Text(origin))),
                server.address = server().map(|(host, _)| display(Text(host))),
                server.port = server().map(|(_, port)| port),
                $($name = $value,)*
                $message
            )
        };
    }
    match event.kind {
        EventKind::Attempt { number, method, code, error, succeeded, ambiguous } => {
            let (status, grpc) = match code {
                Some(Code::Http(status)) => (Some(status), None),
                grpc => (None, grpc),
            };
            say!(
                if succeeded => TRACE else DEBUG,
                "attempt ended",
                "http.request.method" = method.filter(|_| grpc.is_none()),
                "http.request.resend_count" = (number > 1).then(|| number - 1),
                "http.response.status_code" = status,
                "rpc.system.name" = grpc.map(|_| "grpc"),
                "rpc.status_code" = grpc.map(display),
                "error.type" = (!succeeded).then(|| display(ErrorType(error, code))),
                "steadfast.outcome" = attributes::outcome(succeeded, ambiguous),
            );
        }
        EventKind::Retry { number, delay } => {
            say!(INFO, "retrying", "steadfast.retry" = number, "steadfast.delay" = delay.as_secs_f64());
        }
        EventKind::Hedge { number } => {
            say!(DEBUG, "hedging", "http.request.resend_count" = number.saturating_sub(1));
        }
        EventKind::GaveUp(report) => {
            // A 404 is no news, and an open breaker has already been told of.
            let routine = report.gave_up == Some(GaveUp::NotRetryable) || report.attempts == 0;
            say!(
                if routine && !report.ambiguous => DEBUG else WARN,
                "gave up",
                "steadfast.reason" = report.gave_up.map(GaveUp::as_str),
                "steadfast.outcome" = attributes::outcome(false, report.ambiguous),
                "steadfast.attempts" = report.attempts,
                "steadfast.retry_after" = report.retry_after.map(|wait| wait.as_secs_f64()),
            );
        }
        EventKind::Timeout(timed_out) => say!(
            INFO,
            "timed out",
            "steadfast.limit" = timed_out.limit.as_str(),
            "steadfast.phase" = timed_out.phase.as_str(),
            "steadfast.after" = timed_out.after.as_secs_f64(),
        ),
        EventKind::Rejected(kind) => say!(DEBUG, "rejected", "error.type" = kind.as_str()),
        EventKind::Breaker { from, to, sequence, route } => say!(
            if matches!(to, BreakerState::Open | BreakerState::ForcedOpen) => WARN else INFO,
            "breaker changed state",
            "steadfast.from" = from.as_str(),
            "steadfast.to" = to.as_str(),
            "steadfast.sequence" = sequence,
            "steadfast.route" = route.map(display),
        ),
        EventKind::Failover => say!(DEBUG, "failing over"),
        EventKind::Pause { scope, duration } => say!(
            INFO,
            "paused",
            "steadfast.scope" = attributes::scope(scope),
            "steadfast.delay" = duration.as_secs_f64(),
        ),
        EventKind::Abort(scope) => say!(WARN, "aborted", "steadfast.scope" = attributes::scope(scope)),
        EventKind::Resume(scope) => say!(INFO, "resumed", "steadfast.scope" = attributes::scope(scope)),
        EventKind::Stop => say!(INFO, "stopped"),
    }
}
