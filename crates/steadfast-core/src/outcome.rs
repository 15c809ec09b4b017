//! What a classifier can ask for.

use std::time::Duration;

use crate::error::Error;
use crate::tag::{Scope, Tag};

/// What to do about one attempt's result.
///
/// No outcome resends a request that may have run and is not repeatable, unless the classifier adds
/// [`not_processed`](Self::not_processed). Retries also stay within the policy, the budget and the
/// deadline, and never come earlier than the server asked.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Outcome {
    /// Done: hand the result back.
    #[default]
    Continue,
    /// Try again.
    Retry {
        /// The wait, or `None` for the policy's.
        after: Option<Duration>,
    },
    /// Pause every request in the scope, then try this one again.
    Backoff {
        /// Who waits.
        scope: Scope,
        /// For how long.
        duration: Duration,
    },
    /// Hand the result back, and pause the other requests in the scope.
    Pause {
        /// Who waits.
        scope: Scope,
        /// For how long.
        duration: Duration,
    },
    /// Hand the result back, and skip the scope's waiting and future requests until it is resumed.
    Abort(Scope),
    /// Hand the result back. Calls in flight finish, and nothing new starts, retries included.
    Stop,
    /// Treat the attempt as having failed with this error, which is retried if it is retryable.
    Fail(Error),
    /// Fail with this error and stop. Whoever waits for the control handle to drain gets it too.
    Fatal(Error),
    /// Another outcome, with your word that the server did not act: see
    /// [`not_processed`](Self::not_processed).
    NotProcessed(Box<Self>),
}

impl Outcome {
    /// Try again after the policy's delay.
    pub const fn retry() -> Self {
        Self::Retry { after: None }
    }

    /// Try again after `delay`.
    pub const fn retry_after(delay: Duration) -> Self {
        Self::Retry { after: Some(delay) }
    }

    /// Pause this request's tag, then try again.
    pub const fn backoff(duration: Duration) -> Self {
        Self::Backoff { scope: Scope::Own, duration }
    }

    /// Hand this result back, and pause this request's tag. It suits a success which says that the
    /// quota is now spent.
    pub const fn pause(duration: Duration) -> Self {
        Self::Pause { scope: Scope::Own, duration }
    }

    /// Abort this request's tag.
    pub const fn abort() -> Self {
        Self::Abort(Scope::Own)
    }

    /// Pause `tag`, then try again.
    pub fn backoff_tag(tag: impl Into<Tag>, duration: Duration) -> Self {
        Self::Backoff { scope: Scope::Tag(tag.into()), duration }
    }

    /// Abort `tag`.
    pub fn abort_tag(tag: impl Into<Tag>) -> Self {
        Self::Abort(Scope::Tag(tag.into()))
    }

    /// Adds your word that the server did not act on this attempt, so that even a request that is
    /// not repeatable may be sent again.
    #[must_use]
    pub fn not_processed(self) -> Self {
        Self::NotProcessed(Box::new(self))
    }

    /// The variant, without its payload.
    pub fn kind(&self) -> OutcomeKind {
        self.into()
    }
}

/// An [`Outcome`] without its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutcomeKind {
    /// [`Outcome::Continue`].
    #[default]
    Continue,
    /// [`Outcome::Retry`].
    Retry,
    /// [`Outcome::Backoff`].
    Backoff,
    /// [`Outcome::Pause`].
    Pause,
    /// [`Outcome::Abort`].
    Abort,
    /// [`Outcome::Stop`].
    Stop,
    /// [`Outcome::Fail`].
    Fail,
    /// [`Outcome::Fatal`].
    Fatal,
}

impl From<&Outcome> for OutcomeKind {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Continue => Self::Continue,
            Outcome::Retry { .. } => Self::Retry,
            Outcome::Backoff { .. } => Self::Backoff,
            Outcome::Pause { .. } => Self::Pause,
            Outcome::Abort(_) => Self::Abort,
            Outcome::Stop => Self::Stop,
            Outcome::Fail(_) => Self::Fail,
            Outcome::Fatal(_) => Self::Fatal,
            Outcome::NotProcessed(outcome) => outcome.kind(),
        }
    }
}

/// Everything that a classifier said. The default says nothing, which leaves the result to the
/// built-in rules.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ruling {
    /// What to do, or `None` for the built-in rules.
    pub outcome: Option<Outcome>,
    /// The server did not act on this attempt.
    pub not_processed: bool,
}

/// What a classifier may return.
///
/// `None` leaves the result to the built-in rules, so a classifier need only speak of the cases
/// that it knows better. An [`Error`], alone or in a `Result`, means [`Outcome::Fail`].
#[diagnostic::on_unimplemented(
    message = "a classifier can't return `{Self}`",
    note = "return an `Outcome`, or an `Option<Outcome>` where `None` keeps the built-in rules"
)]
pub trait IntoOutcome: Sized {
    /// The outcome.
    fn into_outcome(self) -> Outcome;

    /// The outcome, with anything else that the classifier knows.
    fn into_ruling(self) -> Ruling {
        match self.into_outcome() {
            Outcome::NotProcessed(outcome) => Ruling { not_processed: true, ..outcome.into_ruling() },
            outcome => Ruling { outcome: Some(outcome), not_processed: false },
        }
    }
}

impl IntoOutcome for Outcome {
    fn into_outcome(self) -> Outcome {
        self
    }
}

impl IntoOutcome for () {
    fn into_outcome(self) -> Outcome {
        Outcome::Continue
    }
}

impl IntoOutcome for Error {
    fn into_outcome(self) -> Outcome {
        Outcome::Fail(self)
    }
}

impl IntoOutcome for Ruling {
    fn into_outcome(self) -> Outcome {
        let outcome = self.outcome.unwrap_or_default();
        if self.not_processed { outcome.not_processed() } else { outcome }
    }

    fn into_ruling(self) -> Ruling {
        self
    }
}

impl<T: IntoOutcome> IntoOutcome for Option<T> {
    fn into_outcome(self) -> Outcome {
        self.into_ruling().into_outcome()
    }

    fn into_ruling(self) -> Ruling {
        self.map(T::into_ruling).unwrap_or_default()
    }
}

impl<T: IntoOutcome, E: Into<Error>> IntoOutcome for Result<T, E> {
    fn into_outcome(self) -> Outcome {
        self.into_ruling().into_outcome()
    }

    fn into_ruling(self) -> Ruling {
        self.map_or_else(|error| error.into().into_ruling(), T::into_ruling)
    }
}
