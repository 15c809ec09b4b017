//! seatbelt as tower layers, without telemetry. It has no retry budget.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use seatbelt::breaker::{Breaker, BreakerId, BreakerLayer};
use seatbelt::retry::{Retry, RetryLayer};
use seatbelt::timeout::{Timeout, TimeoutLayer};
use seatbelt::typestates::NotSet;
use seatbelt::{RecoveryInfo, ResilienceContext};
use steadfast_benches::backend::Backend;
use steadfast_benches::exchange::{Exchange, Fault, Http, Number, Reply, failed};
use steadfast_benches::load::Subject;
use steadfast_benches::settings::{MAX_RETRIES, Settings};
use tick::Clock;
use tower::{Layer, ServiceBuilder};

use super::SEATBELT;
use crate::contender::{Contender, Work};

/// A context with a clock of its own, driven by the current runtime.
pub(super) fn context<In, Out>() -> ResilienceContext<In, Out> {
    ResilienceContext::new(Clock::new_tokio())
}

/// A retry layer with the shared attempts and delays. Its default backoff is exponential, with jitter.
pub(super) fn backoff<In, Out>(
    context: &ResilienceContext<In, Out>,
    settings: &Settings,
) -> RetryLayer<In, Out, NotSet, NotSet> {
    Retry::layer("retry", context)
        .max_retry_attempts(MAX_RETRIES)
        .base_delay(settings.base_delay)
        .max_delay(settings.max_delay)
}

type Context<In, R> = ResilienceContext<In, Result<R, Fault>>;

fn recovery<R: Reply>(result: &Result<R, Fault>) -> RecoveryInfo {
    if failed(result) { RecoveryInfo::retry() } else { RecoveryInfo::never() }
}

fn timeout<In, R>(context: &Context<In, R>, limit: Duration) -> TimeoutLayer<In, Result<R, Fault>> {
    Timeout::layer("timeout", context).timeout(limit).timeout_error(|_| Fault)
}

fn retry<In: Clone, R: Reply>(
    context: &Context<In, R>,
    settings: &Settings,
) -> RetryLayer<In, Result<R, Fault>> {
    backoff(context, settings).clone_input().recovery_with(|result, _| recovery(result))
}

fn breaker<In, R: Reply>(context: &Context<In, R>) -> BreakerLayer<In, Result<R, Fault>> {
    Breaker::layer("breaker", context)
        .recovery_with(|result, _| recovery(result))
        .rejected_input_error(|_, _| Fault)
}

/// A breaker per origin, keyed by a number since that allocates nothing.
fn origin_id<B>(request: &http::Request<B>) -> BreakerId {
    let origin = (request.uri().scheme_str(), request.uri().authority().map(|authority| authority.as_str()));
    BuildHasherDefault::<DefaultHasher>::default().hash_one(origin).into()
}

fn all<X: Exchange<Request: Clone, Error = Fault>>(
    backend: Backend<X>,
    settings: &'static Settings,
    breaker_id: Option<fn(&X::Request) -> BreakerId>,
) -> impl Subject<X> {
    let context: Context<X::Request, X::Response> = context();
    let breaker = breaker(&context);
    ServiceBuilder::new()
        .layer(timeout(&context, settings.call_limit))
        .layer(retry(&context, settings))
        .layer(match breaker_id {
            Some(id) => breaker.breaker_id(id),
            None => breaker,
        })
        .layer(timeout(&context, settings.attempt_limit))
        .service(backend)
}

pub fn contenders() -> [Contender; 6] {
    [
        Contender::new::<Number, _>(Work::Timeout, SEATBELT, |backend, settings| {
            timeout(&context(), settings.call_limit).layer(backend)
        }),
        Contender::new::<Number, _>(Work::Breaker, SEATBELT, |backend, _| breaker(&context()).layer(backend)),
        Contender::new::<Number, _>(Work::Retry, SEATBELT, |backend, settings| {
            retry(&context(), settings).layer(backend)
        }),
        Contender::new::<Http, _>(Work::Retry, SEATBELT, |backend, settings| {
            retry(&context(), settings).layer(backend)
        }),
        Contender::new::<Number, _>(Work::All, SEATBELT, |backend, settings| all(backend, settings, None)),
        Contender::new::<Http, _>(Work::All, SEATBELT, |backend, settings| {
            all(backend, settings, Some(origin_id))
        }),
    ]
}
