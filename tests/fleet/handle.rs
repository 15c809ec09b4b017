//! The control handle.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use steadfast::{Control, ErrorKind, EventKind, GaveUp, ResilienceLayer, ResponseExt, Scope};
use steadfast_test::{Mock, Reply};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

fn controlled(mock: &Mock) -> (Control, Client) {
    let layer = retry();
    (layer.control(), wrap(layer, bare(mock)))
}

#[tokio::test(start_paused = true)]
async fn a_pause_by_hand_outlasts_the_limit_on_hints_and_covers_every_tenant() {
    let mock = Mock::new(Reply::ok());
    let ((control, client), began) = (controlled(&mock), Instant::now());
    control.pause("HTTP://API:80/any/path", secs(600));
    control.pause("http://api", secs(1));
    let calls = [get("http://other/"), get("/"), with_header(get("/"), "authorization", "alice")];
    all_succeed(calls.map(|request| start(&client, request))).await;
    assert_eq!(arrivals(&mock, began), [0, 600_000, 600_000]);
}

#[tokio::test(start_paused = true)]
async fn resume_ends_a_pause_that_inspect_showed() {
    let mock = Mock::new(Reply::ok());
    let ((control, client), began) = (controlled(&mock), Instant::now());
    control.pause(Scope::All, Duration::MAX);
    control.pause("idle", secs(10));
    let calls = [(); 3].map(|()| start(&client, get("/")));
    sleep(secs(4)).await;

    let mut seen = control.inspect();
    seen.sort_by_key(|status| status.waiting);
    assert_eq!((&seen[0].scope, seen[0].paused_for), (&Scope::from("idle"), Some(secs(6))));
    assert_eq!((&seen[1].scope, seen[1].waiting, seen[1].aborted), (&Scope::All, 3, false));

    control.resume(Scope::All);
    all_succeed(calls).await;
    assert_eq!((arrivals(&mock, began), control.inspect()), (vec![4000; 3], vec![]));
}

