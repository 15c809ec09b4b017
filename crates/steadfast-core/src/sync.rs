//! The synchronisation types behind all shared state.
//!
//! Under `--cfg steadfast_shuttle` the locks and atomics are shuttle's, so that tests can choose how
//! threads interleave.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::Context;

pub use threads::atomic;
use threads::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

cfg_select! {
    steadfast_shuttle => {
        use shuttle::sync as threads;
        pub use shuttle::thread;
    }
    _ => {
        use std::sync as threads;
        pub use std::thread;
    }
}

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

/// Tells waiting calls to look at some shared state again.
#[derive(Debug, Default)]
pub struct Signal(Arc<Notify>);

impl Signal {
    /// Wakes everyone who is following it.
    pub fn raise(&self) {
        self.0.notify_waiters();
    }
}

/// One task's interest in a [`Signal`].
#[derive(Debug, Default)]
pub struct Changes(Option<Pin<Box<OwnedNotified>>>);

impl Changes {
    /// Has the task woken by the next raise. Call it before reading the state, so none is missed.
    pub fn follow(&mut self, signal: &Signal, cx: &mut Context<'_>) {
        while self
            .0
            .get_or_insert_with(|| Box::pin(signal.0.clone().notified_owned()))
            .as_mut()
            .poll(cx)
            .is_ready()
        {
            self.0 = None;
        }
    }
}
