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
        // Stacked layers share a deadline, and the outermost one's timer serves them all.
        if ambient::will_wake(cx.waker(), at) {
            return if Instant::now() >= at { Poll::Ready(()) } else { Poll::Pending };
        }
        let mut slot = self.project().sleep;
        match slot.as_mut().as_pin_mut() {
            Some(sleep) if sleep.deadline() == at => {}
            Some(sleep) => sleep.reset(at),
            None => slot.set(Some(sleep_until(at))),
        }
        // Unconstrained, or an inner future that uses up the task's budget would keep this from firing.
        slot.as_pin_mut().map_or(Poll::Pending, |sleep| pin!(unconstrained(sleep)).poll(cx))
    }
}
