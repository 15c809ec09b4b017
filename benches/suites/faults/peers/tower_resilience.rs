//! tower-resilience. Its delays can't depend on the response, so it can't read `Retry-After`.

use std::time::Duration;

use tower::{Layer, ServiceExt};
use tower_resilience::circuitbreaker::{CircuitBreakerError, CircuitBreakerLayer, SlidingWindowType};
use tower_resilience::hedge::{HedgeError, HedgeLayer};
use tower_resilience::retry::{IntervalFunction, RetryBudgetBuilder, RetryLayer};
use tower_resilience::timelimiter::{TimeLimiterError, TimeLimiterLayer};

use super::{Fault, HEDGE_AFTER, MIN_CALLS, OPEN_FOR, Peer, Stack, Tuning, WINDOW};
use crate::lab::{Dice, Request};

/// steadfast's delays. The library's own jitter can't be seeded.
struct Delays(Dice);

impl IntervalFunction for Delays {
    fn next_interval(&self, retry: usize) -> Duration {
        steadfast::RetryPolicy::default().delay_for(retry as u32).mul_f64(0.5 + self.0.roll() / 2.0)
    }
}

pub struct TowerResilience;

impl Peer for TowerResilience {
    fn timeout(limit: Duration, inner: Stack) -> Stack {
        let service = TimeLimiterLayer::builder().timeout_duration(limit).build().layer(inner);
        Stack::new(service.map_err(|error| match error {
            TimeLimiterError::Timeout => Fault::TimedOut,
            TimeLimiterError::Inner(fault) => fault,
        }))
    }

    fn retry(tuning: Tuning, seed: u64, inner: Stack) -> Stack {
        let mut builder = RetryLayer::<Request, (), Fault>::builder();
        if tuning != Tuning::Defaults {
            builder = builder
                .max_attempts(tuning.max_retries() as usize + 1)
                .backoff(Delays(Dice::new(seed ^ 7)))
                .retry_on(move |fault| tuning.retries(*fault));
        }
        if tuning == Tuning::Tuned {
            let budget = RetryBudgetBuilder::new().token_bucket().tokens_per_second(1.0).max_tokens(100);
            builder = builder.budget(budget.build().unwrap());
        }
        Stack::new(builder.build().layer(inner))
    }

    fn breaker(tuning: Tuning, inner: Stack) -> Option<Stack> {
        let mut builder =
            CircuitBreakerLayer::builder().failure_classifier(move |result: &Result<(), Fault>| {
                result.is_err_and(|fault| tuning.is_ill(fault))
            });
        if tuning != Tuning::Defaults {
            builder = builder
                .sliding_window_type(SlidingWindowType::TimeBased)
                .sliding_window_duration(WINDOW)
                .minimum_number_of_calls(MIN_CALLS as usize)
                .wait_duration_in_open(OPEN_FOR);
        }
        Some(Stack::new(builder.build().unwrap().layer(inner).map_err(|error| match error {
            CircuitBreakerError::OpenCircuit => Fault::Open,
            CircuitBreakerError::Inner(fault) => fault,
        })))
    }

    fn hedge(tuning: Tuning, inner: Stack) -> Option<Stack> {
        let builder = HedgeLayer::builder();
        let builder = if tuning == Tuning::Defaults { builder } else { builder.delay(HEDGE_AFTER) };
        let service = builder.build().layer(inner);
        Some(Stack::new(
            service.map_err(|(HedgeError::AllAttemptsFailed(fault) | HedgeError::Inner(fault))| fault),
        ))
    }
}
