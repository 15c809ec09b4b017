//! A `Buffer` outside everything readies one service for all its callers, one after another.

use steadfast::DEFAULT_TIMEOUT;
use tower::buffer::BufferLayer;
use tower::limit::ConcurrencyLimitLayer;

use crate::isolate::each_paused;
use crate::subject::{Subject, Via, assert_served, soon, subjects};
use crate::support::*;

const CALLERS: usize = 100;

/// Each subject that is a service with a limit, under a buffer that holds every caller, and one that doesn't.
fn cases() -> impl Iterator<Item = (Subject, usize)> {
    let services = subjects().filter(|subject| subject.has_timeout() && subject.via != Via::Execute);
    services.flat_map(|subject| [CALLERS, 4].map(|capacity| (subject, capacity)))
}

/// A buffered client whose service is unready until the second value, which holds its only place, is dropped.
async fn blocked(subject: Subject, capacity: usize) -> (Client, Client, Ledger) {
    let (inner, ledger) = mock(soon());
    let mut holder = inner.under(ConcurrencyLimitLayer::new(1));
    holder.0.ready().await.unwrap();
    (subject.around(&holder).under(BufferLayer::new(capacity)), holder, ledger)
}

#[test]
fn every_caller_queued_for_an_unready_service_fails_within_two_limits() {
    each_paused(cases(), async |(subject, capacity)| {
        let (client, _holder, ledger) = blocked(subject, capacity).await;
        let (answers, took) = timed(join_all((0..CALLERS).map(|_| client.send(post())))).await;
        assert!(took <= 2 * DEFAULT_TIMEOUT, "the last failed after {took:?}");
        assert!(answers.into_iter().all(|answer| !answer.unwrap_err().is_ambiguous()));
        assert_eq!(ledger.arrived(), 0);
    });
}

#[test]
fn callers_are_served_again_once_the_service_is_ready() {
    each_paused(cases(), async |(subject, capacity)| {
        let (client, holder, ledger) = blocked(subject, capacity).await;
        assert!(join_all((0..CALLERS).map(|_| client.send(post()))).await.iter().all(Result::is_err));

        drop(holder);
        // The failures may have opened a breaker, which the first call then closes.
        sleep(secs(10)).await;
        assert_served(client.send(post()).await);
        join_all((0..CALLERS).map(|_| client.send(post()))).await.into_iter().for_each(assert_served);
        assert_eq!(ledger.ran(), 1 + CALLERS);
    });
}
