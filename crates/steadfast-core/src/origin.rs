//! The names that state is kept under.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use crate::protocol::Locate;

/// A keyed hash that stands for a name in a table. The key is random for each process, so nobody can
/// craft a collision or recover a credential from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    /// The key of the scope that covers every request.
    pub const EVERYTHING: Self = Self(0);

    /// The key for both, in either order.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    /// The key for `value`.
    pub fn of(value: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(value))
    }
}

/// What a breaker and a retry budget are kept for: a scheme and authority, a route, an endpoint, or
/// failing those the wrapped service (`service-1`, `service-2`, in the order wrapped).
///
/// It prints as its name, which never holds a URL's userinfo, path or query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin<'a> {
    scheme: &'a str,
    name: &'a str,
    service: u32,
    partition: &'a str,
}

impl<'a> Origin<'a> {
    /// No origin of its own: the wrapped service stands in.
    pub const SERVICE: Self = Self::named("");

    /// A route template, a method name or any other label.
    pub const fn named(name: &'a str) -> Self {
        Self { scheme: "", name, service: 0, partition: "" }
    }

    /// A URL's origin. Userinfo and a default port are dropped, and case does not matter.
    pub fn url(scheme: &'a str, authority: &'a str) -> Self {
        let host =
            authority.bytes().rposition(|byte| byte == b'@').map_or(authority, |at| &authority[at + 1..]);
        let default_port = if scheme.eq_ignore_ascii_case("https") { ":443" } else { ":80" };
        Self { scheme, ..Self::named(host.strip_suffix(default_port).unwrap_or(host)) }
    }

    /// The origin that a person means by `text`: a URL, or any other name as it prints.
    #[doc(hidden)]
    pub fn parse(text: &'a str) -> Self {
        // Searched as bytes: an endpoint's name is parsed on each call, and a string search is slow to set up.
        let space = text.bytes().position(|byte| byte == b' ');
        let (text, partition) = space.map_or((text, ""), |at| (&text[..at], &text[at + 1..]));
        let origin = match text.as_bytes().windows(3).position(|three| three == b"://") {
            Some(at) => {
                let rest = &text[at + 3..];
                let end = rest.bytes().position(|byte| matches!(byte, b'/' | b'?' | b'#'));
                Self::url(&text[..at], &rest[..end.unwrap_or(rest.len())])
            }
            None => Self::named(text),
        };
        Self { partition, ..origin }
    }

    /// The host and port, if this is a URL's origin.
    #[doc(hidden)]
    pub fn host_and_port(&self) -> Option<(&'a str, u16)> {
        let default_port = if self.scheme.eq_ignore_ascii_case("https") { 443 } else { 80 };
        let explicit = self.name.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        (!self.scheme.is_empty()).then(|| explicit.unwrap_or((self.name, default_port)))
    }

    /// This origin as one layer sees it: with the wrapped `service` to stand in, and the route
    /// `partition` that has settings, and so state, of its own.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn placed(self, service: u32, partition: Option<&'a str>) -> Self {
        Self { service, partition: partition.unwrap_or(""), ..self }
    }

    /// The key of the name that this prints as.
    #[doc(hidden)]
    pub fn key(&self) -> Key {
        thread_local!(static LATEST: RefCell<Latest> = RefCell::default());
        LATEST
            .try_with(|latest| latest.borrow_mut().key(self))
            .unwrap_or_else(|_| Latest::default().key(self))
    }

    fn write(&self, out: &mut impl Write) -> fmt::Result {
        if !self.scheme.is_empty() {
            for part in [self.scheme, "://", self.name] {
                if part.bytes().any(|byte| byte.is_ascii_uppercase()) {
                    out.write_str(&part.to_ascii_lowercase())?;
                } else {
                    out.write_str(part)?;
                }
            }
        } else if self.name.is_empty() {
            write!(out, "service-{}", self.service)?;
        } else {
            out.write_str(self.name)?;
        }
        if self.partition.is_empty() { Ok(()) } else { write!(out, " {}", self.partition) }
    }
}

/// The origin whose key a thread worked out last. Each layer asks for a call's key, some more than once,
/// and comparing is much quicker than hashing.
#[derive(Default)]
struct Latest {
    /// Its scheme, name and partition, as they were spelled.
    parts: [String; 3],
    service: u32,
    key: Option<Key>,
    printed: String,
}

impl Latest {
    fn key(&mut self, origin: &Origin<'_>) -> Key {
        let parts = [origin.scheme, origin.name, origin.partition];
        // The service's number is only part of the name where there is no other.
        let service = if origin.name.is_empty() { origin.service } else { 0 };
        if let Some(key) = self.key.filter(|_| self.service == service && self.parts == parts) {
            return key;
        }
        for (kept, part) in self.parts.iter_mut().zip(parts) {
            part.clone_into(kept);
        }
        self.service = service;
        self.printed.clear();
        let _infallible = origin.write(&mut self.printed);
        *self.key.insert(Key::of(self.printed.as_str()))
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f)
    }
}

