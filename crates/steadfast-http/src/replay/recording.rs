//! Recording a streamed body while it is sent.
//!
//! Nothing is read ahead, since that would deadlock a bidirectional call. Each attempt has a cursor
//! on one shared tape. The cursor at the tape's end pulls from the source; those behind it replay.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use steadfast_core::kit::Lock;
use steadfast_core::protocol::Upload;

use super::ReplayBody;
use super::chunks::Chunks;
use super::tap::Tap;

/// `Err(None)`: this cursor is cut off.
type Next<E> = Poll<Option<Result<Frame<Bytes>, Option<E>>>>;

struct Tape<B> {
    source: B,
    size: SizeHint,
    forwarded: bool,
    upload: Upload,
    recorded: Chunks,
    limit: usize,
    trailers: Option<HeaderMap>,
    ended: bool,
    failed: bool,
    /// Once past the limit, the only cursor that may go on. Nothing more is recorded.
    sole: Option<u32>,
    /// Cursors below this are superseded.
    floor: u32,
    issued: u32,
    alive: u32,
    /// The call is over, so there will be no more cursors.
    closed: bool,
    /// The source wakes only whoever polled it last, so the rest are woken from here.
    waiting: Vec<Waker>,
}

impl<B> Tape<B> {
    fn wait(&mut self, waker: &Waker) {
        if !self.waiting.iter().any(|known| known.will_wake(waker)) {
            self.waiting.push(waker.clone());
        }
    }

    fn is_cut_off(&self, cursor: u32) -> bool {
        cursor < self.floor || self.sole.is_some_and(|sole| sole != cursor)
    }

    fn stop_recording(&mut self, cursor: u32) {
        self.sole = Some(cursor);
        self.recorded = Chunks::default();
        self.upload.note_one_shot();
    }
}

/// Changes the tape, then wakes everyone waiting on it.
fn change<B, R>(tape: &Lock<Tape<B>>, edit: impl FnOnce(&mut Tape<B>) -> R) -> R {
    let mut held = tape.lock();
    let (result, waiting) = (edit(&mut held), mem::take(&mut held.waiting));
    drop(held);
    waiting.into_iter().for_each(Waker::wake);
    result
}

/// The call's hold on the tape.
pub(crate) struct Recording<B>(Arc<Lock<Tape<B>>>);

impl<B: ReplayBody> Recording<B> {
    /// Swaps `body` for the first cursor on a tape of it. With no `limit` nothing is recorded, and the
    /// body is only followed.
    pub(crate) fn start(body: &mut B, limit: Option<usize>) -> Self {
        let recording = Self(Arc::new(Lock::new(Tape {
            size: body.size_hint(),
            forwarded: body.is_forwarded(),
            source: mem::take(body),
            upload: Upload::default(),
            recorded: Chunks::default(),
            limit: limit.unwrap_or(0),
            trailers: None,
            ended: false,
            failed: false,
            sole: None,
            floor: 0,
            issued: 0,
            alive: 0,
            closed: false,
            waiting: Vec::new(),
        })));
        *body = recording.play().unwrap_or_default();
        if limit.is_none() {
            recording.0.lock().stop_recording(0);
        }
        recording
    }

    /// The body from its start, unless some of it is lost.
    pub(crate) fn play(&self) -> Option<B> {
        let mut tape = self.0.lock();
        if tape.failed || tape.sole.is_some() {
            return None;
        }
        let cursor = Cursor { id: tape.issued, sent: 0, was_read: false, done: false };
        tape.issued += 1;
        tape.alive += 1;
        let playback = Playback { tape: self.0.clone(), size: tape.size, cursor };
        let forwarded = tape.forwarded;
        drop(tape);
        Some(B::from_tap(Tap { playback, forwarded }))
    }

    pub(crate) fn is_whole(&self) -> bool {
        let tape = self.0.lock();
        !tape.failed && tape.sole.is_none()
    }

    /// The body's progress, as the attempt with the latest cursor sees it.
    pub(crate) fn upload(&self) -> Upload {
        let tape = self.0.lock();
        tape.upload.for_copy(tape.issued - 1)
    }

    /// Cuts off every cursor so far, so that none can push the tape past its limit.
    pub(crate) fn supersede(&self) {
        change(&self.0, |tape| tape.floor = tape.issued);
    }

