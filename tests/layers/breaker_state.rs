//! Whose state is whose, its bound, the handle and listeners.

use crate::support::*;

fn at(origin: usize, path: &str) -> Text {
    request(Method::GET, format!("http://host-{origin}.test{path}"))
}

#[tokio::test(start_paused = true)]
async fn state_is_per_origin_and_shared_by_everything_a_layer_makes() {
    let (breaker, (inner, _)) = (opens_after(1), mock(by_path()));
    inner.under(breaker.clone()).send(at(1, "/503")).await.unwrap();
    let other_service = inner.under(breaker.clone());
    assert_eq!(other_service.send(at(1, "/")).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    other_service.send(at(2, "/")).await.unwrap();
    inner.under(opens_after(1)).send(at(1, "/")).await.unwrap();
    assert_eq!(breaker.handle().states(), [("http://host-1.test".into(), BreakerState::Open)]);
}

#[tokio::test(start_paused = true)]
async fn requests_with_no_authority_belong_to_the_service_that_was_wrapped() {
    let (breaker, (inner, _)) = (opens_after(1), mock(by_path()));
    let [first, second] = [(); 2].map(|()| inner.under(breaker.clone()));
    first.send(request(Method::GET, "/503")).await.unwrap();
    first.clone().send(request(Method::GET, "/")).await.unwrap_err();
    second.send(request(Method::GET, "/")).await.unwrap();
    breaker.handle().reset("service-1");
    first.send(request(Method::GET, "/")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_table_is_bounded_keeps_open_breakers_and_forgets_idle_ones() {
    for (breaker, max) in [(opens_after(2), 10_000), (opens_after(2).max_origins(100), 100)] {
        let (inner, ledger) = mock(by_path());
        ledger.keep_requests(false);
        let client = inner.under(breaker.clone());
        for origin in (0..10).chain(0..3 * max) {
            client.send(at(origin, "/503")).await.unwrap();
        }
        let states = breaker.handle().states();
        assert!((max / 2..=max).contains(&states.len()), "{}", states.len());
        assert_eq!(states.iter().filter(|(_, state)| *state == BreakerState::Open).count(), 10);
        let (open, _) = states.iter().find(|(_, state)| *state == BreakerState::Open).unwrap();

        sleep(secs(3600)).await;
        assert_eq!(breaker.handle().state(open), BreakerState::Closed);
        assert_eq!(breaker.handle().states().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_handle_forces_a_breaker_until_it_is_reset() {
    let breaker = opens_after(1);
    let (client, handle) = (mock(by_path()).0.under(breaker.clone()), breaker.handle());
    handle.force_open(API);
    sleep(secs(86_400)).await;
    assert_eq!(client.send(get()).await.unwrap_err().retry_after(), None);
    assert_eq!(handle.state(API), BreakerState::ForcedOpen);
    client.send(at(1, "/")).await.unwrap();

    handle.force_closed(API);
    for _ in 0..50 {
        client.send(get_at("/503")).await.unwrap();
    }
    assert_eq!(handle.state(API), BreakerState::ForcedClosed);

    handle.reset(API);
    client.send(get_at("/503")).await.unwrap();
    assert_eq!(handle.state(API), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn the_handle_forces_every_origin_at_once() {
    let breaker = opens_after(1);
    let (client, handle) = (mock(by_path()).0.under(breaker.clone()), breaker.handle());
    client.send(at(1, "/503")).await.unwrap();
    handle.force_open_all();
    client.send(at(2, "/")).await.unwrap_err();
    handle.force_closed_all();
    client.send(at(1, "/503")).await.unwrap();
    handle.reset_all();
    for origin in [1, 2] {
        client.send(at(origin, "/")).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_listener_may_read_state_and_panic_while_transitions_race() {
    let breaker = opens_after(1).open_for(Duration::from_micros(1), Duration::from_micros(1)).unwrap();
    let (handle, heard) = (breaker.handle(), Arc::new(Mutex::new(Vec::new())));
    let log = heard.clone();
    let breaker = breaker.on_event(move |event| {
        if let EventKind::Breaker { from, to, sequence, .. } = event.kind {
            handle.state(API);
            log.lock().unwrap().push((sequence, from, to));
            std::panic::resume_unwind(Box::new("a faulty listener"));
        }
    });
    let client = mock(by_path()).0.under(breaker);
    let calls = (0..2000).map(|call| tokio::spawn(client.send(get_at(["/503", "/", "/"][call % 3]))));
    assert!(join_all(calls).await.iter().all(Result::is_ok));

    let mut heard = heard.lock().unwrap();
    heard.sort_by_key(|(sequence, ..)| *sequence);
    assert!(heard.len() > 3);
    assert!(heard.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].2 == pair[1].1), "{heard:?}");
}
