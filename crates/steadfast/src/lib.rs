//! Timeouts, retries and circuit breaking for tower: safe by default, and honest when an outcome is
//! unknown.
//!
//! ```no_run
//! use bytes::Bytes;
//! use http_body_util::Full;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use steadfast::{ResilienceLayer, ResponseExt};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # async fn run() -> Result<(), steadfast::BoxError> {
//! let hyper = Client::builder(TokioExecutor::new()).build_http();
//! let client = ServiceBuilder::new().layer(ResilienceLayer::default()).service(hyper);
//!
//! let charge = http::Request::post("http://payments.internal/charges").body(Full::new(Bytes::from("{}")))?;
//! match client.oneshot(charge).await {
//!     Ok(response) if response.report().ambiguous => println!("{}: it may have run", response.status()),
//!     Ok(response) => println!("{}", response.status()),
//!     Err(error) if error.is_ambiguous() => println!("it may have run: {error}"),
//!     Err(error) => println!("it did not run: {error}"),
//! }
//! # Ok(()) }
//! ```
//!
//! # Where to start
//!
//! - [`ResilienceLayer`] is the whole stack. Its parts are [`TimeoutLayer`], [`RetryLayer`] and
//!   [`CircuitBreakerLayer`], which also work alone and in any order.
//! - [`Error`] is what every layer fails with, and [`ResponseExt::report`] says the same of a response.
//! - [`Plain`] adapts the layers to a service that is not HTTP, and `execute` to an async closure.
//! - [`Control`] pauses, aborts and stops calls; [`Failover`] spreads them over endpoints;
//!   [`HedgeLayer`] races slow ones; [`ServerLayer`] protects a server.
//! - [`Resilience`] is the service to keep in a struct field, and [`types`] has the other names.
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `hyper` (default) | proof from hyper's errors that a request was not sent; `redirect` |
//! | `tonic` | tonic's channels and servers; service configs; `grpc::is_ambiguous` |
//! | `axum` | axum's bodies and routes |
//! | `reqwest` | reqwest's client, as a tower service and as a middleware |
//! | `rustls` | retries for a TLS handshake that fails for a passing reason, not a bad certificate |
//! | `serde` | `Config`, and changing it while running |
//! | `tracing`, `metrics` | every event as a trace event, and as a metric |
#![forbid(unsafe_code)]

#[cfg(feature = "serde")]
mod config;
#[cfg(feature = "reqwest")]
pub mod reqwest;
mod resilience;
mod server;

#[cfg(feature = "serde")]
pub use config::{Config, ConfigHandle};
pub use resilience::{Resilience, ResilienceLayer};
pub use server::ServerLayer;
pub use steadfast_breaker::{BreakerHandle, CircuitBreakerLayer, Endpoint, Failover, OpenRoute, OpenRule};
pub use steadfast_core::{
    BoxError, BreakerState, Code, DEFAULT_TIMEOUT, Error, ErrorKind, Event, EventKind, GaveUp, IntoOutcome,
    InvalidSetting, Limit, OperationError, Origin, Outcome, OutcomeKind, OwnedOrigin, Phase, Plain, Report,
    RouteKey, Ruling, Scope, Selector, Tag, TimedOut, deadline, protocol,
};
#[cfg(feature = "tonic")]
pub use steadfast_http::grpc;
#[cfg(feature = "hyper")]
pub use steadfast_http::redirect;
pub use steadfast_http::{Attempt, Http, Repeatable, Replay, RequestHead, RequestTimeout, ResponseExt};
pub use steadfast_retry::{
    Control, HedgeDelay, HedgeLayer, Hedging, Jitter, RetryBudget, RetryLayer, RetryPolicy, ScopeStatus,
};
pub use steadfast_timeout::TimeoutLayer;

/// The services, futures and bodies that the layers make, for code that has to name them.
pub mod types {
    pub use steadfast_breaker::{BaseUrl, BreakerFuture, CircuitBreaker, Endpoints};
    pub use steadfast_http::{ReplayBody, ResponseBody, Tap, TimedBody};
    pub use steadfast_retry::{Retry, RetryFuture};
    pub use steadfast_timeout::{Timeout, TimeoutFuture};

    pub use crate::resilience::ResilienceFuture;
    pub use crate::server::{Server, ServerBody, ServerFuture};

    /// The body of a response from [`Resilience`](crate::Resilience), where the client's own is `B`.
    pub type ResilienceBody<B> = ResponseBody<TimedBody<B>>;
}
