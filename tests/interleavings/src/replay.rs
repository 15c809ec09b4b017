//! A streamed body changing hands. Each attempt's body is pumped by a thread of its own, as with HTTP/2.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use shuttle::future::{block_on, spawn};
use shuttle::sync::Mutex;
use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use shuttle::thread;
use steadfast_core::BoxError;
use steadfast_retry::{Error, GaveUp, Hedging, Replay, RetryLayer, RetryPolicy};
use tower::{Layer, ServiceExt, service_fn};

use crate::check;

const CHUNKS: [&str; 3] = ["one ", "two ", "three"];

#[derive(Default)]
struct Pipe {
    /// `None` is the end.
    chunks: VecDeque<Option<&'static str>>,
    /// Like a channel, it wakes only whoever polled it last.
    reader: Option<Waker>,
}

struct Source(Arc<Mutex<Pipe>>);

impl Source {
    fn fed_by_another_thread() -> Self {
        let pipe = Arc::<Mutex<Pipe>>::default();
        let source = Self(pipe.clone());
        thread::spawn(move || {
            for chunk in CHUNKS.map(Some).into_iter().chain([None]) {
                let mut pipe = pipe.lock().unwrap();
                pipe.chunks.push_back(chunk);
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
        });
        source
    }
}

impl Body for Source {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut pipe = self.0.lock().unwrap();
        let Some(chunk) = pipe.chunks.pop_front() else {
            pipe.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk.into()))))
    }
}

/// Sends the body through `layer`. `refuses_first`: the first attempt fails while its pump runs on.
fn upload(layer: RetryLayer, refuses_first: bool) -> Result<(), Error> {
    let (attempts, pumps) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(Vec::new())));
    let started = pumps.clone();
    let backend = service_fn(move |request: Request<Replay>| {
        let refused = attempts.fetch_add(1, SeqCst) == 0 && refuses_first;
        let pump = spawn(async move {
            let body = request.into_body().collect().await?.to_bytes();
            assert_eq!(body, CHUNKS.concat(), "a clean end to part of the body");
            Ok::<_, BoxError>(Response::new(String::new()))
        });
        let pumps = started.clone();
        async move {
            if !refused {
                return pump.await.unwrap();
            }
            pumps.lock().unwrap().push(pump);
            Err(Error::not_sent("refused").into())
        }
    });
    let request = Request::put("/").body(Replay::new(Source::fed_by_another_thread())).unwrap();
    let result = block_on(layer.layer(backend).oneshot(request));
    let left = std::mem::take(&mut *pumps.lock().unwrap());
    left.into_iter().for_each(|pump| drop(block_on(pump).unwrap()));
    result.map(drop)
}

fn retrying(max_retries: u32) -> RetryLayer {
    RetryLayer::new(RetryPolicy { max_retries, base_delay: Duration::ZERO, max_delay: Duration::ZERO })
}

#[test]
fn a_retry_takes_over_the_whole_body_from_a_running_pump() {
    check(|| upload(retrying(1), true).unwrap());
}

#[test]
fn past_the_limit_a_retry_is_whole_or_is_not_made() {
    check(|| {
        if let Err(error) = upload(retrying(1).replay_limit(5), true) {
            assert_eq!((error.attempts(), error.report().gave_up), (1, Some(GaveUp::NotReplayable)));
        }
    });
}

#[test]
fn one_of_two_racing_attempts_always_gets_the_whole_body() {
    fn hedged(limit: usize) {
        upload(retrying(0).replay_limit(limit).hedge(Hedging::after(Duration::ZERO)).unwrap(), false)
            .unwrap();
    }
    check(|| hedged(1024));
    check(|| hedged(5));
}
