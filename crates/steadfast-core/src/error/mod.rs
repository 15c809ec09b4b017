//! The one error type of every layer.

use std::error::Error as StdError;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io, iter};

use crate::limit::{Deadline, Phase, TimedOut};
use crate::report::Report;
use crate::tried::Routed;
use crate::verdict::{Advice, Delivery, Health, Verdict};

mod kind;
mod unhandled;

pub use kind::ErrorKind;

/// Any error, boxed.
pub type BoxError = Box<dyn StdError + Send + Sync>;

type Shared = Arc<dyn StdError + Send + Sync>;

/// A call that ended without a response.
///
/// It is the same flat type however many layers the call went through. The first thing to ask is
/// [`is_ambiguous`](Self::is_ambiguous): if that is false, the request did not take effect.
///
/// The message never holds a URL or a header value, so the cause's own text is left to
/// [`source`](StdError::source).
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    verdict: Verdict,
    report: Report,
    /// The deadline that fired, and what it interrupted.
    expired: Option<(Deadline, Phase)>,
    /// Its owner has told its listeners of the timeout.
    is_claimed: bool,
    cause: Option<Shared>,
    about: About,
    routed: Option<Routed>,
    /// Makes the `source` that a protocol's client understands. It runs on first use, so that it
    /// sees the final report.
    presenter: Option<fn(&Error) -> Shared>,
    presented: OnceLock<Shared>,
}

/// What an error's verdict speaks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum About {
    /// The request of the layer that it is handed to.
    Request,
    /// A whole operation, on the user's word.
    Operation,
    /// A call that it has ended. If a service hands it on, that service may have sent other requests
    /// first. A client gives the [fingerprint](crate::protocol::Facts::fingerprint) of what it sent.
    EndedCall(Option<u64>),
}

impl Error {
    /// The operation may have taken effect. It is retried only if it is repeatable.
    pub fn ambiguous(cause: impl Into<BoxError>) -> Self {
        Self::declare(ErrorKind::Other, Verdict::BROKEN, cause.into())
    }

    /// The operation certainly did not start. It is retried whether or not it is repeatable.
    pub fn not_sent(cause: impl Into<BoxError>) -> Self {
        Self::declare(ErrorKind::Connect, Verdict::UNREACHABLE, cause.into())
    }

    /// The operation failed, and might work later. It is retried only if it is repeatable.
    pub fn transient(cause: impl Into<BoxError>) -> Self {
        let verdict = Verdict::new(Delivery::Failed, Health::Failure, Advice::Retry);
        Self::declare(ErrorKind::Other, verdict, cause.into())
    }

    /// The operation was throttled. With [`with_retry_after`](Self::with_retry_after), it pauses
    /// other calls too. A breaker ignores it.
    pub fn rate_limited(cause: impl Into<BoxError>) -> Self {
        Self::declare(ErrorKind::Other, Verdict::RATE_LIMITED, cause.into())
    }

