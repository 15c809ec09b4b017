//! Counting calls in flight, for those who wait for them to drain.

use std::cell::Cell;

use steadfast_core::kit::Signal;
use steadfast_core::kit::atomic::{AtomicUsize, Ordering};

const SHARDS: usize = 16;

/// Apart by two cache lines, since processors fetch them in pairs.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Shard(AtomicUsize);

/// One call's place in the count, if it has one.
#[derive(Debug)]
pub(crate) struct Flight(Option<u8>);

#[derive(Debug, Default)]
pub(crate) struct Flights {
    /// Control handles alive. With none, nobody can ever ask, so calls are not counted.
    pub(super) handles: AtomicUsize,
    /// Tasks waiting for the count to reach zero.
    pub(super) waiters: AtomicUsize,
    pub(super) landed: Signal,
    /// One for each thread, more or less, so that cores do not contend.
    shards: [Shard; SHARDS],
}

#[inline]
fn own_shard() -> u8 {
    static THREADS: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(0);
    thread_local!(static SHARD: Cell<Option<u8>> = const { Cell::new(None) });
    let shard = SHARD.get().unwrap_or_else(|| THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS as u8);
    SHARD.set(Some(shard));
    shard
}

// A call enters and then reads the stop flag; a drainer sets the flag and then reads the count. With
// both sequentially consistent, no call can be both sent and missed.
impl Flights {
    #[inline]
    pub(crate) fn enter(&self) -> Flight {
        let shard = (self.handles.load(Ordering::Relaxed) > 0).then(own_shard);
        Flight(shard.inspect(|shard| _ = self.shards[usize::from(*shard)].0.fetch_add(1, Ordering::SeqCst)))
    }

    #[inline]
    pub(crate) fn leave(&self, flight: &mut Flight) {
        if let Some(shard) = flight.0.take()
            && self.shards[usize::from(shard)].0.fetch_sub(1, Ordering::SeqCst) == 1
            && self.waiters.load(Ordering::SeqCst) > 0
        {
            self.landed.raise();
        }
    }

    pub(super) fn count(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.load(Ordering::SeqCst)).sum()
    }
}
