//! Counts allocations and live bytes on request, so that counting is never part of a timed pass.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

static COUNTING: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicU64 = AtomicU64::new(0);
static LIVE: AtomicI64 = AtomicI64::new(0);
static PEAK: AtomicI64 = AtomicI64::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The system allocator. Outside a [`Tally`] it adds one load of a flag that nothing is writing.
struct Counting;

/// Notes that a block went from `old` bytes to `new`, where zero is no block.
#[inline]
fn record(old: usize, new: usize) {
    #[cold]
    fn tally(old: usize, new: usize) {
        let change = new as i64 - old as i64;
        COUNT.fetch_add(u64::from(new > 0), Relaxed);
        PEAK.fetch_max(LIVE.fetch_add(change, Relaxed) + change, Relaxed);
    }
    if COUNTING.load(Relaxed) {
        tally(old, new);
    }
}

// SAFETY: every method hands its arguments, and so its caller's guarantees, to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(0, layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record(0, layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record(layout.size(), size);
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record(layout.size(), 0);
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Counts what every thread allocates, until it is dropped. There can be one at a time.
#[derive(Debug)]
pub struct Tally(());

impl Tally {
    /// Starts from zero.
    pub fn start() -> Self {
        COUNT.store(0, Relaxed);
        LIVE.store(0, Relaxed);
        PEAK.store(0, Relaxed);
        assert!(!COUNTING.swap(true, Relaxed), "another tally is running");
        Self(())
    }

    /// Allocations and reallocations so far.
    pub fn allocations(&self) -> u64 {
        COUNT.load(Relaxed)
    }

    /// Bytes allocated less bytes freed. Freeing an older block counts too, so it can be negative.
    pub fn live(&self) -> i64 {
        LIVE.load(Relaxed)
    }

    /// The most that [`live`](Self::live) has been since the start, or since this was last asked.
    pub fn take_peak(&self) -> i64 {
        PEAK.swap(self.live(), Relaxed)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        COUNTING.store(false, Relaxed);
    }
}

/// How many times any thread allocates or reallocates while `work` runs.
pub fn count<T>(work: impl FnOnce() -> T) -> u64 {
    let tally = Tally::start();
    work();
    tally.allocations()
}
