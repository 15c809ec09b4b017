//! seatbelt's layers, set up the same way for each suite that times them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use seatbelt::breaker::{Breaker, BreakerId, BreakerLayer};
use seatbelt::retry::{Retry, RetryLayer};
use seatbelt::timeout::{Timeout, TimeoutLayer};
use seatbelt::typestates::NotSet;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tick::Clock;

use crate::exchange::{Fault, Reply, failed};
use crate::settings::{MAX_RETRIES, Settings};

/// A context with a clock of its own, driven by the current runtime.
pub fn context<In, Out>() -> ResilienceContext<In, Out> {
    ResilienceContext::new(Clock::new_tokio())
}

/// A retry layer with the shared attempts and delays. Its default backoff is exponential, with jitter.
pub fn backoff<In, Out>(
    context: &ResilienceContext<In, Out>,
    settings: &Settings,
) -> RetryLayer<In, Out, NotSet, NotSet> {
    Retry::layer("retry", context)
        .max_retry_attempts(MAX_RETRIES)
        .base_delay(settings.base_delay)
        .max_delay(settings.max_delay)
}

/// The context of a service that answers `R` or fails with a [`Fault`].
pub type Context<In, R> = ResilienceContext<In, Result<R, Fault>>;

/// The classifier that all peers use, in seatbelt's terms.
pub fn recovery<R: Reply>(result: &Result<R, Fault>) -> RecoveryInfo {
    if failed(result) { RecoveryInfo::retry() } else { RecoveryInfo::never() }
}

/// A limit on the time until the response.
pub fn timeout<In, R>(context: &Context<In, R>, limit: Duration) -> TimeoutLayer<In, Result<R, Fault>> {
    Timeout::layer("timeout", context).timeout(limit).timeout_error(|_| Fault)
}

/// Retries any request, so it copies each one.
pub fn retry<In: Clone, R: Reply>(
    context: &Context<In, R>,
    settings: &Settings,
) -> RetryLayer<In, Result<R, Fault>> {
    backoff(context, settings).clone_input().recovery_with(|result, _| recovery(result))
}

/// One breaker for all requests, with its default rules.
pub fn breaker<In, R: Reply>(context: &Context<In, R>) -> BreakerLayer<In, Result<R, Fault>> {
    Breaker::layer("breaker", context)
        .recovery_with(|result, _| recovery(result))
        .rejected_input_error(|_, _| Fault)
}

/// A breaker per origin, keyed by a number since that allocates nothing.
pub fn origin_id<B>(request: &http::Request<B>) -> BreakerId {
    let origin = (request.uri().scheme_str(), request.uri().authority().map(|authority| authority.as_str()));
    BuildHasherDefault::<DefaultHasher>::default().hash_one(origin).into()
}
