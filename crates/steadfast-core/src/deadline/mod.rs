//! The deadline that a call, or the handler making it, runs under.
//!
//! While a timeout polls what it wraps, its deadline is visible to every steadfast layer inside,
//! including the client calls that a server handler makes. A call reads it once, when it starts, and
//! keeps it whoever polls it later. It does not follow `tokio::spawn` by itself; [`carry`] takes it along.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;

pub(crate) mod ambient;

use ambient::{Ambient, During};

/// The time left until the current deadline, or `None` if there is none.
pub fn remaining() -> Option<Duration> {
    Ambient::current().deadline.map(|deadline| deadline.at - Instant::now())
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
    Scoped { future, ambient: Ambient { during: During::Nothing, ..Ambient::current() } }
}

/// Hides the current deadline from the calls inside `future`, such as a gRPC stream that a handler
/// opens and that should outlive it.
pub fn detach<F: Future>(future: F) -> Scoped<F> {
    Scoped { future, ambient: Ambient::NONE }
}

pin_project! {
    /// The future of [`carry`] and [`detach`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Scoped<F> {
        #[pin]
        future: F,
        ambient: Ambient,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = this.ambient.enter();
        this.future.poll(cx)
    }
}
