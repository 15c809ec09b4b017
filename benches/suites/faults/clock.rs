//! Makes `std::time::Instant` follow tokio's paused clock.
//!
//! seatbelt and tower-resilience read the system's clock, so on a paused one their breakers would
//! never half-open. This program therefore supplies `clock_gettime` itself.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// What the monotonic clock reads on this thread. It stands still between ticks.
    static NOW: Cell<Duration> = const { Cell::new(Duration::from_secs(86_400)) };
}

/// # Safety
///
/// `time` must be valid for a write, as for the C library's function.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> libc::c_int {
    if clock != libc::CLOCK_MONOTONIC {
        // SAFETY: the arguments are the caller's, for the system call of the same name.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as libc::c_int;
    }
    let now = NOW.get();
    // SAFETY: the caller vouches for `time`.
    unsafe { time.write(libc::timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos() as _ }) };
    0
}

/// Catches up with tokio's clock.
pub fn tick() {
    NOW.set(NOW.get() + tokio::time::Instant::now().into_std().saturating_duration_since(Instant::now()));
}

/// Whether it works here. If not, the peers' figures would be wrong.
pub fn follows() -> bool {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).on_thread_unpark(tick).build().unwrap().block_on(async {
        let (start, hour) = (Instant::now(), Duration::from_secs(3600));
        tokio::time::sleep(hour).await;
        start.elapsed() == hour
    })
}
