//! An in-memory HTTP service whose status a closure picks.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use tower::Service;

use crate::exchange::{Exchange, Fault, Http};
use crate::wake::wake_self;

/// A service that is pending once, then answers. A 429 asks for an hour's wait.
///
/// It writes its count of attempts without a locked instruction, so it is for one thread.
#[derive(Clone, Copy)]
pub struct Scripted(&'static Script<Status>);

type Status = dyn Fn(u64, &Uri) -> StatusCode + Sync;

struct Script<F: ?Sized> {
    attempts: AtomicU64,
    status: F,
}

impl Scripted {
    /// `status` gets the attempt's number, from 0, and its URI.
    pub fn new(status: impl Fn(u64, &Uri) -> StatusCode + Sync + 'static) -> Self {
        Self(Box::leak(Box::new(Script { attempts: AtomicU64::new(0), status })))
    }

    /// Answers every attempt with `status`.
    pub fn always(status: StatusCode) -> Self {
        Self::new(move |_, _| status)
    }

    /// Answers the first of every `period` attempts with 503, and the rest with 200.
    pub fn failing_one_in(period: u64) -> Self {
        Self::new(
            move |at, _| if at % period == 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK },
        )
    }

    /// Answers `status` for the origin that [`Exchange::template`] numbers 0, and 200 for any other.
    pub fn first_origin_answers(status: StatusCode) -> Self {
        Self::new(move |_, uri| match uri.authority() {
            Some(authority) if authority.as_str().starts_with("api-0.") => status,
            _ => StatusCode::OK,
        })
    }

    /// The attempts that have reached it.
    pub fn attempts(self) -> u64 {
        self.0.attempts.load(Relaxed)
    }
}

impl<B> Service<Request<B>> for Scripted {
    type Response = Response<Full<Bytes>>;
    type Error = Fault;
    type Future = Scheduled;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Scheduled {
        let attempt = self.attempts();
        self.0.attempts.store(attempt + 1, Relaxed);
        Scheduled { status: (self.0.status)(attempt, black_box(&request).uri()), waited: false }
    }
}

/// The future of a [`Scripted`].
#[derive(Debug)]
pub struct Scheduled {
    status: StatusCode,
    waited: bool,
}

impl Future for Scheduled {
    type Output = Result<Response<Full<Bytes>>, Fault>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        if !std::mem::replace(&mut self.waited, true) {
            wake_self();
            return Poll::Pending;
        }
        let mut response = Http::success();
        *response.status_mut() = self.status;
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("3600"));
        }
        Poll::Ready(Ok(response))
    }
}
