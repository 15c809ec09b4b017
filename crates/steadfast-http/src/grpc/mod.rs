//! gRPC, which [`Http`](crate::Http) recognises by its content type.
//!
//! Every gRPC call is a POST, so by default only calls proved unsent are retried. A method becomes
//! repeatable by name, from a descriptor set, or through a service config.

#[cfg(feature = "tonic")]
mod descriptor;
pub(crate) mod report;
#[cfg(feature = "tonic")]
mod retry_info;
#[cfg(feature = "tonic")]
mod service_config;
#[cfg(feature = "tonic")]
pub(crate) mod status;
pub(crate) mod verdict;
pub(crate) mod wire;

#[cfg(feature = "tonic")]
pub use descriptor::IdempotentMethods;
#[cfg(feature = "tonic")]
pub(crate) use service_config::MethodConfig;
#[cfg(feature = "tonic")]
pub use service_config::ServiceConfig;
#[cfg(feature = "tonic")]
pub use status::{is_ambiguous, report};
