//! What a rate-limit response does to other calls.

use steadfast::{ErrorKind, GaveUp, ResilienceLayer, ResponseExt, RetryBudget};
use steadfast_test::{Mock, Reply, Script};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn one_throttled_call_holds_the_rest_and_the_release_is_paced_oldest_first() {
    for whole in [false, true] {
        let mock = once(throttled(5), Reply::ok().delay(ms(100)));
        let client = match whole {
            true => wrap(ResilienceLayer::default().retry(|_| retry()), bare(&mock)),
            false => wrap(retry(), bare(&mock)),
        };
        let (began, mut calls) = (Instant::now(), Vec::new());
        for worker in 0..10 {
            calls.push(start(&client, get(&format!("/items?{worker}"))));
            sleep(ms(10)).await;
        }
        all_succeed(calls).await;
        assert_eq!(arrivals(&mock, began), [0, 5000, 5100, 5100, 5200, 5200, 5200, 5200, 5300, 5300, 5300]);
        let order: String = mock.ledger().requests().iter().filter_map(|seen| seen.uri.query()).collect();
        assert_eq!(order, "00123456789");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_still_throttling_sees_one_call() {
    let mock = Mock::new(Script::sequence([throttled(2), throttled(2).delay(ms(50)), Reply::ok()]));
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    let first = start(&client, get("/"));
    sleep(ms(10)).await;
    all_succeed((0..50).map(|_| start(&client, get("/"))).chain([first]).collect::<Vec<_>>()).await;
    assert_eq!(arrivals(&mock, began)[..3], [0, 2000, 4050]);
}

#[tokio::test(start_paused = true)]
async fn a_scout_that_hangs_does_not_hold_the_queue() {
    let mock = Mock::new(Script::sequence([throttled(2), Reply::stall(), Reply::ok()]));
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    let _scout = start(&client, get("/"));
    sleep(ms(10)).await;
    all_succeed([start(&client, get("/")), start(&client, get("/"))]).await;
    assert_eq!(arrivals(&mock, began), [0, 2000, 3000, 3000]);
}

#[tokio::test(start_paused = true)]
async fn retries_after_a_pause_cost_no_budget() {
    let first_round = |reply: Reply| {
        Mock::new(Script::from_fn(
            move |seen| if seen.index < 200 { reply.clone().delay(ms(10)) } else { Reply::ok() },
        ))
    };
    let client = wrap(retry(), bare(&first_round(throttled(1))));
    all_succeed((0..200).map(|_| start(&client, get("/"))).collect::<Vec<_>>()).await;

    let client = wrap(retry(), bare(&first_round(Reply::status(503))));
    let mut stopped = 0;
    for call in (0..200).map(|_| start(&client, get("/"))).collect::<Vec<_>>() {
        stopped += u32::from(call.await.unwrap().unwrap().report().gave_up == Some(GaveUp::Budget));
    }
    assert_eq!(stopped, 200 - RetryBudget::default().tokens);
}

#[tokio::test(start_paused = true)]
async fn only_a_rate_limit_with_a_hint_holds_others() {
    let spent = Reply::status(403).header("x-ratelimit-remaining", 0).header("retry-after", 5);
    for (layer, reply, held_for) in [
        (retry(), Reply::status(429), 0),
        (retry(), Reply::status(503).header("retry-after", 5), 0),
        (retry().pause_on_rate_limit(false), throttled(5), 0),
        (retry(), throttled(5), 5),
        (retry(), spent, 5),
    ] {
        let (client, began) = (wrap(layer, bare(&once(reply, Reply::ok()))), Instant::now());
        // A POST, so the pause also has to come from a call that can't be resent.
        assert_eq!(send(&client, post("/")).await.unwrap().report().attempts, 1);
        send(&client, get("/")).await.unwrap();
        assert_eq!(began.elapsed(), secs(held_for));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_one_path_until_a_second_is_throttled() {
    let mock =
        Mock::new(Script::from_fn(|seen| if seen.method == "POST" { throttled(5) } else { Reply::ok() }));
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    for request in [post("/search"), get("/users"), post("/export"), get("/users")] {
        send(&client, request).await.unwrap();
    }
    assert_eq!(arrivals(&mock, began), [0, 0, 0, 5000]);

    // The next pause starts narrow again.
    sleep(secs(10)).await;
    let began = Instant::now();
    for request in [post("/search"), get("/users")] {
        send(&client, request).await.unwrap();
    }
    assert_eq!(began.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_pause_only_lengthens() {
    let replies =
        [throttled(30).delay(ms(10)), throttled(1).delay(ms(20)), Reply::ok().delay(ms(30)), Reply::ok()];
    let mock = Mock::new(Script::sequence(replies));
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    let mut calls: Vec<_> = (0..3).map(|_| start(&client, get("/"))).collect();
    sleep(secs(2)).await;
    calls.push(start(&client, get("/")));
    all_succeed(calls).await;
    assert_eq!(arrivals(&mock, began), [0, 0, 0, 30_010, 30_010, 30_010]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_covers_every_endpoint_that_shares_its_quota() {
    let (a, b) = (once(throttled(30), Reply::ok()), Mock::new(Reply::ok()));
    let (client, began) =
        (wrap(retry(), boxed(over(&[&a, &b]).round_robin().shared_quota())), Instant::now());
    send(&client, post("/")).await.unwrap();
    send(&client, get("/")).await.unwrap();
    assert_eq!(arrivals(&b, began), [30_000]);
}

#[tokio::test(start_paused = true)]
async fn a_huge_hint_holds_others_for_a_minute_and_then_one_finds_out() {
    let mock = Mock::new(throttled(3600).delay(ms(10)));
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    let report = send(&client, get("/")).await.unwrap().report();
    assert_eq!((report.gave_up, report.retry_after), (Some(GaveUp::HintTooLong), Some(secs(3600))));

    let [scout, other] = [(); 2].map(|()| start(&client, get("/")));
    assert_eq!(scout.await.unwrap().unwrap().status(), 429);
    assert_eq!(other.await.unwrap().unwrap_err().kind(), ErrorKind::Paused);
    assert_eq!((arrivals(&mock, began), began.elapsed()), (vec![0, 60_010], ms(60_020)));
}

#[tokio::test(start_paused = true)]
async fn with_no_deadline_hints_hold_a_call_for_a_minute_in_all() {
    let (client, began) = (wrap(retry(), bare(&Mock::new(throttled(25)))), Instant::now());
    let report = send(&client, get("/")).await.unwrap().report();
    assert_eq!((report.attempts, report.gave_up, began.elapsed()), (3, Some(GaveUp::HintTooLong), secs(50)));
}

#[tokio::test(start_paused = true)]
async fn a_caller_waits_only_if_the_pause_ends_before_its_deadline() {
    let mock = once(throttled(5), Reply::ok());
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    send(&client, post("/")).await.unwrap();

    let error = send(&within(secs(4), client.clone()), post("/")).await.unwrap_err();
    assert_eq!((error.kind(), error.retry_after(), error.attempts()), (ErrorKind::Paused, Some(secs(5)), 0));
    assert!(error.is_retryable() && !error.is_ambiguous() && began.elapsed().is_zero());

    send(&within(secs(6), client), post("/")).await.unwrap();
    assert_eq!(arrivals(&mock, began), [0, 5000]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_fails_as_soon_as_the_pause_outgrows_its_deadline() {
    let (layer, mock) = (retry(), Mock::new(Reply::ok()));
    let (control, began) = (layer.control(), Instant::now());
    control.pause("http://api", secs(5));
    let waiter = start(&within(secs(8), wrap(layer, bare(&mock))), get("/"));
    sleep(secs(1)).await;
    control.pause("http://api", secs(20));
    assert_eq!((waiter.await.unwrap().unwrap_err().kind(), began.elapsed()), (ErrorKind::Paused, secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_was_sleeping_is_held_by_a_later_pause() {
    let mock = Mock::new(Script::sequence([Reply::status(503), throttled(5), Reply::ok()]));
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    let sleeping = start(&client, get("/"));
    sleep(ms(100)).await;
    send(&client, post("/")).await.unwrap();
    all_succeed([sleeping]).await;
    assert_eq!(arrivals(&mock, began), [0, 100, 5100]);
}

#[tokio::test(start_paused = true)]
async fn a_late_success_from_an_earlier_release_does_not_end_a_new_pause() {
    let slow = Reply::ok().delay(secs(3));
    let mock = Mock::new(Script::sequence([
        throttled(1),
        Reply::ok(),
        slow,
        Reply::ok(),
        throttled(30),
        Reply::ok(),
    ]));
    let (client, began) = (wrap(retry(), bare(&mock)), Instant::now());
    send(&client, post("/")).await.unwrap();
    let released = [(); 3].map(|()| start(&client, get("/")));
    sleep(secs(2)).await;
    send(&client, post("/")).await.unwrap();
    all_succeed(released).await;
    send(&client, get("/")).await.unwrap();
    assert_eq!(arrivals(&mock, began), [0, 1000, 1000, 1000, 2000, 32_000]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_even_if_the_body_that_came_with_it_breaks_off() {
    let mock = once(throttled(5).body("slow down").break_body(), Reply::ok());
    let (client, began) = (wrap(retry().buffer_responses(1024), bare(&mock)), Instant::now());
    let first = start(&client, get("/"));
    sleep(secs(1)).await;
    all_succeed([first, start(&client, get("/"))]).await;
    assert_eq!(arrivals(&mock, began), [0, 5000, 5000]);
}
