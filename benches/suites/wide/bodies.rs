//! Streamed request bodies, which are recorded, and response bodies, which are timed.

use std::fmt::Debug;
use std::pin::pin;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use steadfast::{ResilienceLayer, ResponseExt, TimeoutLayer};
use steadfast_benches::exchange::{Exchange, Fault, Http};
use steadfast_benches::frames::{Frames, Upload, drain, sink};
use steadfast_benches::local::{HOUR, call};
use steadfast_benches::settings::{AT_ONCE, REPLAY_LIMIT};
use steadfast_benches::wake::{finish, pending_once};
use tower::{Layer, Service, service_fn};
use tower_http::timeout::ResponseBodyTimeoutLayer;

use crate::row::{Put, Row, Side, repeat};

const KIB: usize = 1024;

fn uploading<B>(
    mut service: impl Service<Upload, Response = Response<B>, Error: Debug> + 'static,
    frames: Frames,
) -> Side {
    let head = Http::template(1).map(drop);
    repeat(async move || {
        let result = call(&mut service, head.clone().map(|()| frames.boxed_unsync())).await;
        assert_eq!(result.expect("the call succeeds").status(), StatusCode::OK);
    })
}

async fn upload(what: &str, count: usize, size: usize) -> Row {
    let frames = Frames::new(count, size);
    let layer = || ResilienceLayer::default().retry_policy(AT_ONCE);

    let mut failing = layer().layer(sink(frames.bytes(), StatusCode::SERVICE_UNAVAILABLE));
    let request = Http::template(1).map(|_| frames.boxed_unsync());
    let response = finish(pin!(call(&mut failing, request))).await.expect("a 503 is a response");
    assert_eq!(response.report().attempts > 1, frames.bytes() <= REPLAY_LIMIT, "{what} was recorded, or not");

    let sink = sink(frames.bytes(), StatusCode::OK);
    let name = format!("upload: {what}, {count} x {size} B");
    let row = Row::new(name, uploading(layer().layer(sink.clone()), frames), uploading(sink, frames));
    if count > 100 { row.per("frame", count) } else { row }
}

fn source(frames: Frames) -> impl Service<Put, Response = Response<Frames>, Error = Fault> + Clone {
    service_fn(move |_: Put| async move {
        pending_once().await;
        Ok(Response::new(frames))
    })
}

fn downloading<B: Body<Data = Bytes, Error: Debug>>(
    mut service: impl Service<Put, Response = Response<B>, Error: Debug> + 'static,
    frames: Frames,
) -> Side {
    let request = Http::template(1);
    repeat(async move || {
        let response = call(&mut service, request.clone()).await.expect("the call succeeds");
        assert_eq!(drain(response.into_body()).await, frames.bytes());
    })
}

fn downloads(count: usize) -> [Row; 3] {
    let frames = Frames::new(count, KIB);
    let stack = |layer: ResilienceLayer| downloading(layer.layer(source(frames)), frames);
    let bare = || downloading(source(frames), frames);
    let name = format!("download: {count} x {KIB} B");
    [
        Row::new(&name, stack(ResilienceLayer::default()), bare()),
        Row::new(
            format!("{name}, whole-body limit"),
            stack(ResilienceLayer::default().body_timeout(HOUR)),
            bare(),
        ),
        Row::new(
            format!("{name} (timeout alone)"),
            downloading(TimeoutLayer::new(HOUR).layer(source(frames)), frames),
            downloading(ResponseBodyTimeoutLayer::new(HOUR).layer(source(frames)), frames),
        )
        .beside("tower-http"),
    ]
    .map(|row| if count > 1 { row.per("frame", count) } else { row })
}

pub async fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (what, count, size) in [
        ("small", 1, KIB),
        ("small", 16, 64),
        ("256 KiB", 4, 64 * KIB),
        ("256 KiB", 16, 16 * KIB),
        ("256 KiB", 256, KIB),
        ("256 KiB", 16 * KIB, 16),
        ("past the limit", 40, 64 * KIB),
        ("past the limit", 160 * KIB, 16),
    ] {
        rows.push(upload(what, count, size).await);
    }
    rows.extend([1, 10_000].into_iter().flat_map(downloads));
    rows
}
