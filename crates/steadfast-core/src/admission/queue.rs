//! A bounded line of waiting calls, oldest first.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

/// Each call has a ticket, and the lowest is served first.
#[derive(Debug, Default)]
pub(super) struct Queue {
    waiting: BTreeMap<u64, Waker>,
    /// Calls that were given their turn, and have yet to be polled and take it.
    called: BTreeSet<u64>,
}

impl Queue {
    /// Calls that wait, whether or not their turn has come.
    pub(super) fn len(&self) -> usize {
        self.waiting.len() + self.called.len()
    }

    /// Calls that have not had their turn.
    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Joins the line, or updates the waker of a call that is in it. False if `max` others are.
    pub(super) fn join(&mut self, ticket: u64, waker: &Waker, max: usize) -> bool {
        if let Some(known) = self.waiting.get_mut(&ticket) {
            known.clone_from(waker);
        } else if !self.called.contains(&ticket) {
            if self.len() >= max {
                return false;
            }
            self.waiting.insert(ticket, waker.clone());
        }
        true
    }

    /// Gives the oldest call its turn.
    pub(super) fn call_next(&mut self) -> Option<Waker> {
        let (ticket, waker) = self.waiting.pop_first()?;
        self.called.insert(ticket);
        Some(waker)
    }

    /// Takes a call's turn, if it has come.
    pub(super) fn take_turn(&mut self, ticket: u64) -> bool {
        self.called.remove(&ticket)
    }

    /// Leaves the line, and says whether a turn goes unused.
    pub(super) fn leave(&mut self, ticket: u64) -> bool {
        self.waiting.remove(&ticket);
        self.take_turn(ticket)
    }

    /// Withdraws the turns that have not been taken. Those calls join again when they are polled.
    pub(super) fn withdraw_turns(&mut self) {
        self.called.clear();
    }

    pub(super) fn wakers(&self) -> impl Iterator<Item = Waker> {
        self.waiting.values().cloned()
    }
}
