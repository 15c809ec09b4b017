//! The deadline that a call, or the handler making it, runs under.
//!
//! While a timeout polls what it wraps, its deadline is visible to every steadfast layer inside,
//! including the client calls that a server handler makes. It does not follow `tokio::spawn` by
//! itself; [`carry`] takes it along.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use crate::limit::Deadline;
use crate::moment::Moment;

#[doc(hidden)]
pub mod ambient;

/// The time left until the current deadline, or `None` if there is none.
pub fn remaining() -> Option<Duration> {
    let now = Moment::now();
    let at = ambient::current().started(now).at;
    (at != Moment::NEVER).then(|| (at - now).duration())
}

/// Takes the current deadline along with `future`, wherever it is polled.
///
/// The steadfast calls inside fail when the deadline passes. The future itself is not cancelled, so
/// it can still record what happened.
///
/// ```
/// # use steadfast_core::deadline;
/// # async fn audit() {}
/// # async fn handler() {
/// tokio::spawn(deadline::carry(async { audit().await }));
/// # }
/// ```
pub fn carry<F: Future>(future: F) -> Scoped<F> {
    let deadline = ambient::current().started(Moment::now());
    Scoped { future, deadline, announced: ambient::announced() }
}

/// Hides the current deadline from the calls inside `future`, such as a gRPC stream that a handler
/// opens and that should outlive it.
pub fn detach<F: Future>(future: F) -> Scoped<F> {
    Scoped { future, deadline: Deadline::NONE, announced: Moment::NEVER }
}

pin_project! {
    /// The future of [`carry`] and [`detach`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Scoped<F> {
        #[pin]
        future: F,
        deadline: Deadline,
        announced: Moment,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        ambient::replacing(*this.deadline, *this.announced, || this.future.poll(cx))
    }
}
