//! Which tables of a config apply to which requests.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use steadfast_core::{InvalidSetting, Selector};

use super::fixed::Fixed;
use super::schema::Section;
use super::values::quoted;

/// Overlapping patterns multiply, and a call may have to look through them all.
const MAX_COMBINATIONS: usize = 10_000;

/// The top of the file, or one override.
#[derive(Debug)]
pub(super) struct Table {
    /// Its full key, which is empty at the top.
    key: String,
    selector: Selector,
    has_origin: bool,
    pub(super) route: Option<Arc<str>>,
    pub(super) section: Section,
}

impl Table {
    /// `error`, with its setting's full key.
    pub(super) fn blame(&self, error: InvalidSetting) -> InvalidSetting {
        if self.key.is_empty() { error } else { error.under(&self.key) }
    }

    /// Among tables that apply to one request, a higher rank wins.
    fn rank(&self) -> impl Ord + use<> {
        (self.route.is_some(), self.has_origin, self.selector.specificity(), self.route.clone())
    }

    fn refuse_misplaced_keys(&self) -> Result<(), InvalidSetting> {
        let (section, unless) = (&self.section, InvalidSetting::unless);
        let (is_top, is_route) = (self.key.is_empty(), self.route.is_some());
        unless(is_top || section.origins.0.is_empty(), "origins", "belongs at the top of the config")?;
        unless(!is_route || section.routes.0.is_empty(), "routes", "can't be inside a route")?;
        unless(is_route || section.retry.repeatable.is_none(), "retry.repeatable", "belongs under a route")?;
        match Fixed::key_that_differs(section, &Section::default()) {
            Some(key) if !is_top => Err(InvalidSetting::new(key, "can't differ by origin or route")),
            _ => Ok(()),
        }
    }
}

/// Every table of a config, from the one that yields most to the one that wins.
pub(super) fn tables(config: &Section) -> Result<Vec<Arc<Table>>, InvalidSetting> {
    let table = |key, selector, has_origin, route, section: &Section| Table {
        key,
        selector,
        has_origin,
        route,
        section: section.clone(),
    };
    let mut tables = vec![table(String::new(), Selector::any(), false, None, config)];
    for (origin, section) in &config.origins.0 {
        let key = format!("origins.{}", quoted(origin));
        check_origin(origin.trim(), &key)?;
        tables.push(table(key, Selector::any().origin(origin), true, None, section));
    }
    let mut routes = Vec::new();
    for parent in &tables {
        for (route, section) in &parent.section.routes.0 {
            let key = format!("{}.routes.{}", parent.key, quoted(route)).trim_start_matches('.').to_owned();
            let name = route_name(route, &key)?;
            let selector = parent.selector.and(&Selector::from(&*name));
            routes.extend(
                selector.map(|selector| table(key, selector, parent.has_origin, Some(name), section)),
            );
        }
    }
    tables.append(&mut routes);
    for (at, table) in tables.iter().enumerate() {
        table.refuse_misplaced_keys().map_err(|error| table.blame(error))?;
        if let Some(twin) = tables[..at].iter().find(|earlier| earlier.selector == table.selector) {
            return Err(InvalidSetting::new(&table.key, format!("means the same as `{}`", twin.key)));
        }
    }
    tables.sort_by_cached_key(Table::rank);
    Ok(tables.into_iter().map(Arc::new).collect())
}

