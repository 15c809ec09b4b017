//! A report entry from a server is never believed, and a damaged one of ours reads as ambiguous.
#![no_main]

use http::HeaderMap;
use steadfast::{ResilienceLayer, grpc};
use steadfast_fuzz::{fill, grpc_failure, headers};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

const NAME: &str = "steadfast-report";

fn status(metadata: HeaderMap) -> Status {
    Status::with_metadata(Code::Unavailable, "", MetadataMap::from_headers(metadata))
}

libfuzzer_sys::fuzz_target!(|data: &str| {
    let text = fill("<attempts>=<2>,<ambiguous>=<0>,<gave_up>=<budget>,<retry_after_ms>=<500><>", data);
    let mut metadata = headers([(NAME, text.as_bytes())]);
    assert_eq!(grpc::report(&status(metadata.clone())), None);

    metadata.values_mut().for_each(|value| value.set_sensitive(true));
    assert!(
        grpc::is_ambiguous(&status(metadata.clone())) || text.split(',').any(|field| field == "ambiguous=0")
    );

    let (_, received) = grpc_failure(&ResilienceLayer::default(), "/a.B/C", 14, metadata).result.unwrap();
    let report = grpc::report(&status(received)).unwrap();
    assert_eq!((report.attempts, report.ambiguous, report.retry_after), (1, true, None));
});
