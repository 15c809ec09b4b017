//! Picking settings by what a request is for.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;

use crate::lease::{Lease, Linger};
use crate::origin::{Key, Origin};
use crate::pattern::Pattern;
use crate::protocol::Route;

/// Matches requests by origin, method and path. What is left out matches anything.
///
/// A string converts to one: `"/v1/search"`, `"POST /v1/orders/{id}/quote"`, `"/shop.Catalog/Get*"`.
/// In a path, `*` stands for any text and `{name}` for one segment. The leading slash is optional.
/// A URL in place of the path names its origin too, and with no path stands for all of that origin.
/// A query is ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    origin: Option<Key>,
    method: Option<Box<str>>,
    /// The path must match them all. They are sorted.
    paths: Vec<Pattern>,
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
    #[doc(hidden)]
    pub fn matches(&self, route: &Route<'_>) -> bool {
        self.matches_at(route, || route.origin.key())
    }

    fn matches_at(&self, route: &Route<'_>, origin: impl FnOnce() -> Key) -> bool {
        self.origin.is_none_or(|own| own == origin())
            && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(route.method))
            && self.paths.iter().all(|pattern| pattern.matches(route.path))
    }

    /// Matches what both match. `None` if no request could.
    #[doc(hidden)]
    pub fn and(&self, other: &Self) -> Option<Self> {
        fn agreed<T: Clone + PartialEq>(one: &Option<T>, other: &Option<T>) -> Option<Option<T>> {
            (one.is_none() || other.is_none() || one == other)
                .then(|| one.as_ref().or(other.as_ref()).cloned())
        }
        let (origin, method) = (agreed(&self.origin, &other.origin)?, agreed(&self.method, &other.method)?);
        self.paths.iter().all(|own| other.paths.iter().all(|path| own.overlaps(path))).then(|| {
            let mut paths = [&self.paths[..], &other.paths[..]].concat();
            paths.sort_unstable();
            paths.dedup();
            Self { origin, method, paths }
        })
    }

    /// Higher for one that spells out more of the path, and then for one that names a method.
    #[doc(hidden)]
    pub fn specificity(&self) -> impl Ord + use<> {
        (self.paths.iter().map(Pattern::specificity).max(), self.method.is_some())
    }
}

impl From<&str> for Selector {
    fn from(route: &str) -> Self {
        let (method, path) = match route.trim().split_once(char::is_whitespace) {
            Some((method, path)) => (Some(method.to_ascii_uppercase().into()), path.trim_start()),
            None => (None, route.trim()),
        };
        let path = path.find(['?', '#']).map_or(path, |end| &path[..end]);
        let Some((_, rest)) = path.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) else {
            return Self { origin: None, method, paths: vec![Pattern::new(path)] };
        };
        let paths = rest.find('/').map(|start| Pattern::new(&rest[start..])).into_iter().collect();
        Self { origin: None, method, paths }.origin(path)
    }
}

type Rules<T> = Vec<(Selector, Lease<T>)>;

/// Settings that differ by route and can be replaced while calls run.
#[derive(Debug)]
pub struct Live<T: Linger>(Arc<ArcSwap<Rules<T>>>);

impl<T: Linger> Default for Live<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Linger> Live<T> {
    /// The way to replace the rules.
    pub fn writer(&self) -> LiveWriter<T> {
        LiveWriter(Arc::downgrade(&self.0))
    }

    /// The settings of the first rule that matches.
    pub fn pick(&self, route: &Route<'_>) -> Option<Lease<T>> {
        let (rules, mut origin) = (self.0.load(), None);
        let mut origin = || *origin.get_or_insert_with(|| route.origin.key());
        rules.iter().find(|(when, _)| when.matches_at(route, &mut origin)).map(|(_, then)| then.clone())
    }
}

/// Replaces the rules of a [`Live`], without keeping it alive.
#[derive(Debug)]
pub struct LiveWriter<T: Linger>(Weak<ArcSwap<Rules<T>>>);

impl<T: Linger> LiveWriter<T> {
    /// Replaces the rules. Calls in flight keep the settings that they started with.
    pub fn store(&self, rules: impl IntoIterator<Item = (Selector, T)>) {
        if let Some(live) = self.0.upgrade() {
            live.store(Arc::new(rules.into_iter().map(|(when, then)| (when, Lease::new(then))).collect()));
        }
    }

    /// Whether anyone could still see a change.
    pub fn is_read(&self) -> bool {
        self.0.strong_count() > 0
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
