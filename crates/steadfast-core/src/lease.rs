//! Shared ownership without a shared counter.
//!
//! A response future must own its layer's state, but cloning an `Arc` on every call makes all cores
//! fight over one cache line. So a dropped [`Lease`] leaves its `Arc` on a per-thread shelf, and the
//! next clone takes it back: in steady state the count is never written.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// Also the most dropped layers whose state one thread can keep alive.
const SHELF_SIZE: usize = 32;

thread_local! {
    static SHELF: RefCell<Vec<Arc<dyn Any + Send + Sync>>> = const { RefCell::new(Vec::new()) };
}

/// State that can be held through a [`Lease`].
pub trait Linger: Any + Send + Sync {
    /// Whether it may stay on a shelf after its last user is gone. State that owns a user's closure
    /// must not, since the user can see when that is dropped.
    #[inline]
    fn may_linger(&self) -> bool {
        true
    }
}

/// An `Arc` that is cheap to clone and drop on many threads at once.
pub struct Lease<T: Linger>(Option<Arc<T>>);

impl<T: Linger> Lease<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        Self(Some(Arc::new(value)))
    }

    /// Changes a copy of the value, leaving other holders with the old one.
    pub fn edit(&mut self, change: impl FnOnce(&mut T))
    where
        T: Clone,
    {
        if let Some(arc) = &mut self.0 {
            change(Arc::make_mut(arc));
        }
    }

    #[inline]
    fn arc(&self) -> &Arc<T> {
        self.0.as_ref().expect("only `drop` empties a lease")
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
    #[inline]
    fn clone(&self) -> Self {
        let arc = self.arc();
        let shelved = SHELF.try_with(|shelf| {
            let mut shelf = shelf.borrow_mut();
            let at = shelf.iter().rposition(|held| std::ptr::addr_eq(Arc::as_ptr(held), Arc::as_ptr(arc)))?;
            shelf.swap_remove(at).downcast().ok()
        });
        Self(Some(shelved.ok().flatten().unwrap_or_else(|| Arc::clone(arc))))
    }
}

impl<T: Linger> Drop for Lease<T> {
    #[inline]
    fn drop(&mut self) {
        let Some(arc) = self.0.take().filter(|arc| arc.may_linger()) else { return };
        // What is pushed off may own leases itself, so it is dropped after the borrow ends.
        let _pushed_off = SHELF.try_with(|shelf| {
            let mut shelf = shelf.borrow_mut();
            let oldest = (shelf.len() == SHELF_SIZE).then(|| shelf.remove(0));
            shelf.push(arc);
            oldest
        });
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

#[cfg(test)]
mod tests {
    use super::*;

    struct Held(#[expect(dead_code)] Arc<()>, bool);

    impl Linger for Held {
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
