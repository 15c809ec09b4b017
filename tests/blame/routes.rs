//! A broken route is shut out alone, and a dead origin as a whole.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

type Path = fn(u32) -> String;

/// Gives `fault` for any path that names a report, and serves the rest.
fn reports_give(fault: Reply) -> (Client, Ledger) {
    mock(Script::from_head(move |request| {
        if request.uri.to_string().contains("report") { fault.clone() } else { reply(200) }
    }))
}

/// Sends half of the calls, picked at random, to each route, at 1, 5 and 50 a second.
async fn the_healthy_route_is_served(broken: Path, healthy: Path, fault: Reply) {
    const CALLS: u32 = 600;
    let mut rng = SmallRng::seed_from_u64(1);
    let is_healthy: Vec<bool> = (0..CALLS).map(|_| rng.random()).collect();
    for per_second in [1, 5, 50] {
        on_each_stack(async |stack| {
            let client = stack.around(&reports_give(fault.clone()).0);
            let path = |number| if is_healthy[number as usize] { healthy(number) } else { broken(number) };
            // Long enough, at any rate, for calls to go on arriving after the first hung ones have ended.
            let count = CALLS.max(per_second * 40);
            let calls = every(secs(1) / per_second, count, |n| client.fetch(get_at(&path(n % CALLS)))).await;
            let healthy = calls.iter().zip(is_healthy.iter().cycle()).filter(|(_, healthy)| **healthy);
            assert_all_served(healthy.map(|(call, _)| call), &format!("healthy calls at {per_second}/s"));
        })
        .await;
    }
}

macro_rules! broken_routes {
    ($($name:ident: $broken:expr, $healthy:expr;)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn that_gives_500_costs_no_healthy_call() {
                the_healthy_route_is_served($broken, $healthy, reply(500)).await;
            }

            #[tokio::test(start_paused = true)]
            async fn that_hangs_costs_no_healthy_call() {
                the_healthy_route_is_served($broken, $healthy, Reply::stall()).await;
            }
        }
    )*};
}

broken_routes! {
    a_fixed_path: |_| "/report".into(), |_| "/items".into();
    a_route_ending_in_an_id: |id| format!("/reports/{id}"), |id| format!("/items/{id}");
    a_route_with_an_id_inside: |id| format!("/users/{id}/report"), |id| format!("/users/{id}/profile");
    a_route_ending_in_a_name: |id| format!("/reports/{}", word(id)), |id| format!("/profiles/{}", word(id));
    a_route_with_a_name_inside: |id| format!("/users/{}/report", word(id)), |id| format!("/users/{}/profile", word(id));
    a_route_with_two_names: |id| format!("/reports/{0}/{0}", word(id)), |id| format!("/profiles/{0}/{0}", word(id));
    an_action_in_the_query: |id| format!("/api?action=report&id={id}"), |id| format!("/api?action=profile&id={id}");
    a_custom_method: |id| format!("/v1/jobs/{id}:report"), |id| format!("/v1/jobs/{id}:cancel");
}

#[tokio::test(start_paused = true)]
async fn a_broken_route_is_spared_while_its_origin_stays_closed() {
    on_each_stack(async |stack| {
        let (server, ledger) = reports_give(reply(500));
        let (client, breakers) = (stack.around(&server), stack.breakers());
        every(millis(20), 2000, |number| {
            assert_eq!(breakers.state(API), BreakerState::Closed, "before call {number}");
            client.fetch(get_at(&format!("/{}/{number}", ["items", "reports"][number as usize % 2])))
        })
        .await;
        let sent = ledger.requests().iter().filter(|request| request.uri.path().contains("report")).count();
        assert!(sent < 500, "{sent} requests for the broken route's 1,000 calls");
    })
    .await;
}

/// A minute of calls at 200 a second to an origin that gives `fault`. Gives the requests that it got.
async fn call_a_dead_origin(stack: &Stack, fault: &Reply, path: Path) -> usize {
    let (server, ledger) = mock(fault.clone());
    let client = stack.around(&server);
    every(millis(5), 12_000, |number| client.fetch(get_at(&path(number)))).await;
    ledger.arrived()
}

#[tokio::test(start_paused = true)]
async fn a_dead_origin_is_left_alone_though_every_call_has_its_own_path() {
    for fault in [reply(503), Reply::refused()] {
        on_each_stack(async |stack| {
            let sent = call_a_dead_origin(&stack, &fault, |number| format!("/{}", word(number))).await;
            assert!(sent <= 120, "{sent} requests for 12,000 calls that get {fault:?}");
            assert_eq!(stack.breakers().state(API), BreakerState::Open);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_origin_is_left_alone_though_every_call_has_its_own_id() {
    on_each_stack(async |stack| {
        let sent = call_a_dead_origin(&stack, &reply(503), |number| format!("/items/{number}")).await;
        assert!(sent <= 120, "{sent} requests for 12,000 calls");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_origin_is_left_alone_though_every_call_has_its_own_path() {
    on_each_stack(async |stack| {
        let (start, (server, ledger)) = (Instant::now(), mock(Reply::stall()));
        let client = stack.around(&server);
        every(millis(50), 2000, |number| client.fetch(get_at(&format!("/{}", word(number))))).await;
        // Nothing shows that it is dead until the first calls have run out of time.
        let late = ledger.requests().iter().filter(|request| request.at - start >= secs(40)).count();
        assert!(late <= 60, "{late} requests for the last 1,200 calls");
    })
    .await;
}
