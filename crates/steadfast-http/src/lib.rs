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
#[cfg(feature = "hyper")]
mod connection;
mod credentials;
mod facts;
pub mod grpc;
mod head;
mod hint;
mod inbound;
mod marks;
#[cfg(feature = "hyper")]
mod proof;
mod protocol;
#[cfg(feature = "hyper")]
pub mod redirect;
mod replay;
mod request;
#[cfg(feature = "reqwest")]
pub mod reqwest;
mod response;
mod rules;
mod saved;
mod status;

pub use attempt::{Attempt, RequestHead};
pub use body::{ResponseBody, TimedBody};
pub use marks::{Repeatable, RequestTimeout};
pub use replay::{Replay, ReplayBody, Tap};
pub use response::ResponseExt;
pub use rules::Http;

/// Machinery for the layer crates, which are released in step with this one. Other crates should
/// not depend on it: it may change in any release.
#[doc(hidden)]
pub mod kit {
    pub use http::HeaderName;
    pub use tower_http::classify::ClassifyResponse;

    pub use crate::grpc::wire::is_grpc;
    pub use crate::hint::parse_duration;
    pub use crate::inbound::{for_server, receive};
    #[cfg(feature = "reqwest")]
    pub use crate::{
        proof::steadfast_cause,
        reqwest::{client::send_through, request::RequestWithExtensions},
    };
}
