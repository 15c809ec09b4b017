//! What a request asks for at its origin.

use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::origin::Origin;

/// Where a request goes and what it asks for there. Settings and breakers are picked by it.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    /// Where the request goes.
    pub origin: Origin<'a>,
    /// Its method, or empty.
    pub method: &'a str,
    /// Its path, or empty.
    pub path: &'a str,
}

impl fmt::Debug for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Route({} {})", self.method, self.origin)
    }
}

/// Names some of an origin's requests, such as `GET /reports/{}`, that have a breaker of their own.
///
/// A path can hold a secret, so it prints as a short digest, such as `route-3f2a9c1b`, which is the same
/// in every process. [`pattern`](Self::pattern) gives the text.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RouteKey(Arc<str>);

impl RouteKey {
    /// The key of the requests that `pattern` describes.
    pub fn new(pattern: &str) -> Self {
        Self(pattern.into())
    }

    /// The method and the path, in which `{}` stands for an id and a last `*` for any segment. For a
    /// single item it is the path and the query as they were sent.
    pub fn pattern(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for RouteKey {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RouteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("route-")?;
        Sha256::digest(self.0.as_bytes())[..4].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for RouteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
