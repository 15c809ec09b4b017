//! What HTTP and gRPC mean to steadfast's layers.
//!
//! [`Http`] is every layer's default protocol. It reads statuses, delay hints and client errors, and
//! keeps request bodies for replay. Most programs want the `steadfast` crate, which re-exports what
//! they need from here.
//!
//! | feature | adds |
//! |---|---|
//! | `hyper` (default) | proof from hyper's errors that a request was not sent; redirect following |
//! | `tonic` | tonic's bodies, errors and `Status`; service configs and descriptor sets |
//! | `axum` | axum's bodies and matched routes |
//! | `reqwest` | reqwest's requests, responses and errors |
//! | `rustls` | telling a passing TLS fault from a lasting one |
#![forbid(unsafe_code)]

mod attempt;
mod body;
mod facts;
mod flat;
pub mod grpc;
mod hint;
mod marks;
mod message;
#[cfg(feature = "hyper")]
mod proof;
mod protocol;
#[cfg(feature = "hyper")]
pub mod redirect;
mod replay;
#[cfg(feature = "reqwest")]
pub mod reqwest;
mod rules;
mod saved;
mod status;
mod trace;

pub use attempt::{Attempt, RequestHead};
pub use body::{ResponseBody, TimedBody};
#[doc(hidden)]
pub use marks::Forwarded;
pub use marks::{Repeatable, RequestTimeout};
pub use message::ResponseExt;
#[doc(hidden)]
pub use message::{HttpRequest, HttpResponse, ReplayRequest};
pub use replay::{Replay, ReplayBody, Tap};
pub use rules::Http;
#[doc(hidden)]
pub use {http::HeaderName, tower_http::classify::ClassifyResponse};
