//! Finding every selector that matches a request, among many.
//!
//! Patterns share a trie. A lookup reads the path once and follows every branch that still fits, side by
//! side, so it never backtracks. Its cost depends on the path's length and on how many patterns fit the
//! path so far, not on how many there are. A router such as matchit would find only the best match.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::origin::Origin;
use crate::pattern::{Pattern, Token, normalized, resolved, verbatim};
use crate::selector::{Filter, Methods, Selector, Site};

/// The nodes that fit a path so far. It allocates only if more than 32 do at once.
type Active = SmallVec<usize, 32>;

/// Values, each kept under a [`Selector`].
#[derive(Clone, Debug)]
pub struct RouteIndex<T> {
    nodes: Vec<Node<T>>,
    /// Where the patterns start that are compared with a path as it is.
    verbatim: Roots,
    /// Where those start that are compared with its normal form.
    normalized: Roots,
}

#[derive(Clone, Debug, Default)]
struct Roots {
    anywhere: Option<usize>,
    by_site: HashMap<Site<'static>, usize>,
    has_names: bool,
}

#[derive(Clone, Debug)]
struct Node<T> {
    /// Where a byte can lead: at most one step for each byte and each kind of wildcard. A wildcard that led
    /// here can take further bytes, and so leads back.
    steps: Vec<(Token, usize)>,
    /// The node after a `*`, which may match nothing.
    star: Option<usize>,
    /// The entries whose pattern ends here.
    values: Vec<(Methods, T)>,
}

impl<T> Default for RouteIndex<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), verbatim: Roots::default(), normalized: Roots::default() }
    }
}

impl<T> RouteIndex<T> {
    /// Adds `value`, beside any others under the same selector.
    pub fn insert(&mut self, selector: Selector, value: T) {
        let Filter { site, methods, path } = selector.filter;
        let pattern = path.unwrap_or_else(|| Pattern::new("*"));
        let roots = if pattern.is_normalized { &mut self.normalized } else { &mut self.verbatim };
        roots.has_names |= matches!(site, Some(Site::Named(_)));
        let new_root = || add_node(&mut self.nodes, None);
        let mut at = match site {
            Some(site) => *roots.by_site.entry(site).or_insert_with(new_root),
            None => *roots.anywhere.get_or_insert_with(new_root),
        };
        for token in pattern.tokens {
            at = self.child(at, token).unwrap_or_else(|| {
                let child = add_node(&mut self.nodes, token.repeats().then_some(token));
                match token {
                    Token::Any => self.nodes[at].star = Some(child),
                    _ => self.nodes[at].steps.push((token, child)),
                }
                child
            });
        }
        self.nodes[at].values.push((methods, value));
    }

    /// Every value whose selector matches, once each, in no particular order.
    pub fn matches<'a, 'm>(
        &'a self,
        origin: Origin<'_>,
        method: &'m str,
        path: &str,
    ) -> impl Iterator<Item = &'a T> + use<'a, 'm, T> {
        let mut ends = Active::new();
        self.walk(&self.verbatim, origin, verbatim(path), &mut ends);
        self.walk(&self.normalized, origin, normalized(path), &mut ends);
        // Servers differ on what `..` means, so a mark that forbids must hold under both readings.
        if let Some(path) = resolved(path) {
            self.walk(&self.normalized, origin, normalized(&path), &mut ends);
            deduplicate(&mut ends);
        }
        let entries = ends.into_iter().flat_map(|at| &self.nodes[at].values);
        entries.filter(move |(methods, _)| methods.allow(method)).map(|(_, value)| value)
    }

    /// Adds to `ends` the nodes that all of `path` leads to.
    fn walk(&self, roots: &Roots, origin: Origin<'_>, path: impl Iterator<Item = u8>, ends: &mut Active) {
        let (mut active, mut next) = (&mut Active::new(), &mut Active::new());
        if let Some(root) = roots.anywhere {
            self.enter(root, active);
        }
        if !roots.by_site.is_empty() {
            let by_site: &HashMap<Site<'_>, usize> = &roots.by_site;
            for root in Site::of(origin, roots.has_names).filter_map(|site| by_site.get(&site)) {
                self.enter(*root, active);
            }
        }
        for byte in path {
            if active.is_empty() {
                return;
            }
            for &(token, to) in active.iter().flat_map(|at| &self.nodes[*at].steps) {
                if token.accepts(byte) {
                    self.enter(to, next);
                }
            }
            // Following each node once is what keeps a hostile path from taking exponential time.
            deduplicate(next);
            std::mem::swap(&mut active, &mut next);
            next.clear();
        }
        ends.extend(active.iter());
    }

    /// Makes a node active, and those that follow it by a `*`.
    #[inline]
    fn enter(&self, at: usize, active: &mut Active) {
        std::iter::successors(Some(at), |at| self.nodes[*at].star).for_each(|at| active.push(at));
    }

    fn child(&self, at: usize, token: Token) -> Option<usize> {
        let Node { steps, star, .. } = &self.nodes[at];
        let step = steps.iter().find(|(own, to)| *own == token && *to != at);
        if token == Token::Any { *star } else { step.map(|(_, child)| *child) }
    }
}

