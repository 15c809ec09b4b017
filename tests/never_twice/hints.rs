//! Clients that were given the same hint do not all come back together, and none comes back early.

use std::collections::BTreeSet;

use crate::cases::*;
use crate::support::*;

/// How long each of 50 separate clients waits after `reply`.
async fn waits(reply: Reply, stack: impl Fn(&Client, u64) -> Client) -> BTreeSet<Duration> {
    let calls = (0..50).map(async |seed| {
        let (backend, ledger) = mock([reply.clone(), Reply::ok()]);
        assert_eq!(stack(&backend, seed).send(get()).await.unwrap().status(), 200);
        gaps(&ledger)[0]
    });
    join_all(calls).await.into_iter().collect()
}

/// Timers round up to a millisecond.
fn are_spread(waits: &BTreeSet<Duration>, hint: Duration, most_added: Duration) -> bool {
    waits.len() >= 20 && waits.iter().all(|wait| (hint..=hint + most_added + millis(1)).contains(wait))
}

#[tokio::test(start_paused = true)]
async fn separate_clients_return_spread_out_and_never_early() {
    let mut cases = Cases::default();
    for status in [429, 503] {
        for (name, value) in [("retry-after", 1), ("retry-after-ms", 1000)] {
            let reply = Reply::status(status).header(name, value);
            let whole = waits(reply.clone(), |backend, _| backend.under(ResilienceLayer::default())).await;
            let seeded = waits(reply, |backend, seed| backend.under(RetryLayer::default().seed(seed))).await;
            for (stack, waits) in [("whole stack", whole), ("seeded retry", seeded)] {
                cases.check((status, name, stack), are_spread(&waits, secs(1), millis(100)), waits);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_hint_is_stretched_by_a_second_at_most() {
    let reply = Reply::status(503).header("retry-after", 50);
    let waits = waits(reply, |backend, seed| backend.under(RetryLayer::default().seed(seed))).await;
    assert!(are_spread(&waits, secs(50), secs(1)), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn with_jitter_off_a_hint_is_waited_exactly() {
    for status in [429, 503] {
        let reply = Reply::status(status).header("retry-after", 1);
        assert_eq!(waits(reply, |backend, _| backend.under(exact())).await, [secs(1)].into(), "{status}");
    }
}
