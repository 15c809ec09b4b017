//! How layers share a deadline and a timer without touching the request.
//!
//! A timeout publishes its deadline in a thread-local while it polls its inner future. Every layer
//! inside checks that deadline when it would return `Pending`, so the innermost one makes the error:
//! it knows whether anything was sent, and the layers above it see an ordinary failure. Inner
//! timeouts polled with the same waker ask the outermost to wake them, so a stack needs one timer and
//! one clock read.

use std::cell::Cell;
use std::task::{Context, Poll};

use crate::alarm::Alarm;
use crate::limit::Deadline;
use crate::local::Local;
use crate::moment::Moment;
use crate::protocol::Facts;

/// Separate cells, each read and written whole: a wide load of narrow stores stalls the processor.
struct Ambient {
    deadline: Cell<Deadline>,
    /// The earliest deadline that covers a whole call, and so may be sent to a server.
    announced: Cell<Moment>,
    /// The address of the waker that the innermost timeout was polled with, and will see woken.
    waker: Cell<usize>,
    /// When the timeouts inside that one have asked to be woken.
    wake: Cell<Moment>,
    /// A clock reading taken since the innermost timeout was entered, or `Moment::PAST`.
    now: Cell<Moment>,
    /// The end of a deadline that is known not to have come: see [`Checked`].
    checked: Cell<Moment>,

    // What the layers of a `ResilienceLayer` tell its default per-attempt limit. Each writes its part
    // just before polling inward, and no other code runs before the limit reads it.
    progress: Cell<Moment>,
    repeatable: Cell<bool>,
}

thread_local! {
    static AMBIENT: Ambient = const {
        Ambient {
            deadline: Cell::new(Deadline::NONE),
            announced: Cell::new(Moment::NEVER),
            waker: Cell::new(0),
            wake: Cell::new(Moment::NEVER),
            now: Cell::new(Moment::PAST),
            checked: Cell::new(Moment::NEVER),
            progress: Cell::new(Moment::PAST),
            repeatable: Cell::new(true),
        }
    };
}

/// Says when the upload last moved, or `Moment::PAST`.
#[inline]
pub fn hint_progress(progress: Moment) {
    AMBIENT.reach(|it| it.progress.set(progress));
}

/// Says whether the request could be sent again if this attempt were cut short.
#[inline]
pub fn hint_repeatable(repeatable: bool) {
    AMBIENT.reach(|it| it.repeatable.set(repeatable));
}

/// What [`hint_progress`] and [`hint_repeatable`] last said.
#[inline]
pub fn hints() -> (Moment, bool) {
    AMBIENT.reach(|it| (it.progress.get(), it.repeatable.get()))
}

/// The deadline in force, which may not have started yet.
#[inline]
pub fn current() -> Deadline {
    AMBIENT.reach(|it| it.deadline.get())
}

/// The deadline to tell a server of, or `Moment::NEVER`.
#[inline]
pub fn announced() -> Moment {
    AMBIENT.reach(|it| it.announced.get())
}

/// The deadline in force, if it has already passed. Nothing may be sent then.
#[inline(always)]
pub fn expired() -> Option<Deadline> {
    #[inline(never)]
    fn has_come(at: Moment) -> bool {
        at != Moment::PAST && Moment::now() >= at
    }
    let deadline = current();
    (!is_in_time() && deadline.at != Moment::NEVER && has_come(deadline.at)).then_some(deadline)
}

/// Whether it is known, without reading the clock, that the deadline in force has not passed.
#[inline(always)]
pub fn is_in_time() -> bool {
    AMBIENT.reach(|it| it.deadline.get().at == it.checked.get())
}

/// Whether a request can go with no look at the clock, and nothing to tell its server.
#[inline(always)]
pub fn is_clear_for(facts: impl Facts) -> bool {
    is_in_time() && !(facts.hears_deadlines() && announced() != Moment::NEVER)
}

/// Held around an inner `call` by a layer that has just found time left, so that the layers inside
/// need not look again.
#[derive(Debug)]
#[must_use]
pub struct Checked(());

impl Checked {
    /// Vouches for the deadline in force.
    #[inline(always)]
    pub fn now() -> Self {
        AMBIENT.reach(|it| it.checked.set(it.deadline.get().at));
        Self(())
    }
}

impl Drop for Checked {
    #[inline(always)]
    fn drop(&mut self) {
        AMBIENT.reach(|it| it.checked.set(Moment::NEVER));
    }
}

