//! A queue for each key, in front of a rule that says how many calls may go.

use std::hash::Hash;
use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;

use super::queue::Queue;
use crate::table::{Entry, Table, Worth};

/// A rule that lets calls through for one key, as a state machine that is told the time.
pub trait Gate: Entry {
    /// What the rule gives a call that it lets through, and gets back when that call's attempt ends.
    type Permit: Copy;

    /// The most calls that may wait.
    fn max_waiting(&self) -> usize;

    /// Lets one more of the `waiting` calls through, if it can.
    fn let_one_through(&mut self, waiting: usize, now: Instant) -> bool;

    /// The permit of a call that takes its turn.
    fn permit(&self) -> Self::Permit;

    /// An attempt ended, or was never made. `waiting` calls are still queued.
    fn settle(&mut self, permit: Self::Permit, succeeded: bool, waiting: usize, now: Instant);

    /// When the rule may next let a call through without hearing of any attempt.
    fn next_change(&self) -> Option<Instant>;
}

/// One key's rule and queue.
#[derive(Debug)]
pub(super) struct Line<G> {
    pub(super) gate: G,
    pub(super) queue: Queue,
}

impl<G: Gate> Line<G> {
    fn call_more(&mut self, now: Instant, wake: &mut Vec<Waker>) {
        while self.queue.waiting() > 0 && self.gate.let_one_through(self.queue.waiting(), now) {
            wake.extend(self.queue.call_next());
        }
    }
}

impl<G: Entry> Entry for Line<G> {
    fn worth(&self, now: Instant) -> Worth {
        if self.queue.len() > 0 { Worth::Pinned } else { self.gate.worth(now) }
    }
}

/// The gates of some keys. A key with no gate lets everything through.
#[derive(Debug)]
pub struct Gates<K, G>(pub(super) Table<K, Line<G>>);

impl<K, G> Default for Gates<K, G> {
    fn default() -> Self {
        Self(Table::default())
    }
}

impl<K: Clone + Eq + Hash, G: Gate> Gates<K, G> {
    /// Changes one key's line, then lets calls through. They are woken once the lock is released.
    fn visit<R>(
        &self,
        key: &K,
        now: Instant,
        change: impl FnOnce(&mut Line<G>, &mut Vec<Waker>) -> R,
    ) -> Option<R> {
        let mut wake = Vec::new();
        let result = self.0.visit(key, now, |line| {
            let result = change(line, &mut wake);
            line.call_more(now, &mut wake);
            result
        });
        wake.into_iter().for_each(Waker::wake);
        result
    }
}

/// What a call must do about one gate.
#[derive(Debug)]
pub enum Turn<K: Clone + Eq + Hash, G: Gate> {
    /// The gate does not apply to it.
    Free,
    /// It may go.
    Passed(Pass<K, G>),
    /// It is queued. It is woken when its turn comes, and should ask again at the time given.
    Queued(Option<Instant>),
    /// The queue is full.
    Full,
}

/// One call's place at one gate. Dropping it leaves the queue.
#[derive(Debug)]
pub struct Waiter<K: Clone + Eq + Hash, G: Gate> {
    gates: Arc<Gates<K, G>>,
    key: K,
    ticket: u64,
}

impl<K: Clone + Eq + Hash, G: Gate> Waiter<K, G> {
    /// A call that will ask `key`'s gate. The lowest `ticket` is served first.
    pub fn new(gates: Arc<Gates<K, G>>, key: K, ticket: u64) -> Self {
        Self { gates, key, ticket }
    }

    /// Asks for a turn. `applies` is shown the gate and how many calls wait there.
    pub fn poll(&self, now: Instant, waker: &Waker, applies: impl FnOnce(&G, usize) -> bool) -> Turn<K, G> {
        let turn = self.gates.visit(&self.key, now, |line, wake| {
            if !applies(&line.gate, line.queue.len()) {
                return Turn::Free;
            }
            if !line.queue.join(self.ticket, waker, line.gate.max_waiting()) {
                return Turn::Full;
            }
            line.call_more(now, wake);
            if !line.queue.take_turn(self.ticket) {
                return Turn::Queued(line.gate.next_change());
            }
            let (gates, key) = (self.gates.clone(), self.key.clone());
            Turn::Passed(Pass { gates, key, permit: line.gate.permit(), succeeded: false })
        });
        turn.unwrap_or(Turn::Free)
    }
}

impl<K: Clone + Eq + Hash, G: Gate> Drop for Waiter<K, G> {
    fn drop(&mut self) {
        let now = Instant::now();
        self.gates.visit(&self.key, now, |line, _| {
            if line.queue.leave(self.ticket) {
                line.gate.settle(line.gate.permit(), false, line.queue.len(), now);
            }
        });
    }
}

/// An attempt's leave to go. Dropping it tells the gate that the attempt is over.
pub struct Pass<K: Clone + Eq + Hash, G: Gate> {
    gates: Arc<Gates<K, G>>,
    key: K,
    permit: G::Permit,
    succeeded: bool,
}

impl<K: Clone + Eq + Hash, G: Gate> Pass<K, G> {
    /// Ends an attempt that the server answered well.
    pub fn succeeded(mut self) {
        self.succeeded = true;
    }
}

impl<K: Clone + Eq + Hash, G: Gate> Drop for Pass<K, G> {
    fn drop(&mut self) {
        let now = Instant::now();
        self.gates.visit(&self.key, now, |line, _| {
            line.gate.settle(self.permit, self.succeeded, line.queue.len(), now);
        });
    }
}

impl<K: Clone + Eq + Hash, G: Gate> std::fmt::Debug for Pass<K, G> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pass").finish_non_exhaustive()
    }
}
