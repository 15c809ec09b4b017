//! The kinds of error.

/// What ended a call, or its last attempt.
///
/// The kind does not say whether the request ran: ask [`Error::is_ambiguous`](crate::Error::is_ambiguous).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A time limit passed.
    Timeout,
    /// No connection could be made, or the server turned the request away unread.
    Connect,
    /// The connection or stream broke.
    Transport,
    /// The request can never be sent: a bad URI, or a certificate that is not trusted.
    Unsendable,
    /// The request's own body failed.
    RequestBody,
    /// The response body broke off.
    ResponseBody,
    /// The inner service's `poll_ready` failed.
    Unready,
    /// A circuit breaker is open.
    CircuitOpen,
    /// The request's scope is paused for longer than the call can wait.
    Paused,
    /// The request's scope is aborted.
    Aborted,
    /// The client is stopped.
    Stopped,
    /// A layer turned the request away for lack of room, before it was sent.
    Overloaded,
    /// Any other error from the inner service, an operation or a classifier.
    Other,
}

impl ErrorKind {
    /// A short fixed name, fit for a metric label.
    pub const fn as_str(self) -> &'static str {
        self.words().0
    }

    /// Whether a layer on our own side refused to make the attempt.
    pub const fn is_rejection(self) -> bool {
        matches!(self, Self::CircuitOpen | Self::Paused | Self::Aborted | Self::Stopped | Self::Overloaded)
    }

    pub(super) const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Timeout => ("timeout", "timed out"),
            Self::Connect => ("connect", "could not reach the server"),
            Self::Transport => ("transport", "the connection broke"),
            Self::Unsendable => {
                ("unsendable", "the request can't be sent: check its URL and the certificate")
            }
            Self::RequestBody => ("request_body", "the request body failed"),
            Self::ResponseBody => ("response_body", "the response body broke off"),
            Self::Unready => ("unready", "the service can no longer take requests"),
            Self::CircuitOpen => ("circuit_open", "the circuit breaker is open"),
            Self::Paused => ("paused", "requests are paused for longer than this call can wait"),
            Self::Aborted => ("aborted", "requests in this scope are aborted"),
            Self::Stopped => ("stopped", "the client is stopped"),
            Self::Overloaded => ("overloaded", "there is no room for the request"),
            Self::Other => ("other", "the call failed"),
        }
    }
}
