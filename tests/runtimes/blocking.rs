//! Blocking code that makes its calls on a runtime of its own, or on its caller's.

use std::future::poll_fn;
use std::pin::pin;

use steadfast::ServerLayer;
use tokio::runtime::Handle;
use tokio::task::{block_in_place, spawn_blocking};

use crate::isolate::{each, multi_threaded, paused, single_threaded};
use crate::subject::{Subject, assert_served, soon, subjects, throttled};
use crate::support::*;

const LIMIT: Duration = millis(300);

/// Runs `work` as `spawn_blocking` does, where every runtime that it starts sees the same task.
fn in_blocking_task(work: impl FnOnce() + Send + 'static) {
    single_threaded().block_on(async { spawn_blocking(work).await.unwrap() });
}

#[test]
fn one_blocking_task_makes_calls_on_one_fresh_runtime_after_another() {
    each(subjects(), |subject| {
        let (inner, ledger) = mock(soon());
        let client = subject.around(&inner);
        in_blocking_task(move || (0..2).for_each(|_| assert_served(paused().block_on(client.send(post())))));
        assert_eq!(ledger.ran(), 2);
    });
}

#[test]
fn posts_from_fresh_runtimes_each_reach_a_real_server_once() {
    each(WIRES, |wire| {
        let runtime = multi_threaded();
        let server = runtime.block_on(Server::start(soon()));
        let (layer, url) = (ResilienceLayer::default(), server.url("/"));
        in_blocking_task(move || {
            for _ in 0..2 {
                // A connection ends with its runtime, so only the layer is shared.
                let call = hyper(wire).under(layer.clone()).send(request(Method::POST, &url));
                assert_served(single_threaded().block_on(call));
            }
        });
        assert_eq!(server.ledger().ran(), 2);
    });
}

#[test]
fn retries_and_pauses_are_waited_out_on_each_fresh_runtime() {
    each(subjects().filter(Subject::has_retry), |subject| {
        let (inner, ledger) = mock([Reply::status(503), soon(), throttled(1), soon()]);
        let client = subject.around(&inner);
        in_blocking_task(move || (0..2).for_each(|_| assert_served(paused().block_on(client.send(get())))));
        assert_eq!(ledger.arrived(), 4);
    });
}

/// Makes a call on a second runtime from inside a task, and then has that task call a silent server.
fn times_out_after_a_call_elsewhere(subject: Subject, keep_the_other_runtime: bool) {
    let healthy = subject.around(&mock(soon()).0);
    let silent = subject.limit(LIMIT).around(&mock(Reply::stall()).0);
    let task = async move {
        let other = block_in_place(|| {
            let other = paused();
            assert_served(other.block_on(healthy.send(post())));
            keep_the_other_runtime.then_some(other)
        });
        let ended = timed(silent.send(post())).await;
        block_in_place(|| drop(other));
        ended
    };
    let runtime = multi_threaded();
    let (answer, took) = runtime.block_on(runtime.spawn(task)).unwrap();
    assert_eq!(answer.unwrap_err().timed_out().unwrap().after, LIMIT);
    assert!(took >= LIMIT, "{took:?}");
}

#[test]
fn a_limit_fires_after_its_task_used_a_runtime_that_is_now_idle() {
    each(subjects().filter(Subject::has_timeout), |subject| times_out_after_a_call_elsewhere(subject, true));
}

#[test]
fn a_limit_fires_after_its_task_used_a_runtime_that_is_now_gone() {
    each(subjects().filter(Subject::has_timeout), |subject| times_out_after_a_call_elsewhere(subject, false));
}

#[test]
fn a_handler_that_blocks_on_a_call_sleeps_until_its_deadline() {
    /// A call is polled when it starts and at its deadline. This leaves room for stray wake-ups.
    const MOST_POLLS: u32 = 20;

    each(subjects(), |subject| {
        let client = subject.around(&mock(Reply::stall()).0);
        let ended = Arc::new(Mutex::new(None));
        let handler = service_fn({
            let ended = ended.clone();
            move |_: Text| {
                let (call, ended) = (client.send(post()), ended.clone());
                async move {
                    let (mut call, mut polls) = (pin!(call), 0);
                    let counted = poll_fn(|cx| {
                        polls += 1;
                        assert!(polls <= MOST_POLLS, "the call spins");
                        call.as_mut().poll(cx)
                    });
                    *ended.lock().unwrap() = Some(block_in_place(|| Handle::current().block_on(counted)));
                    Ok::<_, Error>(Response::new(axum::body::Body::empty()))
                }
            }
        });
        let served = ServerLayer::new(LIMIT).layer(handler).oneshot(get());
        let runtime = multi_threaded();
        runtime.block_on(runtime.spawn(served)).unwrap().unwrap();

        let error = ended.lock().unwrap().take().unwrap().unwrap_err();
        let timed_out = error.timed_out().unwrap();
        assert_eq!((timed_out.limit, timed_out.after), (Limit::Handler, LIMIT));
    });
}
