//! A response body that a retry layer may have buffered, or a breaker is watching.

use std::any::Any;
use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use steadfast_core::kit::{Alarm, Rare, ambient};
use steadfast_core::protocol::{Verdict, Watcher};
use steadfast_core::{BoxError, Error, Phase};

use crate::grpc::report::Stamp;
use crate::grpc::verdict;

pin_project! {
    /// The response body of the retry and breaker layers. It yields exactly what the server sent.
    pub struct ResponseBody<B> {
        // `None` once it has been moved to `buffer`.
        #[pin]
        inner: Option<B>,
        buffer: Rare<Box<Buffer<B>>>,
        watcher: Rare<Box<dyn Watcher>>,
        stamp: Stamp,
    }
}

thread_local!(static BUFFERING: Cell<bool> = const { Cell::new(false) });

/// Whether the body being polled is read ahead by a retry layer, rather than by its caller.
pub(super) fn is_buffering() -> bool {
    BUFFERING.get()
}

/// Puts back what [`is_buffering`] said before, also when a body panics.
struct Buffering(bool);

impl Drop for Buffering {
    fn drop(&mut self) {
        BUFFERING.set(self.0);
    }
}

/// What was read ahead, and the rest.
struct Buffer<B> {
    data: BytesMut,
    trailers: Option<HeaderMap>,
    rest: Option<Pin<Box<B>>>,
}

impl<B: Body<Data = Bytes>> Buffer<B> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.data).freeze()))));
        }
        match &mut self.rest {
            Some(rest) => rest.as_mut().poll_frame(cx),
            None => Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
        }
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(crate) fn new(inner: B, stamp: Stamp) -> Self {
        Self { inner: Some(inner), buffer: Rare::NONE, watcher: Rare::NONE, stamp }
    }

    pub(crate) fn restamp(&mut self, stamp: Stamp) {
        self.stamp = stamp;
    }

    pub(crate) fn watch(&mut self, watcher: Box<dyn Watcher>) {
        *self.watcher = Some(watcher);
    }

    /// All of the data, if it has been buffered to its end.
    pub(crate) fn whole(&self) -> Option<&[u8]> {
        self.buffer.as_ref().filter(|buffer| buffer.rest.is_none()).map(|buffer| &buffer.data[..])
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> ResponseBody<B> {
    /// Reads ahead until the body ends or passes `limit` bytes.
    pub(crate) fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let buffer = self.buffer.get_or_insert_with(|| {
            Box::new(Buffer { data: BytesMut::new(), trailers: None, rest: self.inner.take().map(Box::pin) })
        });
        let _buffering = Buffering(BUFFERING.replace(true));
        // A body that yields empty frames for ever must not keep the task from its timers.
        for _ in 0..256 {
            let Some(rest) = &mut buffer.rest else { return Poll::Ready(Ok(())) };
            if (buffer.data.len() as u64).saturating_add(rest.size_hint().lower()) > limit as u64 {
                return Poll::Ready(Ok(()));
            }
            let frame = ready!(rest.as_mut().poll_frame(cx)).transpose();
            match frame.map_err(|error| super::broke_off(error.into()))?.map(Frame::into_data) {
                Some(Ok(data)) => buffer.data.extend_from_slice(&data),
                end => {
                    buffer.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    buffer.rest = None;
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Tells the watcher what `frame` means for the call, if anything yet.
fn tell<E: 'static>(
    slot: &mut Option<Box<dyn Watcher>>,
    frame: &Poll<Option<Result<Frame<Bytes>, E>>>,
    cx: &mut Context<'_>,
) {
    let verdict = match frame {
        // An outer timeout is about to fail this body, and would otherwise look like a lost interest.
        Poll::Pending => match ambient::poll_expired(&mut Alarm::default(), cx) {
            Poll::Ready(deadline) => Error::expired(deadline, Phase::Body).verdict(),
            Poll::Pending => return,
        },
        Poll::Ready(Some(Ok(frame))) => match frame.trailers_ref() {
            Some(trailers) => verdict::of_trailers(trailers),
            None => return slot.iter_mut().for_each(|watcher| watcher.data()),
        },
        Poll::Ready(Some(Err(error))) => {
            (error as &dyn Any).downcast_ref().map_or(Verdict::BROKEN, Error::verdict)
        }
        Poll::Ready(None) => Verdict::BROKEN,
    };
    if let Some(watcher) = slot.take() {
        watcher.end(verdict);
    }
}

impl<B: Body<Data = Bytes, Error: 'static>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let mut frame = match (this.inner.as_pin_mut(), this.buffer) {
            (Some(inner), _) => inner.poll_frame(cx),
            (None, buffer) => buffer.as_mut().map_or(Poll::Ready(None), |buffer| buffer.poll_frame(cx)),
        };
        if this.watcher.is_some() {
            tell(this.watcher, &frame, cx);
        }
        if let Poll::Ready(Some(Ok(frame))) = &mut frame
            && let Some(trailers) = frame.trailers_mut()
        {
            this.stamp.apply(trailers);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        let Some(buffer) = &*self.buffer else { return self.inner.as_ref().is_none_or(Body::is_end_stream) };
        buffer.data.is_empty()
            && buffer.trailers.is_none()
            && buffer.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let none = || SizeHint::with_exact(0);
        let Some(buffer) = &*self.buffer else {
            return self.inner.as_ref().map_or_else(none, Body::size_hint);
        };
        let (held, rest) =
            (buffer.data.len() as u64, buffer.rest.as_ref().map_or_else(none, Body::size_hint));
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(held));
        // An exact size would have HTTP/1 send a `Content-Length`, which leaves no room for trailers.
        if let Some(upper) = rest.upper().filter(|_| buffer.trailers.is_none()) {
            hint.set_upper(upper.saturating_add(held));
        }
        hint
    }
}

impl<B: Default> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::new(B::default(), Stamp::NONE)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