    /// A working service said no. It is not retried, and does not count against a breaker.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self::declare(ErrorKind::Other, Verdict::DECLINED, cause.into())
    }

    /// A layer of your own turned the request away for lack of room: it was not sent, and the server is
    /// not at fault. No breaker counts it, and a failover service's next endpoint may take it.
    pub fn overloaded(cause: impl Into<BoxError>) -> Self {
        let verdict = Verdict { advice: Advice::Later, ..Verdict::HELD_BACK };
        Self::declare(ErrorKind::Overloaded, verdict, cause.into())
    }

    fn declare(kind: ErrorKind, verdict: Verdict, cause: BoxError) -> Self {
        Self::new(kind, verdict, Some(cause)).for_whole_operation()
    }

    /// Adds your word that nothing else in the operation took effect before this error.
    ///
    /// The error of a steadfast call inside an `execute` closure, or inside a service below a layer,
    /// speaks of that one call. An earlier step may have run, so without this the whole is ambiguous.
    #[must_use]
    pub fn for_whole_operation(mut self) -> Self {
        self.0.about = About::Operation;
        self
    }

    pub(crate) fn is_for_whole_operation(&self) -> bool {
        self.0.about == About::Operation
    }

    /// Adds the wait that the other side asked for.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.verdict.hint = Some(wait).filter(|wait| !wait.is_zero());
        self.report_mut().retry_after = Some(wait);
        self
    }

    /// An error as a [`Protocol`](crate::protocol::Protocol) reads it.
    pub fn new(kind: ErrorKind, verdict: Verdict, cause: Option<BoxError>) -> Self {
        Self(Box::new(Inner {
            kind,
            verdict,
            report: Report { attempts: u32::from(!kind.is_rejection()), ..Report::of(&verdict) },
            expired: None,
            is_claimed: false,
            cause: cause.map(Arc::from),
            about: About::Request,
            routed: None,
            presenter: None,
            presented: OnceLock::new(),
        }))
    }

    /// What ended the call, or its last attempt.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether some attempt may have taken effect. If so, look the operation up or repeat it with an
    /// idempotency key; do not assume that it failed.
    pub fn is_ambiguous(&self) -> bool {
        self.0.report.ambiguous
    }

    /// Whether trying later may work. It does not mean that doing so is safe.
    pub fn is_retryable(&self) -> bool {
        !matches!(self.0.verdict.advice, Advice::Final | Advice::Refused)
    }

    /// How many attempts were made. One that steadfast itself refused to make is not counted.
    pub fn attempts(&self) -> u32 {
        self.0.report.attempts
    }

    /// How long the server, a breaker or a pause asks the caller to wait before trying again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.report.retry_after
    }

    /// How the call went, including why retrying stopped.
    pub fn report(&self) -> Report {
        self.0.report
    }

    /// Which of steadfast's limits fired, if one did.
    pub fn timed_out(&self) -> Option<TimedOut> {
        let (deadline, phase) = self.0.expired?;
        Some(TimedOut { limit: deadline.limit, after: deadline.at - deadline.started(), phase })
    }

    /// The error that caused this one; the same as [`std::error::Error::source`].
    pub fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self.0.presenter {
            Some(present) => Some(&**self.0.presented.get_or_init(|| present(self))),
            None => self.0.cause.as_deref().map(|cause| cause as _),
        }
    }

    /// The first error of type `E` among the causes: an operation's own error, for one.
    pub fn find_cause<E: StdError + 'static>(&self) -> Option<&E> {
        let cause = self.0.cause.as_deref().map(|cause| cause as &(dyn StdError + 'static));
        iter::successors(cause, |error| (*error).source()).find_map(|error| error.downcast_ref())
    }
}

/// For the layer and protocol crates.
#[doc(hidden)]
impl Error {
    /// Our own error as it is, and any other as `read` has it.
    pub fn adopt(error: BoxError, read: impl FnOnce(BoxError) -> Self) -> Self {
        error.downcast().map_or_else(read, |ours| *ours)
    }

    /// `deadline` passed during `phase`. Time before the request was sent is not the server's fault.
    #[cold]
    pub fn expired(deadline: Deadline, phase: Phase) -> Self {
        let mut verdict = if phase == Phase::Sending { Verdict::HELD_BACK } else { Verdict::BROKEN };
        if deadline.caller_shortened {
            (verdict.health, verdict.out_of_time) = (Health::Neutral, true);
        }
        let mut error = Self::new(ErrorKind::Timeout, verdict, None);
        error.0.expired = Some((deadline, phase));
        error
    }

    /// For a call that had no time to begin with, so that nothing was tried.
    #[cold]
    pub fn too_late(deadline: Deadline) -> Self {
        let mut error = Self::expired(deadline, Phase::Sending);
        (error.0.verdict.advice, error.0.report.attempts) = (Advice::Later, 0);
        error
    }

    /// One of our layers refused to make the attempt, for `wait` if it knows how long.
    #[cold]
    pub fn rejected(kind: ErrorKind, wait: Option<Duration>) -> Self {
        let lasting = matches!(kind, ErrorKind::Aborted | ErrorKind::Stopped);
        let advice = if lasting { Advice::Final } else { Advice::Later };
        let mut error = Self::new(kind, Verdict { advice, ..Verdict::HELD_BACK }, None);
        error.0.report.retry_after = wait;
        error
    }

