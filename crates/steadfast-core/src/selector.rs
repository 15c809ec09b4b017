//! Picking requests by where they go and what they are for.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use crate::origin::{Origin, OwnedOrigin};
use crate::pattern::{Pattern, split_outside_braces};
use crate::route::Route;

const STANDARD_METHODS: [&str; 10] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"];

const MAX_BASE_SEGMENTS: usize = 4;

/// Matches requests by origin, method and path. What is left out matches anything.
///
/// A string converts to one: `"/v1/search"`, `"PUT,DELETE /v1/orders/{id}"`, `"/shop.Catalog/Get*"`.
/// In a path, `*` stands for any text, `{name}` or `:name` for one segment, and `{*name}` for the rest.
/// The leading slash is optional. A URL in place of the path names its origin too, and with no path
/// stands for all of that origin. A request's query is never looked at.
///
/// Where the text leaves a doubt, a mark errs toward sending a request once: `unrepeatable` covers every
/// request that the text may mean, and `repeatable` only those that it surely means.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    pub(crate) filter: Filter,
    /// The text that it was made from, which a mark reads more widely or more narrowly.
    written_route: Option<Box<str>>,
    written_origin: Option<Box<str>>,
}

/// What a selector means.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Filter {
    pub(crate) site: Option<Site<'static>>,
    pub(crate) methods: Methods,
    pub(crate) path: Option<Pattern>,
}

/// Where a request goes. It can borrow from the request, so that a lookup need not allocate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Site<'a> {
    /// A URL's origin, in lower case.
    Url { scheme: Cow<'a, str>, host: Cow<'a, str>, port: u16 },
    /// Any other origin.
    Named(OwnedOrigin),
    /// A host in lower case, with any scheme and port.
    Host(Cow<'a, str>),
    /// The request names no host. A tonic channel or a failover gives it one later.
    NoHost,
}

impl<'a> Site<'a> {
    fn parse(text: &str) -> Self {
        let origin = Origin::parse(text);
        let owned = |text: &str| text.to_ascii_lowercase().into();
        match origin.scheme().zip(origin.host_and_port()) {
            Some((scheme, (host, port))) => Self::Url { scheme: owned(scheme), host: owned(host), port },
            None => Self::named(origin),
        }
    }

    fn named(origin: Origin<'_>) -> Self {
        Self::Named(origin.to_owned())
    }

    /// The sites that a request to `origin` belongs to. A name may cost an allocation, so it is optional.
    pub(crate) fn of(origin: Origin<'a>, with_name: bool) -> impl Iterator<Item = Self> {
        let lower = |text: &'a str| {
            if text.contains(char::is_uppercase) { text.to_ascii_lowercase().into() } else { Cow::from(text) }
        };
        let (broad, exact) = match origin.scheme().zip(origin.host_and_port()) {
            Some((scheme, (host, port))) => {
                (Self::Host(lower(host)), Some(Self::Url { scheme: lower(scheme), host: lower(host), port }))
            }
            None => (Self::NoHost, (with_name && origin != Origin::SERVICE).then(|| Self::named(origin))),
        };
        exact.into_iter().chain([broad])
    }
}

/// Method names, sorted and in upper case. None at all stands for any method.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Methods(Vec<String>);

impl Methods {
    /// The methods that `route` starts with, and the rest of it.
    fn split_off(route: &str) -> (Self, &str) {
        let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | '|');
        let is_word =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
        let (mut methods, mut rest) = (Vec::new(), route.trim());
        while let Some((word, after)) = rest.split_once(is_separator).filter(|(word, _)| is_word(word)) {
            methods.push(word.to_ascii_uppercase());
            rest = after.trim_start_matches(is_separator);
        }
        methods.sort_unstable();
        methods.dedup();
        (Self(methods), rest)
    }

    pub(crate) fn allow(&self, method: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|own| own.eq_ignore_ascii_case(method))
    }
}

impl Selector {
    /// Matches every request.
    pub fn any() -> Self {
        Self::default()
    }

    /// Narrows it to one origin, given as a URL or a name.
    #[must_use]
    pub fn origin(mut self, origin: &str) -> Self {
        self.filter.site = Some(Site::parse(origin.trim()));
        self.written_origin = Some(origin.trim().into());
        self
    }

    /// Whether it matches `route`. To look among many selectors, use a `RouteIndex`.
    #[doc(hidden)]
    pub fn matches(&self, route: &Route<'_>) -> bool {
        let Filter { site, methods, path } = &self.filter;
        site.as_ref().is_none_or(|site| Site::of(route.origin, true).any(|other| other == *site))
            && methods.allow(route.method)
            && path.as_ref().is_none_or(|path| path.matches(route.path))
    }

    /// Higher for one that spells out more of the path, and then for one that names a method.
    #[doc(hidden)]
    pub fn specificity(&self) -> impl Ord + use<> {
        (self.filter.path.as_ref().map(Pattern::specificity), !self.filter.methods.0.is_empty())
    }

