use std::future::ready;
use std::time::Duration;

use shuttle::future::block_on;
use steadfast_retry::{RetryBudget, RetryLayer, RetryPolicy};

use crate::{check, race};

fn layer(tokens: u32) -> RetryLayer {
    let policy = RetryPolicy { max_retries: 10, base_delay: Duration::ZERO, max_delay: Duration::ZERO };
    RetryLayer::new(policy).budget(RetryBudget { tokens, per_success: 1.0, per_second: 0.0 }).unwrap()
}

/// Fails until the budget is spent, and says how many retries that took.
fn spend(layer: &RetryLayer) -> u32 {
    block_on(layer.execute(|| ready(Err::<(), _>("down")))).unwrap_err().attempts() - 1
}

fn earn(layer: &RetryLayer) {
    block_on(layer.execute(|| ready(Ok::<_, &str>(())))).unwrap();
}

#[test]
fn racing_retries_spend_each_token_once() {
    check(|| {
        let layer = layer(3);
        assert_eq!(race(3, move |_| spend(&layer)).iter().sum::<u32>(), 3);
    });
}

/// Two successes refill the bucket, which removes it from the table while others may be spending.
#[test]
fn no_token_is_made_or_lost_while_a_bucket_refills() {
    check(|| {
        let layer = layer(2);
        assert_eq!(spend(&layer), 2);
        let shared = layer.clone();
        let raced = race(4, move |thread| {
            if thread < 2 {
                earn(&shared);
            }
            if thread == 0 { 0 } else { spend(&shared) }
        });
        assert_eq!(raced.iter().sum::<u32>() + spend(&layer), 2);
    });
}
