//! What one call keeps from its start, and its dealings with the layer's shared state.

use steadfast_core::kit::{Itinerary, Key, Lease, MaybeLease, Moment, ambient};
use steadfast_core::protocol::{Locate, Plan, Repeat, Resend, Saved, Verdict};
use steadfast_core::{ErrorKind, EventKind, Origin, Scope, Tag};
use tower::Service;

use crate::control::{Address, Entered, Flight};
use crate::shared::{RetrySettings, Shared};

/// A call's hold on its layer. It counts as in flight until this is left or dropped.
pub(crate) struct Standing {
    pub(crate) shared: Lease<Shared>,
    picked: MaybeLease<RetrySettings>,
    service: u32,
    flight: Flight,
}

impl Standing {
    #[inline(always)]
    pub(crate) fn new(
        shared: Lease<Shared>,
        picked: Option<Lease<RetrySettings>>,
        service: u32,
        entered: Entered<'_>,
    ) -> Self {
        Self { flight: entered.keep(), shared, picked: picked.into(), service }
    }

    #[inline]
    pub(crate) fn settings(&self) -> &RetrySettings {
        self.picked.get().unwrap_or(&self.shared.settings)
    }

    #[inline(always)]
    pub(crate) fn leave(&mut self) {
        self.shared.scopes.flights.leave(&mut self.flight);
    }
}

impl Drop for Standing {
    #[inline(always)]
    fn drop(&mut self) {
        self.leave();
    }
}

pub(crate) struct Call<S, P: Resend<Req>, Req> {
    pub(crate) service: S,
    pub(crate) protocol: P,
    pub(crate) facts: P::Facts,
    pub(crate) saved: P::Saved,
    pub(crate) standing: Standing,
    pub(crate) trip: Itinerary,
    /// This layer is the one that follows the request's plan.
    pub(crate) planned: bool,
}

impl<S: Service<Req> + Clone, P: Resend<Req>, Req> Call<S, P, Req> {
    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.standing.shared
    }

    #[inline]
    pub(crate) fn settings(&self) -> &RetrySettings {
        self.standing.settings()
    }

    pub(crate) fn plan(&self) -> Option<Plan> {
        self.saved.plan().copied().filter(|_| self.planned)
    }

    pub(crate) fn origin(&self) -> Origin<'_> {
        self.saved.origin().placed(self.standing.service, None)
    }

    /// The key of its budgets.
    pub(crate) fn key(&self) -> Key {
        self.saved.origin().placed(self.standing.service, self.settings().partition.as_deref()).key()
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        self.shared().events.emit(Some(self.origin()), kind);
    }

    #[inline(always)]
    pub(crate) fn emit_attempt(&self, number: u32, verdict: &Verdict, error: Option<ErrorKind>) {
        if self.shared().events.is_heard() {
            self.tell_of_attempt(number, *verdict, error);
        }
    }

    #[inline(never)]
    fn tell_of_attempt(&self, number: u32, verdict: Verdict, error: Option<ErrorKind>) {
        self.emit(EventKind::attempt(number, self.saved.method(), &verdict, error));
    }

    /// The scopes that cover it.
    pub(crate) fn address(&self) -> Address {
        let origin = self.origin().key();
        let own = self.saved.tag().map_or_else(|| Tag::key_of_tenant(origin, self.saved.tenant()), Tag::key);
        Address::new(origin, own, Key::of(self.saved.path()))
    }

    /// `scope`, with this request's tag in place of [`Scope::Own`].
    pub(crate) fn resolve(&self, scope: Scope) -> Scope {
        let default = || Tag::of_tenant(self.origin(), self.saved.tenant());
        if scope == Scope::Own {
            Scope::Tag(self.saved.tag().cloned().unwrap_or_else(default))
        } else {
            scope
        }
    }

    /// Whether nothing stands between this call and the server.
    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        let scopes = &self.shared().scopes;
        scopes.is_quiet() || scopes.is_clear(&self.address())
    }

    /// Sends one attempt on the service, which must be ready.
    #[inline]
    pub(crate) fn send(&mut self, mut request: Req, deadline: Moment) -> S::Future {
        let announced = ambient::announced().min(deadline);
        if announced != Moment::NEVER {
            self.protocol.announce(&mut request, self.facts, announced);
        }
        self.trip.follow(|| self.service.call(request))
    }

    /// Gives back whatever the service has reserved, such as a permit: a clone holds none of it.
    pub(crate) fn release_service(&mut self) {
        self.service = self.service.clone();
    }

    /// Tells a default per-attempt limit below us whether cutting this attempt short could help.
    #[inline(always)]
    pub(crate) fn hint_attempt_limit(&self) {
        let repeatable = matches!(self.saved.repeat(), Repeat::Safe | Repeat::Keyed)
            && !self.planned
            && self.saved.is_replayable();
        ambient::hint_repeatable(repeatable);
    }

    /// Whether a success needs no record: no budget lacks tokens, nobody listens and nobody counts.
    #[inline(always)]
    pub(crate) fn is_unnoticed(&self) -> bool {
        !self.could_earn() && !self.shared().events.is_heard() && !self.standing.flight.is_counted()
    }

    #[inline(always)]
    fn could_earn(&self) -> bool {
        let Shared { state, custom_budget, .. } = self.shared();
        !state.retries.0.is_empty() || !state.hedges.0.is_empty() || custom_budget.is_some()
    }

    /// A server that answers earns its origin some retries and hedges.
    #[inline]
    pub(crate) fn earn(&self) {
        if self.could_earn() {
            self.deposit();
        }
    }

    #[inline(never)]
    fn deposit(&self) {
        let (shared, settings) = (self.shared(), self.settings());
        if let Some(budget) = &settings.budget {
            shared.state.retries.deposit(budget.per_success, || self.key());
        } else if let Some(budget) = &shared.custom_budget {
            budget.deposit();
        }
        if let Some(hedging) = &settings.hedging {
            shared.state.hedges.deposit(hedging.budget.per_success, || self.key());
        }
    }

    /// Pays for a retry, if the budget can.
    pub(crate) fn spend(&self, now: Moment) -> bool {
        match (&self.settings().budget, &self.shared().custom_budget) {
            (Some(budget), _) => self.shared().state.retries.withdraw(self.key(), budget, now),
            (None, budget) => budget
                .as_ref()
                .filter(|_| self.settings().custom_budget)
                .is_none_or(|budget| budget.withdraw()),
        }
    }

    /// Whether the service owner's throttling, if there is any, allows another attempt.
    pub(crate) fn is_unthrottled(&self) -> bool {
        self.saved
            .throttle()
            .is_none_or(|throttle| self.shared().state.throttles.allows(throttle, self.key()))
    }

    /// What a retry layer above may be told. It can't follow our retries, so if we may make any, it
    /// must not take the first attempt's endpoint for the one that has seen the key.
    pub(crate) fn trip_for_outer_layer(&self) -> Itinerary {
        let may_move = self.trip.endpoint != 0 && !self.shared().hedge_only;
        Itinerary { endpoint: if may_move { Itinerary::UNKNOWN } else { self.trip.endpoint }, ..self.trip }
    }
}
