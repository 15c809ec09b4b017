//! How a request body is getting on, for the time limits and breakers that must allow for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::limit::{Deadline, Limit};
use crate::sync::Lock;
use crate::time;

/// The progress of one call's request body, as one of its attempts sees it. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Upload {
    state: Arc<Lock<State>>,
    /// Which copy of the body this attempt has.
    copy: u32,
}

#[derive(Debug, Default)]
struct State {
    moved_at: Option<Instant>,
    /// The latest copy that has been read from.
    copy_read: Option<u32>,
    is_waiting: bool,
    has_failed: bool,
    is_one_shot: bool,
}

impl Upload {
    /// A client takes a large frame whole, which hides its journey. So a frame counts as moving for
    /// one second for each this many bytes in it.
    pub const BYTES_PER_SECOND: u64 = 128 * 1024;

    /// The same upload, as the attempt with another copy of the body sees it.
    #[must_use]
    pub fn for_copy(&self, copy: u32) -> Self {
        Self { state: self.state.clone(), copy }
    }

    /// The client has asked this copy of the body for data.
    pub fn note_read(&self) {
        let mut state = self.state.lock();
        state.copy_read = state.copy_read.max(Some(self.copy));
    }

    /// The body's source gave `bytes` more, or ended.
    pub fn note_moved(&self, bytes: u64) {
        let until = time::after(Instant::now(), Duration::from_secs(bytes / Self::BYTES_PER_SECOND));
        let mut state = self.state.lock();
        (state.moved_at, state.is_waiting) = (state.moved_at.max(Some(until)), false);
    }

    /// The body's source has nothing to give just now.
    pub fn note_waiting(&self) {
        self.state.lock().is_waiting = true;
    }

    /// The body's source failed.
    pub fn note_failed(&self) {
        self.state.lock().has_failed = true;
    }

    /// Too much has gone by for the body to be sent again.
    pub fn note_one_shot(&self) {
        self.state.lock().is_one_shot = true;
    }

    /// Whether the client has begun on this attempt's copy.
    pub fn was_read(&self) -> bool {
        self.state.lock().copy_read == Some(self.copy)
    }

    /// When it last moved.
    pub fn moved_at(&self) -> Option<Instant> {
        self.state.lock().moved_at
    }

    /// Whether the reader is waiting for the body's source.
    pub fn is_waiting(&self) -> bool {
        self.state.lock().is_waiting
    }

    /// Whether the body's source failed.
    pub fn has_failed(&self) -> bool {
        self.state.lock().has_failed
    }

    /// What becomes of `deadline`. A default one restarts when the upload moves. A default limit on an
    /// attempt is there to bring on a retry, so it ends where the chance of one does.
    pub fn adjust(&self, mut deadline: Deadline) -> Option<Deadline> {
        if deadline.is_default {
            let state = self.state.lock();
            if state.is_one_shot && deadline.limit == Limit::Attempt {
                return None;
            }
            state.moved_at.into_iter().for_each(|moved| deadline.restart(moved));
        }
        Some(deadline)
    }
}
