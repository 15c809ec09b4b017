//! Many callers, a task each, queued behind a pause and then released.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use http::{Response, StatusCode};
use steadfast::{ResilienceLayer, Scope};
use steadfast_benches::exchange::{Exchange, Http};
use steadfast_benches::local::{HOUR, call};
use steadfast_benches::wake::finish;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, yield_now};
use tower::{Layer, Service};

use crate::row::{Meter, Put, Row, Side, healthy_backend};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// From spawning the callers until all wait.
    Queue,
    /// From the end of the pause until all have their responses.
    Release,
}

async fn succeed<B>(mut service: impl Service<Put, Response = Response<B>, Error: Debug>, request: Put) {
    let status = finish(pin!(call(&mut service, request))).await.expect("the call succeeds").status();
    assert_eq!(status, StatusCode::OK);
}

/// Measures one part. `waiting` counts the callers that wait, and `release` lets them go.
async fn queue_and_release<F: Future<Output = ()> + Send + 'static>(
    (callers, part): (usize, Part),
    meter: &mut Meter,
    caller: impl Fn(Put) -> F,
    waiting: impl Fn() -> usize,
    release: impl FnOnce(),
) {
    let (mut tasks, request, mut unused) = (JoinSet::new(), Http::template(1), Meter::default());
    let (queueing, releasing) = if part == Part::Queue { (meter, &mut unused) } else { (&mut unused, meter) };
    let queue = async {
        for _ in 0..callers {
            tasks.spawn(caller(request.clone()));
        }
        while waiting() < callers {
            assert!(tasks.try_join_next().is_none(), "a caller did not wait");
            yield_now().await;
        }
    };
    queueing.measure(queue).await;
    let drain = async {
        release();
        while let Some(task) = tasks.join_next().await {
            task.expect("the caller succeeds");
        }
    };
    releasing.measure(drain).await;
}

fn ours(shape: (usize, Part)) -> Side {
    Box::new(async move |operations: u64, meter: &mut Meter| {
        for _ in 0..operations {
            let (layer, backend) = (ResilienceLayer::default().timeout(2 * HOUR), healthy_backend());
            let (service, control) = (layer.layer(backend), layer.control());
            control.pause(Scope::All, HOUR);
            let caller = |request| succeed(service.clone(), request);
            let waiting = || control.inspect().iter().map(|scope| scope.waiting).sum();
            queue_and_release(shape, meter, caller, waiting, || control.resume(Scope::All)).await;
            assert_eq!(backend.attempts(), shape.0 as u64);
        }
    })
}

/// Callers that wait for a semaphore, which has no deadline and releases them all at once.
fn semaphore(shape: (usize, Part)) -> Side {
    Box::new(async move |operations: u64, meter: &mut Meter| {
        for _ in 0..operations {
            let (gate, arrivals) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
            let backend = healthy_backend();
            let caller = |request| {
                let (gate, arrivals) = (gate.clone(), arrivals.clone());
                async move {
                    arrivals.add_permits(1);
                    gate.acquire().await.expect("the gate is never closed").forget();
                    succeed(backend, request).await;
                }
            };
            let waiting = || arrivals.available_permits();
            queue_and_release(shape, meter, caller, waiting, || gate.add_permits(shape.0)).await;
        }
    })
}

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (verb, part) in [("queueing", Part::Queue), ("releasing", Part::Release)] {
        for callers in [10_000, 100_000] {
            let name = format!("pause: {verb} {callers} callers");
            let row = Row::new(name, ours((callers, part)), semaphore((callers, part)));
            rows.push(row.beside("semaphore").per("caller", callers));
        }
    }
    rows
}
