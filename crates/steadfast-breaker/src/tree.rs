//! One origin's circuits: its own, and those of the routes and items under it that have failed.
//!
//! A request has a chain of circuits, from its origin's down to its item's. Four rules keep the blame
//! as narrow as the evidence:
//!
//! 1. A failure counts at each circuit up the chain, but stops at one whose siblings have succeeded
//!    since it began to fail.
//! 2. Of the circuits that would open, only the widest does.
//! 3. An open circuit lets through a call to a part of it that has not failed, until failures have spread
//!    to [`SPREAD`] parts. If that call succeeds, the circuit closes, and rule 1 then finds the culprit.
//! 4. Where the guess at a route is wrong, as for `/users/alice/report`, every failure is a part of its own.
//!    So an open circuit also lets through a call that lacks a word which all of its failures had: `report`.

use std::collections::BTreeMap;
use std::time::Duration;

use steadfast_core::kit::atomic::Ordering;
use steadfast_core::kit::{Entry, Instant, Worth};
use steadfast_core::protocol::Alternative;
use steadfast_core::{BreakerState, RouteKey};

use crate::circuit::{Blocked, Caller, Circuit, Failure, Fault, Step, Ticket};
use crate::routes::{Patterns, Resource, Words};

const SPREAD: usize = 5;
const MAX_ROUTES: usize = 64;

#[derive(Debug)]
struct Node {
    circuit: Circuit,
    /// The pattern of the next wider route. `None` if that is the origin.
    parent: Option<String>,
    successes: u64,
    /// While it is failing: how many successes its parent had when it began to.
    failing_since: Option<u64>,
    /// The words that all of those failures had.
    words: Words,
}

#[derive(Debug)]
pub(crate) struct Tree {
    origin: Node,
    routes: BTreeMap<RouteKey, Node>,
}

impl Node {
    fn new(route: Option<RouteKey>, parent: Option<String>, now: Instant) -> Self {
        Self {
            circuit: Circuit::new(route, now),
            parent,
            successes: 0,
            failing_since: None,
            words: Words::default(),
        }
    }
}

impl Tree {
    pub(crate) fn new(now: Instant) -> Self {
        Self { origin: Node::new(None, None, now), routes: BTreeMap::new() }
    }

    /// The request's patterns, unless no route has a circuit or none of the circuits `matters`.
    fn patterns(&self, resource: Option<Resource<'_>>, matters: impl FnMut(&Node) -> bool) -> Patterns {
        resource
            .filter(|_| !self.routes.is_empty() && self.nodes().any(matters))
            .map(Patterns::of)
            .unwrap_or_default()
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        std::iter::once(&self.origin).chain(self.routes.values())
    }

    fn get(&self, link: Option<&str>) -> Option<&Node> {
        link.map_or(Some(&self.origin), |pattern| self.routes.get(pattern))
    }

    fn get_mut(&mut self, link: Option<&str>) -> Option<&mut Node> {
        link.map_or(Some(&mut self.origin), |pattern| self.routes.get_mut(pattern))
    }

    /// Lets a call through, or says when to ask again.
    pub(crate) fn admit(
        &mut self,
        resource: Option<Resource<'_>>,
        caller: Caller,
        step: &mut Step<'_>,
    ) -> Result<Ticket, Blocked> {
        let patterns = self.patterns(resource, |node| node.circuit.is_tripped());
        let (chain, mut to_probe) = (patterns.chain(), Vec::new());
        for (depth, &link) in chain.iter().enumerate() {
            let Some(Node { circuit, words, .. }) = self.get_mut(link) else { continue };
            match circuit.check(caller, step) {
                Ok(()) => to_probe.extend(circuit.is_tripped().then_some(link)),
                Err(blocked) if blocked.is_probing && caller.is_inside_probe => {}
                Err(blocked) => {
                    let may_be_partial =
                        circuit.is_tripped() && circuit.last_fault() != Some(Fault::Unreachable);
                    let is_unlike =
                        || resource.is_some_and(|resource| !words.are_all_in(&Words::of(resource)));
                    if !may_be_partial
                        || caller.has_alternative
                        || !(is_unlike() || self.is_unexplored(&chain[depth..]))
                    {
                        return Err(blocked);
                    }
                }
            }
        }
        for &link in &to_probe {
            self.get_mut(link).into_iter().for_each(|node| node.circuit.send_probe(step));
        }
        Ok(Ticket {
            epoch: step.epochs.load(Ordering::Acquire),
            probe: (!to_probe.is_empty()).then_some(step.now),
        })
    }

    /// Rule 3: whether `chain` leaves the failing circuits at a place where few others have failed.
    fn is_unexplored(&self, chain: &[Option<&str>]) -> bool {
        let is_failing = |node: &Node| node.failing_since.is_some();
        chain.array_windows().find(|[_, child]| !self.get(*child).is_some_and(is_failing)).is_some_and(
            |[parent, _]| {
                self.routes
                    .values()
                    .filter(|node| node.parent.as_deref() == *parent && is_failing(node))
                    .count()
                    < SPREAD
            },
        )
    }

    fn for_each(&mut self, resource: Option<Resource<'_>>, mut visit: impl FnMut(&mut Node)) {
        for link in self.patterns(resource, |_| true).chain() {
            self.get_mut(link).into_iter().for_each(&mut visit);
        }
    }

    pub(crate) fn waive(&mut self, resource: Option<Resource<'_>>, ticket: Ticket, step: &mut Step<'_>) {
        self.for_each(resource, |node| node.circuit.waive(ticket, step));
    }

