//! Pausing, aborting and stopping many calls at once.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use steadfast_core::kit::atomic::Ordering;
use steadfast_core::kit::{Changes, Moment};
use steadfast_core::{Error, EventKind, Origin, Scope};

mod admission;
mod flights;
mod hold;
mod scopes;

pub(crate) use admission::{Admission, Limits, Pass};
pub(crate) use flights::{Entered, Flight};
pub(crate) use scopes::{Address, Scopes};

/// Pauses, resumes, aborts, stops and drains the calls of one or more retry layers.
///
/// It does by hand what a classifier's [`Outcome`](crate::Outcome) does. Get one from
/// [`RetryLayer::control`](crate::RetryLayer::control), and share it with
/// [`with_control`](crate::RetryLayer::with_control). A scope is [`Scope::All`], a
/// [`Tag`](crate::Tag), or a string: a tag's name, or a URL for every request to its origin.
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
#[derive(Debug)]
pub struct Control(Arc<Scopes>);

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

fn covers(wide: &Scope, narrow: &Scope) -> bool {
    match (wide, narrow) {
        (Scope::Tag(wide), Scope::Tag(narrow)) => wide.covers(narrow),
        (wide, _) => *wide == Scope::All,
    }
}

impl Control {
    /// A handle that no layer has yet.
    pub fn new() -> Self {
        Self::of(Arc::default())
    }

    pub(crate) fn of(scopes: Arc<Scopes>) -> Self {
        scopes.flights.handles.fetch_add(1, Ordering::Relaxed);
        Self(scopes)
    }

    pub(crate) fn scopes(&self) -> &Arc<Scopes> {
        &self.0
    }

    fn emit(&self, scope: &Scope, kind: EventKind<'_>) {
        let url = match scope {
            Scope::Tag(tag) if tag.name().contains("://") => Some(Origin::parse(tag.name())),
            _ => None,
        };
        self.0.audience.events().emit(url, kind);
    }

    /// Holds the scope's requests for `duration`, or longer if it is already paused for longer. A
    /// call whose deadline comes first fails at once, unsent.
    pub fn pause(&self, scope: impl Into<Scope>, duration: Duration) {
        let scope = scope.into();
        self.0.pause(&scope, None, duration.into());
        self.emit(&scope, EventKind::pause(&scope, duration));
    }

    /// Fails the scope's waiting and future requests, unsent, until it is resumed.
    pub fn abort(&self, scope: impl Into<Scope>) {
        let scope = scope.into();
        self.0.abort(&scope);
        self.emit(&scope, EventKind::Abort(&scope));
    }

    /// Ends every pause and abort within the scope. Waiting calls go oldest first, at a pace. One
    /// that a server itself told to wait still does.
    pub fn resume(&self, scope: impl Into<Scope>) {
        let (scope, now, mut wake) = (scope.into(), Moment::now(), Vec::new());
        self.0.holds.visit_all(now, |_, hold, ()| {
            if covers(&scope, &hold.scope) {
                hold.resume(now, &mut wake);
            }
        });
        wake.into_iter().for_each(Waker::wake);
        self.emit(&scope, EventKind::Resume(&scope));
    }

    /// Lets attempts in flight finish, and starts nothing new, retries included. It can't be undone.
    pub fn stop(&self) {
        if self.0.stop() {
            self.emit(&Scope::All, EventKind::Stop);
        }
    }

    /// Whether it has been stopped, by hand or by a classifier.
    pub fn is_stopped(&self) -> bool {
        self.0.stopped.load(Ordering::SeqCst)
    }

    /// Calls that have begun and have not yet given their response head or error.
    pub fn in_flight(&self) -> usize {
        self.0.flights.count()
    }

    /// Every scope that is paused, aborted or has calls waiting.
    pub fn inspect(&self) -> Vec<ScopeStatus> {
        let (now, mut all) = (Moment::now(), Vec::new());
        self.0.holds.visit_all(now, |_, hold, ()| {
            let paused_for = (now < hold.until).then(|| (hold.until - now).duration());
            if paused_for.is_some() || hold.aborted || hold.waiting() > 0 {
                all.push(ScopeStatus {
                    scope: hold.scope.clone(),
                    paused_for,
                    aborted: hold.aborted,
                    waiting: hold.waiting(),
                });
            }
        });
        all
    }

    /// Waits until no call is in flight. Gives the error of an
    /// [`Outcome::Fatal`](crate::Outcome::Fatal), if there was one.
    pub async fn drained(&self) -> Result<(), Error> {
        struct Waiting<'a>(&'a Scopes);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.flights.waiters.fetch_sub(1, Ordering::SeqCst);
            }
        }
        self.0.flights.waiters.fetch_add(1, Ordering::SeqCst);
        let _waiting = Waiting(&self.0);
        until(&self.0.flights.landed, || self.in_flight() == 0).await;
        self.0.fatal.lock().clone().map_or(Ok(()), Err)
    }

    /// Waits until it is stopped, and then as [`drained`](Self::drained) does.
    pub async fn stopped(&self) -> Result<(), Error> {
        until(&self.0.changed, || self.is_stopped()).await;
        self.drained().await
    }
}

async fn until(signal: &steadfast_core::kit::Signal, holds: impl Fn() -> bool) {
    let mut changes = Changes::default();
    poll_fn(|cx| {
        changes.follow(signal, cx);
        if holds() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl Default for Control {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Control {
    fn clone(&self) -> Self {
        Self::of(self.0.clone())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.0.flights.handles.fetch_sub(1, Ordering::Relaxed);
    }
}
