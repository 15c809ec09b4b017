//! An open breaker, and how it closes again.

use steadfast::BreakerHandle;

use crate::support::*;

/// A breaker that has just opened, with a ledger that holds the one failure.
async fn opened(breaker: CircuitBreakerLayer) -> (Client, Ledger, BreakerHandle) {
    let (inner, ledger) = mock(by_path());
    let client = inner.under(breaker.clone());
    client.send(get_at("/503")).await.unwrap();
    (client, ledger, breaker.handle())
}

async fn ready_to_probe() -> (Client, Ledger, BreakerHandle) {
    let opened = opened(opens_after(1)).await;
    sleep(secs(1)).await;
    opened
}

async fn rejection(client: &Client) -> Error {
    let (answer, took) = timed(client.send(get())).await;
    let error = answer.unwrap_err();
    assert_eq!((error.kind(), took), (ErrorKind::CircuitOpen, Duration::ZERO));
    error
}

#[tokio::test(start_paused = true)]
async fn calls_fail_at_once_and_say_when_to_come_back() {
    let (client, ledger, handle) = opened(opens_after(1)).await;
    let error = rejection(&client).await;
    assert_eq!((error.is_ambiguous(), error.is_retryable(), error.attempts()), (false, true, 0));
    sleep(error.retry_after().unwrap() - millis(2)).await;
    rejection(&client).await;
    sleep(millis(2)).await;
    client.send(get()).await.unwrap();
    assert_eq!((ledger.arrived(), handle.state(API)), (2, BreakerState::Closed));
}

#[tokio::test(start_paused = true)]
async fn the_open_period_doubles_to_its_cap_and_starts_over_after_closing() {
    let custom = opens_after(1).open_for(secs(10), secs(30)).unwrap();
    for (breaker, periods) in [(opens_after(1), [1, 2, 4, 5, 5]), (custom, [10, 20, 30, 30, 30])] {
        let (client, ..) = opened(breaker).await;
        for period in periods.map(secs) {
            let wait = rejection(&client).await.retry_after().unwrap();
            assert!(period / 2 <= wait && wait < period, "{wait:?} of {period:?}");
            sleep(wait).await;
            client.send(get_at("/503")).await.unwrap();
        }
        sleep(secs(30)).await;
        client.send(get()).await.unwrap();
        client.send(get_at("/503")).await.unwrap();
        assert!(rejection(&client).await.retry_after().unwrap() <= secs(periods[0]));
    }
}

#[tokio::test(start_paused = true)]
async fn of_a_hundred_clones_only_one_probes() {
    let (client, ledger, handle) = ready_to_probe().await;
    let answers = join_all((0..100).map(|_| client.send(get_at("/slow/200")))).await;
    assert_eq!(answers.iter().flatten().count(), 1);
    assert_eq!((ledger.arrived(), handle.state(API)), (2, BreakerState::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_or_neutral_probe_frees_its_slot_at_once() {
    let (client, ledger, handle) = ready_to_probe().await;
    abandon(millis(1), client.send(get_at("/stall"))).await;
    drop(client.0.clone().ready().await.unwrap().call(get()));
    client.send(get_at("/429")).await.unwrap();
    assert_eq!((ledger.arrived(), handle.state(API)), (4, BreakerState::HalfOpen));
    client.send(get()).await.unwrap();
    assert_eq!(handle.state(API), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_frees_its_slot() {
    let script = Script::from_fn(|request| match request.index {
        0 => Reply::status(503),
        1 => panic!("a bug in the inner service"),
        _ => Reply::ok(),
    });
    let client = mock(script).0.under(opens_after(1));
    client.get_times(1).await;
    sleep(secs(1)).await;
    assert!(tokio::spawn(client.send(get())).await.unwrap_err().is_panic());
    client.send(get()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_or_is_never_polled_loses_its_slot_with_time() {
    for polled in [true, false] {
        let (client, _, handle) = ready_to_probe().await;
        let mut probe = client.0.clone().ready().await.unwrap().call(get_at("/stall"));
        assert!(!polled || (&mut probe).now_or_never().is_none());
        sleep(millis(990)).await;
        rejection(&client).await;
        sleep(millis(10)).await;
        client.send(get()).await.unwrap();
        assert_eq!(handle.state(API), BreakerState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn results_from_an_earlier_state_are_ignored() {
    let breaker = opens_after(1);
    let client = mock(by_path()).0.under(breaker.clone());
    let after = |path, probe: Option<&'static str>| {
        let (slow, client) = (tokio::spawn(client.send(get_at(path))), client.clone());
        async move {
            sleep(millis(1)).await;
            client.send(get_at("/503")).await.unwrap();
            sleep(secs(2)).await;
            if let Some(path) = probe {
                client.send(get_at(path)).await.unwrap();
            }
            slow.await.unwrap().unwrap();
        }
    };
    for (path, probe, state) in [
        ("/slow/200", None, BreakerState::Open),
        ("/slow/200", Some("/429"), BreakerState::HalfOpen),
        ("/slow/503", Some("/429"), BreakerState::HalfOpen),
        ("/slow/503", Some("/"), BreakerState::Closed),
    ] {
        after(path, probe).await;
        assert_eq!(breaker.handle().state(API), state, "{path}");
        breaker.handle().reset(API);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_can_wait_for_the_probe_and_follow_it() {
    let (client, ledger, _) = opened(opens_after(1).wait_for_probe(secs(5))).await;
    let (answers, took) = timed(join_all((0..10).map(|_| client.send(get())))).await;
    assert_eq!((answers.iter().flatten().count(), ledger.arrived()), (10, 11));
    assert!(millis(500) <= took && took <= secs(1), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_go_one_probe_at_a_time_and_give_up_within_their_limit() {
    let (client, ledger, _) = opened(opens_after(1).wait_for_probe(secs(3))).await;
    let (answers, took) = timed(join_all((0..10).map(|_| client.send(get_at("/503"))))).await;
    let rejected = answers.iter().filter(|answer| answer.is_err()).count();
    assert!(took <= secs(3) && rejected >= 7, "{rejected} after {took:?}");
    assert_eq!(ledger.arrived(), 11 - rejected);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_could_not_succeed_is_not_begun() {
    rejection(&opened(opens_after(1).wait_for_probe(millis(100))).await.0).await;
    let (patient, ..) = opened(opens_after(1).wait_for_probe(secs(5))).await;
    rejection(&patient.under(TimeoutLayer::new(millis(100)))).await;
}
