//! Running a whole suite as one task on one thread.

use std::fmt::Debug;
use std::future::poll_fn;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::task::{LocalSet, spawn_local};
use tower::Service;

/// Runs `suite` as a spawned task, as real calls are. It need not be `Send`.
pub fn run<T: 'static>(suite: impl Future<Output = T> + 'static) -> T {
    let runtime = Builder::new_current_thread().enable_time().build().expect("a runtime can be built");
    runtime.spawn(crate::load::keep_a_timer_due());
    LocalSet::new().block_on(&runtime, async { spawn_local(suite).await.expect("the suite ran to its end") })
}

/// Waits for readiness, then makes the call.
#[inline]
pub async fn call<S: Service<R, Error: Debug>, R>(
    service: &mut S,
    request: R,
) -> Result<S::Response, S::Error> {
    poll_fn(|cx| service.poll_ready(cx)).await.expect("the service is ready");
    service.call(request).await
}

/// Longer than any suite runs.
pub const HOUR: Duration = Duration::from_secs(3600);
