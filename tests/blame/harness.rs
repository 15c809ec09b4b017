//! The two ways to stack the layers, and steady traffic to send through them.

use std::panic::AssertUnwindSafe;

use steadfast::{BreakerHandle, Control};
use tokio::time::sleep_until;

pub(crate) use crate::support::*;

/// How long a server takes to answer. Without it, a loop of calls would take no time at all.
pub(crate) const LATENCY: Duration = millis(10);

/// Seeded layers with default settings. Every client made from one stack shares its state.
#[derive(Clone)]
pub(crate) enum Stack {
    Whole(Box<ResilienceLayer>),
    /// The README's four layers.
    ByHand(Box<(TimeoutLayer, RetryLayer, CircuitBreakerLayer, TimeoutLayer)>),
}

impl Stack {
    pub(crate) fn around(&self, inner: &Client) -> Client {
        match self {
            Self::Whole(layer) => inner.under(&**layer),
            // Not erased between the layers, so that they meet as they do in a `ServiceBuilder`.
            Self::ByHand(layers) => inner.under(&**layers),
        }
    }

    /// Sets the limits on the call and on each attempt.
    pub(crate) fn with_limits(self, call: Duration, attempt: Duration) -> Self {
        match self {
            Self::Whole(layer) => Self::Whole(Box::new(layer.timeout(call).attempt_timeout(attempt))),
            Self::ByHand(mut layers) => {
                (layers.0, layers.3) = (TimeoutLayer::new(call), TimeoutLayer::new(attempt));
                Self::ByHand(layers)
            }
        }
    }

    pub(crate) fn breakers(&self) -> BreakerHandle {
        match self {
            Self::Whole(layer) => layer.breaker_handle(),
            Self::ByHand(layers) => layers.2.handle(),
        }
    }

    pub(crate) fn control(&self) -> Control {
        match self {
            Self::Whole(layer) => layer.control(),
            Self::ByHand(layers) => layers.1.control(),
        }
    }
}

pub(crate) fn whole() -> ResilienceLayer {
    ResilienceLayer::default().seed(1)
}

/// Runs `check` on a fresh stack of each kind. One failing does not hide how the other does.
pub(crate) async fn on_each_stack(check: impl AsyncFn(Stack)) {
    let by_hand =
        (timeout(30), RetryLayer::default().seed(1), CircuitBreakerLayer::default().seed(2), timeout(15));
    let stacks = [
        ("ResilienceLayer", Stack::Whole(Box::new(whole()))),
        ("four layers", Stack::ByHand(Box::new(by_hand))),
    ];
    let mut failed = Vec::new();
    for (name, stack) in stacks {
        if AssertUnwindSafe(check(stack)).catch_unwind().await.is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "failed with {failed:?}");
}

pub(crate) fn reply(status: u16) -> Reply {
    Reply::status(status).delay(LATENCY)
}

/// What a caller got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Status(u16),
    Error(ErrorKind),
}

pub(crate) const SERVED: Ending = Ending::Status(200);
/// Turned away by an open breaker.
pub(crate) const SHED: Ending = Ending::Error(ErrorKind::CircuitOpen);

impl Client {
    /// Makes one call, and reads the response to its end.
    pub(crate) fn fetch(&self, request: Text) -> impl Future<Output = Ending> + Send + use<> {
        let call = self.send(request);
        let read = async move {
            let response = call.await?;
            let status = response.status().as_u16();
            text(response).await.map(|_| status)
        };
        read.map(|result| result.map_or_else(|error: Error| Ending::Error(error.kind()), Ending::Status))
    }
}

/// One call of a run. Times are from the start of the run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<T = Ending> {
    pub(crate) began: Duration,
    pub(crate) ended: Duration,
    pub(crate) ending: T,
}

/// Starts `count` calls, one every `gap` whatever becomes of earlier ones, and waits for them all.
pub(crate) async fn every<F>(
    gap: Duration,
    count: u32,
    mut call: impl FnMut(u32) -> F,
) -> Vec<Call<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (start, mut tasks) = (Instant::now(), Vec::new());
    for number in 0..count {
        sleep_until(start + gap * number).await;
        let (began, call) = (start.elapsed(), call(number));
        tasks.push(tokio::spawn(call.map(move |ending| Call { began, ended: start.elapsed(), ending })));
    }
    join_all(tasks).await.into_iter().map(Result::unwrap).collect()
}

#[track_caller]
pub(crate) fn assert_all_served<'a>(calls: impl IntoIterator<Item = &'a Call>, what: &str) {
    let (served, failed): (Vec<&Call>, Vec<_>) = calls.into_iter().partition(|call| call.ending == SERVED);
    if let (Some(first), Some(last)) = (failed.first(), failed.last()) {
        let (count, total) = (failed.len(), failed.len() + served.len());
        panic!("{what}: {count} of {total} failed, from {first:?} to {last:?}");
    }
    assert!(!served.is_empty(), "{what}: there were none");
}

/// A different word for each number. It has only letters, so nothing marks it as an id.
pub(crate) fn word(number: u32) -> String {
    const SYLLABLES: [&str; 10] = ["al", "bo", "cy", "di", "em", "jo", "ki", "lu", "mo", "ny"];
    format!("{number:03}").bytes().map(|digit| SYLLABLES[usize::from(digit - b'0')]).collect()
}
