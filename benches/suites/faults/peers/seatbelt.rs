//! seatbelt as tower layers. It has no retry budget.

use std::time::Duration;

use seatbelt::breaker::{Breaker, HalfOpenMode};
use seatbelt::hedging::Hedging;
use seatbelt::retry::Retry;
use seatbelt::timeout::Timeout;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tick::Clock;
use tower::Layer;

use super::{Fault, HEDGE_AFTER, MIN_CALLS, OPEN_FOR, OURS, Peer, Stack, Tuning, WINDOW};
use crate::lab::Request;

fn context() -> ResilienceContext<Request, Result<(), Fault>> {
    ResilienceContext::new(Clock::new_tokio())
}

fn recovery(again: bool) -> RecoveryInfo {
    if again { RecoveryInfo::retry() } else { RecoveryInfo::never() }
}

pub struct Seatbelt;

impl Peer for Seatbelt {
    fn timeout(limit: Duration, inner: Stack) -> Stack {
        Stack::new(
            Timeout::layer("timeout", &context())
                .timeout(limit)
                .timeout_error(|_| Fault::TimedOut)
                .layer(inner),
        )
    }

    fn retry(tuning: Tuning, seed: u64, inner: Stack) -> Stack {
        // Its jitter comes from this thread's generator.
        fastrand::seed(seed);
        let mut layer =
            Retry::layer("retry", &context()).clone_input().recovery_with(move |result, _| match *result {
                Err(Fault::Throttled(Some(wait))) if tuning != Tuning::Defaults => {
                    RecoveryInfo::retry().delay(wait)
                }
                _ => recovery(result.is_err_and(|fault| tuning.retries(fault))),
            });
        if tuning != Tuning::Defaults {
            layer = layer
                .max_retry_attempts(tuning.max_retries())
                .base_delay(OURS.base_delay)
                .max_delay(OURS.max_delay);
        }
        Stack::new(layer.layer(inner))
    }

    fn breaker(tuning: Tuning, inner: Stack) -> Option<Stack> {
        let mut layer = Breaker::layer("breaker", &context())
            .recovery_with(move |result, _| recovery(result.is_err_and(|fault| tuning.is_ill(fault))))
            .rejected_input_error(|_, _| Fault::Open);
        if tuning != Tuning::Defaults {
            layer = layer
                .failure_threshold(0.5)
                .min_throughput(MIN_CALLS)
                .sampling_duration(WINDOW)
                .break_duration(OPEN_FOR)
                .half_open_mode(HalfOpenMode::quick());
        }
        Some(Stack::new(layer.layer(inner)))
    }

    fn hedge(tuning: Tuning, inner: Stack) -> Option<Stack> {
        let mut layer = Hedging::layer("hedge", &context())
            .clone_input()
            .recovery_with(|result, _| recovery(result.is_err()));
        if tuning != Tuning::Defaults {
            layer = layer.hedging_delay(HEDGE_AFTER);
        }
        Some(Stack::new(layer.layer(inner)))
    }
}
