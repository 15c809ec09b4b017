//! tower. It has no breaker, and no ready policy: this one is made of its own budget and backoff.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use tower::buffer::Buffer;
use tower::hedge::{self, Hedge};
use tower::retry::backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff};
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::timeout::Timeout;
use tower::util::rng::Rng;
use tower::{BoxError, ServiceExt};

use super::{Fault, OURS, Peer, Stack, Tuning};
use crate::lab::{Dice, Request};

impl Rng for Dice {
    fn next_u64(&mut self) -> u64 {
        (self.roll() * u64::MAX as f64) as u64
    }
}

#[derive(Clone)]
struct Budgeted {
    tuning: Tuning,
    budget: Arc<TpsBudget>,
    retries_left: u32,
    backoff: ExponentialBackoff<Dice>,
}

impl Policy<Request, (), Fault> for Budgeted {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Request, result: &mut Result<(), Fault>) -> Option<Sleep> {
        let Err(fault) = *result else {
            self.budget.deposit();
            return None;
        };
        self.retries_left = self.retries_left.checked_sub(1).filter(|_| self.tuning.retries(fault))?;
        match fault {
            Fault::Throttled(Some(wait)) if self.tuning != Tuning::Defaults => Some(sleep(wait)),
            _ => self.budget.withdraw().then(|| self.backoff.next_backoff()),
        }
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}

#[derive(Clone)]
struct Always;

impl hedge::Policy<Request> for Always {
    fn clone_request(&self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }

    fn can_retry(&self, _: &Request) -> bool {
        true
    }
}

fn unbox(error: BoxError) -> Fault {
    error.downcast().map_or(Fault::TimedOut, |fault| *fault)
}

pub struct Tower;

impl Peer for Tower {
    fn timeout(limit: Duration, inner: Stack) -> Stack {
        Stack::new(Timeout::new(inner, limit).map_err(unbox))
    }

    fn retry(tuning: Tuning, seed: u64, inner: Stack) -> Stack {
        // Its jitter adds to the delay. The first line is `ExponentialBackoffMaker::default`, seeded.
        let (least, most, jitter) = match tuning {
            Tuning::Defaults => (Duration::from_millis(50), Duration::from_millis(u64::MAX), 0.99),
            _ => (OURS.base_delay / 2, OURS.max_delay, 1.0),
        };
        let backoff =
            ExponentialBackoffMaker::new(least, most, jitter, Dice::new(seed ^ 7)).unwrap().make_backoff();
        let policy = Budgeted { tuning, budget: Arc::default(), retries_left: tuning.max_retries(), backoff };
        Stack::new(Retry::new(policy, inner))
    }

    fn breaker(_: Tuning, _: Stack) -> Option<Stack> {
        None
    }

    /// It has no defaults, so both tunings get steadfast's quantile.
    fn hedge(_: Tuning, inner: Stack) -> Option<Stack> {
        let hedge = Hedge::new(inner, Always, 50, 0.98, Duration::from_secs(2));
        Some(Stack::new(Buffer::new(hedge, 1024).map_err(unbox)))
    }
}
