//! Sending a request more than once.

use std::task::{Context, Poll};
use std::time::Duration;

use super::request::{Locate, Protocol};
use crate::tag::{Tag, Tenant};
use crate::upload::Upload;
use crate::verdict::Code;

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
    /// Whether the layer's own policy could send it again. If not, its body need not be kept.
    pub may_resend: bool,
    /// How much of a streamed body to record.
    pub replay_limit: usize,
    /// Add an idempotency key to a request that needs one and has none.
    pub generate_key: bool,
    /// Count a key on a request that came in through a server.
    pub trust_forwarded_key: bool,
    /// What the settings for this route say about repeating.
    pub repeatable: Option<bool>,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self {
            may_resend: true,
            replay_limit: 256 * 1024,
            generate_key: false,
            trust_forwarded_key: false,
            repeatable: None,
        }
    }
}

/// What a restored request is for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resending {
    /// Earlier attempts that the server should be told of.
    pub previous_attempts: u32,
}

/// When the attempts of a [`Plan`] go out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    /// One after another, with exponential backoff.
    Retry {
        /// The first delay.
        initial: Duration,
        /// The longest delay before jitter.
        max: Duration,
        /// The growth from one delay to the next.
        multiplier: f64,
    },
    /// Side by side, this far apart.
    Hedge(Duration),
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
    /// A bit for each gRPC code after which another attempt may go.
    pub codes: u32,
}

impl Plan {
    /// Whether another attempt may go after `code`.
    pub fn lists(&self, code: Option<Code>) -> bool {
        matches!(code, Some(Code::Grpc(code @ ..32)) if self.codes >> code & 1 == 1)
    }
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

    /// The progress of the latest copy's body, if it is streamed or large.
    fn upload(&self) -> Option<Upload> {
        None
    }

    /// The method, as telemetry names it.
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

    /// Whose request it is.
    fn tenant(&self) -> Tenant {
        Tenant::default()
    }

    /// The service owner's policy for it.
    fn plan(&self) -> Option<&Plan> {
        None
    }

    /// The service owner's limit on retries to its server.
    fn throttle(&self) -> Option<Throttle> {
        None
    }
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
}
