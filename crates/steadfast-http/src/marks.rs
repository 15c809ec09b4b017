//! Request extensions that the layers read.

use std::time::Duration;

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
#[derive(Clone, Copy, Debug)]
pub struct Forwarded;
