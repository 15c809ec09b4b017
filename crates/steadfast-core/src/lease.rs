//! Shared ownership without a shared counter.
//!
//! A response future must own its layer's state, but cloning an `Arc` on every call makes all cores
//! fight over one cache line. So a dropped [`Lease`] leaves its `Arc` on a per-thread shelf, and the
//! next clone takes it back: in steady state the count is never written.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use crate::selector::Live;

/// Also the most dropped layers of one kind whose state a thread can keep alive.
const SHELF_SIZE: usize = 16;
const FAR: usize = SHELF_SIZE - 2;

/// One thread's spare counts of one type.
pub struct Shelf<T> {
    /// The latest two. A stack holds two leases of a type at once, so these are tried inline.
    near: [Cell<Option<Arc<T>>>; 2],
    far: [Cell<Option<Arc<T>>>; FAR],
    /// How many of `far` are filled, from its start.
    filled: Cell<usize>,
    /// The slot to overwrite next once all are, so that a dropped layer's state does not stay for ever.
    victim: Cell<usize>,
}

impl<T> Shelf<T> {
    /// An empty shelf.
    #[expect(clippy::new_without_default, reason = "only a `const` thread-local makes one")]
    pub const fn new() -> Self {
        Self {
            near: [const { Cell::new(None) }; 2],
            far: [const { Cell::new(None) }; FAR],
            filled: Cell::new(0),
            victim: Cell::new(0),
        }
    }

    #[inline(always)]
    fn take_from(slot: &Cell<Option<Arc<T>>>, wanted: &Arc<T>) -> Option<Arc<T>> {
        let held = slot.take()?;
        if Arc::ptr_eq(&held, wanted) {
            return Some(held);
        }
        std::mem::forget(slot.replace(Some(held)));
        None
    }

    #[inline(always)]
    fn take(&self, wanted: &Arc<T>) -> Arc<T> {
        let near = Self::take_from(&self.near[0], wanted).or_else(|| Self::take_from(&self.near[1], wanted));
        near.unwrap_or_else(|| self.take_far(wanted))
    }

    #[inline(never)]
    fn take_far(&self, wanted: &Arc<T>) -> Arc<T> {
        let filled = &self.far[..self.filled.get()];
        let found = filled.iter().rev().find_map(|slot| Some((slot, Self::take_from(slot, wanted)?)));
        let Some((gap, arc)) = found else { return wanted.clone() };
        gap.set(filled[filled.len() - 1].take());
        self.filled.set(filled.len() - 1);
        arc
    }

    /// The newest goes first, so what a thread uses now is what it finds soonest.
    #[inline(always)]
    fn put(&self, arc: Arc<T>) {
        if let Some(older) = self.near[0].replace(Some(arc)).and_then(|old| self.near[1].replace(Some(old))) {
            self.put_far(older);
        }
    }

    #[inline(never)]
    fn put_far(&self, arc: Arc<T>) {
        let at = match self.filled.get() {
            FAR => self.victim.replace((self.victim.get() + 1) % FAR),
            filled => self.filled.replace(filled + 1),
        };
        self.far[at].set(Some(arc));
    }
}

impl<T> fmt::Debug for Shelf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shelf").finish_non_exhaustive()
    }
}

/// Writes the method of [`Linger`] or [`Tunable`] that reaches a type's thread-local [`Shelf`].
#[doc(hidden)]
#[macro_export]
macro_rules! shelf {
    ($method:ident, $held:ty) => {
        #[inline(always)]
        fn $method<R>(reach: impl FnOnce(&$crate::kit::Shelf<$held>) -> R) -> Option<R> {
            thread_local!(static SHELF: $crate::kit::Shelf<$held> = const { $crate::kit::Shelf::new() });
            SHELF.try_with(reach).ok()
        }
    };
}

/// State that can be held through a [`Lease`].
pub trait Linger: Sized + 'static {
    /// Reaches this thread's shelf, unless the thread is ending. Write it with `shelf!`.
    fn with_shelf<R>(reach: impl FnOnce(&Shelf<Self>) -> R) -> Option<R>;

    /// Whether it may stay on a shelf after its last user is gone. State that owns a user's closure
    /// must not, since the user can see when that is dropped.
    #[inline]
    fn may_linger(&self) -> bool {
        true
    }
}

/// Settings that can be [`Live`].
pub trait Tunable: Linger {
    /// The same as [`Linger::with_shelf`], for the rules that hold them.
    fn with_live_shelf<R>(reach: impl FnOnce(&Shelf<Live<Self>>) -> R) -> Option<R>;
}

impl<T: Tunable> Linger for Live<T> {
    fn with_shelf<R>(reach: impl FnOnce(&Shelf<Self>) -> R) -> Option<R> {
        T::with_live_shelf(reach)
    }
}

