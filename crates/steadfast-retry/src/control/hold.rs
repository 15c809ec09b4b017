//! One scope's pause or abort, and the queue behind it, as a state machine that is told the time.
//!
//! When a pause ends, one call goes to find out. Each success lets more follow, so a server that is
//! still throttling sees one request rather than all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use steadfast_core::Scope;
use steadfast_core::kit::{Entry, Key, Moment, Span, Worth};

/// With no answer for this long, more are released anyway: twice as many each time.
const TICK: Span = Span::millis(1000);
/// Calls released for each success.
const GROWTH: usize = 2;
/// The same, while within the quota that the server allowed last time.
const KNOWN_GROWTH: usize = 8;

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
#[derive(Debug, Default)]
struct Release {
    /// How many more may go now.
    credit: usize,
    /// What the next tick adds to that.
    stride: usize,
    /// Calls sent and not yet answered.
    out: usize,
    /// Calls sent and not throttled.
    accepted: usize,
    /// How many the server accepted in the round before. The release stops there to hear the answers,
    /// then starts again from one, so that it meets the limit with one call and not a crowd.
    quota: Option<usize>,
    begun: bool,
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
            release: Release::default(),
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
        self.release.begun = false;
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
            self.release.out += 1;
            self.release.accepted += 1;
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

    /// A call released from the pause that ended at `round` has ended: well, throttled, or (`None`) with nothing learnt.
    pub(super) fn answer(&mut self, round: Moment, well: Option<bool>, now: Moment, wake: &mut Vec<Waker>) {
        let release = &mut self.release;
        // Replies that arrive during the next pause still tell how much the server accepted.
        if well != Some(true) && (round == self.until || !release.begun) {
            release.accepted = release.accepted.saturating_sub(1);
        }
        if round != self.until || self.next_tick == Moment::PAST {
            return;
        }
        release.out = release.out.saturating_sub(1);
        release.credit += match (well, release.quota) {
            (Some(true), Some(_)) => KNOWN_GROWTH,
            (Some(true), None) => GROWTH,
            _ => 1,
        };
        if well == Some(true) {
            self.next_tick = if self.waiting() > 0 { now + TICK } else { Moment::PAST };
        }
        self.call_more(now, wake);
    }

    fn call_more(&mut self, now: Moment, wake: &mut Vec<Waker>) {
        if now < self.until || self.queue.is_empty() {
            return;
        }
        let release = &mut self.release;
        if !release.begun {
            let quota = Some(release.accepted).filter(|accepted| *accepted > 0);
            *release = Release { stride: 1, quota, begun: true, ..Release::default() };
        }
        if now >= self.next_tick {
            release.quota = release.quota.filter(|_| release.stride == 1);
            release.credit = release.credit.saturating_add(release.stride);
            release.stride = release.stride.saturating_mul(2);
            self.next_tick = now + TICK;
        }
        while release.credit > 0 {
            if release.quota.is_some_and(|quota| release.accepted + self.called.len() >= quota) {
                if release.out + self.called.len() > 0 {
                    release.credit = 1;
                    return;
                }
                (release.quota, release.credit) = (None, 1);
            }
            let Some((ticket, waker)) = self.queue.pop_first() else { return };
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
