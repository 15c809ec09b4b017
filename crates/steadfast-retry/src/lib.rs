//! Retries and hedging that never send an unsafe request twice.
//!
//! ```
//! use steadfast_retry::{GaveUp, ResponseExt, RetryLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let always_503 = tower::service_fn(|_| async { http::Response::builder().status(503).body(String::new()) });
//! let client = ServiceBuilder::new().layer(RetryLayer::default()).service(always_503);
//!
//! let get = client.clone().oneshot(http::Request::get("/").body(String::new())?).await?;
//! assert_eq!(get.report().attempts, 4);
//!
//! let post = client.oneshot(http::Request::post("/").body(String::new())?).await?;
//! assert_eq!(post.report().gave_up, Some(GaveUp::NotRepeatable));
//! assert!(post.report().ambiguous);
//! # Ok(()) }
//! ```
//!
//! Unlike tower's retry, this one comes with its policy: it knows which requests are safe to repeat,
//! replays streamed bodies, waits as long as the server asks, and keeps to a budget. See
//! [`RetryLayer`] for the settings, [`Control`] for pausing and stopping by hand, and [`HedgeLayer`].
//!
//! It needs tokio's timer. The `tonic`, `axum` and `reqwest` features add those crates' types, `hyper`
//! (default) reads hyper's errors, and `tracing` and `metrics` report each event. The `steadfast` crate
//! has this layer together with the others.
#![forbid(unsafe_code)]

mod backoff;
mod budget;
mod call;
mod control;
mod decide;
mod evidence;
mod future;
mod guard;
mod hedge;
mod layer;
mod policy;
mod service;
mod settings;
mod shared;

pub use backoff::{Jitter, RetryPolicy};
pub use budget::RetryBudget;
pub use control::Control;
pub use future::RetryFuture;
pub use hedge::{HedgeDelay, HedgeLayer, Hedging};
pub use layer::RetryLayer;
pub use service::Retry;
pub use steadfast_core::{
    BoxError, Error, ErrorKind, Event, EventKind, GaveUp, IntoOutcome, InvalidSetting, OperationError,
    Origin, Outcome, OutcomeKind, Plain, Report, Ruling, Scope, ScopeStatus, Selector, Tag,
};
#[cfg(feature = "tonic")]
pub use steadfast_http::grpc;
#[cfg(feature = "hyper")]
pub use steadfast_http::redirect;
pub use steadfast_http::{Attempt, Http, Repeatable, Replay, RequestHead, ResponseBody, ResponseExt};

/// The parts that the `steadfast` crate builds its own layers from. Other crates should not depend on
/// them: they may change in any release.
#[doc(hidden)]
pub mod kit {
    pub use crate::call::Start;
    pub use crate::future::Attempts;
    pub use crate::guard::{Admit, Guard, Sending};
    pub use crate::layer::{parts, parts_mut};
    pub use crate::settings::{Budgeting, RetrySettings};
    pub use crate::shared::Retries;
}
