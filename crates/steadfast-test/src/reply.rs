//! What to do with one request.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

/// What to do with one request: answer it, or fail in a chosen way.
///
/// Start from a constructor and refine it. By default the whole request is read first.
///
/// ```
/// use std::time::Duration;
/// use steadfast_test::{Reply, grpc};
///
/// let throttled = Reply::status(429).header("retry-after", 2);
/// let slow = Reply::ok().body("hello").delay(Duration::from_secs(5));
/// let pushback = Reply::grpc_status(grpc::UNAVAILABLE).header("grpc-retry-pushback-ms", 250);
/// ```
///
/// # Did it run?
///
/// The [`Ledger`](crate::Ledger) counts a request as run once it has been read, before any delay. The
/// exceptions, which [`ran`](Self::ran) overrides, are the replies that decline the request:
///
/// - [`refused`](Self::refused), [`go_away`](Self::go_away) and anything
///   [`before_body`](Self::before_body);
/// - 501, 505 and every 4xx but 408, 444, 460 and 499;
/// - a [`grpc_status`](Self::grpc_status) that rejects the call.
///
/// A request whose body breaks off while it is being read gets no reply. It never runs, unless the reply is
/// one that [`run_on_head`](Self::run_on_head) made.
#[derive(Clone, Debug)]
#[must_use = "a reply does nothing until it is part of a script"]
pub struct Reply {
    pub(crate) action: Action,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) content: Content,
    pub(crate) delay: Duration,
    pub(crate) before_body: bool,
    pub(crate) on_head: bool,
    pub(crate) declines: bool,
    ran: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Respond,
    Echo,
    Stall,
    Fail(Failure),
}

/// A way to end a request without a response. Each transport acts it out as well as it can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    Disconnect,
    Refuse,
    GoAway,
    Reset(u32),
}

/// Everything that follows the response head.
#[derive(Clone, Debug, Default)]
pub(crate) struct Content {
    pub(crate) chunks: Vec<Bytes>,
    pub(crate) gap: Duration,
    pub(crate) ending: Ending,
    pub(crate) trailers: HeaderMap,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Ending {
    #[default]
    Clean,
    Break,
    Stall,
}

impl Reply {
    pub(crate) fn new(action: Action) -> Self {
        Self {
            action,
            status: StatusCode::OK,
            headers: HeaderMap::new(),
            content: Content::default(),
            delay: Duration::ZERO,
            before_body: false,
            on_head: false,
            declines: false,
            ran: None,
        }
    }

    /// Answers 200 with an empty body.
    pub fn ok() -> Self {
        Self::new(Action::Respond)
    }

    /// Answers with this status and an empty body.
    ///
    /// # Panics
    ///
    /// If `status` is not a final status, from 200 to 999.
    #[track_caller]
    pub fn status(status: u16) -> Self {
        assert!((200..1000).contains(&status), "{status} is not a final HTTP status");
        Self {
            status: StatusCode::from_u16(status).expect("the range was checked"),
            declines: matches!(status, 400..=499 | 501 | 505) && !matches!(status, 408 | 444 | 460 | 499),
            ..Self::ok()
        }
    }

    /// Never answers, and keeps the connection open.
    pub fn stall() -> Self {
        Self::new(Action::Stall)
    }

    /// Reads the request, runs it, and drops the connection without answering.
    ///
    /// On HTTP/2 this takes the connection's other streams with it.
    pub fn lost() -> Self {
        Self::new(Action::Fail(Failure::Disconnect))
    }

    /// Drops the connection as soon as the request head arrives.
    ///
    /// The request does not run, but the client cannot tell this from [`lost`](Self::lost).
    pub fn hang_up() -> Self {
        Self::lost().before_body()
    }

    /// Refuses the request in a way that proves it did not run: HTTP/2's `REFUSED_STREAM`.
    ///
    /// A [`Mock`](crate::Mock) fails as if it could not connect. HTTP/1.1 has no such signal, so there it
    /// is [`hang_up`](Self::hang_up).
    pub fn refused() -> Self {
        Self::new(Action::Fail(Failure::Refuse)).before_body()
    }

