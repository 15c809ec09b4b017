//! The library's one thread-local: the deadline of the layer that is running its inner service.
//!
//! A handler can't pass its deadline to the clients that it calls, so it is left here while the
//! handler runs. It is plain data, and is put back before the `call` or `poll` that set it returns.

use std::cell::Cell;
use std::task::Waker;

use tokio::time::Instant;

use crate::limit::Deadline;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ambient {
    pub(crate) deadline: Option<Deadline>,
    /// The earliest deadline that covers a whole call, and so may be sent to a server.
    pub(crate) announced: Option<Instant>,
    pub(crate) during: During,
}

/// What the layer that set the deadline is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum During {
    /// Nothing that a call below needs to know of.
    Nothing,
    /// It is in its inner service's `call`, with a request that has no room for a
    /// [`Marker`](crate::protocol::Marker). This many calls have taken that request for their own.
    Call { attempt: Option<u32>, is_forbidden: bool, takers: u8 },
    /// It is polling with this waker, and will wake it at the deadline.
    Poll(WakerId),
}

/// Tells wakers apart without keeping one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WakerId(usize, usize);

impl WakerId {
    #[inline]
    pub(crate) fn of(waker: &Waker) -> Self {
        Self(waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
    }
}

thread_local!(static AMBIENT: Cell<Ambient> = const { Cell::new(Ambient::NONE) });

impl Ambient {
    pub(crate) const NONE: Self = Self { deadline: None, announced: None, during: During::Nothing };

    #[inline]
    pub(crate) fn current() -> Self {
        AMBIENT.get()
    }

    /// Takes over the request of a layer that is in `call` just now, if any. Gives its attempt, and whether a
    /// mark forbids repeating it.
    pub(crate) fn take_over() -> Option<(Option<u32>, bool)> {
        let ambient = Self::current();
        let During::Call { attempt, is_forbidden, takers } = ambient.during else { return None };
        let during = During::Call { attempt, is_forbidden, takers: takers.saturating_add(1) };
        AMBIENT.set(Self { during, ..ambient });
        Some((attempt, is_forbidden))
    }

    /// Whether more than one call has [taken over](Self::take_over) the request.
    pub(crate) fn was_taken_twice() -> bool {
        matches!(Self::current().during, During::Call { takers: 2.., .. })
    }

    /// Puts this in place of whatever was there, until the result is dropped.
    #[inline]
    pub(crate) fn enter(self) -> Entered {
        Entered(AMBIENT.replace(self))
    }
}

/// Puts back what was there before.
pub(crate) struct Entered(Ambient);

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        AMBIENT.set(self.0);
    }
}

/// Whether a layer that is polling us now will wake `waker` no later than `at`.
pub(crate) fn will_wake(waker: &Waker, at: Instant) -> bool {
    let Ambient { deadline, during, .. } = Ambient::current();
    during == During::Poll(WakerId::of(waker)) && deadline.is_some_and(|deadline| deadline.at <= at)
}