#[inline]
fn deduplicate(nodes: &mut Active) {
    if nodes.len() > 1 {
        nodes.sort_unstable();
        nodes.dedup();
    }
}

fn add_node<T>(nodes: &mut Vec<Node<T>>, repeats: Option<Token>) -> usize {
    let steps = repeats.map(|token| (token, nodes.len())).into_iter().collect();
    nodes.push(Node { steps, star: None, values: Vec::new() });
    nodes.len() - 1
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::protocol::Route;

    fn index_of(selectors: impl IntoIterator<Item = Selector>) -> RouteIndex<usize> {
        let mut index = RouteIndex::default();
        for (number, selector) in selectors.into_iter().enumerate() {
            index.insert(selector, number);
        }
        index
    }

    fn found(index: &RouteIndex<usize>, origin: Origin<'_>, method: &str, path: &str) -> Vec<usize> {
        let mut found: Vec<_> = index.matches(origin, method, path).copied().collect();
        found.sort_unstable();
        found
    }

    /// Up to `most` of the `pieces`, which are parted by `~`.
    fn random_text(rng: &mut SmallRng, pieces: &str, most: usize) -> String {
        let pieces: Vec<_> = pieces.split('~').collect();
        (0..rng.random_range(0..=most)).map(|_| *pieces.choose(rng).unwrap()).collect()
    }

    #[test]
    fn it_finds_exactly_the_selectors_that_match() {
        let rng = &mut SmallRng::seed_from_u64(1);
        let origins =
            [Origin::SERVICE, Origin::named("a"), Origin::url("http", "a.b"), Origin::url("https", "A.b:1")];
        let mut matches = 0;
        for _ in 0..150 {
            let mut selectors =
                vec![Selector::any(), Selector::any().origin("http://a.b"), Selector::any().origin("a")];
            for _ in 0..20 {
                let text = random_text(rng, "GET ~put,get ", 1)
                    + &random_text(rng, "/~/~/~http://a.b~a.b", 1)
                    + &random_text(rng, "a~B~1~/~/~*~*~{x}~:x~{*x}~{x:int}~{~}~<~>~é~%61~%~?~.~ ", 5);
                let selector = Selector::from(&*text);
                selectors.extend(selector.clone().narrowed());
                selectors.extend(selector.widened());
            }
            let index = index_of(selectors.clone());
            for _ in 0..20 {
                let (origin, method) = (*origins.choose(rng).unwrap(), *["GET", "PUT"].choose(rng).unwrap());
                let path = &format!("/{}", random_text(rng, "a~B~1~/~%61", 6));
                let route = Route { origin, method, path };
                let expected: Vec<_> =
                    (0..selectors.len()).filter(|n| selectors[*n].matches(&route)).collect();
                assert_eq!(found(&index, origin, method, path), expected, "{method} {origin}{path}");
                matches += expected.len();
            }
        }
        assert!(matches > 20_000, "only {matches} matches were compared");
    }

    #[test]
    fn a_lookup_among_many_entries_allocates_nothing() {
        let routes = |n| {
            [
                format!("http://o{n}.test"),
                format!("/r{n}/{{id}}/x"),
                format!("/t{n}/*"),
                format!("*/Get{n}x*"),
            ]
        };
        let index = index_of((0..10_000).flat_map(routes).map(|route| Selector::from(&*route)));
        assert_eq!(found(&index, Origin::url("http", "o1.test"), "GET", "/t2/Get3xy"), [4, 10, 15]);

        let origin = Origin::url("http", "other.test");
        let miss = || assert_eq!(index.matches(origin, "GET", "/r77/Get77/y").count(), 0);
        miss();
        assert_eq!(allocation_counter::measure(miss).count_total, 0);
    }

    #[test]
    fn a_hostile_path_is_looked_up_quickly() {
        let index = index_of((1..20).map(|stars| Selector::from(&*("*a{x}".repeat(stars) + "b"))));
        assert!(found(&index, Origin::SERVICE, "GET", &"a".repeat(5000)).is_empty());
    }
}
