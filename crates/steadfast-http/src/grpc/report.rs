//! Carrying the report in gRPC metadata, since tonic drops a failed response's extensions.
//!
//! The entry is `steadfast-report: attempts=2,ambiguous=1,gave_up=exhausted,retry_after_ms=500`. Each
//! layer rewrites it from what it knows, so a copy that the server sent never survives. Ours is also
//! flagged as sensitive, which a value read from the wire never is: without a layer, a server's copy
//! is still not believed.

use std::fmt::Write;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use steadfast_core::Report;

use super::{verdict, wire};
use crate::facts::HttpFacts;
use crate::head::Head;

pub(super) static NAME: HeaderName = HeaderName::from_static("steadfast-report");

/// What a call's earlier attempts add to the report in its trailers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    attempts: u32,
    ambiguous: bool,
}

impl Stamp {
    /// Puts the report on a gRPC response that has already failed, and gives the stamp for its trailers.
    #[inline]
    pub(crate) fn prepare<B>(facts: HttpFacts, response: &mut Response<B>) -> Option<Self> {
        (facts.is_grpc() && !facts.inbound).then(|| Self::for_grpc(facts, response))
    }

    #[cold]
    fn for_grpc<B>(facts: HttpFacts, response: &mut Response<B>) -> Self {
        let (report, status) = (facts.report(Head::of(response)), wire::status(response.headers()));
        if status.map_or(response.status() == StatusCode::OK, |code| code == wire::code::OK) {
            // tonic lays the head's metadata over the trailers', so a head that has not failed gets none.
            erase(response.headers_mut());
        } else {
            write(response.headers_mut(), report);
        }
        Self { attempts: report.attempts.max(1), ambiguous: report.ambiguous }
    }

    pub(crate) fn apply(self, trailers: &mut HeaderMap) {
        if wire::status(trailers) == Some(wire::code::OK) {
            return erase(trailers);
        }
        let mut report = Report::of(&verdict::of_trailers(trailers));
        report.attempts = self.attempts;
        report.ambiguous |= self.ambiguous;
        write(trailers, report);
    }
}

fn erase(metadata: &mut HeaderMap) {
    if wire::header(metadata, &NAME).is_some() {
        metadata.remove(&NAME);
    }
}

pub(super) fn write(metadata: &mut HeaderMap, report: Report) {
    let mut text = format!("attempts={},ambiguous={}", report.attempts, u8::from(report.ambiguous));
    if let Some(why) = report.gave_up {
        let _infallible = write!(text, ",gave_up={}", why.as_str());
    }
    if let Some(wait) = report.retry_after {
        let _infallible = write!(text, ",retry_after_ms={}", wait.as_nanos().div_ceil(1_000_000));
    }
    let Ok(mut value) = HeaderValue::try_from(text) else { return };
    value.set_sensitive(true);
    // With no room for it the status has no report, which reads as ambiguous.
    erase(metadata);
    let _ = metadata.try_insert(&NAME, value);
}

#[cfg(feature = "tonic")]
pub(super) fn parse(text: &str) -> Option<Report> {
    let field = |name: &str| text.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
    let mut report = Report::default();
    report.attempts = field("attempts")?.parse().ok()?;
    report.ambiguous = field("ambiguous")? != "0";
    report.gave_up =
        steadfast_core::GaveUp::ALL.iter().copied().find(|why| field("gave_up") == Some(why.as_str()));
    report.retry_after =
        field("retry_after_ms").and_then(|ms| ms.parse().ok()).map(std::time::Duration::from_millis);
    Some(report)
}
