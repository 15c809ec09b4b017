//! Peers set up to do the same work as ours on the failure paths.

use std::future::{Ready, ready};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use seatbelt::breaker::Breaker;
use seatbelt::{RecoveryInfo, ResilienceContext};
use steadfast_benches::exchange::{Fault, failed};
use steadfast_benches::local::HOUR;
use steadfast_benches::scripted::Scripted;
use steadfast_benches::settings::MAX_RETRIES;
use tick::Clock;
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::{Layer, Service};

use crate::row::Put;

type Reply = Response<Full<Bytes>>;

#[derive(Clone)]
struct AtOnce {
    budget: Arc<TpsBudget>,
    retries_left: u32,
}

impl Policy<Put, Reply, Fault> for AtOnce {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Put, result: &mut Result<Reply, Fault>) -> Option<Ready<()>> {
        if !failed(result) {
            self.budget.deposit();
            return None;
        }
        self.retries_left = self.retries_left.checked_sub(1)?;
        self.budget.withdraw().then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Put) -> Option<Put> {
        Some(request.clone())
    }
}

/// tower's retry with no delay, and a budget in which a success pays for two retries.
pub fn tower_retry(backend: Scripted) -> impl Service<Put, Response = Reply, Error = Fault> {
    let budget = Arc::new(TpsBudget::new(Duration::from_secs(10), 10, 2.0));
    Retry::new(AtOnce { budget, retries_left: MAX_RETRIES }, backend)
}

/// seatbelt's breaker, one for each origin, which stays open once it opens.
pub fn seatbelt_breaker(backend: Scripted) -> impl Service<Put, Response = Reply, Error = Fault> {
    let context = ResilienceContext::<Put, Result<Reply, Fault>>::new(Clock::new_tokio());
    Breaker::layer("breaker", &context)
        .recovery_with(|result, _| if failed(result) { RecoveryInfo::retry() } else { RecoveryInfo::never() })
        .rejected_input_error(|_, _| Fault)
        .break_duration(HOUR)
        .breaker_id(|request: &Put| {
            let origin = (request.uri().scheme_str(), request.uri().authority().map(|name| name.as_str()));
            BuildHasherDefault::<DefaultHasher>::default().hash_one(origin).into()
        })
        .layer(backend)
}