#[inline(always)]
fn shared_now() -> Moment {
    let mut now = AMBIENT.reach(|it| it.now.get());
    if now == Moment::PAST {
        now = Moment::now();
        AMBIENT.reach(|it| it.now.set(now));
    }
    now
}

/// A borrowed waker can't move or change while the poll that it was lent to is running.
#[inline(always)]
fn address(cx: &Context<'_>) -> usize {
    std::ptr::from_ref(cx.waker()) as usize
}

/// The frame outside, which is put back also when the inner future panics.
struct Outer {
    deadline: Deadline,
    announced: Moment,
    waker: usize,
    wake: Moment,
}

impl Outer {
    #[inline(always)]
    fn enter(deadline: Deadline, announced: Moment, waker: usize) -> Self {
        AMBIENT.reach(|it| {
            it.now.set(Moment::PAST);
            Self {
                deadline: it.deadline.replace(deadline),
                announced: it.announced.replace(announced),
                waker: it.waker.replace(waker),
                wake: it.wake.replace(Moment::NEVER),
            }
        })
    }
}

impl Drop for Outer {
    #[inline(always)]
    fn drop(&mut self) {
        AMBIENT.reach(|it| {
            it.deadline.set(self.deadline);
            it.announced.set(self.announced);
            it.waker.set(self.waker);
            it.wake.set(self.wake);
        });
    }
}

/// Runs `f` under `deadline` in place of the current one. Nobody wakes the calls inside for it, so
/// they set their own alarms.
pub(super) fn replacing<R>(deadline: Deadline, announced: Moment, f: impl FnOnce() -> R) -> R {
    let _outer = Outer::enter(deadline, announced, 0);
    f()
}

/// A timeout's hold on the deadline while it polls what it wraps.
#[must_use]
pub struct Frame(Outer);

impl Frame {
    /// Puts `own` in force, unless an earlier deadline already is.
    #[inline(always)]
    pub fn enter(own: Deadline, announce: Moment, cx: &Context<'_>) -> Self {
        Self(Outer::enter(current().earlier(own), announced().min(announce), address(cx)))
    }

    /// Ends a poll that left the inner future pending. Ready once the deadline in force has passed.
    #[inline(always)]
    pub fn poll_expired(
        mut self,
        own: &mut Deadline,
        alarm: &mut Alarm,
        cx: &mut Context<'_>,
    ) -> Poll<Deadline> {
        let (deadline, mut wake) = (current(), AMBIENT.reach(|it| it.wake.get()));
        if deadline.at != Moment::NEVER {
            let now = shared_now();
            own.at = own.started(now).at;
            let deadline = deadline.started(now);
            if now >= deadline.at {
                return Poll::Ready(deadline);
            }
            wake = wake.min(deadline.at);
        }
        if self.0.waker == address(cx) {
            self.0.wake = self.0.wake.min(wake);
        } else {
            drop(self);
            alarm.wake_at(wake, cx);
        }
        Poll::Pending
    }
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Frame").finish_non_exhaustive()
    }
}

/// Polls `inner` in a [`Frame`]. If it is still pending at the deadline, gives that as the error.
#[inline]
pub fn within<T>(
    own: &mut Deadline,
    announce: Moment,
    alarm: &mut Alarm,
    cx: &mut Context<'_>,
    inner: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<Result<T, Deadline>> {
    let frame = Frame::enter(*own, announce, cx);
    match inner(cx) {
        Poll::Ready(value) => Poll::Ready(Ok(value)),
        Poll::Pending => frame.poll_expired(own, alarm, cx).map(Err),
    }
}

/// For a layer with no limit of its own that is about to return `Pending`: ready once the deadline
/// in force has passed.
#[inline(always)]
pub fn poll_expired(alarm: &mut Alarm, cx: &mut Context<'_>) -> Poll<Deadline> {
    #[cold]
    #[inline(never)]
    fn wake_alone(at: Moment, alarm: &mut Alarm, cx: &mut Context<'_>) {
        alarm.wake_at(at, cx);
    }
    let deadline = current();
    if deadline.at == Moment::NEVER {
        return Poll::Pending;
    }
    let now = shared_now();
    let deadline = deadline.started(now);
    if now >= deadline.at {
        return Poll::Ready(deadline);
    }
    if AMBIENT.reach(|it| it.waker.get()) != address(cx) {
        wake_alone(deadline.at, alarm, cx);
    }
    Poll::Pending
}
