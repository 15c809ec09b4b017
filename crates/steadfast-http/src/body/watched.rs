//! A response body that a retry layer may have buffered, or a breaker is watching.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use steadfast_core::protocol::{Verdict, Watcher};
use steadfast_core::{BoxError, Error};

use crate::grpc::report::Stamp;
use crate::grpc::verdict;
use crate::grpc::wire::Flavor;

pin_project! {
    /// The response body of the retry and breaker layers. It yields exactly what the server sent.
    pub struct ResponseBody<B> {
        // `None` once it has been moved to `buffer`.
        #[pin]
        inner: Option<B>,
        buffer: Option<Box<Buffer<B>>>,
        watcher: Option<Box<dyn Watcher>>,
        flavor: Flavor,
        stamp: Option<Stamp>,
    }
}

/// Tells two watchers the same.
struct Both(Box<dyn Watcher>, Box<dyn Watcher>);

impl Watcher for Both {
    fn data(&mut self) {
        self.0.data();
        self.1.data();
    }

    fn end(self: Box<Self>, verdict: Verdict) {
        self.0.end(verdict);
        self.1.end(verdict);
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
    pub(crate) fn new(inner: B, flavor: Flavor, stamp: Option<Stamp>) -> Self {
        Self { inner: Some(inner), buffer: None, watcher: None, flavor, stamp }
    }

    pub(crate) fn restamp(&mut self, stamp: Option<Stamp>) {
        self.stamp = stamp;
    }

    pub(crate) fn watch(&mut self, watcher: Box<dyn Watcher>) {
        self.watcher = Some(match self.watcher.take() {
            Some(first) => Box::new(Both(first, watcher)),
            None => watcher,
        });
    }

    /// What has been read ahead, and whether that is all of it.
    pub(crate) fn buffered(&self) -> (&[u8], bool) {
        self.buffer.as_ref().map_or((&[], false), |buffer| (&buffer.data, buffer.rest.is_none()))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> ResponseBody<B> {
    /// Reads ahead until the body ends or passes `limit` bytes.
    pub(crate) fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let buffer = self.buffer.get_or_insert_with(|| {
            Box::new(Buffer { data: BytesMut::new(), trailers: None, rest: self.inner.take().map(Box::pin) })
        });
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

/// What `frame` proves of the call, if it ends the body.
fn ending<E: 'static>(frame: Option<&Result<Frame<Bytes>, E>>, flavor: Flavor) -> Option<Verdict> {
    let is_grpc = flavor == Flavor::Grpc;
    match frame {
        Some(Ok(frame)) => frame
            .trailers_ref()
            .map(|trailers| if is_grpc { verdict::of_trailers(trailers) } else { Verdict::SUCCESS }),
        Some(Err(error)) => Some((error as &dyn Any).downcast_ref().map_or(Verdict::BROKEN, Error::verdict)),
        // A gRPC response must end with a status.
        None => Some(if is_grpc { Verdict::BROKEN } else { Verdict::SUCCESS }),
    }
}

impl<B: Body<Data = Bytes, Error: 'static>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let mut frame = ready!(match (this.inner.as_pin_mut(), this.buffer) {
            (Some(inner), _) => inner.poll_frame(cx),
            (None, buffer) => buffer.as_mut().map_or(Poll::Ready(None), |buffer| buffer.poll_frame(cx)),
        });
        if let Some(mut watcher) = this.watcher.take() {
            match ending(frame.as_ref(), *this.flavor) {
                Some(verdict) => watcher.end(verdict),
                None => {
                    watcher.data();
                    *this.watcher = Some(watcher);
                }
            }
        }
        if let (Some(stamp), Some(Ok(frame))) = (this.stamp, &mut frame) {
            frame.trailers_mut().into_iter().for_each(|trailers| stamp.apply(trailers));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let Some(buffer) = &self.buffer else { return self.inner.as_ref().is_none_or(Body::is_end_stream) };
        buffer.data.is_empty()
            && buffer.trailers.is_none()
            && buffer.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let none = || SizeHint::with_exact(0);
        let Some(buffer) = &self.buffer else {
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
        Self::new(B::default(), Flavor::Http, None)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
