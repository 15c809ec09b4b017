//! The one timer of a call.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::deadline::ambient;

pin_project! {
    /// A tokio `Sleep` that is made only when its call first has to wait.
    #[derive(Debug, Default)]
    pub struct Timer {
        #[pin]
        sleep: Option<Sleep>,
    }
}

impl Timer {
    /// Ready once `at` has come. With `None` it never is.
    ///
    /// # Panics
    /// Outside a tokio runtime with its timer enabled, as `tokio::time::sleep` does.
    pub fn poll_until(self: Pin<&mut Self>, at: Option<Instant>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(at) = at else { return Poll::Pending };
        poll_outer(at, cx).unwrap_or_else(|| self.poll_own(at, cx))
    }

    fn poll_own(self: Pin<&mut Self>, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let mut slot = self.project().sleep;
        match slot.as_mut().as_pin_mut() {
            None => slot.set(Some(sleep_until(at))),
            Some(sleep) if sleep.deadline() == at => {}
            Some(sleep) => sleep.reset(at),
        }
        // Unconstrained, or an inner future that uses up the task's budget would keep this from firing.
        slot.as_pin_mut().map_or(Poll::Pending, |sleep| pin!(unconstrained(sleep)).poll(cx))
    }
}

/// A [`Timer`] for where one is seldom needed, which takes no room until then.
#[derive(Debug, Default)]
pub struct BoxedTimer(Option<Pin<Box<Timer>>>);

impl BoxedTimer {
    /// See [`Timer::poll_until`].
    pub fn poll_until(&mut self, at: Option<Instant>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(at) = at else { return Poll::Pending };
        let own = || Box::pin(Timer::default());
        poll_outer(at, cx).unwrap_or_else(|| self.0.get_or_insert_with(own).as_mut().poll_own(at, cx))
    }
}

/// Stacked layers share a deadline, and the outermost one's timer serves them all. `None` if no layer that
/// is polling us will wake the task by `at`.
fn poll_outer(at: Instant, cx: &Context<'_>) -> Option<Poll<()>> {
    ambient::will_wake(cx.waker(), at)
        .then(|| if Instant::now() >= at { Poll::Ready(()) } else { Poll::Pending })
}
