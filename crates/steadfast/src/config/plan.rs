//! A config that has been checked, and indexed so that a request finds its tables at once.

use smallvec::SmallVec;
use steadfast_core::kit::RouteIndex;
use steadfast_core::protocol::Route;
use steadfast_core::{InvalidSetting, Origin};

use super::check;
use super::schema::Section;
use super::tables::{Chain, Table, tables};

/// What applies to one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Matched {
    /// The places of its tables, the winning one last.
    tables: SmallVec<usize, 6>,
    /// Some table that forbids repeating may have meant it.
    pub(super) is_unrepeatable: bool,
}

#[derive(Clone, Copy, Debug)]
enum Hit {
    Table(usize),
    Unrepeatable,
}

#[derive(Debug)]
pub(super) struct Plan {
    /// From the one that yields most, which is the top of the file, to the one that wins.
    tables: Vec<Table>,
    index: RouteIndex<Hit>,
}

impl Plan {
    pub(super) fn new(config: &Section) -> Result<Self, InvalidSetting> {
        let (tables, mut index) = (tables(config)?, RouteIndex::default());
        for (place, table) in tables.iter().enumerate() {
            index.insert(table.selector.clone(), Hit::Table(place));
            if table.section.retry.repeatable == Some(false) {
                table
                    .selector
                    .clone()
                    .widened()
                    .into_iter()
                    .for_each(|wide| index.insert(wide, Hit::Unrepeatable));
            }
        }
        let plan = Self { tables, index };
        plan.check().map(|()| plan)
    }

    /// Checks each table with those that it inherits from, and each route with the origins that are most
    /// likely to contradict it. Where routes only overlap, the longest delay wins over the first.
    fn check(&self) -> Result<(), InvalidSetting> {
        let origins = || self.tables.iter().filter(|table| table.origin.is_some() && table.route.is_none());
        let extremes = check::ranges().into_iter().flat_map(|(first, max)| {
            let highest = origins()
                .filter_map(|table| Some((first.1(&table.section)?.0, table)))
                .max_by_key(|(time, _)| *time);
            let lowest = origins()
                .filter_map(|table| Some((max.1(&table.section)?.0, table)))
                .min_by_key(|(time, _)| *time);
            [highest, lowest].into_iter().flatten().map(|(_, table)| table.origin.as_deref())
        });
        let extremes: Vec<_> = extremes.collect();
        self.tables.iter().try_for_each(|table| {
            check::table(table)?;
            let route = table.route.as_deref().unwrap_or_default();
            let (method, path) = route.split_once(' ').unwrap_or(("", route));
            let others = extremes.iter().copied().filter(|_| table.origin.is_none() && table.route.is_some());
            std::iter::once(table.origin.as_deref()).chain(others).try_for_each(|origin| {
                let route = Route { origin: Origin::parse(origin.unwrap_or_default()), method, path };
                check::chain(&self.chain(&self.matches(&route)))
            })
        })
    }

    pub(super) fn top(&self) -> &Section {
        &self.tables[0].section
    }

    pub(super) fn has_overrides(&self) -> bool {
        self.tables.len() > 1
    }

    pub(super) fn matches(&self, route: &Route<'_>) -> Matched {
        let mut matched = Matched::default();
        for hit in self.index.matches(route.origin, route.method, route.path) {
            match hit {
                Hit::Table(place) => matched.tables.push(*place),
                Hit::Unrepeatable => matched.is_unrepeatable = true,
            }
        }
        matched.tables.sort_unstable();
        matched.tables.dedup();
        matched
    }

    pub(super) fn chain(&self, matched: &Matched) -> Chain<'_> {
        Chain(matched.tables.iter().map(|place| &self.tables[*place]).collect())
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self::new(&Section::default()).expect("an empty config is valid")
    }
}
