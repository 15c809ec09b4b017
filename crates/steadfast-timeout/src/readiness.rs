//! Timing the wait for an inner service's readiness.
//!
//! In tower, an error from `poll_ready` ends a service for good. So when the limit passes, the layer
//! reports ready, and the call that follows fails unsent.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use steadfast_core::kit::{BoxedTimer, CallContext, Instant, earliest};
use steadfast_core::protocol::Deadline;

/// How long after it was woken a caller may still come back for its wait.
const LATEST_RETURN: Duration = Duration::from_secs(1);
/// tower does not say when a caller stops waiting, so one is woken this often to show that it has not.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// One service's wait for readiness, which its next call pays for.
#[derive(Debug, Default)]
pub struct Readiness(Option<Box<Wait>>);

#[derive(Debug)]
struct Wait {
    began: Instant,
    deadline: Option<Deadline>,
    /// When its caller is next woken, at the latest.
    wake_at: Option<Instant>,
    /// How many waits in a row ran out before this one.
    earlier_expiries: u32,
    state: State,
}

#[derive(Debug)]
enum State {
    Waiting(BoxedTimer),
    Ready(Instant),
    Expired,
    /// It expired, and its call has failed.
    Spent,
}

impl Wait {
    /// A spent copy, if it has run out.
    #[cold]
    fn if_expired(&self) -> Option<Box<Self>> {
        matches!(self.state, State::Expired | State::Spent)
            .then(|| Box::new(Self { state: State::Spent, ..*self }))
    }

    /// Whoever was waiting would have come back by now. So they left, and what comes is a new call.
    fn is_stale(&self, now: Instant) -> bool {
        let became_ready = if let State::Ready(at) = self.state { Some(at) } else { None };
        let ended = earliest(became_ready, self.wake_at);
        ended.is_some_and(|ended| now >= ended + LATEST_RETURN)
    }
}

impl Readiness {
    /// Takes what the inner service's `poll_ready` gave. `limit` gives the deadline of a wait that
    /// begins at some moment.
    #[inline]
    pub fn poll<E>(
        &mut self,
        inner: Poll<Result<(), E>>,
        limit: impl FnOnce(Instant) -> Option<Deadline>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), E>> {
        if inner.is_pending() {
            return self.keep_waiting(limit, cx).map(Ok);
        }
        if self.0.is_some() {
            self.stop_waiting();
        }
        inner
    }

    #[cold]
    fn stop_waiting(&mut self) {
        self.0.take_if(|wait| matches!(wait.state, State::Spent) || wait.is_stale(Instant::now()));
        if let Some(wait) = self.0.as_mut().filter(|wait| !matches!(wait.state, State::Ready(_))) {
            (wait.state, wait.wake_at) = (State::Ready(Instant::now()), None);
        }
    }

    #[cold]
    fn keep_waiting(
        &mut self,
        limit: impl FnOnce(Instant) -> Option<Deadline>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let now = Instant::now();
        let new = |earlier_expiries| {
            let deadline = Deadline::earliest(CallContext::ambient_deadline(), limit(now));
            let state = State::Waiting(BoxedTimer::default());
            Box::new(Wait { began: now, deadline, wake_at: None, earlier_expiries, state })
        };
        let wait = match self.0.take().filter(|wait| !wait.is_stale(now)) {
            // Behind a `Buffer`, callers come one at a time, and we can't see how long each has queued.
            // Once two limits have passed, those who follow at once have most likely waited as long.
            Some(wait) if matches!(wait.state, State::Spent) && wait.earlier_expiries == 0 => new(1),
            Some(wait) => wait,
            None => new(0),
        };
        let wait = self.0.insert(wait);
        if let State::Ready(_) = wait.state {
            wait.state = State::Waiting(BoxedTimer::default());
        }
        if let State::Waiting(timer) = &mut wait.state {
            wait.wake_at = wait.deadline.map(|deadline| deadline.at.min(now + HEARTBEAT));
            ready!(timer.poll_until(wait.wake_at, cx));
            if wait.wake_at != wait.deadline.map(|deadline| deadline.at) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        wait.state = State::Expired;
        Poll::Ready(())
    }

    /// For a call that is made `now`: when its time began to run, or the deadline that passed while the
    /// service was still not ready.
    #[inline]
    pub fn take(&mut self, now: Instant) -> Result<Instant, Deadline> {
        self.0.take().map_or(Ok(now), |wait| self.charge(wait, now))
    }

    /// Charges a call for the `wait` that came before it.
    #[cold]
    fn charge(&mut self, mut wait: Box<Wait>, now: Instant) -> Result<Instant, Deadline> {
        match (&wait.state, wait.deadline) {
            (State::Expired, Some(deadline)) => {
                wait.state = State::Spent;
                self.0 = Some(wait);
                Err(deadline)
            }
            (State::Ready(at), _) if !wait.is_stale(now) => Ok(now - (*at - wait.began)),
            _ => Ok(now),
        }
    }
}

impl Clone for Readiness {
    /// A retry layer above swaps its service for a clone at each call, so a run of expiries is kept.
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.as_deref().and_then(Wait::if_expired))
    }
}
