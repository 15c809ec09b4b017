//! Picking settings by what a request is for.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::lease::{Lease, Linger};
use crate::origin::{Key, Origin};
use crate::protocol::Route;

/// Matches requests by origin, method and path. What is left out matches anything.
///
/// A string converts to one: `"/v1/search"`, `"POST /v1/orders/{id}/quote"`, `"/shop.Catalog/Get*"`.
/// In a path, `*` stands for any text and `{name}` for one segment. The leading slash is optional.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    origin: Option<Key>,
    method: Option<Box<str>>,
    path: Option<Box<str>>,
}

impl Selector {
    /// Matches every request.
    pub fn any() -> Self {
        Self::default()
    }

    /// Narrows it to one origin, given as a URL or a name.
    #[must_use]
    pub fn origin(self, origin: &str) -> Self {
        Self { origin: Some(Origin::parse(origin.trim()).key()), ..self }
    }

    /// Whether it matches `route`.
    pub fn matches(&self, route: &Route<'_>) -> bool {
        let path = route.path.strip_prefix('/').unwrap_or(route.path);
        self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(route.method))
            && self.path.as_ref().is_none_or(|pattern| glob(pattern.as_bytes(), path.as_bytes()))
            && self.origin.is_none_or(|origin| origin == route.origin.key())
    }
}

impl From<&str> for Selector {
    fn from(route: &str) -> Self {
        let (method, path) = match route.trim().split_once(char::is_whitespace) {
            Some((method, path)) => (Some(method.into()), path.trim_start()),
            None => (None, route.trim()),
        };
        Self { origin: None, method, path: Some(path.strip_prefix('/').unwrap_or(path).into()) }
    }
}

/// Only the latest `*` is ever revisited, which keeps a hostile path from taking exponential time.
fn glob(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut star = None;
    loop {
        let segment = || text.iter().position(|&byte| byte == b'/').unwrap_or(text.len());
        let step = match pattern {
            [] if text.is_empty() => return true,
            [b'*', rest @ ..] => {
                star = Some((rest, text));
                Some((1, 0))
            }
            [b'{', ..] => {
                let close = pattern.iter().position(|&byte| byte == b'}');
                close.map(|close| (close + 1, segment())).filter(|(_, segment)| *segment > 0)
            }
            [first, ..] if text.first() == Some(first) => Some((1, 1)),
            _ => None,
        };
        (pattern, text) = match (step, star) {
            (Some((of_pattern, of_text)), _) => (&pattern[of_pattern..], &text[of_text..]),
            (None, Some((rest, [_, tail @ ..]))) => *star.insert((rest, tail)),
            (None, _) => return false,
        };
    }
}

type Rules<T> = Vec<(Selector, Lease<T>)>;

/// Settings that differ by route and can be replaced while calls run. Clones share them.
#[derive(Debug)]
pub struct Live<T: Linger>(ArcSwap<Rules<T>>);

impl<T: Linger> Default for Live<T> {
    fn default() -> Self {
        Self(ArcSwap::default())
    }
}

impl<T: Linger> Live<T> {
    /// Replaces the rules. Calls in flight keep the settings that they started with.
    pub fn store(&self, rules: impl IntoIterator<Item = (Selector, T)>) {
        self.0.store(Arc::new(rules.into_iter().map(|(when, then)| (when, Lease::new(then))).collect()));
    }

    /// The settings of the first rule that matches.
    pub fn pick(&self, route: &Route<'_>) -> Option<Lease<T>> {
        self.0.load().iter().find(|(when, _)| when.matches(route)).map(|(_, then)| then.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_what_people_mean() {
        let origin = Origin::url("https", "a.example");
        for (pattern, method, path, expected) in [
            ("/v1/search", "POST", "/v1/search", true),
            ("/v1/search", "POST", "/v1/search/more", false),
            (" post  /v1/* ", "POST", "/v1/a/b", true),
            ("PUT /v1/*", "POST", "/v1/a", false),
            ("/orders/{id}/quote", "POST", "/orders/7/quote", true),
            ("/orders/{id}/quote", "POST", "/orders/7/pay/quote", false),
            ("/orders/{id}", "POST", "/orders/", false),
            ("shop.Catalog/Get*", "POST", "/shop.Catalog/GetItem", true),
            ("*/Get*", "POST", "/shop.GetThings/Put", false),
            ("*a*a*a*a*a*b", "GET", &"a".repeat(5000), false),
            ("/{open", "GET", "/x", false),
        ] {
            assert_eq!(
                Selector::from(pattern).matches(&Route { origin, method, path }),
                expected,
                "{pattern}"
            );
        }
        let route = Route { origin, method: "GET", path: "/" };
        assert!(Selector::any().origin("https://A.example:443/").matches(&route));
        assert!(!Selector::any().origin("https://b.example").matches(&route));
    }
}
