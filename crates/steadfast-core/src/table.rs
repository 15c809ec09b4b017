//! Per-key state for a bounded number of keys.
//!
//! The layers keep an entry only for a key that has something to remember: a recent failure, a spent
//! token, a pause. While all is well the table is empty, and a call learns that without a lock.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use crate::sync::Lock;
use crate::sync::atomic::{AtomicUsize, Ordering};

/// How many keys a layer tracks unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 10_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// What losing an entry would cost. The least is evicted first; within a class, the least recent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// Nothing: it is as good as a new one.
    Idle,
    /// A little history, last touched then.
    Healthy(Instant),
    /// Protection that is in force, last touched then.
    Troubled(Instant),
    /// It must never be evicted, even past the bound.
    Pinned,
}

/// The state of one key.
pub trait Entry {
    /// What losing it would cost at `now`.
    fn worth(&self, now: Instant) -> Worth;
}

/// A bounded map. The closures run under its lock, so they must not run a user's code.
pub struct Table<K, E> {
    len: AtomicUsize,
    entries: Lock<Entries<K, E>>,
}

struct Entries<K, E> {
    /// Each entry with its place in the order of insertion, which breaks ties in eviction.
    map: HashMap<K, (u64, E)>,
    inserted: u64,
    /// The size at which pinned entries, which fill the table, make it worth trying to evict again.
    evict_again_at: usize,
    last_sweep: Option<Instant>,
}

impl<K, E> Default for Table<K, E> {
    fn default() -> Self {
        let entries = Entries { map: HashMap::new(), inserted: 0, evict_again_at: 0, last_sweep: None };
        Self { len: AtomicUsize::new(0), entries: Lock::new(entries) }
    }
}

impl<K: Clone + Eq + Hash, E: Entry> Table<K, E> {
    /// Whether no key has any state.
    pub fn is_empty(&self) -> bool {
        self.len.load(Ordering::SeqCst) == 0
    }

    /// Changes a key's state, if it has any.
    pub fn visit<R>(&self, key: &K, now: Instant, change: impl FnOnce(&mut E) -> R) -> Option<R> {
        self.locked(now, |entries| {
            let (_, entry) = entries.map.get_mut(key)?;
            let result = change(entry);
            if entry.worth(now) == Worth::Idle {
                entries.map.remove(key);
            }
            Some(result)
        })
    }

    /// Changes a key's state, starting from `new` if it has none. A new key evicts others if there are
    /// `max` already.
    pub fn update<R>(
        &self,
        key: &K,
        now: Instant,
        max: usize,
        new: impl FnOnce() -> E,
        change: impl FnOnce(&mut E) -> R,
    ) -> R {
        self.locked(now, |entries| {
            let (serial, mut entry) = entries.map.remove(key).unwrap_or_else(|| {
                entries.make_room(max.max(1), now);
                entries.inserted += 1;
                (entries.inserted, new())
            });
            let result = change(&mut entry);
            if entry.worth(now) != Worth::Idle {
                entries.map.insert(key.clone(), (serial, entry));
            }
            result
        })
    }

    /// Changes the state of every key in turn.
    pub fn visit_all(&self, now: Instant, mut change: impl FnMut(&K, &mut E)) {
        self.locked(now, |entries| {
            entries.sweep(now);
            entries.map.iter_mut().for_each(|(key, (_, entry))| change(key, entry));
            entries.sweep(now);
        });
    }

    fn locked<R>(&self, now: Instant, change: impl FnOnce(&mut Entries<K, E>) -> R) -> R {
        let mut entries = self.entries.lock();
        // Otherwise one entry that is never used again would keep every other call taking this lock.
        if now - *entries.last_sweep.get_or_insert(now) >= SWEEP_EVERY {
            entries.sweep(now);
        }
        let result = change(&mut entries);
        self.len.store(entries.map.len(), Ordering::SeqCst);
        result
    }
}

impl<K: Eq + Hash, E: Entry> Entries<K, E> {
    fn sweep(&mut self, now: Instant) {
        self.map.retain(|_, (_, entry)| entry.worth(now) != Worth::Idle);
        self.map.shrink_to(self.map.len() * 2);
        self.evict_again_at = self.evict_again_at.min(self.map.len() * 2);
        self.last_sweep = Some(now);
    }

    /// Evicts an eighth of a full table, which spreads the cost of ranking it over many inserts.
    fn make_room(&mut self, max: usize, now: Instant) {
        if self.map.len() < max.max(self.evict_again_at) {
            return;
        }
        let keep = max - max.div_ceil(8);
        let rank = |(serial, entry): &(u64, E)| (entry.worth(now), *serial);
        let mut ranks: Vec<_> = self.map.values().map(rank).collect();
        let last_evicted = *ranks.select_nth_unstable(self.map.len() - keep - 1).1;
        self.map.retain(|_, slot| rank(slot) > last_evicted || slot.1.worth(now) == Worth::Pinned);
        let len = self.map.len();
        self.evict_again_at = if len > keep { len + len.div_ceil(8) } else { 0 };
    }
}

impl<K, E> fmt::Debug for Table<K, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("len", &self.len).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An entry that is idle from the given moment on.
    struct Fixed(Worth, Instant);

    impl Entry for Fixed {
        fn worth(&self, now: Instant) -> Worth {
            if now >= self.1 { Worth::Idle } else { self.0 }
        }
    }

    struct Rig(Table<u32, Fixed>, usize, Instant);

    impl Rig {
        fn new(max: usize) -> Self {
            Self(Table::default(), max, Instant::now())
        }

        fn put(&self, key: u32, worth: Worth) {
            self.0.update(&key, self.2, self.1, || Fixed(worth, self.2 + Duration::from_secs(1)), |_| ());
        }

        fn has(&self, key: u32) -> bool {
            self.0.visit(&key, self.2, |_| ()).is_some()
        }

        fn len(&self) -> usize {
            self.0.len.load(Ordering::SeqCst)
        }
    }

    #[test]
    fn stays_within_its_bound_and_evicts_the_healthy_first() {
        let rig = Rig::new(100);
        (0..50).for_each(|key| rig.put(key, Worth::Troubled(rig.2)));
        for key in 50..5000 {
            rig.put(key, Worth::Healthy(rig.2 + Duration::from_nanos(key.into())));
            assert!(rig.len() <= 100);
        }
        assert!((0..50).all(|key| rig.has(key)));
        assert!(rig.has(4999) && !rig.has(50));
    }

    #[test]
    fn evicts_the_oldest_among_equals() {
        let rig = Rig::new(100);
        (0..1000).for_each(|key| rig.put(key, Worth::Healthy(rig.2)));
        assert!((920..1000).all(|key| rig.has(key)));
    }

    #[test]
    fn never_evicts_a_pinned_entry() {
        let rig = Rig::new(8);
        (0..100).for_each(|key| rig.put(key, Worth::Pinned));
        (100..1000).for_each(|key| rig.put(key, Worth::Troubled(rig.2)));
        assert!((0..100).all(|key| rig.has(key)));
        assert!(rig.len() <= 113, "an eighth over those that are pinned");
    }

    #[test]
    fn traffic_to_other_keys_sweeps_out_idle_entries() {
        let mut rig = Rig::new(8);
        rig.put(0, Worth::Healthy(rig.2));
        rig.2 += SWEEP_EVERY;
        assert!(!rig.has(1) && rig.0.is_empty());
    }
}