    /// The inner service's `poll_ready` failed. tower forbids using it again.
    #[cold]
    pub fn unready(cause: BoxError) -> Self {
        let verdict = Verdict { advice: Advice::Later, ..Verdict::UNREACHABLE };
        Self::adopt(cause, |cause| Self::new(ErrorKind::Unready, verdict, Some(cause)))
    }

    pub fn verdict(&self) -> Verdict {
        self.0.verdict
    }

    /// The error as a layer has it, with what that layer knows of its own request.
    #[must_use]
    pub fn revised(mut self, change: impl FnOnce(&mut Verdict)) -> Self {
        let was_ambiguous = self.0.verdict.delivery == Delivery::Ambiguous;
        change(&mut self.0.verdict);
        self.0.about = About::Request;
        let is_ambiguous = self.0.verdict.delivery == Delivery::Ambiguous;
        // Doubt that came from an earlier attempt outlasts any proof about this one.
        let report = self.report_mut();
        report.ambiguous = is_ambiguous || report.ambiguous && (!was_ambiguous || report.attempts > 1);
        self
    }

    /// The error as it leaves the outermost layer, or a client that sent what `fingerprint` stands for.
    #[must_use]
    pub fn ending_call(mut self, fingerprint: Option<u64>) -> Self {
        self.0.about = About::EndedCall(fingerprint);
        self
    }

    /// Whether it speaks for the request of the layer that has it, which has this `fingerprint`.
    pub(crate) fn is_about(&self, fingerprint: Option<u64>) -> bool {
        !matches!(self.0.about, About::EndedCall(sent) if sent.is_none() || sent != fingerprint)
    }

    /// The error of some other call, standing in for ours. It proves nothing about our request.
    #[must_use]
    pub fn of_another_call(mut self) -> Self {
        self.0.routed = None;
        self.revised(Verdict::doubt)
    }

    pub fn report_mut(&mut self) -> &mut Report {
        self.0.presented.take();
        &mut self.0.report
    }

    pub fn routed(&self) -> Option<&Routed> {
        self.0.routed.as_ref()
    }

    pub fn set_routed(&mut self, routed: Routed) {
        self.0.routed = Some(routed);
    }

    /// Gives an error with no cause of its own that of an `earlier` attempt.
    pub fn inherit_cause(&mut self, earlier: &Self) {
        self.0.cause = self.0.cause.take().or_else(|| earlier.0.cause.clone());
    }

    pub fn shared_cause(&self) -> Option<Shared> {
        self.0.cause.clone()
    }

    #[must_use]
    pub fn presented_by(mut self, presenter: fn(&Error) -> Shared) -> Self {
        self.0.presenter = Some(presenter);
        self
    }

    /// The deadline that fired.
    pub fn deadline(&self) -> Option<Deadline> {
        self.0.expired.map(|(deadline, _)| deadline)
    }

    /// What fired, if it was `own` and nobody has claimed it yet. The layer that makes the error may
    /// be below the one that set the limit, and only the latter tells its listeners.
    pub fn claim_timeout(&mut self, own: Option<Deadline>) -> Option<TimedOut> {
        let setting = |deadline: Deadline| (deadline.started(), deadline.length(), deadline.limit);
        let timed_out = self.timed_out().filter(|_| self.deadline().map(setting) == own.map(setting))?;
        (!std::mem::replace(&mut self.0.is_claimed, true)).then_some(timed_out)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.timed_out(), self.find_cause::<io::Error>().map(io::Error::kind)) {
            (Some(timed_out), _) => timed_out.fmt(f)?,
            (None, None | Some(io::ErrorKind::Other)) => f.write_str(self.kind().words().1)?,
            (None, Some(_)) if self.kind().is_rejection() => f.write_str(self.kind().words().1)?,
            (None, Some(io)) => write!(f, "{} ({io})", self.kind().words().1)?,
        }
        let fate = match self.0.verdict.delivery {
            Delivery::Ambiguous if self.is_ambiguous() => "the server may have processed the request",
            _ if self.is_ambiguous() => "the server may have processed an earlier attempt",
            Delivery::NotProcessed if self.attempts() <= 1 => "the request was not sent",
            _ => "the request did not take effect",
        };
        write!(f, "; {fate} ({})", self.0.report)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind())
            .field("message", &self.to_string())
            .field("cause", &self.0.cause)
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Error::source(self)
    }
}
