//! Many callers that wait, and many origins that fail.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use steadfast::{BoxError, Resilience, ResilienceLayer, Scope};
use steadfast_benches::exchange::{Exchange, Http};
use steadfast_benches::local::HOUR;
use steadfast_benches::settings::AT_ONCE;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt};

use crate::measure::Meter;

/// Answers at once: its first `failures` attempts with `status`, and the rest with 200. A 429 asks for 5 s.
#[derive(Clone, Default)]
pub struct Backend {
    status: StatusCode,
    failures: usize,
    attempts: Arc<AtomicUsize>,
}

impl Backend {
    pub fn failing(failures: usize, status: StatusCode) -> Self {
        Self { status, failures, ..Self::default() }
    }

    fn attempts(&self) -> usize {
        self.attempts.load(Relaxed)
    }
}

impl<B> Service<Request<B>> for Backend {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        let mut response = Http::success();
        if self.attempts.fetch_add(1, Relaxed) < self.failures {
            *response.status_mut() = self.status;
        }
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        ready(Ok(response))
    }
}

pub async fn status(client: Resilience<Backend>, request: Request<Full<Bytes>>) -> StatusCode {
    client.oneshot(request).await.expect("there is a response").status()
}

/// On a paused clock, time moves only once every task is waiting.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

async fn all_succeed(mut callers: JoinSet<StatusCode>) {
    while let Some(status) = callers.join_next().await {
        assert_eq!(status.expect("the caller ran to its end"), StatusCode::OK);
    }
}

/// Each tenant has a credential, and so a pause, of its own. It is throttled once, waits, and is served.
pub fn paused_tenants(tenants: usize, meter: &mut Meter) -> Result<(), BoxError> {
    let backend = Backend::failing(tenants, StatusCode::TOO_MANY_REQUESTS);
    let (client, template) = (ResilienceLayer::default().layer(backend.clone()), Http::template(0));
    meter.run(async {
        let callers = (0..tenants).map(|tenant| {
            let mut request = template.clone();
            request.headers_mut().insert(AUTHORIZATION, tenant.into());
            status(client.clone(), request)
        });
        all_succeed(callers.collect()).await;
    });
    assert_eq!(backend.attempts(), 2 * tenants);
    Ok(())
}

/// Callers wait out one pause, while tags that none of them has are aborted one at a time.
pub fn unrelated_aborts(waiters: usize, meter: &mut Meter) -> Result<(), BoxError> {
    let (layer, backend) = (ResilienceLayer::default().timeout(2 * HOUR), Backend::default());
    let (client, control, template) = (layer.layer(backend.clone()), layer.control(), Http::template(0));
    meter.run(async {
        control.pause(Scope::All, HOUR);
        let callers = (0..waiters).map(|_| status(client.clone(), template.clone())).collect();
        for tag in 0..waiters / 10 {
            // Whoever the last abort woke gets to run, or the wake-ups would merge into one.
            settle().await;
            control.abort(format!("tenant-{tag}").as_str());
        }
        assert_eq!(backend.attempts(), 0);
        all_succeed(callers).await;
    });
    Ok(())
}

/// One call to each origin, whose every attempt fails, leaving a breaker and a budget to remember.
pub fn failing_origins(origins: usize, meter: &mut Meter) -> Result<(), BoxError> {
    let backend = Backend::failing(usize::MAX, StatusCode::SERVICE_UNAVAILABLE);
    let client = ResilienceLayer::default().retry_policy(AT_ONCE).layer(backend.clone());
    meter.run(async {
        for origin in 0..origins {
            assert_eq!(status(client.clone(), Http::template(origin)).await, StatusCode::SERVICE_UNAVAILABLE);
        }
    });
    assert!(backend.attempts() > origins, "nothing was retried");
    Ok(())
}
