//! Between our errors and tonic's `Status`.

use std::error::Error as StdError;
use std::sync::Arc;

use http::HeaderMap;
use steadfast_core::{Error, Report};
use tonic::Status;
use tonic::metadata::MetadataMap;

use super::{report as metadata, verdict};

/// Whether the call that ended with `status` may have taken effect.
///
/// The code can't tell you: UNAVAILABLE may mean that no connection was made, or that it broke after
/// the server had done the work. A status with no report of ours on it is ambiguous, which covers
/// the ones that tonic makes itself, such as for a reply that it can't decode.
pub fn is_ambiguous(status: &Status) -> bool {
    report(status).is_none_or(|report| report.ambiguous)
}

/// How the call that ended with `status` went, if it went through a steadfast layer.
pub fn report(status: &Status) -> Option<Report> {
    let ours = status.source().and_then(|source| source.downcast_ref::<Error>());
    ours.map(Error::report).or_else(|| {
        let entry = status.metadata().get(metadata::NAME.as_str()).filter(|entry| entry.is_sensitive())?;
        metadata::parse(entry.to_str().ok()?)
    })
}

/// tonic takes its code from the first `Status` in an error's chain, so this one goes first.
pub(crate) fn present(error: &Error) -> Arc<dyn StdError + Send + Sync> {
    let cause = error.shared_cause();
    // A status that a service or interceptor made on purpose has no cause, and keeps its code.
    let given = cause.as_ref().and_then(|cause| cause.downcast_ref::<Status>()).filter(|given| {
        given.source().is_none() && given.code() != tonic::Code::Unknown && !error.kind().is_rejection()
    });
    let mut status = given
        .cloned()
        .unwrap_or_else(|| Status::new(i32::from(verdict::code_of(error)).into(), error.to_string()));
    let mut headers: HeaderMap = std::mem::take(status.metadata_mut()).into_headers();
    metadata::write(&mut headers, error.report());
    *status.metadata_mut() = MetadataMap::from_headers(headers);
    if let Some(cause) = cause {
        status.set_source(cause);
    }
    Arc::new(status)
}
