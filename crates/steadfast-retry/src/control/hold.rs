//! One scope's pause or abort, and the queue behind it, as a state machine that is told the time.
//!
//! When a pause ends, one call goes to find out, so a server that is still throttling sees one request
//! rather than all of them. Each success then lets two more follow. Doubling from one after every
//! pause would waste much of a short rate-limit window and then overshoot it, so a release that follows
//! another goes straight to what the server took last time, and doubles only beyond that.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use steadfast_core::Scope;
use steadfast_core::kit::{Entry, Key, Moment, Span, Worth};

/// With no answer for this long, more are released anyway: twice as many each time.
const TICK: Span = Span::millis(1000);
/// Calls released for each success.
const GROWTH: usize = 2;

/// What a call must do about one scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// Nothing here concerns it.
    Free,
    /// It is released from the pause that ended at this moment.
    Released(Moment),
    /// It is queued, and should ask again at `wake` if it is not woken before.
    Queued { wake: Moment },
}

/// The paced release that follows a pause.
#[derive(Debug)]
struct Release {
    /// The end of that pause.
    round: Moment,
    /// How many more may go now.
    credit: usize,
    /// What the next tick raises that to.
    stride: usize,
    succeeded: usize,
    /// Those that succeeded within the first tick. Later ones may have drawn on a later window.
    burst: usize,
    /// The burst of the release before.
    quota: usize,
}

impl Release {
    fn new(round: Moment, quota: usize) -> Self {
        Self { round, credit: 0, stride: 1, succeeded: 0, burst: 0, quota }
    }

    fn succeed(&mut self, now: Moment) {
        self.succeeded += 1;
        self.burst += usize::from(now <= self.round + TICK);
        self.credit += match self.succeeded {
            count if count > self.quota => GROWTH,
            // The rest of the quota, and one more to see whether it still holds.
            1 => self.quota,
            _ => 0,
        };
    }
}

#[derive(Debug)]
pub(super) struct Hold {
    pub(super) scope: Scope,
    pub(super) aborted: bool,
    pub(super) until: Moment,
    /// The part of the pause that a person or a classifier chose, which no limit on hints cuts short.
    pub(super) chosen_until: Moment,
    /// The one path that is held, or `None` for all of the scope.
    only: Option<Key>,
    /// By ticket, so the oldest call is first.
    queue: BTreeMap<u64, Waker>,
    /// Given their turn, and not yet back to take it.
    called: BTreeSet<u64>,
    release: Release,
    /// When the release next moves by itself. `Moment::PAST` once it is over.
    next_tick: Moment,
}

impl Hold {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            aborted: false,
            until: Moment::PAST,
            chosen_until: Moment::PAST,
            only: None,
            queue: BTreeMap::new(),
            called: BTreeSet::new(),
            release: Release::new(Moment::PAST, 0),
            next_tick: Moment::PAST,
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.len() + self.called.len()
    }

    /// Whether it is paused, or still pacing the release.
    fn is_active(&self, now: Moment) -> bool {
        self.waiting() > 0 || now < self.next_tick + TICK
    }

    pub(super) fn holds(&self, path: Key, now: Moment) -> bool {
        self.is_active(now) && self.only.is_none_or(|only| only == path)
    }

    /// Pauses until `until` at least. `path`: a server asked, about that path.
    pub(super) fn pause(&mut self, path: Option<Key>, until: Moment, now: Moment, wake: &mut Vec<Waker>) {
        self.only = path.filter(|_| !self.is_active(now) || self.only == path);
        if path.is_none() {
            self.chosen_until = self.chosen_until.max(until);
        }
        // Those who can no longer wait it out should hear now. Small steps are left for their timers,
        // since every reply still in flight brings one.
        if until > self.until.max(now) + TICK {
            wake.extend(self.queue.values().cloned());
        }
        self.until = self.until.max(until);
        self.next_tick = self.until;
        self.called.clear();
    }

    /// Ends a pause or an abort. The queue is still released at a pace.
    pub(super) fn resume(&mut self, now: Moment, wake: &mut Vec<Waker>) {
        self.aborted = false;
        if now < self.until {
            (self.until, self.chosen_until) = (now, Moment::PAST);
            self.next_tick = if self.waiting() > 0 { now } else { Moment::PAST };
            wake.extend(self.queue.values().cloned());
        }
    }

    pub(super) fn poll(
        &mut self,
        ticket: u64,
        path: Key,
        waker: &Waker,
        now: Moment,
        wake: &mut Vec<Waker>,
    ) -> Turn {
        if !self.holds(path, now) {
            return Turn::Free;
        }
        if !self.called.contains(&ticket) {
            self.queue
                .entry(ticket)
                .and_modify(|known| known.clone_from(waker))
                .or_insert_with(|| waker.clone());
            self.call_more(now, wake);
        }
        if self.called.remove(&ticket) {
            return Turn::Released(self.until);
        }
        Turn::Queued { wake: self.next_tick }
    }

    /// A queued call has gone away. If it had its turn, the next one gets it.
    pub(super) fn leave(&mut self, ticket: u64, now: Moment, wake: &mut Vec<Waker>) {
        self.queue.remove(&ticket);
        self.release.credit += usize::from(self.called.remove(&ticket));
        self.call_more(now, wake);
    }

    /// A call released from the pause that ended at `round` is over. Unless it went `well`, its turn
    /// passes on.
    pub(super) fn answer(&mut self, round: Moment, well: bool, now: Moment, wake: &mut Vec<Waker>) {
        if round != self.release.round {
            return;
        }
        // Replies that arrive during the next pause still tell how much the server took.
        if well {
            self.release.succeed(now)
        } else {
            self.release.credit += 1
        }
        if round != self.until || self.next_tick == Moment::PAST {
            return;
        }
        if well {
            self.next_tick = if self.waiting() > 0 { now + TICK } else { Moment::PAST };
        }
        self.call_more(now, wake);
    }

    fn call_more(&mut self, now: Moment, wake: &mut Vec<Waker>) {
        if now < self.until || self.queue.is_empty() {
            return;
        }
        let release = &mut self.release;
        if release.round != self.until {
            *release = Release::new(self.until, release.burst);
        }
        if now >= self.next_tick {
            release.credit = release.credit.max(release.stride);
            release.stride = (release.stride * 2).min(self.queue.len() * 2);
            self.next_tick = now + TICK;
        }
        while release.credit > 0
            && let Some((ticket, waker)) = self.queue.pop_first()
        {
            release.credit -= 1;
            self.called.insert(ticket);
            wake.push(waker);
        }
    }
}

impl Entry for Hold {
    type Hot = ();

    fn worth(&self, (): &(), now: Moment) -> Worth {
        if self.aborted || self.waiting() > 0 {
            Worth::Pinned
        } else if now < self.until {
            Worth::Troubled(self.until)
        } else if self.is_active(now) {
            Worth::Healthy(self.until)
        } else {
            Worth::Idle
        }
    }
}
