//! The names that pauses and aborts are kept under.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::origin::OwnedOrigin;

/// Tells one client of an API from another. It is a digest of credentials, which it never prints.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Tenant([u8; 16]);

impl Tenant {
    /// The tenant with these credentials, each a name and a value, in whatever order they come. With
    /// none, it is the default.
    pub fn of<'a>(credentials: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let sum = credentials.into_iter().fold(0_u128, |sum, (name, value)| {
            let digest = Sha256::new().chain_update(name).chain_update([0]).chain_update(value).finalize();
            sum.wrapping_add(u128::from_be_bytes(std::array::from_fn(|at| digest[at])))
        });
        Self(sum.to_be_bytes())
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenant").finish_non_exhaustive()
    }
}

/// Names a group of requests that are paused or aborted together.
///
/// A request's default tag is its origin plus a digest of its credentials, so one tenant's quota never
/// holds up another. To set another, put a `Tag` in the request's extensions or give the layer a
/// closure. A tag that names an origin, such as `Tag::new("https://api.example.com")`, covers every
/// request to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tag {
    origin: OwnedOrigin,
    tenant: Option<Tenant>,
}

impl Tag {
    /// The tag with this name. A URL stands for its origin.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self::of(OwnedOrigin::parse(name.as_ref()), None)
    }

    /// The tag of one tenant's requests to `origin`, or with `None`, of everyone's.
    pub fn of(origin: OwnedOrigin, tenant: Option<Tenant>) -> Self {
        Self { origin, tenant }
    }

    /// The name; for a default tag, the origin.
    pub fn name(&self) -> &str {
        self.origin.name()
    }

    /// The name, as an origin.
    pub fn origin(&self) -> &OwnedOrigin {
        &self.origin
    }

    /// Bytes that stand for it in every process and every release: its origin's
    /// [encoding](OwnedOrigin::encode), then the 16 bytes of any tenant.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.origin.encode();
        bytes.extend(self.tenant.iter().flat_map(|tenant| tenant.0));
        bytes
    }
}

impl<T: AsRef<str>> From<T> for Tag {
    fn from(name: T) -> Self {
        Self::new(name)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().escape_debug().fmt(f)
    }
}

/// Which requests a pause or an abort covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scope {
    /// Those that share this request's [`Tag`]. A control handle has no request, so there it
    /// covers nothing.
    #[default]
    Own,
    /// Those with this tag.
    Tag(Tag),
    /// Every request.
    All,
}

impl Scope {
    /// Whether this is `other`, or a wider scope around it.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tag(wide), Self::Tag(narrow)) => {
                wide.origin == narrow.origin && (wide.tenant.is_none() || wide.tenant == narrow.tenant)
            }
            _ => *self == Self::All,
        }
    }
}

impl<T: Into<Tag>> From<T> for Scope {
    fn from(tag: T) -> Self {
        Self::Tag(tag.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_is_the_same_in_any_order_and_in_any_process() {
        let (a, b) = (("authorization", &b"one"[..]), ("cookie", &b"two"[..]));
        assert_eq!(Tenant::of([a, b]), Tenant::of([b, a]));
        assert_ne!(Tenant::of([a, b]), Tenant::of([a]));
        // The digest is that of `printf 'a\0b' | sha256sum`.
        let tag = Tag::of(OwnedOrigin::parse("x"), Some(Tenant::of([("a", &b"b"[..])])));
        assert_eq!(tag.encode()[..10], *b"n1:x0:\x59\xb2\x71\xae");
    }
}
