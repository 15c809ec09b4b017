//! Hedging together with retries, breakers and failover.

use steadfast::{
    BreakerState, CircuitBreakerLayer, GaveUp, Hedging, OpenRule, ResilienceLayer, ResponseExt, Scope,
};
use steadfast_test::{Mock, Reply, Script};
use tokio::time::{Instant, sleep, timeout};

use crate::hedge::hedge;
use crate::support::*;

/// Each way to have both.
const BOTH: [fn(Client) -> Client; 4] = [
    |inner| wrap(retry().hedge(Hedging::after(ms(100))).unwrap(), inner),
    |inner| {
        wrap(ResilienceLayer::default().try_retry(|_| retry().hedge(Hedging::after(ms(100)))).unwrap(), inner)
    },
    |inner| wrap(retry(), wrap(hedge(), inner)),
    |inner| wrap(hedge(), wrap(retry(), inner)),
];

#[tokio::test(start_paused = true)]
async fn a_race_that_is_lost_is_retried_and_every_attempt_is_reported() {
    for (at, stack) in BOTH.into_iter().enumerate() {
        let lost = Reply::status(503).delay(ms(200));
        let mock = Mock::new(Script::sequence([lost.clone(), lost, Reply::ok()]));
        let response = send(&stack(bare(&mock)), get("/")).await.unwrap();
        assert_eq!((response.status().as_u16(), mock.ledger().arrived()), (200, 3), "stack {at}");
        assert_eq!(response.report().attempts, 3, "stack {at}");
    }
}

