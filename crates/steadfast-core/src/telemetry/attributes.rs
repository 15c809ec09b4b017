//! What may be said of an event, the same way in traces and in metrics.

use std::fmt::{self, Write};

use crate::error::ErrorKind;
use crate::event::{Event, EventKind};
use crate::origin::Origin;
use crate::tag::Scope;
use crate::verdict::Code;

/// Room for the longest host name, with its scheme and port.
const MAX_TEXT: usize = 300;

/// Text from outside, cut short and without the characters that could end a line or a quoted value.
pub(super) struct Text<T>(pub(super) T);

impl<T: fmt::Display> fmt::Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c == '\'' || c.escape_debug().len() == 1;
        let text = self.0.to_string();
        text.chars().take(MAX_TEXT).try_for_each(|c| f.write_char(if is_plain(c) { c } else { '?' }))
    }
}

/// The event's origin. A control handle reads one out of any tag that looks like a URL, and a tag may
/// be a secret, so there only a plain HTTP origin counts.
pub(super) fn origin<'a>(event: &Event<'a>) -> Option<Origin<'a>> {
    let is_public = |origin: &Origin<'_>| {
        origin
            .scheme()
            .is_none_or(|scheme| matches!(scheme, "http" | "https") && !origin.to_string().contains(' '))
    };
    match event.kind {
        EventKind::Pause { .. } | EventKind::Abort(_) | EventKind::Resume(_) => {
            event.origin.filter(is_public)
        }
        _ => event.origin,
    }
}

/// How wide a scope is. Its tag is never told.
pub(super) fn scope(scope: &Scope) -> &'static str {
    if *scope == Scope::All { "all" } else { "tag" }
}

pub(super) fn outcome(succeeded: bool, ambiguous: bool) -> &'static str {
    match (succeeded, ambiguous) {
        (true, _) => "success",
        (false, true) => "ambiguous",
        (false, false) => "failure",
    }
}

/// OpenTelemetry's `error.type` for a failed attempt: the kind of error, or else the status.
#[derive(Clone, Copy)]
pub(super) struct ErrorType(pub(super) Option<ErrorKind>, pub(super) Option<Code>);

impl fmt::Display for ErrorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(Some(kind), _) => f.write_str(kind.as_str()),
            Self(None, Some(code @ (Code::Http(400..) | Code::Grpc(1..)))) => code.fmt(f),
            // A classifier turned down a response that looked fine.
            Self(None, _) => f.write_str("_OTHER"),
        }
    }
}
