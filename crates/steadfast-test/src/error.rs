//! The errors that stand in for network faults where there is no network.

use std::io::{Error, ErrorKind};

use tower::BoxError;

/// The request was refused before any of it was sent. A bare `io::Error` would not prove that to the layers.
pub(crate) fn not_sent() -> BoxError {
    let cause = Error::new(ErrorKind::ConnectionRefused, "injected fault: refused before sending");
    steadfast_core::Error::not_sent(cause).into()
}

/// The request went out and no response came back.
pub(crate) fn no_reply() -> BoxError {
    Error::new(ErrorKind::ConnectionReset, "injected fault: connection reset before the response").into()
}

/// The response began and did not finish.
pub(crate) fn broken_body() -> BoxError {
    Error::new(ErrorKind::UnexpectedEof, "injected fault: the response body broke off").into()
}
