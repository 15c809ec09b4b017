//! The pauses, aborts and stop that some layers share, and one call's way through them.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::gate::{Gates, Line, Pass, Turn, Waiter};
use super::pause::{Pause, TICK};
use crate::error::{Error, ErrorKind};
use crate::origin::OwnedOrigin;
use crate::sync::Lock;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::tag::{Scope, Tag, Tenant};
use crate::time;

/// The scopes that cover one request, widest first, and its path.
#[derive(Clone, Debug)]
pub struct Address {
    scopes: Vec<Scope>,
    path: Arc<str>,
}

impl Address {
    /// A request to `path` at `origin`, whose own tag is `tag`.
    pub fn new(origin: OwnedOrigin, tag: Tag, path: Arc<str>) -> Self {
        let mut scopes = vec![Scope::All, Tag::of(origin, None).into(), tag.into()];
        scopes.dedup();
        Self { scopes, path }
    }

    /// The same request, when it is also known to be `tenant`'s and to go to `endpoint`.
    #[must_use]
    pub fn through(mut self, endpoint: &OwnedOrigin, tenant: Tenant) -> Self {
        for scope in [None, Some(tenant)].map(|tenant| Tag::of(endpoint.clone(), tenant).into()) {
            if !self.is_in(&scope) {
                self.scopes.push(scope);
            }
        }
        self
    }

    /// Whether a pause of `scope` holds this request.
    pub fn is_in(&self, scope: &Scope) -> bool {
        self.scopes.contains(scope)
    }
}

/// One scope that is paused, aborted or being released.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScopeStatus {
    /// Which.
    pub scope: Scope,
    /// What is left of its pause.
    pub paused_for: Option<Duration>,
    /// Whether it is aborted.
    pub aborted: bool,
    /// Calls queued for it.
    pub waiting: usize,
}

/// The pauses, aborts and stop that some layers share.
#[derive(Debug, Default)]
pub struct Holds {
    pauses: Arc<Gates<Scope, Pause>>,
    stopped: AtomicBool,
    tickets: AtomicU64,
    /// The calls that are waiting for anything, under each scope that covers them. An abort wakes
    /// those of its own scope and no others.
    sleepers: Lock<HashMap<Scope, HashMap<u64, Waker>>>,
}

impl Holds {
    /// Whether nothing at all is paused, aborted or stopped.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        !self.is_stopped() && self.pauses.0.is_empty()
    }

    /// Whether [`stop`](Self::stop) has been called.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// If a request has to queue, the moment when its pauses end, which may have passed while calls
    /// are still being released. An error if it can't go at all.
    pub fn held_until(&self, address: &Address, now: Instant) -> Result<Option<Instant>, ErrorKind> {
        if self.is_stopped() {
            return Err(ErrorKind::Stopped);
        }
        self.latest_pause(&address.scopes, &address.path, now)
    }

    /// The same for the scopes of one endpoint alone.
    pub(crate) fn endpoint_held_until(
        &self,
        endpoint: &OwnedOrigin,
        tenant: Tenant,
        path: &str,
        now: Instant,
    ) -> Result<Option<Instant>, ErrorKind> {
        self.latest_pause(
            &[None, Some(tenant)].map(|tenant| Tag::of(endpoint.clone(), tenant).into()),
            path,
            now,
        )
    }

    fn latest_pause(&self, scopes: &[Scope], path: &str, now: Instant) -> Result<Option<Instant>, ErrorKind> {
        scopes.iter().try_fold(None, |latest, scope| {
            let held = self.pauses.0.visit(scope, now, |Line { gate, queue }| match gate.aborted {
                true => Err(ErrorKind::Aborted),
                false => Ok(gate.holds(path, queue.len(), now).then_some(gate.until)),
            });
            Ok(latest.max(held.transpose()?.flatten()))
        })
    }

    fn update<R>(
        &self,
        scope: &Scope,
        max_scopes: usize,
        change: impl FnOnce(&mut Line<Pause>, Instant) -> R,
    ) -> Option<R> {
        let now = Instant::now();
        let new = || Line { gate: Pause::new(now), queue: Default::default() };
        (*scope != Scope::Own)
            .then(|| self.pauses.0.update(scope, now, max_scopes, new, |line| change(line, now)))
    }

    /// Holds `scope` for `duration` at least. `path`: a server asked for the pause, about that path.
    /// No more than `max_scopes` pauses are remembered.
    pub fn pause(&self, scope: &Scope, path: Option<&Arc<str>>, duration: Duration, max_scopes: usize) {
        let wake = self.update(scope, max_scopes, |Line { gate, queue }, now| {
            let (before, until) = (gate.until.max(now), time::after(now, duration));
            gate.extend(path, until, queue.len(), now);
            queue.withdraw_turns();
            // Those who can no longer wait it out should hear now. Small steps are left for their
            // timers, since every reply that is still in flight brings one.
            if until > before + TICK { queue.wakers().collect() } else { Vec::new() }
        });
        wake.into_iter().flatten().for_each(Waker::wake);
    }

    /// Fails the requests in `scope` until it is resumed.
    pub fn abort(&self, scope: &Scope) {
        self.update(scope, usize::MAX, |line, _| line.gate.aborted = true);
        self.wake(scope);
    }

    /// Ends every pause and abort within `scope`.
    pub fn resume(&self, scope: &Scope) {
        let (now, mut wake) = (Instant::now(), Vec::new());
        self.pauses.0.visit_all(now, |held, Line { gate, queue }| {
            if scope.covers(held) {
                gate.resume(queue.len(), now);
                wake.extend(queue.wakers());
            }
        });
        wake.into_iter().for_each(Waker::wake);
    }

    /// Fails every request from now on. Says whether this was the call that stopped it.
    pub fn stop(&self) -> bool {
        let first = !self.stopped.swap(true, Ordering::SeqCst);
        self.wake(&Scope::All);
        first
    }

    fn wake(&self, scope: &Scope) {
        let wakers = self.sleepers.lock().get(scope).map(|calls| {
            let mut calls: Vec<_> = calls.iter().map(|(ticket, waker)| (*ticket, waker.clone())).collect();
            calls.sort_unstable_by_key(|(ticket, _)| *ticket);
            calls
        });
        wakers.into_iter().flatten().for_each(|(_, waker)| waker.wake());
    }

    /// Every scope that is paused, aborted or has calls waiting.
    pub fn inspect(&self) -> Vec<ScopeStatus> {
        let (now, mut all) = (Instant::now(), Vec::new());
        self.pauses.0.visit_all(now, |scope, Line { gate, queue }| {
            let (paused_for, waiting) = ((now < gate.until).then(|| gate.until - now), queue.len());
            if paused_for.is_some() || gate.aborted || waiting > 0 {
                all.push(ScopeStatus { scope: scope.clone(), paused_for, aborted: gate.aborted, waiting });
            }
        });
        all
    }

    /// A place in line for a call. It keeps it for all its attempts, so one that is throttled again
    /// goes back to the front.
    pub fn ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Ordering::Relaxed)
    }
}

