//! A time limit on every part of a call.
//!
//! ```
//! use std::time::Duration;
//!
//! use steadfast_timeout::TimeoutLayer;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! # let silent_server = tower::service_fn(|_| std::future::pending::<std::io::Result<http::Response<String>>>());
//! let client = ServiceBuilder::new().layer(TimeoutLayer::new(Duration::from_secs(5))).service(silent_server);
//!
//! let error = client.oneshot(http::Request::new(String::new())).await.unwrap_err();
//! assert!(error.is_ambiguous()); // it was sent, so it may have run
//! # }
//! ```
//!
//! Unlike tower's timeout, this one also covers the wait for readiness and gaps in the response body,
//! shares its deadline with the layers inside it, and says whether the request was sent. See
//! [`TimeoutLayer`] for the settings.
//!
//! It needs tokio's timer. The `tonic`, `axum` and `reqwest` features add those crates' types, `hyper`
//! (default) reads hyper's errors, and `tracing` and `metrics` report each event. The `steadfast` crate
//! has this layer together with the others.
#![forbid(unsafe_code)]

mod connections;
mod future;
mod layer;
mod limits;
mod readiness;
mod service;

pub use future::TimeoutFuture;
pub use layer::TimeoutLayer;
pub use service::Timeout;
pub use steadfast_core::{
    BoxError, DEFAULT_TIMEOUT, Error, ErrorKind, Event, EventKind, InvalidSetting, Limit, OperationError,
    Origin, Phase, Plain, Report, TimedOut, deadline,
};
#[cfg(feature = "tonic")]
pub use steadfast_http::grpc;
pub use steadfast_http::{Http, RequestTimeout, ResponseExt, TimedBody};

/// The parts that the `steadfast` crate builds its own layers from. Other crates should not depend on
/// them: they may change in any release.
#[doc(hidden)]
pub mod kit {
    pub use crate::connections::{Connections, Sent};
    pub use crate::layer::for_handlers;
    pub use crate::limits::{Limits, TimeoutSettings};
    pub use crate::readiness::Readiness;
}
