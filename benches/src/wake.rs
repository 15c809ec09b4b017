//! A self-wake that skips the scheduler.
//!
//! A trip through tokio's run queue costs more than a cheap layer does. So the backend wakes itself by
//! raising a thread-local flag, and the code that polls the call sees the flag and polls again. The layers
//! in between still see a real `Pending` and the task's real waker. A `Pending` of their own, from a lock
//! or a spent coop budget, raises no flag and goes to the scheduler as usual.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

thread_local! {
    static WOKEN: Cell<bool> = const { Cell::new(false) };
}

/// Asks to be polled again. Only [`until_backend_waits`] and [`finish`] listen.
#[inline]
pub(crate) fn wake_self() {
    let _always_there = WOKEN.try_with(|woken| woken.set(true));
}

#[inline]
fn take_wake() -> bool {
    WOKEN.try_with(|woken| woken.replace(false)).unwrap_or(false)
}

/// Polls `call` until it waits in the backend, where it holds no lock that another call needs.
pub(crate) fn until_backend_waits<F: Future>(mut call: Pin<&mut F>) -> impl Future<Output = ()> {
    poll_fn(move |cx| {
        assert!(call.as_mut().poll(cx).is_pending(), "a call ended without waiting for the backend");
        if take_wake() { Poll::Ready(()) } else { Poll::Pending }
    })
}

/// Is pending once. It must be polled under [`finish`].
pub fn pending_once() -> impl Future<Output = ()> {
    let mut waited = false;
    poll_fn(move |_| {
        if std::mem::replace(&mut waited, true) {
            return Poll::Ready(());
        }
        wake_self();
        Poll::Pending
    })
}

/// Polls `call` to its end.
pub fn finish<F: Future>(mut call: Pin<&mut F>) -> impl Future<Output = F::Output> {
    poll_fn(move |cx| {
        loop {
            let poll = call.as_mut().poll(cx);
            if poll.is_ready() || !take_wake() {
                return poll;
            }
        }
    })
}
