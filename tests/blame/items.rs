//! A few items that always fail do not shut out the rest.

use std::ops::Range;

use crate::harness::*;

const ITEMS: u32 = 2000;
const POISON: Range<u32> = 100..103;

/// Fetches each item in turn, from a server that gives `fault` for three in a row.
async fn only_the_poison_items_fail(target: fn(u32) -> String, fault: Reply) {
    on_each_stack(async |stack| {
        let (poison, fault) = (POISON.map(target).collect::<Vec<_>>(), fault.clone());
        let (server, _) = mock(Script::from_head(move |request| {
            let asked = request.uri.path_and_query().unwrap();
            if poison.iter().any(|target| asked == target) { fault.clone() } else { reply(200) }
        }));
        let (client, mut failed) = (stack.around(&server), Vec::new());
        for item in 0..ITEMS {
            if client.fetch(get_at(&target(item))).await != SERVED {
                failed.push(item);
            }
        }
        assert_only_poison(&failed);
    })
    .await;
}

#[track_caller]
fn assert_only_poison(failed: &[u32]) {
    let healthy = failed.iter().filter(|item| !POISON.contains(item)).count();
    assert_eq!((healthy, failed.len() - healthy), (0, POISON.len()), "healthy and poison items that failed");
}

fn in_path(item: u32) -> String {
    format!("/items/{item}")
}

#[tokio::test(start_paused = true)]
async fn items_that_give_500_cost_no_healthy_item() {
    only_the_poison_items_fail(in_path, reply(500)).await;
}

#[tokio::test(start_paused = true)]
async fn items_that_hang_cost_no_healthy_item() {
    only_the_poison_items_fail(in_path, Reply::stall()).await;
}

#[tokio::test(start_paused = true)]
async fn items_that_reset_the_connection_cost_no_healthy_item() {
    only_the_poison_items_fail(in_path, Reply::lost().delay(LATENCY)).await;
}

#[tokio::test(start_paused = true)]
async fn items_picked_by_query_cost_no_healthy_item() {
    only_the_poison_items_fail(|item| format!("/item?id={item}"), reply(500)).await;
}

#[tokio::test(start_paused = true)]
async fn items_that_fail_in_a_closure_cost_no_healthy_item() {
    type Fault = fn() -> BoxError;
    let (definite, unknown): (Fault, Fault) =
        (|| Error::transient("corrupt row").into(), || "corrupt row".into());
    for (fault, takes) in [(definite, LATENCY), (unknown, LATENCY), (unknown, secs(3600))] {
        let (layer, mut failed) = (whole(), Vec::new());
        for item in 0..ITEMS {
            let load = || async {
                sleep(if POISON.contains(&item) { takes } else { LATENCY }).await;
                if POISON.contains(&item) { Err(fault()) } else { Ok(()) }
            };
            if layer.execute(load).await.is_err() {
                failed.push(item);
            }
        }
        assert_only_poison(&failed);
    }
}

/// As a queue does that keeps delivering one bad message.
#[tokio::test(start_paused = true)]
async fn one_item_that_is_tried_again_and_again_does_not_shut_out_the_next() {
    for healthy_before in [0, 20] {
        on_each_stack(async |stack| {
            let (server, _) = mock(Script::from_head(|request| {
                reply(if request.uri.path() == "/items/70" { 500 } else { 200 })
            }));
            let client = stack.around(&server);
            for item in 0..healthy_before {
                assert_eq!(client.fetch(get_at(&in_path(item))).await, SERVED);
            }
            for _ in 0..30 {
                sleep(millis(100)).await;
                assert_ne!(client.fetch(get_at(&in_path(70))).await, SERVED);
            }
            let next = client.fetch(get_at(&in_path(71))).await;
            let state = stack.breakers().state(API);
            assert_eq!((next, state), (SERVED, BreakerState::Closed), "after {healthy_before} healthy items");
        })
        .await;
    }
}
