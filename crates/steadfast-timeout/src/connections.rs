//! Replacing an HTTP/2 connection that has frozen.
//!
//! A timeout closes an HTTP/1 connection, but only resets a stream on an HTTP/2 one, which would then be
//! given every later request. To retire it, a request must have asked for its connection when it was
//! sent. That is slow, so a request asks only if the last response was multiplexed, or if its origin's
//! last request timed out.

use std::fmt;
use std::time::Duration;

use steadfast_core::kit::atomic::{AtomicBool, Ordering::Relaxed};
use steadfast_core::kit::{DEFAULT_MAX_KEYS, Entry, Instant, Table, Worth};
use steadfast_core::protocol::{Connection, Locate};
use steadfast_core::{Error, OwnedOrigin, Phase};

const MEMORY: Duration = Duration::from_mins(10);
/// A caller who gives a request less than this can't tell a frozen connection from a slow answer.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);

/// What one layer knows of its client's connections.
#[derive(Debug, Default)]
pub struct Connections {
    /// The last response came over a connection of its own.
    is_exclusive: AtomicBool,
    /// The client did not say which connection it used. Only hyper-util's does.
    is_opaque: AtomicBool,
    origins: Table<OwnedOrigin, Heard>,
}

#[derive(Debug)]
struct Heard {
    answered: Option<Instant>,
    timed_out: Option<Instant>,
}

impl Entry for Heard {
    fn worth(&self, now: Instant) -> Worth {
        self.answered.max(self.timed_out).filter(|at| now - *at < MEMORY).map_or(Worth::Idle, Worth::Healthy)
    }
}

/// One request that is waiting for its answer.
pub struct Sent {
    at: Instant,
    connection: Option<Box<dyn Connection>>,
}

impl Connections {
    /// A request is about to go to `target`. `capture` asks for its connection.
    #[inline]
    pub fn send(
        &self,
        target: &impl Locate,
        now: Instant,
        capture: impl FnOnce() -> Option<Box<dyn Connection>>,
    ) -> Sent {
        let may_freeze = !self.is_exclusive.load(Relaxed) && !self.is_opaque.load(Relaxed);
        let is_wanted = may_freeze || !self.origins.is_empty() && self.is_suspect(target, now);
        Sent { at: now, connection: is_wanted.then(capture).flatten() }
    }

    /// Whether the last request to `target`'s origin timed out.
    #[cold]
    fn is_suspect(&self, target: &impl Locate, now: Instant) -> bool {
        self.origins.visit(&target.origin().to_owned(), now, |heard| heard.timed_out > heard.answered)
            == Some(true)
    }

    /// A response came.
    #[inline]
    pub fn answered(&self, target: &impl Locate, sent: &Sent, is_multiplexed: bool) {
        set(&self.is_exclusive, !is_multiplexed);
        if let Some(connection) = &sent.connection {
            self.answered_on(&**connection, target, is_multiplexed);
        }
    }

    #[cold]
    fn answered_on(&self, connection: &dyn Connection, target: &impl Locate, is_multiplexed: bool) {
        let is_assigned = connection.is_assigned();
        set(&self.is_opaque, !is_assigned);
        self.update(target, |heard, now| {
            (heard.answered, heard.timed_out) = ((is_multiplexed && is_assigned).then_some(now), None);
        });
    }

    /// The request failed. If it timed out with nothing heard from its origin, its connection is retired.
    /// Other requests on that connection go on.
    #[cold]
    pub fn failed(&self, target: &impl Locate, sent: &Sent, error: &Error) {
        let was_waiting = error.timed_out().is_some_and(|timed_out| timed_out.phase == Phase::Response);
        if !was_waiting || error.verdict().out_of_time && sent.at.elapsed() < SHORTEST_SILENCE {
            return;
        }
        let is_silent = self.update(target, |heard, now| {
            heard.timed_out = Some(now);
            heard.answered <= Some(sent.at)
        });
        if let Some(connection) = sent.connection.as_ref().filter(|_| is_silent) {
            connection.retire();
        }
    }

    fn update<R>(&self, target: &impl Locate, change: impl FnOnce(&mut Heard, Instant) -> R) -> R {
        let (now, new) = (Instant::now(), || Heard { answered: None, timed_out: None });
        self.origins
            .update(&target.origin().to_owned(), now, DEFAULT_MAX_KEYS, new, |heard| change(heard, now))
    }
}

/// A store that changes nothing would still take the cache line from other cores.
#[inline]
fn set(flag: &AtomicBool, value: bool) {
    if flag.load(Relaxed) != value {
        std::hint::cold_path();
        flag.store(value, Relaxed);
    }
}

impl fmt::Debug for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sent").field("at", &self.at).finish_non_exhaustive()
    }
}
