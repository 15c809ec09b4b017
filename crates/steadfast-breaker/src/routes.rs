//! Guessing a request's route from its path, since a client has no router to ask.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// A longer pattern is cut off, so that memory stays bounded.
const MAX_PATTERN_BYTES: usize = 256;
const MAX_WORDS: usize = 32;

/// A request's method, path and query.
pub(crate) type Resource<'a> = (&'a str, &'a str, Option<&'a str>);

/// The groups that a request belongs to, widest first: its siblings, its route, and the item itself.
pub(crate) fn patterns((method, path, query): Resource<'_>) -> Vec<String> {
    let path = &path[..path.floor_char_boundary(MAX_PATTERN_BYTES)];
    let segments: Vec<_> =
        path.split('/').map(|segment| if is_id(segment) { "{}" } else { segment }).collect();
    let route = format!("{method} {}", segments.join("/"));
    // A last segment may be a name that no rule can tell from a route's: `/users/alice`.
    let siblings =
        route.rsplit_once('/').filter(|_| segments.len() > 2).map(|(parent, _)| format!("{parent}/*"));
    let item = match query {
        Some(query) => format!("{method} {path}?{}", &query[..query.floor_char_boundary(MAX_PATTERN_BYTES)]),
        None => format!("{method} {path}"),
    };
    let mut patterns: Vec<_> = siblings.into_iter().chain([route, item]).collect();
    patterns.dedup();
    patterns
}

/// The words of some requests' methods, paths and queries, as hashes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Words(Vec<u64>);

impl Words {
    pub(crate) fn of((method, path, query): Resource<'_>) -> Self {
        let words =
            [method, path, query.unwrap_or("")].into_iter().flat_map(|text| text.split(['/', ':', '&']));
        let hash = |word| BuildHasherDefault::<DefaultHasher>::default().hash_one(word);
        Self(words.filter(|word| !word.is_empty()).take(MAX_WORDS).map(hash).collect())
    }

    /// Keeps those that `other` has too.
    pub(crate) fn intersect(&mut self, other: &Self) {
        self.0.retain(|word| other.0.contains(word));
    }

    pub(crate) fn are_all_in(&self, other: &Self) -> bool {
        self.0.iter().all(|word| other.0.contains(word))
    }
}

/// Whether a segment has more digits than a version such as `v2` or `shop.v1.Catalog` would.
fn is_id(segment: &str) -> bool {
    segment.starts_with(|c: char| c.is_ascii_digit())
        || segment.bytes().filter(u8::is_ascii_digit).count() >= 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_masked_and_versions_are_not() {
        for (path, query, expected) in [
            ("/", None, &["GET /"][..]),
            ("/item", Some("id=7"), &["GET /item", "GET /item?id=7"]),
            ("/v1/users/alice", None, &["GET /v1/users/*", "GET /v1/users/alice"]),
            ("/users/7/report", None, &["GET /users/{}/*", "GET /users/{}/report", "GET /users/7/report"]),
            ("/c/cus_9s6Xk8", None, &["GET /c/*", "GET /c/{}", "GET /c/cus_9s6Xk8"]),
            ("/shop.v1.Catalog/Get", None, &["GET /shop.v1.Catalog/*", "GET /shop.v1.Catalog/Get"]),
        ] {
            assert_eq!(patterns(("GET", path, query)), expected);
        }
    }

    #[test]
    fn a_long_path_is_cut_off() {
        let long = format!("/{}", "é".repeat(5000));
        assert!(patterns(("GET", &long, Some(&long))).iter().all(|pattern| pattern.len() <= 520));
    }
}
