//! The delay in a status's `google.rpc.RetryInfo`.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;
use prost::Message;
use steadfast_core::kit::Span;

/// The part of `google.rpc.Status` that we read.
#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "3")]
    details: Vec<prost_types::Any>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<prost_types::Duration>,
}

pub(super) fn delay(metadata: &HeaderMap) -> Option<Span> {
    let text = metadata.get("grpc-status-details-bin")?.to_str().ok()?;
    let status = Status::decode(&*STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?).ok()?;
    let detail = status.details.iter().find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*detail.value).ok()?.retry_delay?;
    let whole = Span::new(Duration::from_secs(delay.seconds.try_into().ok()?));
    Some(whole + Span::new(Duration::from_nanos(delay.nanos.try_into().ok()?)))
        .filter(|wait| *wait > Span::ZERO)
}
