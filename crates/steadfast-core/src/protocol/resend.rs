//! Sending a request more than once.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::task::{Context, Poll};

use super::{Locate, Protocol};
use crate::moment::{Moment, Span};
use crate::origin::{Key, Tag};

/// Whether a request that may have run can be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// Yes, anywhere.
    Safe,
    /// Yes, to an endpoint that knows its idempotency key.
    Keyed,
    /// No, unless a setting or a service config allows it.
    Unsafe,
    /// No: a mark forbids it.
    Forbidden,
}

/// The retry layer's settings that bear on saving a request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SaveOptions {
    /// How much of a streamed body to record; `None` when no resend is possible.
    pub replay_limit: Option<usize>,
    /// Add an idempotency key to a request that needs one and has none.
    pub generate_key: bool,
    /// Count a key on a request that came in through a server.
    pub trust_forwarded_key: bool,
    /// What the settings for this route say about repeating.
    pub repeatable: Option<bool>,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self { replay_limit: Some(256 * 1024), generate_key: false, trust_forwarded_key: false, repeatable: None }
    }
}

/// What a restored request is for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resending {
    /// Earlier attempts that the server should be told of.
    pub previous_attempts: u32,
    /// It is only safe at the endpoint that saw its key.
    pub key_bound: bool,
}

/// When the attempts of a [`Plan`] go out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    /// One after another, with exponential backoff.
    Retry {
        /// The first delay.
        initial: Span,
        /// The longest delay before jitter.
        max: Span,
        /// The growth from one delay to the next.
        multiplier: f64,
    },
    /// Side by side, this far apart.
    Hedge(Span),
}

/// gRPC's retry throttling, in thousandths of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// The bucket's size.
    pub max: u32,
    /// What a success earns.
    pub ratio: u32,
}

/// A policy from the service's owner, which replaces the layer's own for one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// Attempts in all, counting the first.
    pub max_attempts: u32,
    /// When they go out.
    pub schedule: Schedule,
    /// What replaces the layer's budget.
    pub throttle: Option<Throttle>,
}

/// A request, kept so that it can be sent again.
pub trait Saved<Req>: Locate {
    /// Whether it may be repeated after it may have run.
    fn repeat(&self) -> Repeat;

    /// Whether its body could still be sent again.
    fn is_replayable(&self) -> bool;

    /// A fresh copy, or `None` if one can no longer be made.
    fn restore(&mut self, resending: Resending) -> Option<Req>;

    /// Cuts earlier attempts off from the body, since they have been given up on.
    fn supersede(&mut self) {}

    /// Ready once no earlier attempt stands in the way of [`restore`](Self::restore).
    fn poll_released(&mut self, _cx: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Whether the request's own body failed.
    fn body_failed(&self) -> bool {
        false
    }

    /// The method, if it has a standard one.
    fn method(&self) -> Option<&'static str> {
        None
    }

    /// What a server's rate limit is first assumed to cover.
    fn path(&self) -> &str {
        ""
    }

    /// The tag that was set for it, in place of the default.
    fn tag(&self) -> Option<&Tag> {
        None
    }

    /// A hash of its credentials.
    fn tenant(&self) -> Key {
        Key::of(())
    }

    /// The service owner's policy for it.
    fn plan(&self) -> Option<&Plan> {
        None
    }
}

/// When an upload last moved. Clones share it.
#[derive(Clone, Debug)]
pub struct Progress(Arc<AtomicI64>);

impl Default for Progress {
    fn default() -> Self {
        Self(Arc::new(AtomicI64::new(Moment::PAST.0)))
    }
}

impl Progress {
    /// It moved just now.
    pub fn advance(&self) {
        self.0.store(Moment::now().0, Ordering::Relaxed);
    }

    /// When it last moved, or `Moment::PAST`.
    #[inline]
    pub fn last(&self) -> Moment {
        Moment(self.0.load(Ordering::Relaxed))
    }
}

/// What can be known of a request body's journey.
#[derive(Clone, Debug, Default)]
pub struct Upload {
    /// Its size, where known. A client takes a large frame whole, which hides its progress.
    pub bytes: u64,
    /// Its progress, if it is streamed.
    pub progress: Option<Progress>,
}

/// Keeps requests of type `Req` for sending again.
#[diagnostic::on_unimplemented(
    message = "steadfast's `{Self}` protocol can't send a `{Req}` again",
    note = "wrap an HTTP body of any other type in `steadfast::Replay::new(body)`; axum's, tonic's and reqwest's need the cargo feature of that name",
    note = "a request that is not HTTP must be `Clone`, and the layer needs `.protocol(Plain::repeatable())`"
)]
pub trait Resend<Req>: Protocol<Req> {
    /// See [`Saved`].
    type Saved: Saved<Req>;

    /// Keeps a copy of `request`, which may be changed to that end.
    fn save(&self, request: &mut Req, facts: &mut Self::Facts, options: &SaveOptions) -> Self::Saved;

    /// Starts following the request body's progress.
    fn watch_upload(&self, _request: &mut Req) -> Upload {
        Upload::default()
    }
}