    /// Matches only what its author surely meant. `None` if it has a condition that we can't check.
    #[doc(hidden)]
    pub fn narrowed(mut self) -> Option<Self> {
        let Some(route) = &self.written_route else { return Some(self) };
        let (_, target) = Methods::split_off(route);
        if target.is_empty() || without_query(target) != target {
            return None;
        }
        if let (_, Some(path)) = split_url(target) {
            self.filter.path = Some(Pattern::narrow(path)?);
        }
        Some(self)
    }

    /// Selectors that between them match all that its author may have meant.
    #[doc(hidden)]
    pub fn widened(self) -> Vec<Self> {
        let mut filters =
            self.written_route.as_deref().map_or_else(|| vec![Filter::default()], route_readings);
        if let Some(origin) = &self.written_origin {
            let sites = origin_readings(origin);
            filters = filters.iter().flat_map(|filter| filter.at_each(&sites)).collect();
        }
        filters.extend(self.clone().narrowed().map(|narrow| narrow.filter));
        filters.push(self.filter);
        filters.dedup();
        filters.into_iter().map(|filter| Self { filter, ..Self::any() }).collect()
    }
}

impl From<&str> for Selector {
    fn from(route: &str) -> Self {
        let (methods, target) = Methods::split_off(route);
        let (origin, path) = split_url(without_query(target));
        let filter = Filter { site: origin.map(Site::parse), methods, path: path.map(Pattern::new) };
        Self { filter, written_route: Some(route.into()), written_origin: None }
    }
}

/// Selectors that mean the same are equal, however they were written.
impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.filter == other.filter
    }
}

impl Eq for Selector {}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.filter.hash(state);
    }
}

impl Filter {
    fn at_each(&self, sites: &[Option<Site<'static>>]) -> Vec<Self> {
        sites.iter().map(|site| Self { site: site.clone(), ..self.clone() }).collect()
    }
}

fn without_query(target: &str) -> &str {
    let before = split_outside_braces(target, |c| matches!(c, '?' | '#')).next().unwrap_or(target);
    // Some routers mark an optional segment so: `/orders/:id?`.
    let is_optional = before.rsplit('/').next().is_some_and(|segment| segment.starts_with(':'))
        && target[before.len()..].strip_prefix('?').is_some_and(|query| !query.contains('='));
    if is_optional { target } else { before }
}

/// The origin, if `target` is a URL, and the path.
fn split_url(target: &str) -> (Option<&str>, Option<&str>) {
    let Some((scheme, rest)) = target.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) else {
        return (None, Some(target));
    };
    let end = scheme.len() + "://".len() + rest.find('/').unwrap_or(rest.len());
    (Some(target[..end].trim()), Some(&target[end..]).filter(|path| !path.is_empty()))
}

fn is_standard_method(word: &str) -> bool {
    STANDARD_METHODS.iter().any(|method| method.eq_ignore_ascii_case(word))
}

/// Everything that a route's text may mean.
fn route_readings(route: &str) -> Vec<Filter> {
    let (mut methods, target) = Methods::split_off(route);
    // Any other word may be a slip, or `ANY`.
    if !methods.0.iter().all(|method| is_standard_method(method)) {
        methods = Methods::default();
    }
    let mut filters = target_readings(&methods, target);

    // What looks like a fragment or an empty query may be a placeholder: `/orders/#{id}`, `/orders/?/pay`.
    let mut with_braces = target.replace("#{", "{").replace("/?/", "/{}/");
    if with_braces.ends_with("/?") {
        with_braces.replace_range(with_braces.len() - 1.., "{}");
    }
    if with_braces != target {
        filters.extend(target_readings(&methods, &with_braces));
    }

    // The last method has nothing after it, or no space: `DELETE`, `PUT:/orders`.
    let (word, rest) = target.split_at(target.find([':', '/']).unwrap_or(target.len()));
    if is_standard_method(word) {
        let methods = Methods([&methods.0[..], &[word.to_ascii_uppercase()]].concat());
        filters.extend(target_readings(&methods, rest.trim_start_matches(':').trim()));
    }

    // A space may be a slip, or may part several routes, whose methods we can't pair with them.
    let words: Vec<_> =
        split_outside_braces(target, |c| c.is_whitespace() || matches!(c, ',' | ';')).collect();
    if words.len() > 1 {
        filters.extend(target_readings(&methods, &words.concat()));
        let routes = words.iter().filter(|word| word.contains(['/', '.']));
        filters.extend(routes.flat_map(|word| target_readings(&Methods::default(), word)));
    }
    filters
}

