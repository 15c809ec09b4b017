//! Bodies that drip, stall and break.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use steadfast::BoxError;
use steadfast::types::{ReplayBody, Tap};
use tokio::time::{Sleep, sleep};

pub type Boxed = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Clone, Debug)]
pub enum Step {
    Data(Bytes),
    Trailers(HeaderMap),
    Wait(Duration),
    Break,
}

#[derive(Default)]
pub struct Steps {
    pub steps: VecDeque<Step>,
    pub size: SizeHint,
    /// Whether it tells of its end before it is polled for it.
    pub knows_end: bool,
    pub _alive: Option<Arc<()>>,
    pub waiting: Option<Pin<Box<Sleep>>>,
}

impl Body for Steps {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some(waiting) = &mut self.waiting {
                ready!(waiting.as_mut().poll(cx));
                self.waiting = None;
            }
            return Poll::Ready(match self.steps.pop_front() {
                Some(Step::Wait(time)) => {
                    self.waiting = Some(Box::pin(sleep(time)));
                    continue;
                }
                Some(Step::Data(data)) => {
                    if let Some(left) = self.size.exact() {
                        self.size = SizeHint::with_exact(left - data.len() as u64);
                    }
                    Some(Ok(Frame::data(data)))
                }
                Some(Step::Trailers(trailers)) => Some(Ok(Frame::trailers(trailers))),
                Some(Step::Break) => {
                    // Whoever polls on after the error sees a clean end, as with many real bodies.
                    self.steps.clear();
                    Some(Err("the body broke".into()))
                }
                None => None,
            });
        }
    }

    fn is_end_stream(&self) -> bool {
        self.knows_end && self.steps.is_empty() && self.waiting.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}

/// One request body type that is in memory or streamed, so that one boxed stack takes both.
pub enum Payload {
    Memory(Full<Bytes>),
    Stream(Boxed),
}

impl Default for Payload {
    fn default() -> Self {
        Self::Memory(Full::default())
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Memory(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Stream(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Memory(body) => body.is_end_stream(),
            Self::Stream(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Memory(body) => body.size_hint(),
            Self::Stream(body) => body.size_hint(),
        }
    }
}

impl ReplayBody for Payload {
    fn is_in_memory(&self) -> bool {
        matches!(self, Self::Memory(_))
    }

    fn duplicate(&self) -> Option<Self> {
        if let Self::Memory(body) = self { Some(Self::Memory(body.clone())) } else { None }
    }

    fn from_tap(tap: Tap<Self>) -> Self {
        Self::Stream(tap.into_body().boxed_unsync())
    }
}
