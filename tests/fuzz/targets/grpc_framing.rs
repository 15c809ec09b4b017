//! However its bytes are split, a gRPC stream may go quiet between messages and nowhere else.
#![no_main]

use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use steadfast::{Error, TimeoutLayer};
use steadfast_fuzz::{grpc_request, run};
use tower::{Layer, ServiceExt, service_fn};

const LIMIT: Duration = Duration::from_secs(1);

fn is_whole_messages(bytes: &[u8]) -> bool {
    let Some(([_flag, length @ ..], rest)) = bytes.split_first_chunk::<5>() else { return false };
    rest.get(u32::from_be_bytes(*length) as usize..)
        .is_some_and(|rest| rest.is_empty() || is_whole_messages(rest))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let chunks: Vec<_> = data.split(|byte| *byte == b'|').collect();
    let server = service_fn(|_| {
        let frames = chunks.iter().map(|chunk| Ok::<_, Error>(Frame::data(Bytes::copy_from_slice(chunk))));
        ready(Ok::<_, Error>(Response::new(StreamBody::new(stream::iter(frames).chain(stream::pending())))))
    });
    let left_alone = run(async {
        let response = TimeoutLayer::new(LIMIT).layer(server).oneshot(grpc_request("/a.B/C")).await.unwrap();
        tokio::time::timeout(LIMIT * 2, response.into_body().collect()).await.is_err()
    });
    assert_eq!(left_alone, is_whole_messages(&chunks.concat()));
});