/// How long a call can wait for a pause to end.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    /// Until its deadline.
    Deadline(Instant),
    /// It has no deadline. It waits until this moment for a server, and in full for a chosen pause.
    ForHints(Instant),
}

/// One attempt's way through the pauses on its scopes.
#[derive(Debug)]
pub struct Admission {
    holds: Arc<Holds>,
    address: Address,
    ticket: u64,
    /// How many of its scopes it has passed.
    passed: usize,
    waiter: Option<Waiter<Scope, Pause>>,
    passes: Vec<Pass<Scope, Pause>>,
    /// Its waker among the sleepers.
    sleeping: Option<Waker>,
}

impl Admission {
    /// For the call with `ticket`.
    pub fn new(holds: Arc<Holds>, address: Address, ticket: u64) -> Self {
        Self { holds, address, ticket, passed: 0, waiter: None, passes: Vec::new(), sleeping: None }
    }

    /// Fails if the request is aborted or stopped, and has `waker` woken if it comes to be. If a pause
    /// has begun since it got through, it starts over, and this gives `true`.
    pub fn check(&mut self, now: Instant, waker: &Waker) -> Result<bool, Error> {
        if !self.sleeping.as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.sleeping = Some(waker.clone());
            let mut sleepers = self.holds.sleepers.lock();
            let register =
                |scope: &Scope| sleepers.entry(scope.clone()).or_default().insert(self.ticket, waker.clone());
            let replaced: Vec<_> = self.address.scopes.iter().filter_map(register).collect();
            // Dropping a waker can run any code, so not under the lock.
            drop(sleepers);
            drop(replaced);
        }
        let held = self.holds.held_until(&self.address, now).map_err(|kind| Error::rejected(kind, None))?;
        let paused_again = held.is_some_and(|until| until > now) && self.passed == self.address.scopes.len();
        if paused_again {
            drop(self.take_passes());
        }
        Ok(paused_again)
    }

    /// Gives `None` once every scope has let the attempt go, or else when to ask again. It fails as soon
    /// as it is clear that one won't in time.
    pub fn queue(
        &mut self,
        now: Instant,
        patience: Patience,
        waker: &Waker,
    ) -> Result<Option<Instant>, Error> {
        while let Some(scope) = self.address.scopes.get(self.passed) {
            let new = || Waiter::new(self.holds.pauses.clone(), scope.clone(), self.ticket);
            let (mut until, mut chosen_until) = (now, None);
            let turn = self.waiter.get_or_insert_with(new).poll(now, waker, |pause, waiting| {
                (until, chosen_until) = (pause.until, pause.chosen_until);
                pause.holds(&self.address.path, waiting, now)
            });
            let too_long = match patience {
                Patience::Deadline(deadline) => until >= deadline,
                Patience::ForHints(limit) => Some(until) > chosen_until.max(Some(limit.max(now))),
            };
            match turn {
                Turn::Free => {}
                Turn::Passed(pass) => self.passes.push(pass),
                Turn::Queued(again) if !too_long => {
                    // Turns that it holds in other scopes would stall their queues meanwhile.
                    self.passes.clear();
                    return Ok(Some(again.unwrap_or(now + TICK)));
                }
                Turn::Queued(_) | Turn::Full => {
                    return Err(Error::rejected(ErrorKind::Paused, Some(until - now)));
                }
            }
            (self.passed, self.waiter) = (self.passed + 1, None);
        }
        Ok(None)
    }

    /// Hands over the passes of an attempt that is being sent, and starts over.
    pub fn take_passes(&mut self) -> Vec<Pass<Scope, Pause>> {
        self.passed = 0;
        std::mem::take(&mut self.passes)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        // `self.sleeping` outlives these clones of it, so dropping them under the lock runs no other code.
        let Some(_waker) = &self.sleeping else { return };
        let mut sleepers = self.holds.sleepers.lock();
        for scope in &self.address.scopes {
            if sleepers
                .get_mut(scope)
                .is_some_and(|calls| calls.remove(&self.ticket).is_some() && calls.is_empty())
            {
                sleepers.remove(scope);
            }
        }
        if sleepers.is_empty() {
            sleepers.shrink_to(8);
        }
    }
}
