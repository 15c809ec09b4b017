//! Streamed uploads, far past the replay limit.

use std::fmt::Debug;
use std::pin::pin;

use http::{Response, StatusCode};
use http_body_util::BodyExt;
use steadfast::ResilienceLayer;
use steadfast_benches::allocations::Tally;
use steadfast_benches::exchange::{Exchange, Http};
use steadfast_benches::frames::{Frames, Upload, sink};
use steadfast_benches::local::call;
use steadfast_benches::wake::finish;
use tower::{Layer, Service};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

pub struct Stream {
    pub name: &'static str,
    bytes: usize,
    frame: usize,
    /// The size of the buffer that each frame is a slice of.
    buffer: usize,
}

pub const UPLOADS: [Stream; 7] = [
    Stream { name: "1 GiB in 1 MiB frames", bytes: GIB, frame: MIB, buffer: MIB },
    Stream { name: "1 GiB in 64 KiB frames", bytes: GIB, frame: 64 * KIB, buffer: 64 * KIB },
    Stream { name: "1 GiB in 1000 B frames", bytes: GIB, frame: 1000, buffer: 1000 },
    Stream { name: "1 GiB in 1000 B slices of 8 KiB buffers", bytes: GIB, frame: 1000, buffer: 8 * KIB },
    Stream { name: "1 GiB in 4 KiB slices of 64 KiB buffers", bytes: GIB, frame: 4 * KIB, buffer: 64 * KIB },
    Stream {
        name: "1 GiB in 16 KiB slices of 64 KiB buffers",
        bytes: GIB,
        frame: 16 * KIB,
        buffer: 64 * KIB,
    },
    Stream { name: "4 MiB in 1 B frames", bytes: 4 * MIB, frame: 1, buffer: 1 },
];

async fn peak<B>(
    mut service: impl Service<Upload, Response = Response<B>, Error: Debug>,
    frames: Frames,
) -> i64 {
    let request = Http::template(0).map(|_| frames.boxed_unsync());
    let tally = Tally::start();
    let response = finish(pin!(call(&mut service, request))).await.expect("the call succeeds");
    assert_eq!(response.status(), StatusCode::OK);
    tally.take_peak()
}

impl Stream {
    /// How much higher live bytes peak with the layer than without.
    pub async fn held(&self) -> i64 {
        let frames = Frames::new(self.bytes.div_ceil(self.frame), self.frame).in_buffers_of(self.buffer);
        let sink = sink(frames.bytes(), StatusCode::OK);
        peak(ResilienceLayer::default().layer(sink.clone()), frames).await - peak(sink, frames).await
    }
}
