//! How layers share a deadline and a timer without touching the request.
//!
//! A timeout publishes its deadline in a thread-local while it polls its inner future. Every layer
//! inside checks that deadline when it would return `Pending`, so the innermost one makes the error:
//! it knows whether anything was sent, and the layers above it see an ordinary failure. Inner
//! timeouts polled with the same waker ask the outermost to wake them, so a stack needs one timer and
//! one clock read.

use std::cell::Cell;
use std::task::{Context, Poll};

use crate::alarm::{Alarm, WakerId};
use crate::limit::Deadline;
use crate::moment::Moment;

#[derive(Clone, Copy)]
struct Frame {
    deadline: Deadline,
    /// The earliest deadline that covers a whole call, and so may be sent to a server.
    announced: Moment,
    /// The waker that the frame's owner will wake at `wake`.
    waker: WakerId,
    wake: Moment,
}

struct Ambient {
    frame: Cell<Frame>,
    /// A clock reading taken since the innermost frame was entered, or `Moment::PAST`.
    now: Cell<Moment>,
    hints: Cell<AttemptHints>,
}

thread_local! {
    static AMBIENT: Ambient = const {
        let frame = Frame {
            deadline: Deadline::NONE,
            announced: Moment::NEVER,
            waker: WakerId::NONE,
            wake: Moment::NEVER,
        };
        let hints = AttemptHints { progress: Moment::PAST, repeatable: true };
        Ambient { frame: Cell::new(frame), now: Cell::new(Moment::PAST), hints: Cell::new(hints) }
    };
}

/// What the layers of a `ResilienceLayer` tell its default per-attempt limit. Each writes its part
/// just before polling inward, and no other code runs before the limit reads it.
#[derive(Clone, Copy, Debug)]
pub struct AttemptHints {
    /// When the upload last moved, or `Moment::PAST`.
    pub progress: Moment,
    /// Whether the request could be sent again if this attempt were cut short.
    pub repeatable: bool,
}

/// Edits the hints and returns them.
#[inline]
pub fn hints(edit: impl FnOnce(&mut AttemptHints)) -> AttemptHints {
    let mut hints = AMBIENT.with(|ambient| ambient.hints.get());
    edit(&mut hints);
    AMBIENT.with(|ambient| ambient.hints.set(hints));
    hints
}

#[inline]
fn frame() -> Frame {
    AMBIENT.with(|ambient| ambient.frame.get())
}

#[inline]
fn set_frame(frame: Frame) {
    AMBIENT.with(|ambient| ambient.frame.set(frame));
}

/// The deadline in force, which may not have started yet.
#[inline]
pub fn current() -> Deadline {
    frame().deadline
}

/// The deadline to tell a server of, or `Moment::NEVER`.
#[inline]
pub fn announced() -> Moment {
    frame().announced
}

/// The deadline in force, if it has already passed. Nothing may be sent then.
#[inline]
pub fn expired() -> Option<Deadline> {
    let deadline = current();
    (deadline.at != Moment::NEVER && deadline.is_started() && Moment::now() >= deadline.at)
        .then_some(deadline)
}

#[inline]
fn shared_now() -> Moment {
    let mut now = AMBIENT.with(|ambient| ambient.now.get());
    if now == Moment::PAST {
        now = Moment::now();
        AMBIENT.with(|ambient| ambient.now.set(now));
    }
    now
}

/// Puts the outer frame back, also when the inner future panics.
struct Restore(Frame);

impl Restore {
    #[inline]
    fn enter(outer: Frame, inner: Frame) -> Self {
        set_frame(inner);
        AMBIENT.with(|ambient| ambient.now.set(Moment::PAST));
        Self(outer)
    }
}

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        set_frame(self.0);
    }
}

/// Runs `f` under `deadline` in place of the current one. Nobody wakes the calls inside for it, so
/// they set their own alarms.
pub(super) fn replacing<R>(deadline: Deadline, announced: Moment, f: impl FnOnce() -> R) -> R {
    let _restore =
        Restore::enter(frame(), Frame { deadline, announced, waker: WakerId::NONE, wake: Moment::NEVER });
    f()
}

/// Polls `inner` under `own` and whatever deadline is already in force. If it is still pending once
/// the earlier of the two has passed, gives that one as the error.
#[inline]
pub fn within<T>(
    own: &mut Deadline,
    announce: Moment,
    alarm: &mut Alarm,
    cx: &mut Context<'_>,
    inner: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<Result<T, Deadline>> {
    let (outer, waker) = (frame(), WakerId::of(cx.waker()));
    let deadline = outer.deadline.earlier(*own);
    let announced = outer.announced.min(announce);
    let mut restore = Restore::enter(outer, Frame { deadline, announced, waker, wake: Moment::NEVER });
    if let Poll::Ready(value) = inner(cx) {
        return Poll::Ready(Ok(value));
    }
    let mut wake = frame().wake;
    if deadline.at != Moment::NEVER {
        let now = shared_now();
        *own = own.started(now);
        let deadline = deadline.started(now);
        if now >= deadline.at {
            return Poll::Ready(Err(deadline));
        }
        wake = wake.min(deadline.at);
    }
    if outer.waker == waker {
        restore.0.wake = outer.wake.min(wake);
    } else {
        alarm.wake_at(wake, cx);
    }
    Poll::Pending
}

/// For a layer with no limit of its own that is about to return `Pending`: ready once the deadline
/// in force has passed.
#[inline]
pub fn poll_expired(alarm: &mut Alarm, cx: &mut Context<'_>) -> Poll<Deadline> {
    let frame = frame();
    if frame.deadline.at == Moment::NEVER {
        return Poll::Pending;
    }
    let now = shared_now();
    let deadline = frame.deadline.started(now);
    if now >= deadline.at {
        return Poll::Ready(deadline);
    }
    if frame.waker != WakerId::of(cx.waker()) {
        alarm.wake_at(deadline.at, cx);
    }
    Poll::Pending
}
