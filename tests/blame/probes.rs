//! When an open breaker probes, and what it makes of a slow probe.

use crate::harness::*;

/// Gives `fault` for the first `outage`, and `healthy` from then on.
fn down_for(outage: Duration, fault: Reply, healthy: Reply) -> (Client, Ledger) {
    let end = Instant::now() + outage;
    mock(Script::from_head(move |request| if request.at < end { fault.clone() } else { healthy.clone() }))
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_on_a_hint_sends_no_probe_until_it_is_over() {
    on_each_stack(async |stack| {
        let (start, (server, ledger)) = (Instant::now(), mock(reply(503).header("retry-after", 20)));
        let client = stack.around(&server);
        let calls = every(millis(100), 200, |_| client.fetch(get())).await;
        let shed = calls.iter().filter(|call| call.ending == SHED);
        let opened = shed.map(|call| call.ended).min().expect("the breaker never opened");
        assert!(opened < secs(5), "it opened only after {opened:?}");
        let arrivals = ledger.requests().into_iter().map(|request| request.at - start);
        let probes: Vec<_> = arrivals.filter(|at| (opened..secs(20)).contains(at)).collect();
        assert!(probes.is_empty(), "it opened at {opened:?}, and probed at {probes:?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_huge_hint_holds_the_breaker_open_for_no_longer_than_the_longest_that_is_obeyed() {
    on_each_stack(async |stack| {
        let (server, _) = down_for(secs(5), reply(503).header("retry-after", 86_400), reply(200));
        let client = stack.around(&server);
        let calls = every(millis(100), 750, |_| client.fetch(get())).await;
        assert!(calls.iter().any(|call| call.ending == SHED), "the breaker never opened");
        // The outage, a minute, and the hint's jitter.
        assert_all_served(calls.iter().filter(|call| call.began >= secs(67)), "calls after a minute");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_outlasts_the_quick_failures_ends_the_refusals() {
    for fault in [Reply::refused(), reply(503)] {
        on_each_stack(async |stack| {
            let (server, _) = down_for(secs(5), fault.clone(), Reply::ok().delay(secs(45)));
            let client = stack.with_limits(secs(120), secs(120)).around(&server);
            let calls = every(millis(100), 600, |_| client.fetch(get())).await;
            assert!(calls.iter().any(|call| call.ending == SHED), "the breaker never opened");
            // The outage, the longest open period, and a moment to see that the probe has not failed.
            assert_all_served(calls.iter().filter(|call| call.began >= secs(12)), "calls from 12 s on");
        })
        .await;
    }
}
