//! The requests and replies that go through a stack, and the one classifier that all peers use.

use std::error::Error;
use std::fmt;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Request, Response, StatusCode};
use http_body_util::Full;

/// A family of request, response and error types.
pub trait Exchange: Copy + Send + Sync + 'static {
    /// Tells the families apart, since each has its own harness floor.
    const NAME: &'static str;
    /// Whether requests are HTTP, and so have an origin.
    const IS_HTTP: bool = true;

    /// What the caller sends.
    type Request: Send + 'static;
    /// What the backend answers.
    type Response: Reply + Send + 'static;
    /// How the backend fails.
    type Error: Error + Send + Sync + 'static;

    /// Builds a request to the given origin. Never timed.
    fn template(origin: usize) -> Self::Request;
    /// Copies a template. Every timed call pays for one copy.
    fn copy(template: &Self::Request) -> Self::Request;
    /// A healthy answer.
    fn success() -> Self::Response;
    /// A failure that is worth a retry and counts against a breaker.
    fn failure() -> Result<Self::Response, Self::Error>;
}

/// A response that can itself be a failure.
pub trait Reply {
    /// Whether the backend did what was asked.
    fn is_healthy(&self) -> bool;
}

impl Reply for u64 {
    #[inline]
    fn is_healthy(&self) -> bool {
        true
    }
}

impl<B> Reply for Response<B> {
    fn is_healthy(&self) -> bool {
        is_healthy_status(self.status())
    }
}

impl Reply for reqwest::Response {
    fn is_healthy(&self) -> bool {
        is_healthy_status(self.status())
    }
}

#[inline]
fn is_healthy_status(status: StatusCode) -> bool {
    !(status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS))
}

/// The classifier: any error is a failure, and so is a 5xx, a 408 or a 429.
pub fn failed<R: Reply, E>(result: &Result<R, E>) -> bool {
    !result.as_ref().is_ok_and(R::is_healthy)
}

/// An error that costs nothing to make or move.
#[derive(Clone, Copy, Debug)]
pub struct Fault;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the call failed")
    }
}

impl Error for Fault {}

/// `u64` in and out, which leaves only the cost of the layers.
#[derive(Clone, Copy, Debug)]
pub struct Number;

impl Exchange for Number {
    const NAME: &'static str = "u64";
    const IS_HTTP: bool = false;

    type Request = u64;
    type Response = u64;
    type Error = Fault;

    fn template(origin: usize) -> u64 {
        origin as u64
    }

    #[inline]
    fn copy(template: &u64) -> u64 {
        *template
    }

    #[inline]
    fn success() -> u64 {
        1
    }

    fn failure() -> Result<u64, Fault> {
        Err(Fault)
    }
}

/// The `http` crate's own types, with in-memory bodies.
#[derive(Clone, Copy, Debug)]
pub struct Http;

impl Exchange for Http {
    const NAME: &'static str = "http";

    type Request = Request<Full<Bytes>>;
    type Response = Response<Full<Bytes>>;
    type Error = Fault;

    fn template(origin: usize) -> Self::Request {
        http_request(origin).map(Full::new)
    }

    #[inline]
    fn copy(template: &Self::Request) -> Self::Request {
        template.clone()
    }

    #[inline]
    fn success() -> Self::Response {
        Response::new(Full::new(Bytes::from_static(RESPONSE_BODY)))
    }

    fn failure() -> Result<Self::Response, Fault> {
        Ok(unavailable(Self::success()))
    }
}

/// The body of a healthy HTTP response.
pub const RESPONSE_BODY: &[u8] = br#"{"ok":true}"#;

/// The request behind every HTTP family: a PUT with four headers and a small body.
pub fn http_request(origin: usize) -> Request<Bytes> {
    Request::put(format!("https://api-{origin}.example.com/v1/orders/42"))
        .header(ACCEPT, "application/json")
        .header(AUTHORIZATION, "Bearer not-a-real-token")
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, "steadfast-benches")
        .body(Bytes::from_static(br#"{"item":"lamp","quantity":2,"currency":"EUR","price":1999}"#))
        .expect("the request is well formed")
}

/// Turns a response into a 503.
pub fn unavailable<B>(mut response: Response<B>) -> Response<B> {
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}