    /// A cursor that can't be made to fail would leave its request hanging half sent, so the next
    /// attempt waits until it is dropped.
    pub(crate) fn poll_released(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut tape = self.0.lock();
        if tape.alive == 0 || B::can_interrupt() {
            return Poll::Ready(());
        }
        tape.wait(cx.waker());
        Poll::Pending
    }
}

impl<B> Drop for Recording<B> {
    fn drop(&mut self) {
        self.0.lock().closed = true;
    }
}

struct Cursor {
    id: u32,
    sent: u64,
    was_read: bool,
    /// It has given everything, trailers included.
    done: bool,
}

impl Cursor {
    fn data<E>(&mut self, data: Bytes) -> Next<E> {
        self.sent += data.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn replay<B: ReplayBody>(&mut self, tape: &Tape<B>) -> Option<Next<B::Error>> {
        if tape.is_cut_off(self.id) || tape.failed {
            // Never a clean end: the server would take a part of the body for all of it.
            return Some(Poll::Ready(Some(Err(None))));
        }
        if let Some(data) = tape.recorded.read_from(self.sent) {
            return Some(self.data(data));
        }
        self.done = tape.ended;
        tape.ended.then(|| Poll::Ready(tape.trailers.clone().map(|trailers| Ok(Frame::trailers(trailers)))))
    }

    fn pull<B: ReplayBody>(&mut self, tape: &mut Tape<B>, cx: &mut Context<'_>) -> Next<B::Error> {
        let frame = match Pin::new(&mut tape.source).poll_frame(cx) {
            Poll::Pending => {
                // An oversize first frame was kept in case it was the whole body. It is not.
                if tape.recorded.len() > tape.limit {
                    tape.stop_recording(self.id);
                }
                tape.upload.note_waiting();
                return Poll::Pending;
            }
            Poll::Ready(Some(Err(error))) => {
                tape.failed = true;
                tape.upload.note_failed();
                return Poll::Ready(Some(Err(Some(error))));
            }
            Poll::Ready(frame) => frame.and_then(Result::ok).map(Frame::into_data),
        };
        tape.upload.note_moved(frame.iter().flatten().map(|data| data.len() as u64).sum());
        let Some(Ok(data)) = frame else {
            tape.trailers = frame.and_then(|frame| frame.err()?.into_trailers().ok());
            (tape.ended, self.done) = (true, true);
            return Poll::Ready(tape.trailers.clone().map(|trailers| Ok(Frame::trailers(trailers))));
        };
        tape.ended = tape.source.is_end_stream();
        if tape.sole.is_none() && !data.is_empty() {
            let too_long = tape.recorded.len().saturating_add(data.len()) > tape.limit;
            let may_be_all = self.sent == 0 && tape.size.lower() <= data.len() as u64;
            if too_long && !may_be_all || tape.closed && tape.alive == 1 {
                tape.stop_recording(self.id);
            } else {
                tape.recorded.push(&data, tape.limit);
            }
        }
        self.data(data)
    }
}

/// One attempt's body.
pub(super) struct Playback<B> {
    tape: Arc<Lock<Tape<B>>>,
    size: SizeHint,
    cursor: Cursor,
}

impl<B: ReplayBody> Playback<B> {
    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next<B::Error> {
        if self.cursor.done {
            return Poll::Ready(None);
        }
        let mut tape = self.tape.lock();
        if !mem::replace(&mut self.cursor.was_read, true) {
            tape.upload.for_copy(self.cursor.id).note_read();
        }
        let next = self.cursor.replay(&tape).unwrap_or_else(|| self.cursor.pull(&mut tape, cx));
        self.cursor.done |= next.is_ready()
            && !tape.is_cut_off(self.cursor.id)
            && tape.ended
            && tape.trailers.is_none()
            && self.cursor.sent >= tape.recorded.len() as u64;
        if next.is_pending() {
            tape.wait(cx.waker());
        } else if tape.alive > 1 {
            drop(tape);
            change(&self.tape, |_| ());
        }
        next
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.cursor.done
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let mut left = SizeHint::new();
        left.set_lower(self.size.lower().saturating_sub(self.cursor.sent));
        if let Some(upper) = self.size.upper() {
            left.set_upper(upper.saturating_sub(self.cursor.sent));
        }
        left
    }
}

impl<B> Drop for Playback<B> {
    fn drop(&mut self) {
        change(&self.tape, |tape| tape.alive -= 1);
    }
}
