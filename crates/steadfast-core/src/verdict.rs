//! What one attempt proved.

use std::fmt;
use std::time::Duration;

/// Whether the request ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It ran and succeeded.
    Succeeded,
    /// There is proof that nothing acted on it. Any request may be sent again.
    NotProcessed,
    /// The server answered that it failed.
    Failed,
    /// It may or may not have taken effect.
    Ambiguous,
}

/// What a result says about the server, for a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It is working.
    Success,
    /// Nothing either way.
    Neutral,
    /// It is in trouble.
    Failure,
}

/// Whether another attempt could help. Whether one is safe is a separate question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// It would end the same way.
    Final,
    /// It might work later, but not within this call.
    Later,
    /// It might work.
    Retry,
    /// Only if an earlier attempt of this call may still be running.
    RetryIfAmbiguous,
    /// It might work, and the protocol knows that a resend is safe, whatever the request.
    Authorised,
    /// The server asked for no retry.
    Refused,
}

/// Where a client's error says that a request stopped. What that proves depends on what else the
/// layer saw of the attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsent {
    /// In the client's future, which had no connection to give it to.
    NoConnection,
    /// In a task of the client's, which had no connection to give it to.
    NoConnectionInWorker,
    /// The server turned it away unread.
    TurnedAway,
    /// The server is closing the connection. That is proof only if the client had begun on the body.
    Draining,
}

/// A protocol's status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// An HTTP status.
    Http(u16),
    /// A gRPC status code.
    Grpc(u8),
}

impl Code {
    /// The names of the gRPC codes, by number.
    pub const GRPC_NAMES: [&'static str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
}

impl fmt::Display for Code {
    /// An HTTP status prints as its number, a gRPC code as its name.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Http(status) => status.fmt(f),
            Self::Grpc(code) => f.write_str(Self::GRPC_NAMES.get(usize::from(code)).unwrap_or(&"UNKNOWN")),
        }
    }
}

/// A protocol's reading of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether the request ran.
    pub delivery: Delivery,
    /// What it says about the server.
    pub health: Health,
    /// Whether another attempt could help.
    pub advice: Advice,
    /// The server is throttling us.
    pub rate_limited: bool,
    /// The attempt ended because a deadline passed, which may have been the caller's.
    pub out_of_time: bool,
    /// For a client's error: how it came to be that the request may not have been processed.
    pub unsent: Option<Unsent>,
    /// An earlier request went out, which nothing said of this one can undo.
    pub doubted: bool,
    /// The real status is still to come, at the end of the body.
    pub provisional: bool,
    /// It is no failure, but the server only pointed elsewhere, which says nothing of earlier attempts.
    pub diverted: bool,
    /// The response's status.
    pub code: Option<Code>,
    /// How long the server asked us to wait.
    pub hint: Option<Duration>,
}

impl Verdict {
    /// It worked.
    pub const SUCCESS: Self = Self::new(Delivery::Succeeded, Health::Success, Advice::Final);
    /// The server could not be reached.
    pub const UNREACHABLE: Self = Self::new(Delivery::NotProcessed, Health::Failure, Advice::Retry);
    /// The request was held back on our own side.
    pub const HELD_BACK: Self = Self::new(Delivery::NotProcessed, Health::Neutral, Advice::Retry);
    /// The request can never be sent.
    pub const UNSENDABLE: Self = Self::new(Delivery::NotProcessed, Health::Neutral, Advice::Final);
    /// A healthy server said no.
    pub const DECLINED: Self = Self::new(Delivery::Failed, Health::Success, Advice::Final);
    /// The server is throttling us.
    pub const RATE_LIMITED: Self =
        Self { rate_limited: true, ..Self::new(Delivery::Failed, Health::Neutral, Advice::Retry) };
    /// Something broke, and the request may have run.
    pub const BROKEN: Self = Self::new(Delivery::Ambiguous, Health::Failure, Advice::Retry);

    /// A verdict with no status and no hint.
    pub const fn new(delivery: Delivery, health: Health, advice: Advice) -> Self {
        Self {
            delivery,
            health,
            advice,
            rate_limited: false,
            out_of_time: false,
            unsent: None,
            doubted: false,
            provisional: false,
            diverted: false,
            code: None,
            hint: None,
        }
    }

    /// Whether it is a success after which it no longer matters that an earlier attempt may have run.
    pub fn settles(&self) -> bool {
        self.delivery == Delivery::Succeeded && !self.provisional && !self.diverted
    }

    /// Withdraws any claim that a failed request did not run, because an earlier one went out: the
    /// request that was redirected, say.
    pub fn doubt(&mut self) {
        self.doubted = true;
        if self.delivery != Delivery::Succeeded {
            self.delivery = Delivery::Ambiguous;
        }
    }
}
