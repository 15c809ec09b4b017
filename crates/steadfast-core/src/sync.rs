//! The synchronisation types behind all shared state.

pub use std::sync::atomic;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A mutex that outlives a panic in its holder, so one failed task can't wedge every other call.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Waits for exclusive access.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
