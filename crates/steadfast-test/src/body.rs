//! The body of a scripted response.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    sync::Mutex,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};
use tower::BoxError;

use crate::{
    error,
    exchange::Upload,
    lock,
    reply::{Content, Ending},
};

/// The response body of a [`Mock`](crate::Mock). The default is empty.
#[derive(Default)]
pub struct ReplyBody {
    /// The request, if it is being echoed. The mutex only makes this type `Sync`.
    echo: Option<Mutex<Upload>>,
    chunks: VecDeque<Bytes>,
    gap: Duration,
    pause: Option<Pin<Box<Sleep>>>,
    ending: Ending,
    trailers: Option<HeaderMap>,
    /// How many more bytes the head promised, if it gave a length.
    promised: Option<u64>,
    flushed: bool,
}

impl ReplyBody {
    pub(crate) fn new(content: Content, echo: Option<Upload>) -> Self {
        let Content { mut chunks, gap, ending, trailers } = content;
        let length: usize = chunks.iter().map(Bytes::len).sum();
        // Stating a length that gets fulfilled would let an HTTP/1.1 client finish a body meant not to.
        let sized = length > 0 && ending != Ending::Stall && trailers.is_empty() && echo.is_none();
        if ending == Ending::Break {
            let mut allowed = length / 2;
            chunks.retain_mut(|chunk| {
                chunk.truncate(allowed);
                allowed -= chunk.len();
                !chunk.is_empty()
            });
        }
        Self {
            echo: echo.map(Mutex::new),
            chunks: chunks.into(),
            gap,
            pause: None,
            ending,
            trailers: (!trailers.is_empty()).then_some(trailers),
            promised: sized.then_some(length as u64),
            flushed: false,
        }
    }

    pub(crate) fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_ref()
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();

        // Echoing the bytes echoes the messages, framing and all.
        while let Some(upload) = &this.echo {
            let next = ready!(lock(upload).poll_frame(cx));
            match next {
                Some(Ok(frame)) if frame.is_trailers() => {}
                Some(Ok(frame)) => return Poll::Ready(Some(Ok(frame))),
                Some(Err(error)) => {
                    *this = Self::default();
                    return Poll::Ready(Some(Err(error)));
                }
                None => this.echo = None,
            }
        }

        if let Some(pause) = &mut this.pause {
            ready!(pause.as_mut().poll(cx));
            this.pause = None;
        }
        if let Some(chunk) = this.chunks.pop_front() {
            this.promised = this.promised.map(|bytes| bytes - chunk.len() as u64);
            if !this.gap.is_zero() && !this.chunks.is_empty() {
                this.pause = Some(Box::pin(sleep(this.gap)));
            }
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }

        match this.ending {
            Ending::Clean => Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
            Ending::Stall => Poll::Pending,
            // hyper discards what it has buffered when a body fails, and flushes it when a body is pending.
            Ending::Break if !this.flushed => {
                this.flushed = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Ending::Break => {
                *this = Self::default();
                Poll::Ready(Some(Err(error::broken_body())))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.echo.is_none()
            && self.chunks.is_empty()
            && self.ending == Ending::Clean
            && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.promised {
            Some(bytes) => SizeHint::with_exact(bytes),
            None if self.is_end_stream() => SizeHint::with_exact(0),
            None => SizeHint::new(),
        }
    }
}

impl fmt::Debug for ReplyBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyBody")
            .field("chunks", &self.chunks)
            .field("ending", &self.ending)
            .field("trailers", &self.trailers)
            .finish_non_exhaustive()
    }
}
