//! A setter does what it says, to the layer that it was called on and no other.

use tower::retry::budget::TpsBudget;

use crate::support::*;

async fn attempts(layer: RetryLayer) -> usize {
    let (backend, ledger) = mock(Reply::status(503));
    backend.under(layer).send(get()).await.unwrap();
    ledger.arrived()
}

fn with_empty_budget() -> RetryLayer {
    RetryLayer::default().custom_budget(Arc::new(TpsBudget::new(secs(1), 0, 0.0)))
}

#[tokio::test(start_paused = true)]
async fn without_budget_removes_a_custom_budget() {
    assert_eq!(attempts(with_empty_budget()).await, 1);
    assert_eq!(attempts(with_empty_budget().without_budget()).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_built_in_budget_replaces_a_custom_one() {
    assert_eq!(attempts(with_empty_budget().budget(RetryBudget::default()).unwrap()).await, 4);
}

#[tokio::test(start_paused = true)]
async fn removing_a_clones_budget_leaves_the_originals() {
    let base = with_empty_budget();
    assert_eq!(attempts(base.clone().without_budget()).await, 4);
    assert_eq!(attempts(base).await, 1);
}

const HOSTS: usize = 20;

async fn call_each_host(client: &Client) {
    for host in 0..HOSTS {
        drop(client.send(request(Method::GET, format!("http://host-{host}.test/"))).await);
    }
}

#[tokio::test(start_paused = true)]
async fn max_origins_on_a_clone_leaves_the_originals_breakers_alone() {
    let open_breakers = async |layer: CircuitBreakerLayer| {
        let handle = layer.handle();
        call_each_host(&mock(Reply::refused()).0.under(layer)).await;
        handle.states().len()
    };
    assert_eq!(open_breakers(opens_after(1).max_origins(1)).await, 1);

    let base = opens_after(1);
    let _small = base.clone().max_origins(1);
    assert_eq!(open_breakers(base).await, HOSTS);
}

#[tokio::test(start_paused = true)]
async fn max_origins_on_a_clone_leaves_the_originals_budgets_alone() {
    // A layer that forgets a host's spent budget retries there again in the second round.
    let arrivals = async |layer: RetryLayer| {
        let (backend, ledger) = mock(Reply::refused());
        let client = backend.under(layer);
        call_each_host(&client).await;
        call_each_host(&client).await;
        ledger.arrived()
    };
    let layer = || quick().budget(RetryBudget { tokens: 2, ..RetryBudget::default() }).unwrap();
    let untouched = arrivals(layer()).await;
    assert_ne!(arrivals(layer().max_origins(1)).await, untouched);

    let base = layer();
    let _small = base.clone().max_origins(1);
    assert_eq!(arrivals(base).await, untouched);
}
