//! What users' closures are shown.

use http::{Extensions, HeaderMap, Method, StatusCode};
use steadfast_core::{Error, Origin};

use crate::head::Head;
use crate::request::HttpRequest;

/// One attempt's result, as a classifier sees it: a response or an error.
#[derive(Clone, Copy)]
pub struct Attempt<'a>(pub(crate) Result<(Head<'a>, Option<&'a [u8]>), &'a Error>);

impl<'a> Attempt<'a> {
    /// The response's status, if one came.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.ok().map(|(head, _)| head.status)
    }

    /// The response's headers, if one came.
    pub fn headers(&self) -> Option<&'a HeaderMap> {
        self.0.ok().map(|(head, _)| head.headers)
    }

    /// The value of one response header, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.headers()?.get(name)?.to_str().ok()
    }

    /// The whole response body, if response buffering is on and the body fitted.
    pub fn body(&self) -> Option<&'a [u8]> {
        self.0.ok()?.1
    }

    /// The gRPC status code of a Trailers-Only response.
    pub fn grpc_code(&self) -> Option<i32> {
        crate::grpc::wire::status(self.headers()?).map(i32::from)
    }

    /// The error, if no response came.
    pub fn error(&self) -> Option<&'a Error> {
        self.0.err()
    }
}

impl std::fmt::Debug for Attempt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Attempt").field(&self.0.map(|(head, _)| head.status)).finish()
    }
}

/// A request without its body, as a closure that picks its tag sees it.
#[derive(Clone, Copy)]
pub struct RequestHead<'a>(pub(crate) &'a dyn HttpRequest);

impl<'a> RequestHead<'a> {
    /// The method.
    pub fn method(&self) -> &'a Method {
        self.0.method()
    }

    /// The scheme and authority, or what stands in for them.
    pub fn origin(&self) -> Origin<'a> {
        self.0.origin()
    }

    /// The path, without the query.
    pub fn path(&self) -> &'a str {
        self.0.path()
    }

    /// The headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.0.headers()
    }

    /// The extensions. A bare `reqwest::Request` keeps its own private.
    pub fn extensions(&self) -> Option<&'a Extensions> {
        self.0.extensions()
    }
}

impl std::fmt::Debug for RequestHead<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "RequestHead({} {})", self.method(), self.origin())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_status_in_the_head_is_a_grpc_code() {
        let code = |response: http::Response<()>| Attempt(Ok((Head::of(&response), None))).grpc_code();
        assert_eq!(code(http::Response::builder().header("grpc-status", "14").body(()).unwrap()), Some(14));
        assert_eq!(code(http::Response::new(())), None);
        assert_eq!(Attempt(Err(&Error::not_sent("refused"))).grpc_code(), None);
    }
}
