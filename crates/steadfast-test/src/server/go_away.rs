//! A GOAWAY that disowns a stream which has already arrived.
//!
//! h2 always names the newest stream that it has seen as the last one, so this frame is written by hand and
//! spliced in between h2's own.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::lock;

/// Keeps one connection's GOAWAY truthful: no stream above its last id is ever served.
#[derive(Default)]
pub(super) struct GoAway(Mutex<State>);

#[derive(Default)]
struct State {
    highest_served: u32,
    last_id: Option<u32>,
    queued: BytesMut,
    unflushed: bool,
}

impl GoAway {
    /// Whether this stream may be served. If so, no later GOAWAY will disown it.
    pub(super) fn admit(&self, id: u32) -> bool {
        let mut state = lock(&self.0);
        let admitted = state.last_id.is_none_or(|last| id <= last);
        if admitted {
            state.highest_served = state.highest_served.max(id);
        }
        admitted
    }

    /// Disowns this stream and all later ones. False if it is too late, because one has been served.
    pub(super) fn exclude(&self, id: u32) -> bool {
        let mut state = lock(&self.0);
        if state.highest_served > id {
            return false;
        }
        // A client's stream ids are odd, and 0 means none at all.
        let last_id = id.saturating_sub(2);
        if state.last_id.is_none_or(|announced| last_id < announced) {
            state.last_id = Some(last_id);
            // RFC 9113, section 6.8: 8 bytes of payload, type 7, no flags, stream 0.
            state.queued.put_slice(&[0, 0, 8, 7, 0, 0, 0, 0, 0]);
            state.queued.put_u32(last_id);
            state.queued.put_u32(h2::Reason::NO_ERROR.into());
        }
        true
    }

    /// Whether the socket has taken everything that h2 or this module tried to write.
    pub(super) fn all_written(&self) -> bool {
        let state = lock(&self.0);
        !state.unflushed && state.queued.is_empty()
    }
}

/// Writes queued frames when h2 flushes, which it does only between frames of its own.
pub(super) struct Splice<T> {
    io: T,
    go_away: Arc<GoAway>,
    writing: BytesMut,
}

impl<T: AsyncWrite + Unpin> Splice<T> {
    pub(super) fn new(io: T, go_away: Arc<GoAway>) -> Self {
        Self { io, go_away, writing: BytesMut::new() }
    }

    /// Finishes a spliced frame. This has to come before any other write.
    fn poll_spliced(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.go_away.0).unflushed = true;
        while !self.writing.is_empty() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.writing))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.writing.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Splice<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Splice<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_spliced(cx))?;
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let queued = std::mem::take(&mut lock(&self.go_away.0).queued);
        self.writing.extend_from_slice(&queued);
        ready!(self.poll_spliced(cx))?;
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        lock(&self.go_away.0).unflushed = false;
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
