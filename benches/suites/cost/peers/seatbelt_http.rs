//! seatbelt's HTTP layers with their own defaults, which need its own body and error types.

use std::task::Waker;
use std::time::Duration;

use bytesbuf::mem::GlobalPool;
use http_extensions::{HttpBodyBuilder, HttpError, HttpRequest, HttpRequestExt, HttpResponse};
use seatbelt::breaker::Breaker;
use seatbelt::timeout::Timeout;
use seatbelt_http::breaker::HttpBreakerLayerExt;
use seatbelt_http::retry::{HttpRetryLayer, HttpRetryLayerExt};
use seatbelt_http::timeout::{HttpTimeoutLayer, HttpTimeoutLayerExt};
use seatbelt_http::{HttpClone, HttpResilienceContext};
use steadfast_benches::exchange::{Exchange, RESPONSE_BODY, http_request, unavailable};
use steadfast_benches::seatbelt_layers::{backoff, context};
use steadfast_benches::settings::Settings;
use tick::runtime::InactiveClock;
use tower::{Layer, ServiceBuilder};

use super::SEATBELT_HTTP;
use crate::contender::{Contender, Work};

thread_local! {
    // The builder's clock serves only streamed bodies, so nothing needs to drive it.
    static BODIES: HttpBodyBuilder = HttpBodyBuilder::new(GlobalPool::new(), &InactiveClock::default().activate(Waker::noop().clone()).0);
}

#[derive(Clone, Copy)]
struct HttpExtensions;

impl Exchange for HttpExtensions {
    const NAME: &'static str = "http_extensions";

    type Request = HttpRequest;
    type Response = HttpResponse;
    type Error = HttpError;

    fn template(origin: usize) -> HttpRequest {
        // Memory of its own: a block from the pool would share its reference count with other threads' requests.
        http_request(origin).map(|bytes| BODIES.with(|bodies| bodies.bytes(bytes)))
    }

    fn copy(template: &HttpRequest) -> HttpRequest {
        template.try_clone().expect("the body is in memory")
    }

    fn success() -> HttpResponse {
        HttpResponse::new(BODIES.with(|bodies| bodies.slice(RESPONSE_BODY)))
    }

    fn failure() -> Result<HttpResponse, HttpError> {
        Ok(unavailable(Self::success()))
    }
}

fn timeout(context: &HttpResilienceContext, limit: Duration) -> HttpTimeoutLayer {
    Timeout::layer("timeout", context).timeout(limit).http_timeout_error()
}

fn retry(context: &HttpResilienceContext, settings: &Settings) -> HttpRetryLayer {
    // By default it would not repeat a PUT, and so would skip the copy that the others make.
    backoff(context, settings).http_configure_defaults().http_clone(HttpClone::idempotent())
}

pub fn contenders() -> [Contender; 3] {
    [
        Contender::bare::<HttpExtensions>(),
        Contender::new::<HttpExtensions, _>(Work::Retry, SEATBELT_HTTP, |backend, settings| {
            retry(&context(), settings).layer(backend)
        }),
        Contender::new::<HttpExtensions, _>(Work::All, SEATBELT_HTTP, |backend, settings| {
            let context = context();
            ServiceBuilder::new()
                .layer(timeout(&context, settings.call_limit))
                .layer(retry(&context, settings))
                .layer(Breaker::layer("breaker", &context).http_configure_defaults())
                .layer(timeout(&context, settings.attempt_limit))
                .service(backend)
        }),
    ]
}
