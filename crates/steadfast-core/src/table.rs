//! A bounded table of per-key state that healthy calls read without a lock.
//!
//! The layers keep an entry only for a key that has something to remember: a recent failure, a spent
//! token, a pause. While all is well the table is empty, and a call learns that from one atomic load
//! without hashing its key.

use std::cell::Cell;
use std::fmt;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::{Arc, OnceLock};

use crate::moment::{Moment, Span};
use crate::origin::Key;
use crate::sync::Lock;
use crate::sync::atomic::{AtomicUsize, Ordering};

/// How many keys a layer tracks unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 10_000;
const SWEEP_EVERY: Span = Span::millis(10_000);

/// What losing an entry would cost. The least is evicted first; within a class, the least recent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// Nothing: it is as good as a new one.
    Idle,
    /// A little history, last touched then.
    Healthy(Moment),
    /// Protection that is in force, last touched then.
    Troubled(Moment),
    /// It must never be evicted, even past the bound.
    Pinned,
}

/// The state of one key, behind that key's own lock.
pub trait Entry: Send + 'static {
    /// The part that calls use without the lock.
    type Hot: Default + Send + Sync;

    /// What losing it would cost at `now`.
    fn worth(&self, hot: &Self::Hot, now: Moment) -> Worth;
}

struct Slot<E: Entry> {
    hot: E::Hot,
    /// Its place in the order of insertion.
    serial: u64,
    /// `None` once removed, which tells a thread that found the slot just before to look again.
    entry: Lock<Option<E>>,
}

/// Keys are already well-mixed secret hashes.
#[derive(Default)]
struct Identity(u64);

impl Hasher for Identity {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash << 8 | u64::from(byte));
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }
}

type Map<E> = papaya::HashMap<Key, Arc<Slot<E>>, BuildHasherDefault<Identity>>;

struct Keeper {
    next_sweep: Moment,
    /// Raised above the bound while pinned entries fill it, so inserts don't each scan in vain.
    floor: usize,
    inserted: u64,
}

/// Per-key state for a bounded number of keys.
pub struct Table<E: Entry> {
    len: AtomicUsize,
    max: AtomicUsize,
    map: OnceLock<Map<E>>,
    keeper: Lock<Keeper>,
}

impl<E: Entry> Default for Table<E> {
    fn default() -> Self {
        Self {
            len: AtomicUsize::new(0),
            max: AtomicUsize::new(DEFAULT_MAX_KEYS),
            map: OnceLock::new(),
            keeper: Lock::new(Keeper { next_sweep: Moment::PAST, floor: 0, inserted: 0 }),
        }
    }
}

impl<E: Entry> Table<E> {
    /// Whether no key has any state.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many keys have state.
    #[inline]
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    /// Changes the bound. It takes hold at the next insert.
    pub fn set_max(&self, max: usize) {
        self.max.store(max.max(1), Ordering::Relaxed);
    }

    /// Reads a key's lock-free part.
    pub fn peek<R>(&self, key: Key, read: impl FnOnce(&E::Hot) -> R) -> Option<R> {
        let found = self.map.get()?.pin().get(&key).map(|slot| read(&slot.hot));
        if found.is_none() {
            self.sweep_now_and_then();
        }
        found
    }

    /// Changes a key's state, if it has any.
    pub fn visit<R>(&self, key: Key, now: Moment, change: impl FnOnce(&mut E, &E::Hot) -> R) -> Option<R> {
        let map = self.map.get()?.pin();
        self.apply(key, map.get(&key)?, now, &mut Some(change))
    }

    /// Changes a key's state, starting from `new` if it has none.
    pub fn update<R>(
        &self,
        key: Key,
        now: Moment,
        new: impl Fn() -> E,
        change: impl FnOnce(&mut E, &E::Hot) -> R,
    ) -> R {
        let map = self.map.get_or_init(Map::default).pin();
        let mut change = Some(change);
        loop {
            let slot = map.get(&key).cloned().unwrap_or_else(|| self.insert(key, now, &new));
            if let Some(result) = self.apply(key, &slot, now, &mut change) {
                return result;
            }
        }
    }

    /// Changes the state of every key in turn.
    pub fn visit_all(&self, now: Moment, mut change: impl FnMut(Key, &mut E, &E::Hot)) {
        let Some(map) = self.map.get() else { return };
        for (&key, slot) in &map.pin() {
            self.apply(key, slot, now, &mut Some(|entry: &mut E, hot: &E::Hot| change(key, entry, hot)));
        }
    }

    /// Runs `change` under the slot's lock, and removes the entry if that leaves it idle.
    fn apply<R>(
        &self,
        key: Key,
        slot: &Slot<E>,
        now: Moment,
        change: &mut Option<impl FnOnce(&mut E, &E::Hot) -> R>,
    ) -> Option<R> {
        let mut held = slot.entry.lock();
        let entry = held.as_mut()?;
        let result = change.take()?(entry, &slot.hot);
        if entry.worth(&slot.hot, now) == Worth::Idle {
            self.remove(key, &mut held);
        }
        Some(result)
    }

