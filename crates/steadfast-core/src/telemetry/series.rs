//! The metrics' names and labels.

use metrics::Label;

use super::attributes::{self, ErrorType};
use crate::error::ErrorKind;
use crate::event::{BreakerState, EventKind};
use crate::limit::{Limit, Phase};
use crate::report::GaveUp;
use crate::verdict::Code;

/// One metric with all its labels but the origin's. Every part has a bounded number of values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Series {
    Attempts {
        method: Option<&'static str>,
        code: Option<Code>,
        error: Option<ErrorKind>,
        succeeded: bool,
        ambiguous: bool,
    },
    Retries,
    RetryDelay,
    Hedges,
    GaveUp(Option<GaveUp>, bool),
    Timeouts(Limit, Phase),
    Rejections(ErrorKind),
    Transitions(BreakerState, BreakerState),
    Failovers,
    Pauses(&'static str),
    Aborts(&'static str),
    Resumes(&'static str),
    Stops,
}

impl Series {
    /// The counter for an event.
    pub(super) fn counting(kind: &EventKind<'_>) -> Self {
        match *kind {
            EventKind::Attempt { method, code, error, succeeded, ambiguous, .. } => {
                // A server can make up codes, so those outside the standards share one value.
                let code = code.map(|code| match code {
                    Code::Http(600..) => Code::Http(599),
                    Code::Grpc(17..) => Code::Grpc(2),
                    code => code,
                });
                Self::Attempts { method, code, error, succeeded, ambiguous }
            }
            EventKind::Retry { .. } => Self::Retries,
            EventKind::Hedge { .. } => Self::Hedges,
            EventKind::GaveUp(report) => Self::GaveUp(report.gave_up, report.ambiguous),
            EventKind::Timeout(timed_out) => Self::Timeouts(timed_out.limit, timed_out.phase),
            EventKind::Rejected(kind) => Self::Rejections(kind),
            EventKind::Breaker { from, to, .. } => Self::Transitions(from, to),
            EventKind::Failover => Self::Failovers,
            EventKind::Pause { scope, .. } => Self::Pauses(attributes::scope(scope)),
            EventKind::Abort(scope) => Self::Aborts(attributes::scope(scope)),
            EventKind::Resume(scope) => Self::Resumes(attributes::scope(scope)),
            EventKind::Stop => Self::Stops,
        }
    }

    pub(super) fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::Attempts { .. } => ("steadfast.attempts", "Attempts that ended"),
            Self::Retries => ("steadfast.retries", "Retries that were decided on"),
            Self::RetryDelay => ("steadfast.retry.delay", "The wait before each retry"),
            Self::Hedges => ("steadfast.hedges", "Hedges that were sent"),
            Self::GaveUp(..) => ("steadfast.gave_up", "Calls that ended without success"),
            Self::Timeouts(..) => ("steadfast.timeouts", "Time limits that fired"),
            Self::Rejections(_) => ("steadfast.rejections", "Attempts that were refused, unsent"),
            Self::Transitions(..) => ("steadfast.breaker.transitions", "Changes of a breaker's state"),
            Self::Failovers => ("steadfast.failovers", "Attempts that moved to this endpoint"),
            Self::Pauses(_) => ("steadfast.pauses", "Pauses of a scope"),
            Self::Aborts(_) => ("steadfast.aborts", "Aborts of a scope"),
            Self::Resumes(_) => ("steadfast.resumes", "Resumptions of a scope"),
            Self::Stops => ("steadfast.stops", "Clients that were stopped"),
        }
    }

    pub(super) fn labels(self) -> Vec<Label> {
        let label = Label::from_static_parts;
        match self {
            Self::Attempts { method, code, error, succeeded, ambiguous } => {
                let mut labels = vec![label("steadfast.outcome", attributes::outcome(succeeded, ambiguous))];
                if let Some(code @ Code::Grpc(_)) = code {
                    labels.push(label("rpc.system.name", "grpc"));
                    labels.push(Label::new("rpc.status_code", code.to_string()));
                } else {
                    labels.extend(method.map(|method| label("http.request.method", method)));
                    labels.extend(code.map(|code| Label::new("http.response.status_code", code.to_string())));
                }
                labels.extend(
                    (!succeeded).then(|| Label::new("error.type", ErrorType(error, code).to_string())),
                );
                labels
            }
            Self::GaveUp(why, ambiguous) => vec![
                label("steadfast.reason", why.map_or("_OTHER", GaveUp::as_str)),
                label("steadfast.outcome", attributes::outcome(false, ambiguous)),
            ],
            Self::Timeouts(limit, phase) => {
                vec![label("steadfast.limit", limit.as_str()), label("steadfast.phase", phase.as_str())]
            }
            Self::Rejections(kind) => vec![label("error.type", kind.as_str())],
            Self::Transitions(from, to) => {
                vec![label("steadfast.from", from.as_str()), label("steadfast.to", to.as_str())]
            }
            Self::Pauses(scope) | Self::Aborts(scope) | Self::Resumes(scope) => {
                vec![label("steadfast.scope", scope)]
            }
            Self::Retries | Self::RetryDelay | Self::Hedges | Self::Failovers | Self::Stops => Vec::new(),
        }
    }
}
