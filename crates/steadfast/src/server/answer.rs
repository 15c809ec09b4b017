//! The default answers to an error, which tell a stranger nothing of its cause.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use steadfast_core::{Error, ErrorKind};

/// The HTTP status, the gRPC code and the text.
fn describe(error: &Error) -> (StatusCode, u16, &'static str) {
    match error.kind() {
        ErrorKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, 4, "the request timed out"),
        ErrorKind::CircuitOpen => (StatusCode::SERVICE_UNAVAILABLE, 14, "temporarily unavailable"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, 14, "the service failed"),
    }
}

/// How long an open breaker stays so, in milliseconds.
fn wait(error: &Error) -> Option<u32> {
    let wait = error.retry_after().filter(|_| error.kind() == ErrorKind::CircuitOpen)?;
    Some(wait.as_micros().div_ceil(1000).clamp(1, i32::MAX as u128) as u32)
}

pub(super) fn grpc_status(error: &Error) -> HeaderMap {
    let (_, code, text) = describe(error);
    let mut metadata = HeaderMap::new();
    metadata.insert("grpc-status", code.into());
    metadata.insert("grpc-message", HeaderValue::from_static(text));
    if let Some(millis) = wait(error) {
        metadata.insert("grpc-retry-pushback-ms", millis.into());
    }
    metadata
}

pub(super) fn response(error: &Error, grpc: bool) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    if grpc {
        *headers = grpc_status(error);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        return response;
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if error.kind() == ErrorKind::CircuitOpen {
        // A breaker that is held open by hand has no end to tell of.
        headers.insert(RETRY_AFTER, wait(error).map_or(5, |millis| millis.div_ceil(1000)).into());
    }
    let (status, _, text) = describe(error);
    (*response.status_mut(), *response.body_mut()) = (status, text.into());
    response
}
