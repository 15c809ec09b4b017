//! reqwest's requests, responses and errors.
//!
//! reqwest follows redirects by itself, and its errors don't say whether it did. A POST that ran,
//! was redirected, and then met a dead host looks just like one that was never sent. So around a
//! plain `reqwest::Client` every failure is ambiguous, and a POST is never retried. Build a
//! [`Client`] instead, which knows of its redirects, to get proofs back.

pub(crate) mod client;
mod redirects;
pub(crate) mod request;
mod response;

pub use client::{Client, ResponseFuture};
