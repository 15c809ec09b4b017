//! The head of a response of any type.

use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderMap, Response, StatusCode};
use steadfast_core::Report;

/// The head of a response of any type.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) extensions: &'a Extensions,
}

impl<'a> Head<'a> {
    pub(crate) fn of<B>(response: &'a Response<B>) -> Self {
        Self { status: response.status(), headers: response.headers(), extensions: response.extensions() }
    }

    /// The report that a layer has left on it.
    #[inline]
    pub(crate) fn report(self) -> Option<Report> {
        self.extensions.get().copied()
    }

    #[inline]
    pub(crate) fn is_event_stream(self) -> bool {
        const TYPE: &[u8] = b"text/event-stream";
        let start = self.headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..TYPE.len()));
        start.is_some_and(|start| start.eq_ignore_ascii_case(TYPE))
    }
}
