//! One scope's pause or abort, and the paced release of the calls that waited.
//!
//! When a pause ends, one call goes to find out, so a server that is still throttling sees one request
//! rather than all of them. Each success then lets two more follow. Doubling from one after every
//! pause would waste much of a short rate-limit window and then overshoot it, so a release that follows
//! another goes straight to what the server took last time, and doubles only beyond that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::gate::Gate;
use crate::table::{Entry, Worth};

/// With no answer for this long, more are released anyway: twice as many each time.
pub(super) const TICK: Duration = Duration::from_secs(1);
/// Calls released for each success.
const GROWTH: usize = 2;
const MAX_WAITING: usize = 1_000_000;

/// The release that follows one pause.
#[derive(Debug)]
struct Release {
    pause_ended: Instant,
    /// How many more may go now.
    credit: usize,
    /// What the next tick raises the credit to.
    stride: usize,
    succeeded: usize,
    /// Those that succeeded within the first tick. Later ones may have drawn on a later window.
    burst: usize,
    /// The burst of the release before.
    last_burst: usize,
}

impl Release {
    fn succeed(&mut self, now: Instant) {
        self.succeeded += 1;
        self.burst += usize::from(now <= self.pause_ended + TICK);
        self.credit += match self.succeeded {
            count if count > self.last_burst => GROWTH,
            // The rest of what the server took last time, and one more to see whether that still holds.
            1 => self.last_burst,
            _ => 0,
        };
    }
}

/// One scope's pause or abort, and how many of the calls that waited may go.
#[derive(Debug)]
pub struct Pause {
    pub(super) aborted: bool,
    pub(super) until: Instant,
    /// The part of the pause that a person or a classifier chose, which no limit on hints cuts short.
    pub(super) chosen_until: Option<Instant>,
    /// The one path that is held, or `None` for all of the scope.
    only_path: Option<Arc<str>>,
    release: Option<Release>,
    /// When the release next moves by itself. `None` once it is over.
    next_tick: Option<Instant>,
}

impl Pause {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            aborted: false,
            until: now,
            chosen_until: None,
            only_path: None,
            release: None,
            next_tick: None,
        }
    }

    /// Whether it is paused, or still pacing the release.
    fn is_active(&self, waiting: usize, now: Instant) -> bool {
        waiting > 0 || self.next_tick.is_some_and(|tick| now < tick + TICK)
    }

    /// Whether a call to `path` has to queue here.
    pub(super) fn holds(&self, path: &str, waiting: usize, now: Instant) -> bool {
        self.is_active(waiting, now) && self.only_path.as_deref().is_none_or(|only| only == path)
    }

    /// Pauses until `until` at least. `path`: a server asked, about that path. A second path widens
    /// the pause to the whole scope.
    pub(super) fn extend(&mut self, path: Option<&Arc<str>>, until: Instant, waiting: usize, now: Instant) {
        let is_only_path = !self.is_active(waiting, now) || self.only_path.as_ref() == path;
        self.only_path = path.filter(|_| is_only_path).cloned();
        if path.is_none() {
            self.chosen_until = self.chosen_until.max(Some(until));
        }
        self.until = self.until.max(until);
        self.next_tick = Some(self.until);
    }

    /// Ends a pause or an abort. The queue is still released at a pace.
    pub(super) fn resume(&mut self, waiting: usize, now: Instant) {
        self.aborted = false;
        if now < self.until {
            (self.until, self.chosen_until, self.next_tick) = (now, None, (waiting > 0).then_some(now));
        }
    }
}

impl Gate for Pause {
    /// The end of the pause that the call was released from.
    type Permit = Instant;

    fn max_waiting(&self) -> usize {
        MAX_WAITING
    }

    fn let_one_through(&mut self, waiting: usize, now: Instant) -> bool {
        if now < self.until {
            return false;
        }
        let earlier = self.release.take_if(|release| release.pause_ended != self.until);
        let release = self.release.get_or_insert_with(|| Release {
            pause_ended: self.until,
            credit: 0,
            stride: 1,
            succeeded: 0,
            burst: 0,
            last_burst: earlier.map_or(0, |earlier| earlier.burst),
        });
        if self.next_tick.is_none_or(|tick| now >= tick) {
            release.credit = release.credit.max(release.stride);
            release.stride = (release.stride * 2).min(waiting * 2);
            self.next_tick = Some(now + TICK);
        }
        let has_credit = release.credit > 0;
        release.credit -= usize::from(has_credit);
        has_credit
    }

    fn permit(&self) -> Instant {
        self.until
    }

    fn settle(&mut self, pause_ended: Instant, succeeded: bool, waiting: usize, now: Instant) {
        let Some(release) = self.release.as_mut().filter(|release| release.pause_ended == pause_ended) else {
            return;
        };
        if !succeeded {
            release.credit += 1;
            return;
        }
        // A reply that arrives during the next pause still tells how much the server took.
        release.succeed(now);
        if pause_ended == self.until && self.next_tick.is_some() {
            self.next_tick = (waiting > 0).then_some(now + TICK);
        }
    }

    fn next_change(&self) -> Option<Instant> {
        self.next_tick
    }
}

impl Entry for Pause {
    fn worth(&self, now: Instant) -> Worth {
        if self.aborted {
            Worth::Pinned
        } else if now < self.until {
            Worth::Troubled(self.until)
        } else if self.is_active(0, now) {
            Worth::Healthy(self.until)
        } else {
            Worth::Idle
        }
    }
}