/// Everything that the text after a route's methods may mean.
fn target_readings(methods: &Methods, target: &str) -> Vec<Filter> {
    let filter =
        |path: Option<&str>| Filter { site: None, methods: methods.clone(), path: path.map(Pattern::wide) };
    let target = without_query(target);
    if target.is_empty() {
        return vec![filter(None)];
    }
    let (origin, path) = split_url(target);
    // A URL that ends in a lone slash may stand for all of its origin.
    let path = path.filter(|path| origin.is_none() || *path != "/");
    let as_path = filter(path.and_then(grpc_reading).as_deref().or(path));
    // A request with no host is given one later, and perhaps a base path with it.
    let after_bases = path.into_iter().flat_map(after_each_base);
    let mut filters: Vec<_> =
        after_bases.map(|rest| Filter { site: Some(Site::NoHost), ..filter(Some(rest)) }).collect();
    if let Some(origin) = origin {
        filters.extend(as_path.at_each(&origin_readings(origin)));
        return filters;
    }
    filters.push(as_path);

    // A variable in front may stand for a base URL: `{base}/orders`.
    if let Some(at) = target.find('/').filter(|_| target.starts_with(['{', '$'])) {
        filters.push(filter(Some(&target[at..])));
    }

    // With no leading slash, the first segment may be a host.
    let rest = target.strip_prefix("//").unwrap_or(target);
    let (host, path) = rest.find('/').map_or((rest, None), |at| (&rest[..at], Some(&rest[at..])));
    let path = path.filter(|path| *path != "/");
    let is_file_glob = path.is_none() && host.starts_with("*.") && host.matches('.').count() == 1;
    let is_surely_host = (host.find(['.', ':']) > Some(0) || host == "localhost") && !is_grpc_service(host);
    if is_surely_host && !is_file_glob {
        filters.extend(filter(path).at_each(&origin_readings(host)));
    } else if !host.is_empty() {
        filters.push(Filter { site: Some(Site::Host(host.to_lowercase().into())), ..filter(path) });
    }
    filters
}

/// What is left of `path` if its first few words are a base path, as `/orders/{id}` is of `/v2/orders/{id}`.
fn after_each_base(path: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
    let words = &path[..path.find(|c| !is_in_word(c)).unwrap_or(path.len())];
    let slashes = words.match_indices('/').filter(move |(at, _)| *at > 0 && at + 1 < words.len());
    slashes.take(MAX_BASE_SEGMENTS).map(|(at, _)| &path[at..])
}

/// If `path` looks like a gRPC service or method, a pattern that finds it with or without its package, and
/// behind the path prefix that a client may add.
fn grpc_reading(path: &str) -> Option<String> {
    let name = path.strip_prefix('/').unwrap_or(path);
    let (service, method) = name.split_once('/').unwrap_or((name, ""));
    let is_bare = name.len() == path.len();
    if !is_grpc_service(service)
        || service.starts_with('*')
        || method.contains('/')
        || !(is_bare || service.contains('.'))
    {
        return None;
    }
    // With no slash, the last dot may stand for one: `shop.Shop.Buy`.
    Some(if method.is_empty() { format!("*{}*", service.replace('.', "*")) } else { format!("*{name}") })
}

fn is_grpc_service(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|last| last == "*" || last.starts_with(char::is_uppercase))
}

/// Every site that an origin's text may mean. `None` stands for all.
fn origin_readings(origin: &str) -> Vec<Option<Site<'static>>> {
    let (scheme, rest) = origin.split_once("://").unwrap_or(("", origin));
    let authority = rest.split('/').next().unwrap_or(rest);
    let is_in_authority = |c: char| c.is_ascii_alphanumeric() || "-._:@[]".contains(c);
    if authority.is_empty() || authority.starts_with(':') || !authority.chars().all(is_in_authority) {
        return vec![None];
    }
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let mut sites = vec![Site::parse(origin), Site::NoHost];
    if has_port {
        // The port says which server it is, whatever the scheme.
        sites.extend(["http", "https"].map(|scheme| Site::parse(&format!("{scheme}://{authority}"))));
    } else if !["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme)) {
        sites.push(Site::Host(authority.to_ascii_lowercase().into()));
    }
    sites.into_iter().map(Some).collect()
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

    #[test]
    fn selectors_that_mean_the_same_are_equal() {
        for (one, other) in [
            ("GET /{a}", "get  {b}"),
            ("/orders/:id", "/orders/{id}"),
            ("PUT,DELETE /x", "delete | put /x"),
            ("https://A.example:443/x?q=1", "https://a.example/x"),
        ] {
            assert_eq!(Selector::from(one), Selector::from(other));
        }
        assert_eq!(Selector::from("/x").origin("http://a"), Selector::from("http://a/x"));
        assert_ne!(Selector::from("/x"), Selector::from("/x/"));
    }

    #[test]
    fn spelling_out_more_of_the_path_ranks_higher_and_then_a_method() {
        let rising = ["*", "/a/*", "/a/{id}", "GET /a/{id}", "/a/b"].map(Selector::from);
        assert!(rising.is_sorted_by(|one, other| one.specificity() < other.specificity()));
        assert!(Selector::any().specificity() < rising[0].specificity());
    }

    #[test]
    fn a_wide_reading_keeps_to_the_origin_that_it_was_narrowed_to() {
        let wide = Selector::from("PUT /x").origin("https://a.example").widened();
        let covers =
            |origin| wide.iter().any(|one| one.matches(&Route { origin, method: "PUT", path: "/x/" }));
        assert!(covers(Origin::url("https", "a.example")) && covers(Origin::SERVICE));
        assert!(!covers(Origin::url("https", "b.example")));
    }
}
