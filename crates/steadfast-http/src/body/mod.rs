//! The response bodies that the layers hand on.

use steadfast_core::protocol::Verdict;
use steadfast_core::{BoxError, Error, ErrorKind};

mod messages;
mod timed;
mod watched;

pub use timed::TimedBody;
pub use watched::ResponseBody;

/// A response body's error. The request ran, and we don't have all of the answer.
fn broke_off(error: BoxError) -> Error {
    // reqwest wraps the error of a body that a layer below has limited.
    #[cfg(feature = "reqwest")]
    let error = match error.downcast_ref::<reqwest::Error>().and_then(crate::proof::steadfast_cause) {
        Some(ours) => ours.clone().into(),
        None => crate::proof::without_url(error),
    };
    Error::adopt(error, |cause| Error::new(ErrorKind::ResponseBody, Verdict::BROKEN, Some(cause)))
        .revised(Verdict::doubt)
}
