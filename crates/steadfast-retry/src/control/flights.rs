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

impl Flight {
    #[inline(always)]
    pub(crate) fn is_counted(&self) -> bool {
        self.0.is_some()
    }
}

/// A call that has entered, and leaves again if it is dropped before it is kept.
pub(crate) struct Entered<'a>(&'a Flights, Flight);

impl Entered<'_> {
    /// The place, which must later be given to [`Flights::leave`].
    #[inline(always)]
    pub(crate) fn keep(mut self) -> Flight {
        Flight(self.1.0.take())
    }
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.leave(&mut self.1);
    }
}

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
    SHARD.with(|own| {
        let shard = own.get().unwrap_or_else(|| THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS as u8);
        own.set(Some(shard));
        shard
    })
}

// A call enters and then reads the stop flag; a drainer sets the flag and then reads the count. With
// both sequentially consistent, no call can be both sent and missed.
impl Flights {
    #[inline(always)]
    pub(crate) fn enter(&self) -> Entered<'_> {
        Entered(self, Flight((self.handles.load(Ordering::Relaxed) > 0).then(|| self.count_in())))
    }

    #[inline(always)]
    pub(crate) fn leave(&self, flight: &mut Flight) {
        if let Some(shard) = flight.0 {
            flight.0 = None;
            self.count_out(shard);
        }
    }

    fn count_in(&self) -> u8 {
        let shard = own_shard();
        self.shards[usize::from(shard)].0.fetch_add(1, Ordering::SeqCst);
        shard
    }

    fn count_out(&self, shard: u8) {
        let last = self.shards[usize::from(shard)].0.fetch_sub(1, Ordering::SeqCst) == 1;
        if last && self.waiters.load(Ordering::SeqCst) > 0 {
            self.landed.raise();
        }
    }

    pub(super) fn count(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.load(Ordering::SeqCst)).sum()
    }
}
