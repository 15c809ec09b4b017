//! Keeping what a healthy call does not need out of its way.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// An `Option` whose drop is one inline test when it is `None`.
///
/// The compiler makes a plain `Option<Box<Large>>` a function call even then, and a response future
/// has several.
#[derive(Debug)]
pub struct Rare<T>(ManuallyDrop<Option<T>>);

impl<T> Rare<T> {
    /// Empty.
    pub const NONE: Self = Self(ManuallyDrop::new(None));
}

impl<T> Default for Rare<T> {
    #[inline]
    fn default() -> Self {
        Self::NONE
    }
}

impl<T> From<Option<T>> for Rare<T> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T: Clone> Clone for Rare<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        #[cold]
        fn clone<T: Clone>(value: &T) -> T {
            value.clone()
        }
        self.as_ref().map(clone).into()
    }
}

impl<T> Deref for Rare<T> {
    type Target = Option<T>;
    #[inline]
    fn deref(&self) -> &Option<T> {
        &self.0
    }
}

impl<T> DerefMut for Rare<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Option<T> {
        &mut self.0
    }
}

impl<T> Drop for Rare<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn discard<T>(_value: T) {}
        if self.is_some() {
            discard(self.take());
        }
    }
}

/// Runs `unusual` out of line, and gives its value.
///
/// Returning straight from an out-of-line call makes the compiler keep the caller's result in memory
/// on the usual path too, where each layer then copies it again. Going through a slot does not.
#[inline(always)]
pub fn aside<T>(unusual: impl FnOnce() -> T) -> T {
    #[cold]
    #[inline(never)]
    fn run<T>(slot: &mut Option<T>, unusual: impl FnOnce() -> T) {
        *slot = Some(unusual());
    }
    let mut slot = None;
    run(&mut slot, unusual);
    slot.expect("`run` fills the slot")
}