#[tokio::test(start_paused = true)]
async fn resume_does_not_send_a_throttled_call_early() {
    let mock = once(throttled(30), Reply::ok());
    let ((control, client), began) = (controlled(&mock), Instant::now());
    let told = start(&client, get("/"));
    sleep(secs(1)).await;
    let others = [(); 2].map(|()| start(&client, get("/")));
    sleep(secs(1)).await;
    control.resume("http://api");
    all_succeed(others.into_iter().chain([told])).await;
    assert_eq!(arrivals(&mock, began), [0, 2000, 2000, 30_000]);
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_every_scope_that_covers_it() {
    let mock = once(throttled(2), Reply::ok());
    let ((control, client), began) = (controlled(&mock), Instant::now());
    let call = start(&client, get("/"));
    sleep(secs(1)).await;
    control.pause(Scope::All, secs(3));
    sleep(secs(2)).await;
    control.pause("http://api", secs(4));
    all_succeed([call]).await;
    assert_eq!(arrivals(&mock, began), [0, 7000]);
}

#[tokio::test(start_paused = true)]
async fn abort_and_stop_turn_away_those_waiting_out_a_pause() {
    let mock = Mock::new(Reply::ok());
    let ((control, client), began) = (controlled(&mock), Instant::now());
    control.pause(Scope::All, secs(100));
    let [api, other] = [get("/"), get("http://other/")].map(|request| start(&client, request));
    sleep(secs(1)).await;
    control.abort("http://api");
    assert_eq!(api.await.unwrap().unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!(control.in_flight(), 1);
    control.stop();
    assert_eq!(other.await.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
    control.resume(Scope::All);
    assert_eq!(send(&client, get("/")).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!((began.elapsed(), mock.ledger().arrived()), (secs(1), 0));
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_lands_after_a_stop_is_handed_back() {
    let (control, client) = controlled(&Mock::new(Reply::status(503).delay(secs(2))));
    let call = start(&client, get("/"));
    sleep(secs(1)).await;
    control.stop();
    let report = call.await.unwrap().unwrap().report();
    assert_eq!((report.attempts, report.gave_up), (1, Some(GaveUp::Rejected)));
}

#[tokio::test(start_paused = true)]
async fn drained_waits_for_calls_that_end_and_calls_that_are_dropped() {
    let (control, client) = controlled(&once(Reply::ok().delay(secs(2)), Reply::stall()));
    let began = Instant::now();
    start(&client, get("/"));
    tokio::spawn(timeout(secs(5), send(&client, get("/"))));
    sleep(secs(1)).await;
    assert_eq!(control.in_flight(), 2);
    control.drained().await.unwrap();
    assert_eq!(began.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn layers_that_share_a_handle_share_pauses_and_hear_it() {
    let (control, mock, heard) = (Control::new(), once(throttled(5), Reply::ok()), Arc::new(Mutex::new(0)));
    let one = wrap(retry().with_control(control.clone()), bare(&mock));
    let stops = heard.clone();
    let stack = ResilienceLayer::default()
        .with_control(control.clone())
        .on_event(move |event| *stops.lock().unwrap() += u32::from(matches!(event.kind, EventKind::Stop)));
    let (other, began) = (wrap(stack, bare(&mock)), Instant::now());
    send(&one, post("/")).await.unwrap();
    send(&other, get("/")).await.unwrap();
    assert_eq!(arrivals(&mock, began), [0, 5000]);

    control.stop();
    control.stop();
    assert_eq!(send(&other, get("/")).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(*heard.lock().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_waiters_go_in_order_whoever_gives_up() {
    let mock = Mock::new(Reply::ok().delay(ms(10)));
    let ((control, client), began) = (controlled(&mock), Instant::now());
    let mut random = SmallRng::seed_from_u64(7);
    control.pause("http://api", secs(1));
    let calls: Vec<_> = (0..10_000)
        .map(|number| {
            // Half give up: in the pause, in the queue, as their turn comes, or in flight.
            let patience = if random.random() { random.random_range(180..240) * 5 } else { 60_000 };
            (patience, tokio::spawn(timeout(ms(patience), send(&client, get(&format!("/{number}"))))))
        })
        .collect();
    let mut gave_up = 0;
    for (patience, call) in calls {
        match call.await.unwrap() {
            Ok(answer) => assert_eq!(answer.unwrap().status(), 200),
            Err(_) if patience < 60_000 => gave_up += 1,
            Err(_) => panic!("a waiter was never released"),
        }
    }
    assert!(gave_up > 3000, "{gave_up}");
    // A lost turn would only come back with the release's one-second tick.
    assert!(began.elapsed() < ms(1300), "{:?}", began.elapsed());
    let seen = mock.ledger().requests();
    let numbers: Vec<u32> = seen.iter().map(|seen| seen.uri.path()[1..].parse().unwrap()).collect();
    let mut by_time: Vec<_> = seen.iter().map(|seen| seen.at).zip(numbers).collect();
    by_time.sort();
    assert!(by_time.is_sorted_by_key(|(_, number)| *number) && by_time[0].0 - began == secs(1));
    assert_eq!((control.in_flight(), control.inspect()), (0, vec![]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn waiters_survive_pauses_and_cancellation_from_other_threads() {
    let mock = Mock::new(Reply::ok());
    let (control, client) = controlled(&mock);
    let mut kept = Vec::new();
    for round in 0..40 {
        control.pause(if round % 2 == 0 { Scope::All } else { "http://api".into() }, ms(2));
        let calls: Vec<_> = (0..50).map(|_| start(&client, get("/"))).collect();
        sleep(ms(round % 4)).await;
        calls
            .into_iter()
            .enumerate()
            .for_each(|(at, call)| if at % 2 == 0 { call.abort() } else { kept.push(call) });
    }
    timeout(secs(120), all_succeed(kept)).await.unwrap();
    timeout(secs(120), control.drained()).await.unwrap().unwrap();
    assert!(control.inspect().iter().all(|status| status.waiting == 0));
}
