//! Shows that a contender does its job, so that a layer that is set up to do nothing cannot win.
//!
//! The checks use the real clock with short limits. Pausing tokio's clock needs its `test-util` feature,
//! which would change the cost of the clock reads being timed, and some peers do not use that clock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use steadfast_benches::backend::{Backend, Behaviour};
use steadfast_benches::exchange::{Exchange, failed};
use steadfast_benches::load::{Subject, runtime};
use steadfast_benches::settings::{MAX_RETRIES, Settings};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower::ServiceExt;

const SHORT_LIMIT: Duration = Duration::from_millis(30);
const QUICK_RETRIES: Settings = Settings {
    base_delay: Duration::from_millis(1),
    max_delay: Duration::from_millis(4),
    ..Settings::DEFAULT
};
const SHORT_CALL: Settings = Settings { call_limit: SHORT_LIMIT, ..QUICK_RETRIES };
const SHORT_ATTEMPT: Settings = Settings { attempt_limit: SHORT_LIMIT, ..QUICK_RETRIES };

/// Less than either default limit, so that the wrong timeout cannot pass a check.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ATTEMPTS: usize = MAX_RETRIES as usize + 1;
/// Enough failing calls to open every breaker and drain every budget.
const MANY_CALLS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// A hung call fails at the call limit.
    TimesOutCall,
    /// A hung attempt fails at the attempt limit, and is retried.
    TimesOutAttempt,
    /// A failing call makes exactly the allowed attempts.
    Retries,
    /// Many failing calls get some of their retries, but under half.
    KeepsBudget,
    /// After enough failures, a call does not reach the backend.
    Opens,
}

pub fn passes<X: Exchange, S: Subject<X>>(
    check: Check,
    build: fn(Backend<X>, &'static Settings) -> S,
) -> bool {
    let counter: &AtomicUsize = Box::leak(Box::default());
    let attempts = || counter.load(Relaxed);
    let (behaviour, settings) = match check {
        Check::TimesOutCall => (Behaviour::Hang(counter), &SHORT_CALL),
        Check::TimesOutAttempt => (Behaviour::Hang(counter), &SHORT_ATTEMPT),
        Check::Retries | Check::KeepsBudget | Check::Opens => (Behaviour::Fail(counter), &QUICK_RETRIES),
    };
    let observe = async {
        let service = build(Backend::new(Box::leak(Box::new(behaviour))), settings);
        let call_fails = || fails::<X, S>(service.clone());
        let start = Instant::now();
        match check {
            Check::TimesOutCall => call_fails().await && start.elapsed() >= SHORT_LIMIT && attempts() == 1,
            Check::TimesOutAttempt | Check::Retries => call_fails().await && attempts() == MAX_ATTEMPTS,
            Check::KeepsBudget => {
                (0..MANY_CALLS).map(|_| call_fails()).collect::<JoinSet<_>>().join_all().await;
                (MANY_CALLS + 1..MANY_CALLS * MAX_ATTEMPTS / 2).contains(&attempts())
            }
            Check::Opens => {
                for _ in 0..MANY_CALLS {
                    let before = attempts();
                    // The first attempt is made at once; there is no need to sit through the retries.
                    let _ = timeout(Duration::from_millis(1), call_fails()).await;
                    if attempts() == before {
                        return before > 0;
                    }
                }
                false
            }
        }
    };
    runtime(1).block_on(async { timeout(PATIENCE, observe).await.unwrap_or(false) })
}

async fn fails<X: Exchange, S: Subject<X>>(service: S) -> bool {
    failed(&service.oneshot(X::template(0)).await)
}
