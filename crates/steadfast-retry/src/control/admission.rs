//! One call's way through the holds on its scopes.

use std::sync::Arc;
use std::task::{Context, Poll};

use steadfast_core::kit::atomic::Ordering;
use steadfast_core::kit::{Alarm, Key, Moment};
use steadfast_core::{Error, ErrorKind};

use super::hold::Turn;
use super::scopes::{Address, Scopes};

/// How long a call can wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) deadline: Moment,
    /// Where there is no deadline, the limit for pauses that a server asked for.
    pub(crate) patience: Moment,
}

/// A released call's duty to say how it went. Dropping it passes its turn on.
#[derive(Debug)]
pub(crate) struct Pass {
    scopes: Arc<Scopes>,
    key: Key,
    round: Moment,
    well: bool,
}

impl Pass {
    pub(crate) fn succeeded(mut self) {
        self.well = true;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let now = Moment::now();
        self.scopes.visit(self.key, now, |hold, wake| hold.answer(self.round, self.well, now, wake));
    }
}

/// A place in one hold's queue. Dropping it leaves the queue.
#[derive(Debug)]
struct Place {
    scopes: Arc<Scopes>,
    key: Key,
    ticket: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        let now = Moment::now();
        self.scopes.visit(self.key, now, |hold, wake| hold.leave(self.ticket, now, wake));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Admission {
    /// Kept for the whole call, so one that is throttled again goes back to the front.
    ticket: Option<u64>,
    /// How many of its three scopes it has passed.
    passed: usize,
    place: Option<Place>,
    passes: Vec<Pass>,
}

impl Admission {
    pub(crate) fn is_through(&self) -> bool {
        self.passed == 3
    }

    /// Starts over, for a call that was through when a new pause began.
    pub(crate) fn restart(&mut self) {
        drop(self.finish());
    }

    /// Hands over the passes of a call that is being sent.
    pub(crate) fn finish(&mut self) -> Vec<Pass> {
        self.passed = 0;
        std::mem::take(&mut self.passes)
    }

    /// Ready once every scope has let the call go, or as soon as it is clear that one won't in time.
    pub(crate) fn poll(
        &mut self,
        scopes: &Arc<Scopes>,
        address: impl FnOnce() -> Address,
        now: Moment,
        limits: Limits,
        alarm: &mut Alarm,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        if self.is_through() || scopes.holds.is_empty() {
            (self.passed, self.place) = (3, None);
            return Poll::Ready(Ok(()));
        }
        let address = address();
        let ticket = *self.ticket.get_or_insert_with(|| scopes.tickets.fetch_add(1, Ordering::Relaxed));
        for (at, &key) in address.scopes.iter().enumerate().skip(self.passed) {
            let seen = scopes.visit(key, now, |hold, wake| {
                let repeated = address.scopes[..at].contains(&key);
                let turn = if repeated {
                    Turn::Free
                } else {
                    hold.poll(ticket, address.path, cx.waker(), now, wake)
                };
                (turn, hold.until, hold.chosen_until)
            });
            match seen {
                Some((Turn::Queued { wake }, until, chosen_until)) => {
                    self.place.get_or_insert_with(|| Place { scopes: scopes.clone(), key, ticket });
                    // Turns that it holds in other scopes would stall their queues meanwhile.
                    self.passes.clear();
                    let too_long = match limits.deadline {
                        Moment::NEVER => until > limits.patience.max(chosen_until).max(now),
                        deadline => until >= deadline,
                    };
                    if too_long {
                        return Poll::Ready(Err(Error::rejected(ErrorKind::Paused, Some(until - now))));
                    }
                    alarm.wake_at(wake, cx);
                    return Poll::Pending;
                }
                Some((Turn::Released(round), ..)) => {
                    self.passes.push(Pass { scopes: scopes.clone(), key, round, well: false });
                }
                Some((Turn::Free, ..)) | None => {}
            }
            (self.passed, self.place) = (at + 1, None);
        }
        Poll::Ready(Ok(()))
    }
}
