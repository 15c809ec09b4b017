//! Request extensions that the layers read.

use std::time::Duration;

use steadfast_core::protocol::Upload;

/// A request extension that says whether the request is safe to run twice, whatever its method.
///
/// Where marks disagree (on the request, on its route, in a config), one that forbids wins.
///
/// ```
/// let search = http::Request::post("/search").extension(steadfast_http::Repeatable(true));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeatable(pub bool);

/// A request extension that replaces the limit of every timeout layer that the request passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestTimeout(pub Duration);

/// Marks a request that came in through a server, so its idempotency key is a stranger's.
/// It holds the progress of the body that the stranger is sending, if there is one.
#[derive(Clone, Debug)]
pub(crate) struct Forwarded(pub(crate) Option<Upload>);

/// Names the header that holds a request's idempotency key, where a redirect would take it for a credential.
#[derive(Clone, Debug)]
pub(crate) struct KeyHeader(
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))] pub(crate) http::HeaderName,
);