/// Refuses an origin that no request could have.
fn check_origin(origin: &str, key: &str) -> Result<(), InvalidSetting> {
    let unless = |holds, problem| InvalidSetting::unless(holds, key, problem);
    let example = r#"must be a scheme, a host and perhaps a port, such as "https://api.example.com""#;
    let Some((scheme, rest)) = origin.split_once("://") else {
        let is_numbered = origin.strip_prefix("service-").is_some_and(|id| id.parse::<u32>().is_ok());
        unless(
            !is_numbered,
            "can't be picked by a config; override its routes, or give it a layer of its own",
        )?;
        return unless(!origin.is_empty() && !origin.contains(['.', ':', '*', ' ']), example);
    };
    let authority = rest.strip_suffix('/').unwrap_or(rest);
    unless(!authority.contains('/'), "can't have a path; put that under the origin's `routes`")?;
    let parsed = authority.parse::<http::uri::Authority>().ok();
    let is_whole = parsed.is_some_and(|parsed| parsed.host() == authority || parsed.port().is_some());
    unless(!scheme.is_empty() && is_whole && !authority.contains(['@', '*']), example)
}

/// A route in its usual spelling, unless no request could match it.
fn route_name(route: &str, key: &str) -> Result<Arc<str>, InvalidSetting> {
    let unless = |holds, problem| InvalidSetting::unless(holds, key, problem);
    let is_method = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    let (method, path) = match route.split_whitespace().collect::<Vec<_>>()[..] {
        [path] => (String::new(), path),
        [method, path] if is_method(method) => (format!("{} ", method.to_ascii_uppercase()), path),
        _ => (String::new(), ""),
    };
    unless(!path.contains("://"), "can't be a URL; put the path under that origin's `routes`")?;
    unless(path.contains(['/', '*']), r#"must be a path, perhaps after a method: "/search", "POST /v1/*""#)?;
    unless(!path.contains(['?', '#']), "can't have a query")?;
    let is_sound = |segment: &str| match segment.split_once('{') {
        Some((_, rest)) => rest.strip_suffix('}').is_some_and(|name| !name.contains(['{', '}', '*'])),
        None => !segment.starts_with(':') && !segment.contains('}'),
    };
    unless(
        path.split('/').all(is_sound),
        "must use `{name}` for the rest of a segment, and `*` for any text",
    )?;
    Ok(format!("{method}/{}", path.strip_prefix('/').unwrap_or(path)).into())
}

/// Tables that apply to some request together, the winning one last.
#[derive(Clone, Debug)]
pub(super) struct Chain {
    pub(super) selector: Selector,
    pub(super) tables: Vec<Arc<Table>>,
}

impl Chain {
    /// The winning value of one key.
    pub(super) fn get<'a, T>(&'a self, key: impl Fn(&'a Section) -> Option<T>) -> Option<T> {
        self.tables.iter().rev().find_map(|table| key(&table.section))
    }

    /// The winning table among those that `test` picks.
    pub(super) fn last_where(&self, test: impl Fn(&Section) -> bool) -> Option<&Table> {
        self.tables.iter().rev().find(|table| test(&table.section)).map(|table| &**table)
    }
}

/// Each set of `tables` that one request could match. The longest come first, so the first chain that
/// matches a request holds every table that does. Working these out now leaves a call nothing to merge.
pub(super) fn chains<'a>(tables: impl Iterator<Item = &'a Arc<Table>>) -> Result<Vec<Chain>, InvalidSetting> {
    let mut chains = vec![Chain { selector: Selector::any(), tables: Vec::new() }];
    let mut seen = HashSet::new();
    for table in tables {
        // Where several chains narrow to one selector, the longest has every table that it implies.
        chains.sort_by_key(|chain| Reverse(chain.tables.len()));
        for at in 0..chains.len() {
            let Some(selector) = chains[at].selector.and(&table.selector) else { continue };
            if selector == chains[at].selector {
                chains[at].tables.push(table.clone());
            } else if seen.insert(selector.clone()) {
                let tables = chains[at].tables.iter().chain([table]).cloned().collect();
                chains.push(Chain { selector, tables });
            }
        }
        InvalidSetting::unless(
            chains.len() <= MAX_COMBINATIONS,
            &table.key,
            "overlaps too many other overrides",
        )?;
    }
    chains.retain(|chain| !chain.tables.is_empty());
    chains.sort_by_key(|chain| Reverse(chain.tables.len()));
    Ok(chains)
}
