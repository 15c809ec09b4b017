//! Scripted servers and fault injection for testing HTTP and gRPC clients.
//!
//! A [`Reply`] says what to do with one request, and a [`Script`] picks a reply for each. A [`Server`] plays
//! the script on a loopback port; a [`Mock`] plays it in memory, where tokio's clock can be paused. Both keep
//! a [`Ledger`] of what arrived and what *ran*, which is how a test shows that nothing ran twice.
//! [`FaultLayer`] adds seeded random faults to any HTTP service.
//!
//! ```
//! use http::Request;
//! use steadfast_test::{Mock, Reply};
//! use tower::ServiceExt;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let mock = Mock::new([Reply::lost(), Reply::ok().body("paid")]);
//! let pay = || Request::post("/pay").body(String::from("10 EUR"));
//!
//! assert!(mock.clone().oneshot(pay()?).await.is_err());
//! assert_eq!(mock.clone().oneshot(pay()?).await?.status(), 200);
//!
//! // The caller saw one success, but paid twice.
//! assert_eq!(mock.ledger().ran(), 2);
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod body;
mod error;
mod exchange;
mod fault;
pub mod grpc;
mod ledger;
mod mock;
mod reply;
mod script;
mod server;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use body::ReplyBody;
pub use fault::{Fault, FaultBody, FaultBuilder, FaultLayer, InvalidProbability};
pub use ledger::{Ledger, Received};
pub use mock::Mock;
pub use reply::Reply;
pub use script::Script;
pub use server::{ClosedPort, Server};

/// The future of [`Mock`] and [`Fault`].
pub type ResponseFuture<B> =
    std::pin::Pin<Box<dyn Future<Output = Result<http::Response<B>, tower::BoxError>> + Send>>;

/// Ignores poisoning, so that one failed assertion is not buried under further panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
