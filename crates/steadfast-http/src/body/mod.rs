//! The response bodies that the layers hand on.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use steadfast_core::protocol::Verdict;
use steadfast_core::{BoxError, Error, ErrorKind};

mod held;
mod messages;
mod timed;

pub use held::ResponseBody;
pub use timed::TimedBody;
pub(crate) use timed::Timing;

#[inline]
pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    const TYPE: &[u8] = b"text/event-stream";
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..TYPE.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(TYPE))
}

/// A response body's error. The request ran, and we don't have all of the answer.
fn broke_off(error: BoxError) -> Error {
    #[cfg(feature = "reqwest")]
    let error = crate::reqwest::without_url(error);
    Error::adopt(error, |cause| Error::new(ErrorKind::ResponseBody, Verdict::BROKEN, Some(cause)))
        .revised(Verdict::doubt)
}
