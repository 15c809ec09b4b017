//! Pausing, aborting and stopping many calls at once.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use steadfast_core::kit::atomic::{AtomicUsize, Ordering::SeqCst};
use steadfast_core::kit::{Audience, Changes, DEFAULT_MAX_KEYS, Holds, Lock, Signal};
use steadfast_core::{Error, EventKind, Scope, ScopeStatus};

/// Pauses, resumes, aborts, stops and drains the calls of one or more retry layers.
///
/// It does by hand what a classifier's [`Outcome`](crate::Outcome) does. Get one from
/// [`RetryLayer::control`](crate::RetryLayer::control), and share it with
/// [`with_control`](crate::RetryLayer::with_control). A scope is [`Scope::All`], a
/// [`Tag`](crate::Tag), or a string: a tag's name, or a URL for every request to its origin. A failover
/// service below passes over an endpoint whose name or URL is paused or aborted.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), steadfast_retry::Error> {
/// let control = steadfast_retry::RetryLayer::default().control();
///
/// control.pause("https://api.example.com", Duration::from_secs(30));
/// control.stop();
/// control.drained().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Control(pub(crate) Arc<Controlled>);

/// What the layers that have one handle share.
#[derive(Debug, Default)]
pub(crate) struct Controlled {
    pub(crate) holds: Arc<Holds>,
    pub(crate) audience: Audience,
    /// A call counts itself and then reads the stop flag; a drain sets the flag and then reads the count.
    /// With both sequentially consistent, no call can be both sent and missed.
    in_flight: AtomicUsize,
    /// Tasks that are waiting for a stop, or for the count to reach zero.
    waiters: AtomicUsize,
    changed: Signal,
    fatal: Lock<Option<Error>>,
}

impl Controlled {
    #[inline]
    pub(crate) fn enter(&self) {
        self.in_flight.fetch_add(1, SeqCst);
    }

    #[inline]
    pub(crate) fn leave(&self) {
        if self.in_flight.fetch_sub(1, SeqCst) == 1 && self.waiters.load(SeqCst) > 0 {
            self.changed.raise();
        }
    }

    /// Stops every call, with `fatal` for those who wait. Says whether it had not been stopped before.
    pub(crate) fn stop(&self, fatal: Option<&Error>) -> bool {
        if let Some(error) = fatal {
            self.fatal.lock().get_or_insert_with(|| error.clone());
        }
        let is_first = self.holds.stop();
        self.changed.raise();
        is_first
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        self.waiters.fetch_add(1, SeqCst);
        let _waiting = std::mem::DropGuard::new((), |()| _ = self.waiters.fetch_sub(1, SeqCst));
        let mut changes = Changes::default();
        poll_fn(|cx| {
            changes.follow(&self.changed, cx);
            if holds() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl Control {
    /// A handle that no layer has yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn emit(&self, scope: &Scope, kind: EventKind<'_>) {
        let origin = if let Scope::Tag(tag) = scope { Some(tag.origin().as_origin()) } else { None };
        self.0.audience.events().emit(origin.filter(|origin| origin.scheme().is_some()), kind);
    }

    /// Holds the scope's requests for `duration`, or longer if it is already paused for longer. A
    /// call whose deadline comes first fails at once, unsent.
    pub fn pause(&self, scope: impl Into<Scope>, duration: Duration) {
        let scope = scope.into();
        self.0.holds.pause(&scope, None, duration, DEFAULT_MAX_KEYS);
        self.emit(&scope, EventKind::pause(&scope, duration));
    }

    /// Fails the scope's waiting and future requests, unsent, until it is resumed.
    pub fn abort(&self, scope: impl Into<Scope>) {
        let scope = scope.into();
        self.0.holds.abort(&scope);
        self.emit(&scope, EventKind::Abort(&scope));
    }

    /// Ends every pause and abort within the scope. Waiting calls go oldest first, at a pace. One
    /// that a server itself told to wait still does.
    pub fn resume(&self, scope: impl Into<Scope>) {
        let scope = scope.into();
        self.0.holds.resume(&scope);
        self.emit(&scope, EventKind::Resume(&scope));
    }

    /// Lets attempts in flight finish, and starts nothing new, retries included. It can't be undone.
    pub fn stop(&self) {
        if self.0.stop(None) {
            self.emit(&Scope::All, EventKind::Stop);
        }
    }

    /// Whether it has been stopped, by hand or by a classifier.
    pub fn is_stopped(&self) -> bool {
        self.0.holds.is_stopped()
    }

    /// Calls that have begun and have not yet given their response head or error.
    pub fn in_flight(&self) -> usize {
        self.0.in_flight.load(SeqCst)
    }

    /// Every scope that is paused, aborted or has calls waiting.
    pub fn inspect(&self) -> Vec<ScopeStatus> {
        self.0.holds.inspect()
    }

    /// Waits until no call is in flight. Gives the error of an
    /// [`Outcome::Fatal`](crate::Outcome::Fatal), if there was one.
    pub async fn drained(&self) -> Result<(), Error> {
        self.0.until(|| self.in_flight() == 0).await;
        self.0.fatal.lock().clone().map_or(Ok(()), Err)
    }

    /// Waits until it is stopped, and then as [`drained`](Self::drained) does.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.0.until(|| self.is_stopped()).await;
        self.drained().await
    }
}
