//! The layers' shared state, under thread schedules that shuttle chooses.
//!
//! Start it with `./run`. `SCHEDULES` sets how many schedules each of two schedulers tries
//! for each test. No timer ever fires here, so a wake-up that is lost shows as a deadlock.

#![cfg(test)]

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use shuttle::{Config, Runner, thread};

mod breaker;
mod budget;
mod control;
mod replay;
mod table;

const HOUR: Duration = Duration::from_secs(3600);

fn check(test: fn()) {
    if cfg!(not(steadfast_shuttle)) {
        panic!("start this with tests/interleavings/run, which sets `--cfg steadfast_shuttle`");
    }
    let schedules =
        std::env::var("SCHEDULES").map_or(250, |text| text.parse().expect("SCHEDULES must be a number"));
    let schedulers: [Box<dyn Scheduler + Send>; 2] = [
        Box::new(RandomScheduler::new_from_seed(1, schedules)),
        Box::new(PctScheduler::new_from_seed(1, 3, schedules)),
    ];
    // shuttle's threads all run on this one, so they all see this runtime's paused clock.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _clock = runtime.enter();
    for scheduler in schedulers {
        let mut config = Config::new();
        (config.stack_size, config.silence_warnings) = (1 << 20, true);
        config.failure_persistence = shuttle::FailurePersistence::Print;
        Runner::new(scheduler, config).run(test);
    }
}

/// Runs `work` on `threads` threads at once, and gives each its number.
fn race<T: Send + 'static>(threads: usize, work: impl Fn(usize) -> T + Send + Sync + 'static) -> Vec<T> {
    let work = Arc::new(work);
    let spawn = |number| {
        let work = work.clone();
        thread::spawn(move || work(number))
    };
    let running: Vec<_> = (0..threads).map(spawn).collect();
    running.into_iter().map(|thread| thread.join().unwrap()).collect()
}

/// Polls `future` once, and then drops it.
fn abandon(future: impl Future) {
    let _perhaps_ready = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
}

fn advance(time: Duration) {
    // The clock moves in the first poll.
    abandon(tokio::time::advance(time));
}
