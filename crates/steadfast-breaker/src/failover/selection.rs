//! Picking one attempt's endpoint, and telling the layers above where the next could go.

use std::sync::Arc;
use std::time::Duration;

use steadfast_core::kit::{CallContext, Instant, Routing, after, earliest};
use steadfast_core::protocol::{Advice, Alternative, Choices, Classify, Locate, Routed, Verdict};
use steadfast_core::{Error, ErrorKind, EventKind, Phase};

use super::endpoints::Place;
use crate::circuit::{Blocked, Caller};
use crate::permit::Permit;

/// How long an endpoint comes last after it had no room for a call and did not say when it would.
const AVOID_FOR: Duration = Duration::from_secs(1);

/// One attempt's view of the endpoints.
pub(crate) struct Selection {
    pub(super) places: Arc<[Place]>,
    pub(super) routing: Routing,
    /// Where the order of preference begins.
    pub(super) start: usize,
    pub(super) shared_keys: bool,
    pub(super) shared_quota: bool,
    /// The layers above can't tell us what the call has been asked, so the endpoint must remember it.
    pub(super) is_unlinked: bool,
    pub(super) picked: Option<usize>,
}

/// What the call knows of one endpoint that its idempotency key allows.
struct Candidate {
    index: usize,
    attempts: u32,
    /// Until when a pause or a hint keeps the call away. An error if it is aborted.
    held: Result<Option<Instant>, ErrorKind>,
    is_avoided: bool,
}

impl Selection {
    /// The endpoints in order of preference: those tried least come first.
    fn candidates(&self, now: Instant) -> Vec<Candidate> {
        let order = (self.start..self.places.len()).chain(0..self.start);
        let mut candidates: Vec<_> = self
            .routing
            .tried
            .read(|choices| {
                let allowed = order.filter(|index| self.allows(choices, *index));
                allowed.map(|index| (index, choices.visited(&self.places[index].name))).collect::<Vec<_>>()
            })
            .into_iter()
            .map(|(index, visited)| {
                let place = &self.places[index];
                let paused =
                    self.routing.holds.as_ref().map_or(Ok(None), |holds| holds.held_until(&place.name, now));
                let held = paused.map(|paused| paused.max(visited.not_before.filter(|until| *until > now)));
                Candidate { index, attempts: visited.attempts, held, is_avoided: place.is_avoided(now) }
            })
            .collect();
        candidates.sort_by_key(|candidate| (candidate.attempts, candidate.is_avoided));
        candidates
    }

    fn allows(&self, choices: &Choices<'_>, index: usize) -> bool {
        self.shared_keys || choices.key_allows(&self.places[index].name)
    }

    /// Notes a visit to an endpoint, unless the call's key has been tied to another meanwhile.
    fn visit(&self, index: usize) -> bool {
        self.routing.tried.try_visit((*self.places[index].name).clone(), self.shared_keys)
    }

    /// For a request that carries no history: supposes that its earlier attempts went where they would now.
    pub(super) fn suppose_earlier_attempts<T: Locate>(
        &self,
        count: u32,
        permit: &mut Permit<T>,
        now: Instant,
    ) {
        let mut order = self.candidates(now);
        order.retain(|candidate| {
            !candidate.is_avoided && self.availability(candidate.index, permit, now) != Alternative::None
        });
        order
            .iter()
            .cycle()
            .take(count.min(1024) as usize)
            .for_each(|candidate| _ = self.visit(candidate.index));
    }

    fn availability<T: Locate>(&self, index: usize, permit: &mut Permit<T>, now: Instant) -> Alternative {
        permit.point_at(&self.places[index].name);
        permit.availability(now)
    }

