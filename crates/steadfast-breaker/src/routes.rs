//! Guessing a request's route from its path, since a client has no router to ask.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use smallvec::SmallVec;

/// A longer pattern is cut off, so that memory stays bounded.
const MAX_PATTERN_BYTES: usize = 256;
const MAX_WORDS: usize = 32;

/// A request's method, path and query.
pub(crate) type Resource<'a> = (&'a str, &'a str, Option<&'a str>);

/// The groups that a request belongs to, widest first: its siblings, its route, and the item itself.
///
/// Every call to an origin that has failed lately needs them, so they share one allocation.
#[derive(Debug, Default)]
pub(crate) struct Patterns {
    text: String,
    spans: [Range<usize>; 3],
}

impl Patterns {
    pub(crate) fn of((method, path, query): Resource<'_>) -> Self {
        let (path, query) = (cut(path), query.map(cut));
        let mut text = String::with_capacity(3 * (method.len() + path.len() + 2) + query.map_or(0, str::len));
        text.extend([method, " "]);
        let (mut parent, mut depth) = (0, 0);
        for segment in path.split('/') {
            text.push_str(if depth > 0 { "/" } else { "" });
            (parent, depth) = (text.len(), depth + 1);
            text.push_str(if is_id(segment) { "{}" } else { segment });
        }
        let route = 0..text.len();
        // A last segment may be a name that no rule can tell from a route's: `/users/alice`.
        if depth > 2 {
            text.extend_from_within(..parent);
            text.push('*');
        }
        let siblings = route.end..text.len();
        text.extend([method, " ", path].into_iter().chain(query.into_iter().flat_map(|query| ["?", query])));
        let item = siblings.end..text.len();
        Self { text, spans: [siblings, route, item] }
    }

    /// The request's chain of circuits. `None` stands for the origin's own, which comes first.
    pub(crate) fn chain(&self) -> SmallVec<Option<&str>, 4> {
        let patterns =
            self.spans.iter().filter(|span| !span.is_empty()).map(|span| Some(&self.text[span.clone()]));
        let mut chain: SmallVec<_, 4> = [None].into_iter().chain(patterns).collect();
        chain.dedup();
        chain
    }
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

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_PATTERN_BYTES)]
}

/// Whether a segment has more digits than a version such as `v2` or `shop.v1.Catalog` would.
fn is_id(segment: &str) -> bool {
    segment.starts_with(|c: char| c.is_ascii_digit())
        || segment.bytes().filter(u8::is_ascii_digit).count() >= 3
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(resource: Resource<'_>) -> Vec<String> {
        Patterns::of(resource).chain().into_iter().flatten().map(String::from).collect()
    }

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
