//! A streamed request body that a layer is listening in on.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use steadfast_core::BoxError;

use super::ReplayBody;
use super::recording::Playback;

pub(super) fn interrupted() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "another attempt has taken over the request body")
}

/// A streamed body of type `B` that is being recorded or timed. See [`ReplayBody::from_tap`].
pub struct Tap<B> {
    pub(super) playback: Playback<B>,
    pub(super) forwarded: bool,
}

impl<B: ReplayBody> Tap<B> {
    /// The tap as a body, ready to be boxed.
    pub fn into_body(self) -> impl Body<Data = Bytes, Error = BoxError> + Unpin
    where
        B::Error: Into<BoxError>,
    {
        self.with_errors(|error| Some(error.map_or_else(|| interrupted().into(), Into::into)))
    }

    /// `convert` gets `None` where the attempt is cut off, and gives `None` to stall instead.
    pub(super) fn with_errors<E>(self, convert: fn(Option<B::Error>) -> Option<E>) -> Tapped<B, E> {
        Tapped { playback: self.playback, convert }
    }
}

impl<B> fmt::Debug for Tap<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap").finish_non_exhaustive()
    }
}

pub(super) struct Tapped<B: Body, E> {
    playback: Playback<B>,
    convert: fn(Option<B::Error>) -> Option<E>,
}

impl<B: ReplayBody, E> Body for Tapped<B, E> {
    type Data = Bytes;
    type Error = E;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, E>>> {
        match ready!(self.playback.poll_frame(cx)).transpose() {
            Ok(frame) => Poll::Ready(frame.map(Ok)),
            Err(error) => (self.convert)(error).map_or(Poll::Pending, |error| Poll::Ready(Some(Err(error)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.playback.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.playback.size_hint()
    }
}
