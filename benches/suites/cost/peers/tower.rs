//! tower's `Timeout`, and its `Retry` with a policy built from its own budget and backoff.

use std::sync::Arc;

use steadfast_benches::backend::Backend;
use steadfast_benches::exchange::{Exchange, Http, Number, Reply, failed};
use steadfast_benches::load::Subject;
use steadfast_benches::settings::{MAX_RETRIES, Settings};
use tokio::time::Sleep;
use tower::ServiceBuilder;
use tower::retry::backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff};
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::timeout::Timeout;
use tower::util::rng::HasherRng;

use super::TOWER;
use crate::contender::{Contender, Work};

/// tower clones the policy for each call, so the backoff is made only once a call has failed.
#[derive(Clone)]
struct Budgeted {
    budget: Arc<TpsBudget>,
    settings: &'static Settings,
    retries_left: u32,
    backoff: Option<Box<ExponentialBackoff>>,
}

impl Budgeted {
    fn new(settings: &'static Settings) -> Self {
        // The default budget has a reserve of 100 retries, and a success earns 0.2.
        Self { budget: Arc::default(), settings, retries_left: MAX_RETRIES, backoff: None }
    }
}

impl<Request: Clone, Response: Reply, E> Policy<Request, Response, E> for Budgeted {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Request, result: &mut Result<Response, E>) -> Option<Sleep> {
        if !failed(result) {
            self.budget.deposit();
            return None;
        }
        self.retries_left = self.retries_left.checked_sub(1)?;
        let Settings { base_delay, max_delay, .. } = *self.settings;
        let backoff = self.backoff.get_or_insert_with(|| {
            let maker = ExponentialBackoffMaker::new(base_delay, max_delay, 0.5, HasherRng::new());
            Box::new(maker.expect("the delays are valid").make_backoff())
        });
        self.budget.withdraw().then(|| backoff.next_backoff())
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}

fn retry<X: Exchange<Request: Clone>>(backend: Backend<X>, settings: &'static Settings) -> impl Subject<X> {
    Retry::new(Budgeted::new(settings), backend)
}

fn three<X: Exchange<Request: Clone>>(backend: Backend<X>, settings: &'static Settings) -> impl Subject<X> {
    ServiceBuilder::new()
        .timeout(settings.call_limit)
        .retry(Budgeted::new(settings))
        .timeout(settings.attempt_limit)
        .service(backend)
}

pub fn contenders() -> [Contender; 5] {
    [
        Contender::new::<Number, _>(Work::Timeout, TOWER, |backend, settings| {
            Timeout::new(backend, settings.call_limit)
        }),
        Contender::new(Work::Retry, TOWER, retry::<Number>).budgeted(),
        Contender::new(Work::Retry, TOWER, retry::<Http>).budgeted(),
        Contender::new(Work::Three, TOWER, three::<Number>).budgeted(),
        Contender::new(Work::Three, TOWER, three::<Http>).budgeted(),
    ]
}
