//! A config as a list of tables, each for some of the requests.

use std::collections::HashMap;
use std::sync::Arc;

use steadfast_core::{InvalidSetting, Selector};

use super::fixed::Fixed;
use super::schema::Section;
use super::values::quoted;

/// The top of the file, or one override.
#[derive(Debug)]
pub(super) struct Table {
    /// Its full key, which is empty at the top.
    key: String,
    pub(super) selector: Selector,
    pub(super) origin: Option<Arc<str>>,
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
        (self.route.is_some(), self.origin.is_some(), self.selector.specificity(), self.route.clone())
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
pub(super) fn tables(config: &Section) -> Result<Vec<Table>, InvalidSetting> {
    let table = |key, origin: Option<Arc<str>>, route: Option<Arc<str>>, section: &Section| {
        let selector = origin
            .as_deref()
            .into_iter()
            .fold(route.as_deref().map(Selector::from).unwrap_or_default(), Selector::origin);
        Table { key, selector, origin, route, section: section.clone() }
    };
    let mut tables = vec![table(String::new(), None, None, config)];
    for (origin, section) in &config.origins.0 {
        let key = format!("origins.{}", quoted(origin));
        check_origin(origin.trim(), &key)?;
        tables.push(table(key, Some(origin.trim().into()), None, section));
    }
    let mut routes = Vec::new();
    for parent in &tables {
        for (route, section) in &parent.section.routes.0 {
            let key = format!("{}.routes.{}", parent.key, quoted(route)).trim_start_matches('.').to_owned();
            let name = route_name(route, &key)?;
            routes.push(table(key, parent.origin.clone(), Some(name), section));
        }
    }
    tables.append(&mut routes);
    let mut keys = HashMap::new();
    for table in &tables {
        table.refuse_misplaced_keys().map_err(|error| table.blame(error))?;
        if let Some(twin) = keys.insert(&table.selector, &table.key) {
            return Err(InvalidSetting::new(&table.key, format!("means the same as `{twin}`")));
        }
    }
    tables.sort_by_cached_key(Table::rank);
    Ok(tables)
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
#[derive(Debug)]
pub(super) struct Chain<'a>(pub(super) Vec<&'a Table>);

impl<'a> Chain<'a> {
    /// The winning value of one key.
    pub(super) fn get<T>(&self, key: impl Fn(&'a Section) -> Option<T>) -> Option<T> {
        self.0.iter().rev().find_map(|table| key(&table.section))
    }

    /// The winning table among those that `test` picks.
    pub(super) fn last_where(&self, test: impl Fn(&Section) -> bool) -> Option<&'a Table> {
        self.0.iter().rev().copied().find(|table| test(&table.section))
    }
}