    fn remove(&self, key: Key, held: &mut Option<E>) {
        if let (Some(_), Some(map)) = (held.take(), self.map.get()) {
            map.pin().remove(&key);
            self.len.fetch_sub(1, Ordering::AcqRel);
        }
    }

    fn insert(&self, key: Key, now: Moment, new: impl Fn() -> E) -> Arc<Slot<E>> {
        let mut keeper = self.keeper.lock();
        let map = self.map.get_or_init(Map::default).pin();
        if let Some(slot) = map.get(&key) {
            return slot.clone();
        }
        let max = self.max.load(Ordering::Relaxed);
        if self.len() >= max.max(keeper.floor) {
            // An eighth at a time spreads the cost of the scan over many inserts.
            let batch = max.div_ceil(8);
            self.evict(max - batch, now);
            keeper.floor = if self.len() > max - batch { self.len() + batch } else { 0 };
        }
        keeper.inserted += 1;
        let slot =
            Arc::new(Slot { hot: E::Hot::default(), serial: keeper.inserted, entry: Lock::new(Some(new())) });
        self.len.fetch_add(1, Ordering::AcqRel);
        map.insert(key, slot.clone());
        slot
    }

    fn evict(&self, down_to: usize, now: Moment) {
        let Some(map) = self.map.get() else { return };
        let (map, mut ranked) = (map.pin(), Vec::with_capacity(self.len()));
        // Ties go by age. Left in the map's own order, the survivors would crowd into one end of it,
        // and a crowded map reallocates on every insert.
        self.visit_all(now, |key, entry, hot| {
            ranked.push(((entry.worth(hot, now), map.get(&key).map(|slot| slot.serial)), key));
        });
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        for (_, key) in ranked {
            if self.len() <= down_to {
                break;
            }
            let Some(slot) = map.get(&key) else { continue };
            let mut held = slot.entry.lock();
            if held.as_ref().is_some_and(|entry| entry.worth(&slot.hot, now) != Worth::Pinned) {
                self.remove(key, &mut held);
            }
        }
    }

    /// Clears out idle entries, so one that is never used again doesn't keep every other call off
    /// the empty-table path.
    fn sweep_now_and_then(&self) {
        thread_local!(static MISSES: Cell<u32> = const { Cell::new(0) });
        // Odd, so that tables which a thread uses in turn all get their sweep.
        if !MISSES.replace(MISSES.get().wrapping_add(1)).is_multiple_of(4099) {
            return;
        }
        let now = Moment::now();
        let mut keeper = self.keeper.lock();
        if now >= keeper.next_sweep {
            keeper.next_sweep = now + SWEEP_EVERY;
            self.visit_all(now, |_, _, _| ());
        }
    }
}

impl<E: Entry> fmt::Debug for Table<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("len", &self.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An entry that is idle from the given moment on.
    struct Fixed(Worth, Moment);

    impl Entry for Fixed {
        type Hot = ();
        fn worth(&self, (): &(), now: Moment) -> Worth {
            if now >= self.1 { Worth::Idle } else { self.0 }
        }
    }

    fn put(table: &Table<Fixed>, key: u32, worth: Worth) {
        table.update(Key::of(key), Moment(0), || Fixed(worth, Moment::NEVER), |_, ()| ());
    }

    fn has(table: &Table<Fixed>, key: u32) -> bool {
        table.peek(Key::of(key), |()| ()).is_some()
    }

    #[test]
    fn stays_within_its_bound_and_evicts_the_healthy_first() {
        let table = Table::default();
        table.set_max(100);
        (0..50).for_each(|key| put(&table, key, Worth::Troubled(Moment(0))));
        for key in 50..5000 {
            put(&table, key, Worth::Healthy(Moment(key.into())));
            assert!(table.len() <= 100);
        }
        assert!((0..50).all(|key| has(&table, key)));
        assert!(has(&table, 4999) && !has(&table, 50));
    }

    #[test]
    fn evicts_the_oldest_among_equals() {
        let table = Table::default();
        table.set_max(100);
        (0..1000).for_each(|key| put(&table, key, Worth::Healthy(Moment(0))));
        assert!((920..1000).all(|key| has(&table, key)));
    }

    #[test]
    fn never_evicts_a_pinned_entry() {
        let table = Table::default();
        table.set_max(8);
        (0..100).for_each(|key| put(&table, key, Worth::Pinned));
        (100..1000).for_each(|key| put(&table, key, Worth::Troubled(Moment(0))));
        assert!((0..100).all(|key| has(&table, key)));
        assert!(table.len() <= 101);
    }

    #[tokio::test(start_paused = true)]
    async fn traffic_to_other_keys_sweeps_out_idle_entries() {
        let (table, now) = (Table::default(), Moment::now());
        table.update(Key::of(0), now, || Fixed(Worth::Healthy(now), now + Span::millis(5)), |_, ()| ());
        assert_eq!(table.len(), 1);
        tokio::time::advance(SWEEP_EVERY.duration()).await;
        assert!((0..5000).all(|_| !has(&table, 1)));
        assert!(table.is_empty());
    }
}
