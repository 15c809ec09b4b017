//! A streamed request body that a layer is listening in on.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use steadfast_core::BoxError;
use steadfast_core::protocol::Progress;

use super::ReplayBody;
use super::recording::Playback;

pub(super) fn interrupted() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "another attempt has taken over the request body")
}

/// Starts following the progress of `body`, unless it is small and in memory.
#[inline]
pub(crate) fn watch<B: ReplayBody>(body: &mut B) -> Option<Progress> {
    if body.is_in_memory() {
        let bytes = body.size_hint().lower();
        return (bytes >= Progress::BYTES_PER_SECOND)
            .then(Progress::default)
            .inspect(|new| new.advance(bytes));
    }
    let (progress, forwarded) = (Progress::default(), body.is_forwarded());
    *body = B::from_tap(Tap { source: Source::Watched(mem::take(body), progress.clone()), forwarded });
    Some(progress)
}

/// A streamed body of type `B` that is being recorded or timed. See [`ReplayBody::from_tap`].
pub struct Tap<B> {
    pub(super) source: Source<B>,
    pub(super) forwarded: bool,
}

pub(super) enum Source<B> {
    Watched(B, Progress),
    Played(Playback<B>),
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
        Tapped { source: self.source, convert }
    }
}

impl<B> fmt::Debug for Tap<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap").finish_non_exhaustive()
    }
}

pub(super) struct Tapped<B: Body, E> {
    source: Source<B>,
    convert: fn(Option<B::Error>) -> Option<E>,
}

impl<B: ReplayBody, E> Body for Tapped<B, E> {
    type Data = Bytes;
    type Error = E;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, E>>> {
        let frame = match &mut self.source {
            Source::Played(playback) => ready!(playback.poll_frame(cx)),
            Source::Watched(body, progress) => {
                let frame = ready!(Pin::new(body).poll_frame(cx));
                let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
                progress.advance(data.map_or(0, |data| data.len() as u64));
                frame.map(|frame| frame.map_err(Some))
            }
        };
        match frame.transpose() {
            Ok(frame) => Poll::Ready(frame.map(Ok)),
            Err(error) => (self.convert)(error).map_or(Poll::Pending, |error| Poll::Ready(Some(Err(error)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Watched(body, _) => body.is_end_stream(),
            Source::Played(playback) => playback.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Watched(body, _) => body.size_hint(),
            Source::Played(playback) => playback.size_hint(),
        }
    }
}
