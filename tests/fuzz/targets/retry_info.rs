//! `RetryInfo` is read as tonic-types' messages read it, and pushback is exact or forbids a retry.
#![no_main]

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use prost::Message;
use prost_types::Any;
use steadfast::ResilienceLayer;
use steadfast_fuzz::{Exchange, FOREVER, grpc_failure, headers};
use tonic_types::pb::{RetryInfo, Status};

const DETAILS: &str = "grpc-status-details-bin";
const TYPE: &str = "type.googleapis.com/google.rpc.RetryInfo";

fn unavailable(name: &str, value: &[u8]) -> Exchange {
    grpc_failure(&ResilienceLayer::default().repeatable("*"), "/a.B/C", 14, headers([(name, value)]))
}

/// `None` for a message that is not well formed, from which any hint or none will do.
fn delay_in(status: &[u8]) -> Option<Duration> {
    let detail =
        Status::decode(status).ok()?.details.into_iter().next().filter(|any| any.type_url == TYPE)?;
    let delay = RetryInfo::decode(&*detail.value).ok()?.retry_delay?;
    let nanos = u32::try_from(delay.nanos).ok().filter(|nanos| *nanos < 1_000_000_000)?;
    Some(Duration::new(delay.seconds.try_into().ok()?, nanos))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((pick, data)) = data.split_first() else { return };
    let details = vec![Any { type_url: TYPE.into(), value: data.into() }];
    let status = match pick % 4 {
        0 => Status { details, ..Status::default() }.encode_to_vec(),
        1 => data.to_vec(),
        2 => return drop(unavailable(DETAILS, data)),
        _ => {
            let exchange = unavailable("grpc-retry-pushback-ms", data);
            let millis =
                String::from_utf8_lossy(data).parse::<i32>().ok().and_then(|millis| millis.try_into().ok());
            assert_eq!(exchange.hint(), millis.map(Duration::from_millis));
            assert!(millis.is_some() || exchange.attempts.len() == 1 || headers([("sent", data)]).is_empty());
            return;
        }
    };
    let text = if pick & 4 == 0 { STANDARD } else { STANDARD_NO_PAD }.encode(&status);
    let hint = unavailable(DETAILS, text.as_bytes()).hint();
    if let Some(delay) = delay_in(&status) {
        assert_eq!(hint.unwrap_or_default(), delay.min(FOREVER));
    }
});
