//! tower-resilience, without listeners and without its optional retry budget.
//!
//! Its breaker has no keys, so with many origins it does less than the others.

use std::time::Duration;

use steadfast_benches::backend::Backend;
use steadfast_benches::exchange::{Exchange, Http, Number, Reply, failed};
use steadfast_benches::load::Subject;
use steadfast_benches::settings::{MAX_RETRIES, Settings};
use tower::{Layer, ServiceBuilder};
use tower_resilience::circuitbreaker::{CircuitBreakerLayer, FailureClassifier};
use tower_resilience::retry::{ExponentialRandomBackoff, RetryLayer};
use tower_resilience::timelimiter::TimeLimiterLayer;

use super::RESILIENCE;
use crate::contender::{Contender, Work};

#[derive(Clone)]
struct Classifier;

impl<R: Reply, E> FailureClassifier<R, E> for Classifier {
    fn classify(&self, result: &Result<R, E>) -> bool {
        failed(result)
    }
}

fn timeout(limit: Duration) -> TimeLimiterLayer {
    TimeLimiterLayer::builder().timeout_duration(limit).build()
}

fn retry<Request, R: Reply, E>(settings: &Settings) -> RetryLayer<Request, R, E> {
    let backoff = ExponentialRandomBackoff::new(settings.base_delay, 0.5).expect("the jitter is valid");
    RetryLayer::builder()
        .max_attempts(MAX_RETRIES as usize + 1)
        .backoff(backoff.max_interval(settings.max_delay))
        .retry_on_response(|response: &R| !response.is_healthy())
        .build()
}

fn breaker() -> CircuitBreakerLayer<Classifier> {
    CircuitBreakerLayer::builder()
        .failure_classifier_type(Classifier)
        .build()
        .expect("the defaults are valid")
}

fn all<X: Exchange<Request: Clone>>(backend: Backend<X>, settings: &'static Settings) -> impl Subject<X> {
    ServiceBuilder::new()
        .layer(timeout(settings.call_limit))
        .layer(retry(settings))
        .layer(breaker())
        .layer(timeout(settings.attempt_limit))
        .service(backend)
}

pub fn contenders() -> [Contender; 6] {
    [
        Contender::new::<Number, _>(Work::Timeout, RESILIENCE, |backend, settings| {
            timeout(settings.call_limit).layer(backend)
        }),
        Contender::new::<Number, _>(Work::Breaker, RESILIENCE, |backend, _| breaker().layer(backend)),
        Contender::new::<Number, _>(Work::Retry, RESILIENCE, |backend, settings| {
            retry(settings).layer(backend)
        }),
        Contender::new::<Http, _>(Work::Retry, RESILIENCE, |backend, settings| {
            retry(settings).layer(backend)
        }),
        Contender::new(Work::All, RESILIENCE, all::<Number>),
        Contender::new(Work::All, RESILIENCE, all::<Http>),
    ]
}
