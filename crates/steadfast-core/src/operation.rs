//! Async closures as services, so that `execute` runs on the same state machines.

use std::convert::Infallible;
use std::future::Future;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use tower::Service;

use crate::error::{BoxError, Error, ErrorKind};
use crate::sync::Lock;
use crate::verdict::{Advice, Delivery, Health, Verdict};

/// An error of an operation given to `execute`, which says what it means for a retry.
///
/// The defaults assume the least: the operation may have taken effect, and might work next time.
/// For an error type that is not yours, convert it in the closure instead, with `map_err` and a
/// constructor such as [`Error::not_sent`] or [`Error::permanent`]. Either way,
/// [`Error::find_cause`] gives it back.
///
/// An error speaks for the whole operation. One that comes out of a steadfast call inside it can't, so
/// it makes the operation ambiguous, unless it is passed through [`Error::for_whole_operation`].
#[diagnostic::on_unimplemented(
    message = "steadfast can't tell what a `{Self}` means for a retry",
    note = "implement `steadfast::OperationError` for it, or convert it in the closure: `.map_err(steadfast::Error::ambiguous)`"
)]
pub trait OperationError: Into<BoxError> {
    /// Whether trying again may work.
    fn is_retryable(&self) -> bool {
        true
    }

    /// Whether the operation may have taken effect.
    fn is_ambiguous(&self) -> bool {
        true
    }

    /// How long the other side asked us to wait.
    fn retry_after(&self) -> Option<Duration> {
        None
    }
}

impl OperationError for Error {
    fn is_retryable(&self) -> bool {
        Error::is_retryable(self)
    }

    fn is_ambiguous(&self) -> bool {
        Error::is_ambiguous(self)
    }

    fn retry_after(&self) -> Option<Duration> {
        Error::retry_after(self)
    }
}

impl OperationError for BoxError {}
impl OperationError for io::Error {}
impl OperationError for String {}
impl OperationError for &str {}
impl OperationError for Infallible {}

/// What the error of an operation proves.
pub fn read_error(error: impl OperationError) -> Error {
    let wait = error.retry_after();
    let verdict = match (error.is_ambiguous(), error.is_retryable()) {
        (true, true) => Verdict::BROKEN,
        (true, false) => Verdict::new(Delivery::Ambiguous, Health::Failure, Advice::Final),
        (false, true) if wait.is_some() => Verdict::RATE_LIMITED,
        (false, true) => Verdict::new(Delivery::Failed, Health::Failure, Advice::Retry),
        (false, false) => Verdict::DECLINED,
    };
    match error.into().downcast::<Error>() {
        Ok(error) if error.is_for_whole_operation() => *error,
        Ok(error) => of_one_step(*error),
        Err(cause) => {
            let error = Error::new(ErrorKind::Other, verdict, Some(cause));
            wait.into_iter().fold(error, Error::with_retry_after)
        }
    }
}

/// What a steadfast call inside the operation proved, it proved of itself: an earlier step may have run.
fn of_one_step(error: Error) -> Error {
    let mut error = error.of_another_call();
    // The operation was attempted, even if that call was refused.
    error.report_mut().attempts = error.attempts().max(1);
    error
}

/// Lends a closure to every clone of a service.
#[derive(Debug)]
pub struct Operations<F>(Lock<F>);

impl<F> Operations<F> {
    /// Wraps `operation`.
    pub fn new(operation: F) -> Self {
        Self(Lock::new(operation))
    }
}

/// Lets an `FnOnce` stand where an `FnMut` is wanted. It must be used with
/// [`Plain::single_attempt`](crate::Plain::single_attempt), which never makes a second call.
pub fn once<Fut>(operation: impl FnOnce() -> Fut) -> impl FnMut() -> Fut {
    let mut operation = Some(operation);
    move || operation.take().expect("a single attempt calls once")()
}

impl<F, Fut, T> Service<()> for &Operations<F>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, Error>>,
{
    type Response = T;
    type Error = Error;
    type Future = Fut;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, (): ()) -> Fut {
        (self.0.lock())()
    }
}

/// Gives a layer `execute` and its kin. The layer supplies `fn around(&self, protocol, inner)`, which
/// wraps a service with that layer's state for operations.
#[doc(hidden)]
#[macro_export]
macro_rules! execute_methods {
    () => {
        /// Protects an async operation that is safe to run twice, with this layer's settings and
        /// state. The closure is called once for each attempt, and may borrow.
        ///
        /// The operation's error says what it means for a retry: see `OperationError`.
        pub async fn execute<F, Fut, T, E>(&self, operation: F) -> Result<T, $crate::Error>
        where
            F: FnMut() -> Fut,
            Fut: Future<Output = Result<T, E>>,
            E: $crate::OperationError,
        {
            self.execute_with($crate::Plain::repeatable(), operation).await
        }

        /// Protects an async operation that gets one attempt at most.
        pub async fn execute_once<F, Fut, T, E>(&self, operation: F) -> Result<T, $crate::Error>
        where
            F: FnOnce() -> Fut,
            Fut: Future<Output = Result<T, E>>,
            E: $crate::OperationError,
        {
            self.execute_with($crate::Plain::single_attempt(), $crate::kit::once(operation)).await
        }

        /// Protects an async operation as a `Plain` protocol describes it: whether it is
        /// repeatable, what name its state is kept under, and how to classify its results.
        pub async fn execute_with<Q, F, Fut, T, E>(
            &self,
            protocol: Q,
            mut operation: F,
        ) -> Result<T, $crate::Error>
        where
            Q: $crate::protocol::Resend<(), Facts = ()>
                + $crate::protocol::Classify<(), T, Held = T, Output = T>,
            F: FnMut() -> Fut,
            Fut: Future<Output = Result<T, E>>,
            E: $crate::OperationError,
        {
            // The error is read here so that the service needs no bound on `E`. With one, rustc can't
            // prove that this future is `Send` when `E` is `BoxError`.
            let operations = $crate::kit::Operations::new(move || {
                let attempt = operation();
                async move { attempt.await.map_err($crate::kit::read_error) }
            });
            $crate::kit::ServiceExt::oneshot(self.around(protocol, &operations), ()).await
        }
    };
}