#[tokio::test(start_paused = true)]
async fn attempts_stay_bounded_when_everything_is_slow_and_fails() {
    for (stack, attempts) in BOTH.into_iter().zip([5, 5, 8, 8]) {
        let mock = Mock::new(Reply::status(503).delay(ms(200)));
        let report = send(&stack(bare(&mock)), get("/")).await.unwrap().report();
        assert_eq!(
            (mock.ledger().arrived(), report.attempts as usize, report.ambiguous),
            (attempts, attempts, true)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_unkeyed_post_goes_once() {
    for stack in BOTH {
        let mock = Mock::new(Reply::lost().delay(secs(1)));
        assert!(send(&stack(bare(&mock)), post("/")).await.unwrap_err().is_ambiguous());
        assert_eq!(mock.ledger().arrived(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_goes_to_another_endpoint() {
    for stack in BOTH {
        let (a, b, began) = (Mock::new(Reply::stall()), Mock::new(Reply::ok()), Instant::now());
        send(&stack(boxed(over(&[&a, &b]))), get("/")).await.unwrap();
        assert_eq!((arrivals(&a, began), arrivals(&b, began)), (vec![0], vec![100]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_not_sent_while_the_server_has_asked_to_be_left_alone() {
    for (at, stack) in BOTH.into_iter().enumerate() {
        for told in [throttled(5), Reply::status(503).header("retry-after", 5)] {
            let (mock, began) = (once(told, Reply::ok()), Instant::now());
            send(&stack(bare(&mock)), get("/")).await.unwrap();
            assert_eq!(arrivals(&mock, began)[..2], [0, 5000], "stack {at}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_hedge_is_sent_during_a_pause_or_after_a_stop() {
    for stop in [false, true] {
        let (mock, layer) = (Mock::new(Reply::ok().delay(secs(1))), retry());
        let control = layer.control();
        let call = start(&wrap(layer, wrap(hedge().with_control(control.clone()), bare(&mock))), get("/"));
        sleep(ms(50)).await;
        if stop {
            control.stop()
        } else {
            control.pause(Scope::All, secs(5))
        }
        all_succeed([call]).await;
        assert_eq!(mock.ledger().arrived(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_and_losing_hedges_do_not_count_as_failures() {
    let breaker = CircuitBreakerLayer::default().open_when([OpenRule::Consecutive(1)]).unwrap();
    let (handle, client) = (breaker.handle(), wrap(breaker, bare(&Mock::new(Reply::stall()))));
    for _ in 0..100 {
        timeout(ms(10), send(&client, get("/"))).await.unwrap_err();
    }
    assert_eq!(handle.state("http://api"), BreakerState::Closed);

    // The second endpoint only ever gets hedges, which start late and lose.
    let (a, b) = (Mock::new(Reply::ok().delay(secs(1))), Mock::new(Reply::ok().delay(secs(1))));
    let endpoints = over(&[&a, &b]);
    let (handle, client) = (endpoints.handle(), wrap(hedge(), boxed(endpoints)));
    for _ in 0..15 {
        send(&client, get("/")).await.unwrap();
    }
    assert_eq!((arrived([&a, &b]), handle.state("b")), ([15, 15], BreakerState::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_only_ever_loses_is_taken_for_hung() {
    let (a, b) = (Mock::new(Reply::stall()), Mock::new(Reply::ok()));
    let endpoints = over(&[&a, &b]);
    let (handle, client) = (endpoints.handle(), wrap(hedge(), boxed(endpoints)));
    for _ in 0..11 {
        send(&client, get("/")).await.unwrap();
        sleep(secs(1)).await;
    }
    assert_eq!(handle.state("a"), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_hint_given_to_a_lost_hedge_delays_the_retry() {
    for stack in &BOTH[..3] {
        let replies =
            [Reply::lost().delay(secs(1)), Reply::status(503).header("retry-after", 20), Reply::ok()];
        let (mock, began) = (Mock::new(Script::sequence(replies)), Instant::now());
        send(&stack(bare(&mock)), get("/")).await.unwrap();
        assert_eq!(arrivals(&mock, began), [0, 100, 20_100]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_cannot_vouch_for_an_attempt_that_it_did_not_see() {
    let layer = retry().classify(|_| steadfast::Outcome::retry().not_processed());
    let (a, b) = (once(Reply::status(503).delay(secs(1)), Reply::lost()), Mock::new(Reply::ok()));
    send(&wrap(layer, wrap(hedge(), boxed(over(&[&a, &b])))), keyed("/")).await.unwrap_err();
    assert_eq!(b.ledger().arrived(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_does_not_go_back_to_an_endpoint_that_asked_to_be_left_alone() {
    for (at, stack) in BOTH.iter().enumerate() {
        let a = Mock::new(Reply::status(503).header("retry-after", 5));
        let b = Mock::new(Reply::ok().delay(secs(1)));
        send(&stack(boxed(over(&[&a, &b]))), get("/")).await.unwrap();
        assert_eq!(arrived([&a, &b]), [1, 1], "stack {at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_given_to_a_lost_hedge_stops_the_retry() {
    for (at, stack) in BOTH[..3].iter().enumerate() {
        let mock = once(Reply::lost().delay(secs(1)), Reply::status(503).header("x-should-retry", "false"));
        let report = send(&stack(bare(&mock)), get("/")).await.unwrap_err().report();
        assert_eq!((mock.ledger().arrived(), report.gave_up), (2, Some(GaveUp::ServerRefused)), "stack {at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_stays_put_when_only_the_last_leg_was_not_processed() {
    for last in [Reply::refused(), Reply::status(425)] {
        let a = Mock::new(Script::sequence([
            Reply::status(429).delay(ms(200)),
            last.delay(ms(200)),
            Reply::ok(),
        ]));
        let b = Mock::new(Reply::ok());
        send(&BOTH[2](boxed(over(&[&a, &b]))), keyed("/")).await.unwrap();
        assert_eq!(arrived([&a, &b]), [3, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_move_at_once_to_the_endpoint_that_told_a_hedge_to_wait() {
    for (at, stack) in BOTH[..3].iter().enumerate() {
        let a = Mock::new(Reply::lost().delay(secs(1)));
        let (b, began) = (once(Reply::status(503).header("retry-after", 20), Reply::ok()), Instant::now());
        send(&stack(boxed(over(&[&a, &b]))), get("/")).await.unwrap();
        assert!(arrivals(&b, began)[1] >= 20_100, "stack {at}: {:?}", arrivals(&b, began));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_given_to_a_lost_hedge_outlives_a_body_that_breaks_off() {
    let broken = Reply::status(504).body("too slow").break_body().delay(secs(1));
    let (mock, began) = (Mock::new(Script::sequence([broken, throttled(20), Reply::ok()])), Instant::now());
    send(&wrap(retry().buffer_responses(1024), wrap(hedge(), bare(&mock))), get("/")).await.unwrap();
    assert_eq!(arrivals(&mock, began), [0, 100, 20_100]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_given_to_a_lost_hedge_binds_a_classifier_that_retries_the_winner() {
    let buffering = retry().hedge(Hedging::after(ms(100))).unwrap().buffer_responses(1024);
    for (winner, loser) in [(400, throttled(20)), (200, throttled(20)), (200, throttled(20).stall_body())] {
        let replies = [Reply::status(winner).delay(secs(1)), loser, Reply::status(204)];
        let (mock, began) = (Mock::new(Script::sequence(replies)), Instant::now());
        let picky =
            retry().classify(|attempt| (attempt.status()? != 204).then_some(steadfast::Outcome::retry()));
        let inner = wrap(buffering.clone().pause_on_rate_limit(false), bare(&mock));
        send(&wrap(picky, inner), get("/")).await.unwrap();
        assert!(arrivals(&mock, began)[2] >= 20_100, "{winner}: {:?}", arrivals(&mock, began));
    }
}