    pub(crate) fn succeed(
        &mut self,
        resource: Option<Resource<'_>>,
        ticket: Ticket,
        took: Duration,
        step: &mut Step<'_>,
    ) {
        self.for_each(resource, |node| {
            node.circuit.succeed(ticket, took, step);
            (node.successes, node.failing_since) = (node.successes + 1, None);
        });
    }

    pub(crate) fn fail(
        &mut self,
        resource: Option<Resource<'_>>,
        ticket: Ticket,
        failure: Failure,
        step: &mut Step<'_>,
    ) {
        let patterns = resource.map(Patterns::of).unwrap_or_default();
        let mut chain = patterns.chain();
        if failure.fault == Fault::Unreachable {
            chain.drain(1..).for_each(|link| {
                self.get_mut(link).into_iter().for_each(|node| node.circuit.waive(ticket, step))
            });
        }
        let circuits = || chain.iter().filter_map(|link| Some(&self.get(*link)?.circuit));
        if circuits().any(|circuit| {
            !circuit.is_tripped() && (circuit.is_stale(ticket) || circuit.state != BreakerState::Closed)
        }) {
            // It was sent before a recovery, or the origin is held by hand.
            return self.waive(resource, ticket, step);
        }
        self.grow(&chain, step.now);
        let (words, mut is_excused, mut widest) = (resource.map(Words::of).unwrap_or_default(), false, None);
        for (depth, &link) in chain.iter().enumerate().rev() {
            let parent_successes = chain[..depth]
                .last()
                .and_then(|parent| self.get(*parent))
                .map_or(0, |parent| parent.successes);
            let Some(node) = self.get_mut(link) else { continue };
            if node.circuit.is_tripped() {
                node.circuit.fail(ticket, failure, step);
                widest = None;
            } else if is_excused {
                continue;
            } else if node.circuit.fail(ticket, failure, step) {
                widest = Some(link);
            }
            match node.failing_since {
                Some(_) => node.words.intersect(&words),
                None => node.words = words.clone(),
            }
            is_excused |= *node.failing_since.get_or_insert(parent_successes) < parent_successes;
        }
        if let Some(node) = widest.and_then(|link| self.get_mut(link)) {
            node.circuit.enter(BreakerState::Open, step);
        }
    }

    /// Gives every link of `chain` a circuit, in place of those that matter least.
    fn grow(&mut self, chain: &[Option<&str>], now: Instant) {
        for [parent, link] in chain.array_windows() {
            let Some(pattern) = link.filter(|pattern| !self.routes.contains_key(*pattern)) else {
                continue;
            };
            self.routes.retain(|key, node| node.circuit.worth(now) != Worth::Idle || is_in(chain, key));
            let others =
                self.routes.iter().filter(|(key, _)| self.routes.len() >= MAX_ROUTES && !is_in(chain, key));
            if let Some(least) =
                others.min_by_key(|(_, node)| node.circuit.worth(now)).map(|(key, _)| key.clone())
            {
                self.routes.remove(&least);
            }
            let key = RouteKey::new(pattern);
            self.routes.insert(key.clone(), Node::new(Some(key), parent.map(String::from), now));
        }
    }

    /// Whether the latest failure on the request's chain was a broken body, so that a head proves little.
    pub(crate) fn doubts_heads(&self, resource: Option<Resource<'_>>) -> bool {
        let doubts = |node: &Node| {
            node.failing_since.is_some() && node.circuit.last_fault() == Some(Fault::BrokenBody)
        };
        self.patterns(resource, doubts).chain().into_iter().filter_map(|link| self.get(link)).any(doubts)
    }

    /// How good a place it is to send the request to.
    pub(crate) fn availability(&self, resource: Option<Resource<'_>>, now: Instant) -> Alternative {
        let availability = |Node { circuit, .. }: &Node| match circuit.state {
            BreakerState::Closed | BreakerState::ForcedClosed if circuit.failed_lately(now) => {
                Alternative::Shaky
            }
            BreakerState::Closed | BreakerState::ForcedClosed => Alternative::Healthy,
            _ => Alternative::None,
        };
        self.patterns(resource, |_| true)
            .chain()
            .into_iter()
            .filter_map(|link| self.get(link))
            .map(availability)
            .min()
            .unwrap_or_default()
    }

    /// Puts the origin in `state` by hand, and forgets its routes' failures.
    pub(crate) fn force(&mut self, state: BreakerState, step: &mut Step<'_>) {
        self.origin.circuit.enter(state, step);
        self.origin.failing_since = None;
        let routes = std::mem::take(&mut self.routes).into_values().filter(|node| node.circuit.is_tripped());
        routes.for_each(|mut node| node.circuit.enter(BreakerState::Closed, step));
    }

    /// The state of the origin's own circuit.
    pub(crate) fn state(&self, now: Instant) -> BreakerState {
        let circuit = &self.origin.circuit;
        if circuit.worth(now) == Worth::Idle { BreakerState::Closed } else { circuit.state }
    }

    /// The routes whose circuits are not closed.
    pub(crate) fn open_routes(&self, now: Instant) -> impl Iterator<Item = (&RouteKey, BreakerState)> {
        let is_open = move |node: &Node| node.circuit.is_tripped() && node.circuit.worth(now) != Worth::Idle;
        self.routes.iter().filter(move |(_, node)| is_open(node)).map(|(key, node)| (key, node.circuit.state))
    }
}

fn is_in(chain: &[Option<&str>], key: &RouteKey) -> bool {
    chain.contains(&Some(key.pattern()))
}

impl Entry for Tree {
    fn worth(&self, now: Instant) -> Worth {
        self.nodes()
            .map(|node| node.circuit.worth(now))
            .find(|worth| *worth != Worth::Idle)
            .unwrap_or(Worth::Idle)
    }
}

#[cfg(test)]
mod tests;