    /// Gives the best endpoint that will take the attempt, and fills in its `permit`.
    pub(super) fn pick<T: Locate>(&mut self, permit: &mut Permit<T>, now: Instant) -> Result<usize, Error> {
        let mut candidates = self.candidates(now);
        candidates.retain(|candidate| candidate.attempts == 0 || !self.routing.untried_only);
        let is_free = |candidate: &&Candidate| candidate.held == Ok(None);
        let mut any_is_closed = None;
        let mut soonest_probe: Option<(usize, Blocked)> = None;
        for &Candidate { index, attempts, .. } in candidates.iter().filter(is_free) {
            let has_alternative = self.availability(index, permit, now) == Alternative::None
                && *any_is_closed.get_or_insert_with(|| {
                    candidates
                        .iter()
                        .filter(is_free)
                        .any(|other| self.availability(other.index, permit, now) != Alternative::None)
                });
            permit.point_at(&self.places[index].name);
            let has_moved = match self.routing.tried.read(|choices| choices.has_visited()) {
                true => {
                    attempts == 0 || candidates.iter().any(|other| other.index != index && other.attempts > 0)
                }
                false => index != self.start,
            };
            match permit.acquire(Caller {
                has_alternative,
                is_repeatable: self.routing.is_repeatable,
                ..Caller::default()
            }) {
                Ok(()) if self.visit(index) => {
                    if has_moved {
                        permit.emit(EventKind::Failover);
                    }
                    (permit.is_return_visit, self.picked) = (attempts > 0, Some(index));
                    return Ok(index);
                }
                Ok(()) => permit.waive(),
                Err(blocked)
                    if soonest_probe
                        .is_some_and(|(_, best)| earliest(best.until, blocked.until) == best.until) => {}
                Err(blocked) => soonest_probe = Some((index, blocked)),
            }
        }
        let soonest_pause = candidates.iter().filter_map(|candidate| candidate.held.ok()?).min();
        let is_aborted = candidates.iter().any(|candidate| candidate.held.is_err());
        let error = match (soonest_pause, soonest_probe) {
            (Some(until), _) => Error::rejected(ErrorKind::Paused, Some(until - now)),
            (None, Some((index, blocked))) => {
                permit.point_at(&self.places[index].name);
                permit.reject(blocked, now)
            }
            (None, None) if is_aborted => Error::rejected(ErrorKind::Aborted, None),
            (None, None) => Error::rejected(ErrorKind::CircuitOpen, None),
        };
        // The endpoint that it was to move to has just gone. One already tried may do after a backoff.
        Err(if self.routing.untried_only {
            error.revised(|verdict| verdict.advice = Advice::Retry)
        } else {
            error
        })
    }

    /// Counts the attempt's `result`, and leaves word on it of where the call could go next.
    #[inline(never)]
    pub(crate) fn judge<P: Classify<Req, Res>, Req, Res>(
        self,
        mut permit: Box<Permit<P::Target>>,
        (protocol, facts): (&P, P::Facts),
        result: &mut Result<P::Held, Error>,
        context: &CallContext,
    ) {
        let verdict = result.as_ref().map_or_else(Error::verdict, |held| P::verdict(facts, held));
        let routed = self.end(&mut permit, &verdict, result.as_ref().err());
        permit.judge((protocol, facts), result, context);
        match result {
            Ok(held) => P::set_routed(facts, held, routed),
            Err(error) => error.set_routed(routed),
        }
    }

    /// Takes the attempt's result, and says where the call could go next.
    fn end<T: Locate>(self, permit: &mut Permit<T>, verdict: &Verdict, error: Option<&Error>) -> Routed {
        let now = Instant::now();
        let mut others = self.candidates(now);
        others.retain(|other| Some(other.index) != self.picked);
        let (mut alternative, mut soonest_other) = (Alternative::None, None);
        for other in others {
            let (availability, Ok(held)) = (self.availability(other.index, permit, now), other.held) else {
                continue;
            };
            if other.attempts == 0 && held.is_none() && !other.is_avoided {
                alternative = alternative.max(availability);
            }
            let place = &self.places[other.index];
            let free_at = held
                .max(place.avoided_until().filter(|_| self.is_unlinked))
                .map_or(now, |until| until.max(now));
            if availability != Alternative::None
                && soonest_other.as_ref().is_none_or(|(_, soonest)| free_at < *soonest)
            {
                soonest_other = Some(((*place.name).clone(), free_at));
            }
            if alternative == Alternative::Healthy {
                break;
            }
        }
        let place = self.picked.map(|index| &self.places[index]);
        if let Some(place) = place {
            permit.point_at(&place.name);
            let was_full = error.is_some_and(|error| {
                error.kind() == ErrorKind::Overloaded
                    || error.timed_out().is_some_and(|it| it.phase == Phase::Sending)
            });
            match verdict.hint.filter(|hint| !hint.is_zero()) {
                _ if verdict.rate_limited && self.shared_quota => {}
                Some(hint) if self.is_unlinked => {
                    place.avoid_until(after(now, hint.min(permit.settings().max_hint)))
                }
                _ if verdict.rate_limited || was_full => place.avoid_until(now + AVOID_FOR),
                _ => {}
            }
        }
        let Self { routing: Routing { tried, .. }, shared_keys, shared_quota, .. } = &self;
        let endpoint = place.map(|place| (*place.name).clone());
        Routed {
            tried: tried.clone(),
            endpoint,
            alternative,
            soonest_other,
            shared_keys: *shared_keys,
            shared_quota: *shared_quota,
        }
    }
}
