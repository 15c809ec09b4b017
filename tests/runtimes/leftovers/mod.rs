//! Once a layer, its services and its calls are dropped, nothing of ours is left: no memory, waker, timer,
//! task, runtime handle or descriptor. Each check is made while the thread that made the calls still runs.

#[cfg(target_os = "linux")]
mod descriptors;
mod scenes;

use std::hint::black_box;
use std::thread;

use allocation_counter::measure;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::{Builder, Handle};

use self::scenes::{CALLS, Wakers, scenes};
use crate::isolate::{each, each_paused, paused};
use crate::subject::{Stack, Subject, Via, assert_served, soon, subjects};
use crate::support::*;

/// The bytes that `play` leaves allocated after [`CALLS`] calls at once.
fn bytes_left(play: impl AsyncFn(usize) + Sync) -> i64 {
    let run = |calls| paused().block_on(play(calls));
    // Dependencies keep a little for the process, and for each thread. This thread warms up with just one
    // call, so that a pool of ours would still have to grow.
    thread::scope(|scope| drop(scope.spawn(|| run(CALLS))));
    run(1);
    // One call may need no random number where many do, as when they open a breaker.
    black_box(rand::random::<u8>());
    measure(|| run(CALLS)).bytes_current
}

/// Whether anything still holds the runtime that ran `play`, once that is dropped. Every timer does.
fn outlives_its_runtime(play: impl Future) -> bool {
    let witness = Arc::new(());
    let held_by_handles = witness.clone();
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .on_thread_park(move || _ = black_box(&held_by_handles))
        .build()
        .unwrap();
    let _output = runtime.block_on(play);
    drop(runtime);
    Arc::strong_count(&witness) > 1
}

#[test]
fn no_memory_outlives_the_layer() {
    each(scenes(), |(scene, subject)| {
        assert_eq!(bytes_left(async |calls| scene.play(subject, calls, &Wakers::default()).await), 0);
    });
}

#[test]
fn no_waker_or_task_outlives_the_layer() {
    each_paused(scenes(), async |(scene, subject)| {
        let wakers = Wakers::default();
        scene.play(subject, CALLS, &wakers).await;
        assert_eq!((wakers.alive(), Handle::current().metrics().num_alive_tasks()), (0, 0));
    });
}

#[test]
fn no_timer_or_runtime_handle_outlives_the_layer() {
    each(scenes(), |(scene, subject)| {
        assert!(!outlives_its_runtime(scene.play(subject, CALLS, &Wakers::default())));
    });
}

#[test]
fn the_checks_tell_a_leak_from_none() {
    let bare_calls = async |calls| {
        let (client, _) = mock(soon());
        join_all((0..calls).map(|_| client.send(get()))).await.into_iter().for_each(assert_served);
    };
    assert_eq!(bytes_left(bare_calls), 0);
    assert_eq!(bytes_left(async |calls| _ = black_box(vec![0_u8; calls].leak())), CALLS as i64);

    let wakers = Wakers::default();
    let armed_timer = async || {
        let mut timer = Box::pin(sleep(secs(60)));
        abandon(millis(1), wakers.watch(&mut timer)).await;
        assert_eq!(wakers.alive(), 1);
        Some(timer)
    };
    assert!(outlives_its_runtime(armed_timer()));
    assert!(!outlives_its_runtime(wakers.watch(bare_calls(CALLS))));
    assert_eq!(wakers.alive(), 0);
}

/// A waker from a `FuturesUnordered` keeps the whole allocation of its future alive.
fn finished_futures_are_freed(subject: Subject, count: usize) {
    const SIZE: usize = 8 * 1024;

    let (inner, ledger) = mock(soon());
    ledger.keep_requests(false);
    let (runtime, client) = (paused(), subject.around(&inner));
    let call = async || {
        let buffer = [0_u8; SIZE];
        assert_served(client.send(get()).await);
        black_box(&buffer);
    };
    runtime.block_on(call());
    let used = measure(|| {
        let calls: FuturesUnordered<_> = (0..count).map(|_| call()).collect();
        assert_eq!(runtime.block_on(calls.count()), count);
    });
    assert!(used.bytes_max >= (count * SIZE) as u64, "the futures are smaller than meant");
    // The layer and the runtime are still alive, and may keep the capacity of a list of calls.
    assert!(used.bytes_current < (count * SIZE / 100) as i64, "{} bytes are held", used.bytes_current);
}

#[test]
fn sixteen_thousand_finished_futures_are_freed_at_once() {
    each([Subject::new(Stack::Resilience, Via::Http)], |subject| finished_futures_are_freed(subject, 16_000));
}

#[test]
fn finished_futures_are_freed_at_once_under_any_layer() {
    each(subjects(), |subject| finished_futures_are_freed(subject, 500));
}