/// Numbers the services that one layer wraps, from 1. A layer's async operations are number 0.
#[derive(Debug, Default)]
pub struct ServiceIds(AtomicU32);

impl ServiceIds {
    /// The next number.
    pub fn next(&self) -> u32 {
        self.0.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }
}

/// Names a group of requests that are paused or aborted together.
///
/// A request's default tag is its origin plus a hash of its credentials, so one tenant's quota never
/// holds up another. To set another, put a `Tag` in the request's extensions or give the layer a
/// closure. A tag that names an origin, such as `Tag::new("https://api.example.com")`, covers every
/// request to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tag {
    name: Arc<str>,
    /// The length of the scheme, if the name is just a URL's origin as it prints. It spares parsing an
    /// endpoint's name on each call.
    scheme: Option<u8>,
    tenant: Option<Key>,
}

impl Tag {
    /// The tag with this name. A URL stands for its origin.
    pub fn new(name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        let name = if name.contains("://") { Origin::parse(name).to_string().into() } else { name.into() };
        Self::from_parts(name, None)
    }

    /// The default tag of a request.
    #[doc(hidden)]
    pub fn of_tenant(origin: Origin<'_>, tenant: Key) -> Self {
        Self::from_parts(origin.to_string().into(), Some(tenant))
    }

    fn from_parts(name: Arc<str>, tenant: Option<Key>) -> Self {
        let Origin { scheme, name: host, .. } = Origin::parse(&name);
        let is_bare = !scheme.is_empty() && scheme.len() + "://".len() + host.len() == name.len();
        Self { scheme: u8::try_from(scheme.len()).ok().filter(|_| is_bare), name, tenant }
    }

    /// The name; for a default tag, the origin.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is `other`, or names the origin of which `other` is one tenant.
    #[doc(hidden)]
    pub fn covers(&self, other: &Self) -> bool {
        self.name == other.name && (self.tenant.is_none() || self.tenant == other.tenant)
    }

    /// The key for tables: for a plain name, the same as that of an origin of that name.
    #[doc(hidden)]
    pub fn key(&self) -> Key {
        let name = Key::of(&*self.name);
        self.tenant.map_or(name, |tenant| Self::key_of_tenant(name, tenant))
    }

    /// The key of a default tag, without making it.
    #[doc(hidden)]
    pub fn key_of_tenant(origin: Key, tenant: Key) -> Key {
        Key::of((origin, tenant))
    }
}

impl Locate for Tag {
    fn origin(&self) -> Origin<'_> {
        let Some(end) = self.scheme.map(usize::from) else { return Origin::parse(&self.name) };
        Origin { scheme: &self.name[..end], ..Origin::named(&self.name[end + "://".len()..]) }
    }
}

impl<T: AsRef<str>> From<T> for Tag {
    fn from(name: T) -> Self {
        Self::new(name)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_origin_share_a_key() {
        let origin = Origin::url("https", "api.example.com");
        for text in ["HTTPS://user:secret@API.example.com:443/path?query", "https://api.example.com/"] {
            assert_eq!(Origin::parse(text).to_string(), "https://api.example.com");
            assert_eq!(Origin::parse(text).key(), origin.key());
            assert_eq!(Tag::new(text).key(), origin.key());
        }
        assert_ne!(Origin::url("http", "api.example.com:443").key(), origin.key());
    }

    #[test]
    fn a_key_does_not_depend_on_the_one_asked_for_before() {
        let bases =
            [Origin::SERVICE, Origin::named("a"), Origin::url("http", "a"), Origin::url("https", "a")];
        let placings = [(1, None), (2, None), (1, Some("/a")), (1, Some("/b"))];
        let all = bases.map(|base| placings.map(|(service, partition)| base.placed(service, partition)));
        for before in all.as_flattened() {
            for origin in all.as_flattened() {
                before.key();
                assert_eq!(origin.key(), Key::of(origin.to_string().as_str()), "{origin} after {before}");
            }
        }
    }

    #[test]
    fn a_tag_stands_for_the_origin_that_its_name_parses_as() {
        for name in ["", "a", "a b", "://a", "x://", "https://u@A:443/b", "http://a:80:80", "http://a /b"] {
            let tag = Tag::new(name);
            assert_eq!(tag.origin(), Origin::parse(tag.name()), "{name}");
        }
    }

    #[test]
    fn a_printed_origin_parses_back() {
        for origin in [Origin::SERVICE, Origin::named("/users/{id}"), Origin::url("http", "[::1]:8080")] {
            for origin in [origin.placed(2, None), origin.placed(2, Some("POST /v1/*"))] {
                assert_eq!(Origin::parse(&origin.to_string()).key(), origin.key());
            }
        }
        assert_eq!(Origin::url("https", "[::1]").host_and_port(), Some(("[::1]", 443)));
    }
}
