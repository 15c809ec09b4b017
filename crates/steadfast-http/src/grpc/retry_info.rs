//! The delay in a status's `google.rpc.RetryInfo`.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;
use prost::Message;
use tonic_types::pb::{RetryInfo, Status};

/// Only the messages come from tonic-types. tonic's reader of the header panics on bad base64, and prost's
/// conversion of the delay overflows on the most negative one.
pub(super) fn delay(metadata: &HeaderMap) -> Option<Duration> {
    let text = metadata.get("grpc-status-details-bin")?.to_str().ok()?;
    let status = Status::decode(&*STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?).ok()?;
    let detail = status.details.iter().find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*detail.value).ok()?.retry_delay?;
    let whole = Duration::from_secs(delay.seconds.try_into().ok()?);
    Some(whole.saturating_add(Duration::from_nanos(delay.nanos.try_into().ok()?)))
        .filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Duration> {
        delay(&HeaderMap::from_iter([("grpc-status-details-bin".parse().unwrap(), text.parse().unwrap())]))
    }

    fn asking(seconds: i64, nanos: i32) -> Option<Duration> {
        let value = RetryInfo { retry_delay: Some(prost_types::Duration { seconds, nanos }) }.encode_to_vec();
        let detail = prost_types::Any { type_url: tonic_types::RetryInfo::TYPE_URL.into(), value };
        read(&STANDARD_NO_PAD.encode(Status { details: vec![detail], ..Status::default() }.encode_to_vec()))
    }

    #[test]
    fn only_a_delay_above_zero_is_a_hint() {
        assert_eq!(asking(1, 500_000_000), Some(Duration::from_millis(1500)));
        assert!(asking(i64::MAX, i32::MAX).is_some());
        assert_eq!([asking(0, 0), asking(i64::MIN, 0), asking(1, -1), read("not base64!")], [None; 4]);
    }
}
