//! The pauses, aborts and stop that a control handle's layers share.

use std::task::Waker;

use steadfast_core::kit::atomic::{AtomicBool, AtomicU64, Ordering};
use steadfast_core::kit::{Audience, Key, Lock, Moment, Signal, Span, Table};
use steadfast_core::{Error, ErrorKind, Scope};

use super::flights::Flights;
use super::hold::Hold;

/// The key of a scope's hold. [`Scope::Own`] means nothing without a request.
fn key_of(scope: &Scope) -> Option<Key> {
    match scope {
        Scope::Own => None,
        Scope::Tag(tag) => Some(tag.key()),
        Scope::All => Some(Key::EVERYTHING),
    }
}

/// The scopes that cover one request: everything, its origin, and its own tag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(super) scopes: [Key; 3],
    pub(super) path: Key,
}

impl Address {
    pub(crate) fn new(origin: Key, own: Key, path: Key) -> Self {
        Self { scopes: [Key::EVERYTHING, origin, own], path }
    }

    pub(crate) fn is_in(&self, scope: &Scope) -> bool {
        key_of(scope).is_some_and(|key| self.scopes.contains(&key))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Scopes {
    pub(super) holds: Table<Hold>,
    pub(super) stopped: AtomicBool,
    pub(super) fatal: Lock<Option<Error>>,
    pub(super) tickets: AtomicU64,
    /// Raised on an abort or a stop, for calls that are sleeping or queued.
    pub(crate) changed: Signal,
    pub(crate) audience: Audience,
    pub(crate) flights: Flights,
}

impl Scopes {
    pub(crate) fn set_max(&self, max: usize) {
        self.holds.set_max(max);
    }

    /// Whether nothing at all is paused, aborted or stopped.
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        !self.stopped.load(Ordering::SeqCst) && self.holds.is_empty()
    }

    /// Changes a hold if it exists, then wakes whoever that concerns, outside the lock.
    pub(super) fn visit<R>(
        &self,
        key: Key,
        now: Moment,
        change: impl FnOnce(&mut Hold, &mut Vec<Waker>) -> R,
    ) -> Option<R> {
        let mut wake = Vec::new();
        let result = self.holds.visit(key, now, |hold, ()| change(hold, &mut wake));
        wake.into_iter().for_each(Waker::wake);
        result
    }

    fn update(&self, scope: &Scope, change: impl FnOnce(&mut Hold, Moment, &mut Vec<Waker>)) {
        let Some(key) = key_of(scope) else { return };
        let (now, mut wake) = (Moment::now(), Vec::new());
        self.holds.update(key, now, || Hold::new(scope.clone()), |hold, ()| change(hold, now, &mut wake));
        wake.into_iter().for_each(Waker::wake);
    }

    /// Whether a request may go without queueing. Scopes with no hold cost no lock and no clock.
    pub(crate) fn is_clear(&self, address: &Address) -> bool {
        let blocks = |key: &Key| {
            self.holds.peek(*key, |()| ())?;
            let now = Moment::now();
            self.visit(*key, now, |hold, _| hold.aborted || hold.holds(address.path, now))
        };
        !self.stopped.load(Ordering::SeqCst) && !address.scopes.iter().any(|key| blocks(key) == Some(true))
    }

    /// When the pauses on a request end, or why it can't go at all.
    pub(crate) fn held_until(
        &self,
        address: impl FnOnce() -> Address,
        now: Moment,
    ) -> Result<Moment, ErrorKind> {
        if self.stopped.load(Ordering::SeqCst) {
            return Err(ErrorKind::Stopped);
        }
        if self.holds.is_empty() {
            return Ok(Moment::PAST);
        }
        let address = address();
        let holds = address.scopes.into_iter().filter_map(|key| {
            self.visit(key, now, |hold, _| match hold.holds(address.path, now) {
                _ if hold.aborted => Err(ErrorKind::Aborted),
                true => Ok(hold.until),
                false => Ok(Moment::PAST),
            })
        });
        { holds }.try_fold(Moment::PAST, |latest, until| Ok(latest.max(until?)))
    }

    /// `path`: a server asked for the pause, about that path.
    pub(crate) fn pause(&self, scope: &Scope, path: Option<Key>, span: Span) {
        self.update(scope, |hold, now, wake| hold.pause(path, now + span, now, wake));
    }

    pub(crate) fn abort(&self, scope: &Scope) {
        self.update(scope, |hold, _, _| hold.aborted = true);
        self.changed.raise();
    }

    /// Keeps the first fatal error, for those who wait on the handle.
    pub(crate) fn fail(&self, error: Option<&Error>) {
        let mut fatal = self.fatal.lock();
        if fatal.is_none() {
            *fatal = error.cloned();
        }
    }

    /// Says whether this was the call that stopped it.
    pub(crate) fn stop(&self) -> bool {
        let first = !self.stopped.swap(true, Ordering::SeqCst);
        self.changed.raise();
        first
    }
}