    /// Sends an HTTP/2 `GOAWAY` (`NO_ERROR`) whose last stream is the one before this request's.
    ///
    /// Earlier streams on the connection finish and later ones do not run. If a later one has been served
    /// already, the frame would be a lie, so the request is [`refused`](Self::refused) instead, as it is on
    /// HTTP/1.1 and by a [`Mock`](crate::Mock).
    pub fn go_away() -> Self {
        Self::new(Action::Fail(Failure::GoAway)).before_body()
    }

    /// Reads the request, runs it, and resets its HTTP/2 stream with `INTERNAL_ERROR`.
    ///
    /// On HTTP/1.1 and in a [`Mock`](crate::Mock) it is [`lost`](Self::lost).
    pub fn reset() -> Self {
        Self::reset_with(h2::Reason::INTERNAL_ERROR)
    }

    /// Like [`reset`](Self::reset), with another error code: a number or an `h2::Reason`.
    pub fn reset_with(code: impl Into<u32>) -> Self {
        Self::new(Action::Fail(Failure::Reset(code.into())))
    }

    /// Adds a response header, keeping earlier ones of the same name.
    ///
    /// # Panics
    ///
    /// If the name or the value is not valid in a header.
    #[track_caller]
    pub fn header(mut self, name: impl AsRef<str>, value: impl Display) -> Self {
        append(&mut self.headers, name.as_ref(), value);
        self
    }

    /// Adds a trailer. Over HTTP/1.1, trailers go only to a client that sent `TE: trailers`.
    ///
    /// # Panics
    ///
    /// If the name or the value is not valid in a header.
    #[track_caller]
    pub fn trailer(mut self, name: impl AsRef<str>, value: impl Display) -> Self {
        append(&mut self.content.trailers, name.as_ref(), value);
        self
    }

    /// Sets the response body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        self.chunks([body])
    }

    /// Sets a body that is sent piece by piece. Add a [`gap`](Self::gap) to drip it.
    pub fn chunks(mut self, chunks: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        self.content.chunks = chunks.into_iter().map(Into::into).filter(|chunk| !chunk.is_empty()).collect();
        self
    }

    /// Waits this long between one chunk, or gRPC message, and the next.
    pub fn gap(mut self, gap: Duration) -> Self {
        self.content.gap = gap;
        self
    }

    /// Sends the head and the first half of the body's bytes, then breaks off.
    ///
    /// HTTP/1.1 drops the connection; HTTP/2 resets the stream with `INTERNAL_ERROR`.
    pub fn break_body(mut self) -> Self {
        self.content.ending = Ending::Break;
        self
    }

    /// Sends the head and whatever body was set, then goes silent without ending the body.
    pub fn stall_body(mut self) -> Self {
        self.content.ending = Ending::Stall;
        self
    }

    /// Waits this long before sending the head, or before failing.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Acts as soon as the request head arrives, and leaves the request body unread.
    pub fn before_body(mut self) -> Self {
        self.before_body = true;
        self
    }

    /// Counts the request as run as soon as its head arrives, even if its body never completes.
    ///
    /// This is a handler that starts work without waiting for the body. The reply still waits for it, unless
    /// it is also [`before_body`](Self::before_body). A reply that declines or refuses the request still
    /// does not run it.
    ///
    /// [`Script::from_fn`](crate::Script::from_fn) picks a reply only once the body has been read, so use
    /// a sequence or [`Script::from_head`](crate::Script::from_head).
    pub fn run_on_head(mut self) -> Self {
        self.on_head = true;
        self
    }

    /// Says whether the request counts as having run, in place of [the default](Self#did-it-run).
    pub fn ran(mut self, ran: bool) -> Self {
        self.ran = Some(ran);
        self
    }

    /// Whether a request that gets this reply counts as having run.
    pub fn counts_as_run(&self) -> bool {
        self.ran.unwrap_or(!self.declines && !self.is_refusal() && (self.on_head || !self.before_body))
    }

    /// Whether the transport itself tells the client that the request will not be served.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.action, Action::Fail(Failure::Refuse | Failure::GoAway))
    }
}

#[track_caller]
fn append(map: &mut HeaderMap, name: &str, value: impl Display) {
    let Ok(name) = HeaderName::try_from(name) else { panic!("{name:?} is not a valid header name") };
    let Ok(value) = HeaderValue::from_bytes(value.to_string().as_bytes()) else {
        panic!("invalid value for {name:?}")
    };
    map.append(name, value);
}
