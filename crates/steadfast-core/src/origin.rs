//! Where a request goes: the names that breakers and budgets are kept under.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// What a breaker and a retry budget are kept for: a scheme and authority, a route, an endpoint, or
/// failing those the wrapped service (`service-1`, `service-2`, in the order wrapped).
///
/// It borrows from a request, and prints as its name, which never holds a URL's userinfo, path or query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin<'a> {
    place: Place<'a>,
    /// The route of a config override that has state of its own.
    partition: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place<'a> {
    Url { scheme: &'a str, authority: &'a str },
    Name(&'a str),
    Service(u32),
}

fn default_port(scheme: &str) -> (&'static str, u16) {
    if scheme.eq_ignore_ascii_case("https") { (":443", 443) } else { (":80", 80) }
}

impl<'a> Origin<'a> {
    /// No origin of its own: the wrapped service stands in.
    pub const SERVICE: Self = Self { place: Place::Service(0), partition: None };

    /// A route template, a method name or any other label.
    pub const fn named(name: &'a str) -> Self {
        if name.is_empty() { Self::SERVICE } else { Self { place: Place::Name(name), partition: None } }
    }

    /// A URL's origin. Userinfo and a default port are dropped, and case does not matter.
    pub fn url(scheme: &'a str, authority: &'a str) -> Self {
        let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
        let authority = host.strip_suffix(default_port(scheme).0).unwrap_or(host);
        Self { place: Place::Url { scheme, authority }, partition: None }
    }

    /// The origin that a person means by `text`: a URL, `service-1`, or any other name.
    pub fn parse(text: &'a str) -> Self {
        if let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| !scheme.is_empty()) {
            return Self::url(scheme, rest.split(['/', '?', '#']).next().unwrap_or(rest));
        }
        let service = text.strip_prefix("service-").and_then(|number| number.parse().ok());
        let numbered = service.map(|number| Self { place: Place::Service(number), partition: None });
        numbered.filter(|origin| origin.to_string() == text).unwrap_or(Self::named(text))
    }

    /// The scheme, if this is a URL's origin.
    pub fn scheme(&self) -> Option<&'a str> {
        if let Place::Url { scheme, .. } = self.place { Some(scheme) } else { None }
    }

    /// The host and port, if this is a URL's origin.
    pub fn host_and_port(&self) -> Option<(&'a str, u16)> {
        let Place::Url { scheme, authority } = self.place else { return None };
        let explicit = authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        Some(explicit.unwrap_or((authority, default_port(scheme).1)))
    }

    /// This origin as one layer sees it: [`SERVICE`](Self::SERVICE) gets the number of the wrapped
    /// `service`, and a config's route that has state of its own is its `partition`.
    #[must_use]
    pub fn within(self, service: u32, partition: Option<&'a str>) -> Self {
        let place = if self.place == Self::SERVICE.place { Place::Service(service) } else { self.place };
        Self { place, partition }
    }

    /// A copy that borrows nothing.
    pub fn to_owned(&self) -> OwnedOrigin {
        let (kind, name) = match self.place {
            Place::Url { scheme, authority } => {
                let mut name = [scheme, "://", authority].concat();
                name.make_ascii_lowercase();
                (Kind::Url { scheme_len: scheme.len() }, name.into())
            }
            Place::Name(name) => (Kind::Name, name.into()),
            Place::Service(number) => (Kind::Service(number), format!("service-{number}").into()),
        };
        OwnedOrigin { kind, name, partition: self.partition.map(Arc::from) }
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Place::Url { scheme, authority } => {
                let mut text = [scheme, "://", authority].into_iter().flat_map(str::chars);
                text.try_for_each(|letter| f.write_char(letter.to_ascii_lowercase()))?;
            }
            Place::Name(name) => f.write_str(name)?,
            Place::Service(number) => write!(f, "service-{number}")?,
        }
        self.partition.map_or(Ok(()), |route| write!(f, " {route}"))
    }
}

/// An [`Origin`] as a key. Every spelling of one origin gives the same value, in any process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnedOrigin {
    kind: Kind,
    name: Arc<str>,
    partition: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Url { scheme_len: usize },
    Name,
    Service(u32),
}

impl OwnedOrigin {
    /// The same as [`Origin::parse`].
    pub fn parse(text: &str) -> Self {
        Origin::parse(text).to_owned()
    }

    /// The name that it prints as, less any config route.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The borrowed form.
    pub fn as_origin(&self) -> Origin<'_> {
        let place = match self.kind {
            Kind::Url { scheme_len } => {
                let (scheme, rest) = self.name.split_at(scheme_len);
                Place::Url { scheme, authority: &rest["://".len()..] }
            }
            Kind::Name => Place::Name(&self.name),
            Kind::Service(number) => Place::Service(number),
        };
        Origin { place, partition: self.partition.as_deref() }
    }

    /// Bytes that stand for it, and for no other origin, in every process and every release: a letter
    /// for its kind, then its name and any config route, each after its length and a colon.
    pub fn encode(&self) -> Vec<u8> {
        let kind = match self.kind {
            Kind::Url { .. } => 'u',
            Kind::Name => 'n',
            Kind::Service(_) => 's',
        };
        let route = self.partition.as_deref().unwrap_or("");
        format!("{kind}{}:{}{}:{route}", self.name.len(), self.name, route.len()).into_bytes()
    }
}

impl fmt::Display for OwnedOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_origin().fmt(f)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_origin_are_one_key() {
        let origin = Origin::url("https", "api.example.com").to_owned();
        for text in ["HTTPS://user:secret@API.example.com:443/path?query", "https://api.example.com/"] {
            assert_eq!(Origin::parse(text).to_string(), "https://api.example.com");
            assert_eq!(OwnedOrigin::parse(text), origin);
        }
        assert_ne!(Origin::url("http", "api.example.com:443").to_owned(), origin);
        assert_eq!(Origin::url("https", "[::1]").host_and_port(), Some(("[::1]", 443)));
    }

    #[test]
    fn a_name_is_kept_whole() {
        for name in ["eu west", "://a", "service-01", "service-", "/users/{id}"] {
            assert_eq!(OwnedOrigin::parse(name), Origin::named(name).to_owned());
            assert_eq!(OwnedOrigin::parse(name).to_string(), name);
        }
        assert_eq!(OwnedOrigin::parse("service-2"), Origin::SERVICE.within(2, None).to_owned());
    }

    #[test]
    fn the_encoding_is_fixed_and_keeps_lookalikes_apart() {
        for (origin, encoded) in [
            (Origin::url("HTTP", "A:80"), "u8:http://a0:"),
            (Origin::named("http://a"), "n8:http://a0:"),
            (Origin::named("a /b"), "n4:a /b0:"),
            (Origin::named("a").within(7, Some("/b")), "n1:a2:/b"),
            (Origin::SERVICE.within(7, None), "s9:service-70:"),
        ] {
            assert_eq!(origin.to_owned().encode(), encoded.as_bytes());
            assert_eq!(origin.to_owned().as_origin().to_string(), origin.to_string());
        }
    }
}
