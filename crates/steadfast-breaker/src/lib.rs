//! A circuit breaker for each origin, and failover across endpoints.
//!
//! ```
//! use steadfast_breaker::{CircuitBreakerLayer, ErrorKind};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! # let dead_server = tower::service_fn(|_| async { Err::<http::Response<String>, _>("reset") });
//! # let request = || http::Request::new(String::new());
//! let client = ServiceBuilder::new().layer(CircuitBreakerLayer::default()).service(dead_server);
//!
//! for _ in 0..20 {
//!     client.clone().oneshot(request()).await.unwrap_err();
//! }
//! let error = client.oneshot(request()).await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::CircuitOpen);
//! assert!(error.retry_after().is_some());
//! # }
//! ```
//!
//! See [`CircuitBreakerLayer`] for the settings, and [`Failover`] for several endpoints.
//!
//! It needs tokio's timer. The `tonic`, `axum` and `reqwest` features add those crates' types, `hyper`
//! (default) reads hyper's errors, and `tracing` and `metrics` report each event. The `steadfast` crate
//! has this layer together with the others.
#![forbid(unsafe_code)]

mod circuit;
mod failover;
mod future;
mod handle;
mod layer;
mod permit;
mod routes;
mod rule;
mod service;
mod settings;
mod shared;
mod tree;
mod window;

pub use failover::{BaseUrl, Endpoint, Endpoints, Failover};
pub use future::BreakerFuture;
pub use handle::{BreakerHandle, OpenRoute};
pub use layer::CircuitBreakerLayer;
pub use rule::OpenRule;
pub use service::CircuitBreaker;
pub use steadfast_core::{
    BoxError, BreakerState, Error, ErrorKind, Event, EventKind, IntoOutcome, InvalidSetting, OperationError,
    Origin, Outcome, Plain, Report, RouteKey,
};
#[cfg(feature = "tonic")]
pub use steadfast_http::grpc;
pub use steadfast_http::{Attempt, Http, ResponseBody, ResponseExt};

/// The parts that the `steadfast` crate builds its own layers from. Other crates should not depend on
/// them: they may change in any release.
#[doc(hidden)]
pub mod kit {
    pub use crate::layer::{parts, parts_mut, stateless_layer};
    pub use crate::permit::{Permit, Waiting};
    pub use crate::settings::BreakerSettings;
    pub use crate::shared::Breakers;
}