#[inline(always)]
fn borrow<T: Linger>(arc: &Arc<T>) -> Arc<T> {
    T::with_shelf(|shelf| shelf.take(arc)).unwrap_or_else(|| arc.clone())
}

#[inline(always)]
fn give_back<T: Linger>(arc: Arc<T>) {
    if arc.may_linger() {
        T::with_shelf(|shelf| shelf.put(arc));
    }
}

/// An `Arc` that is cheap to clone and drop on many threads at once.
pub struct Lease<T: Linger>(ManuallyDrop<Option<Arc<T>>>);

impl<T: Linger> Lease<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(Some(Arc::new(value))))
    }

    /// Changes a copy of the value, leaving other holders with the old one.
    pub fn edit(&mut self, change: impl FnOnce(&mut T))
    where
        T: Clone,
    {
        if let Some(arc) = &mut *self.0 {
            change(Arc::make_mut(arc));
        }
    }

    #[inline]
    fn arc(&self) -> &Arc<T> {
        // It can't unwind, which spares every caller a path that would keep its values in memory.
        #[cold]
        extern "C" fn emptied() -> ! {
            unreachable!("only `drop` empties a lease")
        }
        self.0.as_ref().unwrap_or_else(|| emptied())
    }
}

impl<T: Linger> Deref for Lease<T> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        self.arc()
    }
}

impl<T: Linger> Clone for Lease<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(ManuallyDrop::new(Some(borrow(self.arc()))))
    }
}

impl<T: Linger> Drop for Lease<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(arc) = self.0.take() {
            give_back(arc);
        }
    }
}

impl<T: Linger + Default> Default for Lease<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Linger + fmt::Debug> fmt::Debug for Lease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.arc().fmt(f)
    }
}

/// A [`Lease`] that most holders do not have. It is one word, and costs an inline test while empty.
pub struct MaybeLease<T: Linger>(ManuallyDrop<Option<Arc<T>>>);

impl<T: Linger> MaybeLease<T> {
    /// Empty.
    pub const NONE: Self = Self(ManuallyDrop::new(None));

    /// The value, if there is one.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }

    /// The same as [`Lease::edit`], starting from the default if it is empty.
    pub fn edit(&mut self, change: impl FnOnce(&mut T))
    where
        T: Clone + Default,
    {
        change(Arc::make_mut(self.0.get_or_insert_default()));
    }
}

impl<T: Linger> From<Option<Lease<T>>> for MaybeLease<T> {
    #[inline(always)]
    fn from(lease: Option<Lease<T>>) -> Self {
        Self(ManuallyDrop::new(lease.and_then(|mut lease| lease.0.take())))
    }
}

impl<T: Linger> Default for MaybeLease<T> {
    fn default() -> Self {
        Self::NONE
    }
}

impl<T: Linger> Clone for MaybeLease<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        #[inline(never)]
        fn clone<T: Linger>(arc: &Arc<T>) -> Arc<T> {
            borrow(arc)
        }
        Self(ManuallyDrop::new(self.0.as_ref().map(clone)))
    }
}

impl<T: Linger> Drop for MaybeLease<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn discard<T: Linger>(arc: Arc<T>) {
            give_back(arc);
        }
        if self.0.is_some() {
            self.0.take().into_iter().for_each(discard);
        }
    }
}

impl<T: Linger + fmt::Debug> fmt::Debug for MaybeLease<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Held(#[expect(dead_code)] Arc<()>, bool);

    impl Linger for Held {
        crate::shelf!(with_shelf, Held);

        fn may_linger(&self) -> bool {
            self.1
        }
    }

    #[test]
    fn repeated_clones_reuse_one_count() {
        let lease = Lease::new(Held(Arc::default(), true));
        for _ in 0..100 {
            drop(lease.clone());
            assert_eq!(Arc::strong_count(lease.arc()), 2);
        }
    }

    #[test]
    fn many_leases_at_once_find_their_own_counts_again() {
        let leases: Vec<_> = (0..4).map(|_| Lease::new(Held(Arc::default(), true))).collect();
        for _ in 0..10 {
            drop([leases.clone(), leases.clone(), leases.clone()]);
            assert!(leases.iter().all(|lease| Arc::strong_count(lease.arc()) == 4));
        }
    }

    #[test]
    fn a_thread_keeps_a_bounded_number_of_dropped_values() {
        let (lingering, prompt) = (Arc::new(()), Arc::new(()));
        for _ in 0..1000 {
            drop(Lease::new(Held(lingering.clone(), true)));
            drop(Lease::new(Held(prompt.clone(), false)));
        }
        assert_eq!(Arc::strong_count(&lingering), 1 + SHELF_SIZE);
        assert_eq!(Arc::strong_count(&prompt), 1);
    }
}
