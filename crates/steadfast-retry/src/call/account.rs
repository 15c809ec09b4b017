//! One call's dealings with what its layer shares: listeners, pauses, budgets and gRPC's throttling.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use steadfast_core::kit::{Address, EndpointHolds, Holds, Instant, Pass, Pause};
use steadfast_core::protocol::{Advice, Delivery, Health, Plan, Saved, Tenant, Throttle, Verdict, Watcher};
use steadfast_core::{Error, ErrorKind, EventKind, Origin, Outcome, OwnedOrigin, Scope, Tag};

use crate::evidence::{Asked, Evidence};
use crate::hedge::HedgeDelay;
use crate::settings::{Budgeting, RetrySettings};
use crate::shared::Retries;

/// The call counts as in flight until this is closed or dropped.
pub(super) struct Account<T: Saved<Req>, Req> {
    pub(super) saved: T,
    pub(super) shared: Arc<Retries>,
    picked: Option<Arc<RetrySettings>>,
    service_id: u32,
    /// It has paid for a retry that it has not sent.
    pub(super) has_unspent_token: bool,
    is_open: bool,
    request: PhantomData<fn(Req)>,
}

impl<T: Saved<Req>, Req> Account<T, Req> {
    #[inline]
    pub(super) fn close(&mut self) {
        if std::mem::take(&mut self.has_unspent_token) {
            self.refund_retry();
        }
        if std::mem::take(&mut self.is_open) {
            self.shared.control.0.leave();
        }
    }
}

impl<T: Saved<Req>, Req> Drop for Account<T, Req> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T: Saved<Req>, Req> Account<T, Req> {
    #[inline]
    pub(super) fn open(
        shared: Arc<Retries>,
        picked: Option<Arc<RetrySettings>>,
        service_id: u32,
        saved: T,
    ) -> Self {
        shared.control.0.enter();
        Self {
            saved,
            shared,
            picked,
            service_id,
            has_unspent_token: false,
            is_open: true,
            request: PhantomData,
        }
    }

    #[inline]
    pub(super) fn settings(&self) -> &RetrySettings {
        self.picked.as_deref().unwrap_or(&self.shared.settings)
    }

    fn origin(&self) -> Origin<'_> {
        self.saved.origin().within(self.service_id, None)
    }

    /// What its budgets are kept under.
    fn budget_key(&self) -> Origin<'_> {
        self.saved.origin().within(self.service_id, self.settings().partition.as_deref())
    }

    #[cold]
    pub(super) fn emit(&self, kind: EventKind<'_>) {
        self.shared.events.emit(Some(self.origin()), kind);
    }

    #[inline]
    pub(super) fn emit_attempt(&self, number: u32, verdict: &Verdict, error: Option<ErrorKind>) {
        if self.shared.events.is_heard() {
            self.emit(EventKind::attempt(number, self.saved.method(), verdict, error));
        }
    }

    #[inline]
    pub(super) fn holds(&self) -> &Arc<Holds> {
        &self.shared.control.0.holds
    }

    #[cold]
    fn tag(&self) -> Tag {
        self.saved
            .tag()
            .cloned()
            .unwrap_or_else(|| Tag::of(self.origin().to_owned(), Some(self.saved.tenant())))
    }

    /// Whose request it is at an endpoint. A tag that someone set stands for the tenant.
    fn tenant(&self) -> Tenant {
        self.saved.tag().map_or_else(|| self.saved.tenant(), |tag| Tenant::of([("tag", &*tag.encode())]))
    }

    /// The scopes that cover the call, where it is known to go to `endpoint`.
    #[cold]
    pub(super) fn address(&self, endpoint: Option<&OwnedOrigin>) -> Address {
        let address = Address::new(self.origin().to_owned(), self.tag(), self.saved.path().into());
        endpoint.into_iter().fold(address, |address, endpoint| address.through(endpoint, self.tenant()))
    }

    /// If the call has to queue, when its pauses end. An error if it can't go at all.
    #[inline]
    pub(super) fn held_until(&self, now: Instant) -> Result<Option<Instant>, ErrorKind> {
        if self.holds().is_quiet() { Ok(None) } else { self.holds().held_until(&self.address(None), now) }
    }

    /// What a failover service must check for each endpoint, if there is anything.
    #[cold]
    pub(super) fn endpoint_holds(&self, released: Option<OwnedOrigin>) -> Option<EndpointHolds> {
        let holds = Some(self.holds()).filter(|holds| !holds.is_quiet())?.clone();
        Some(EndpointHolds { holds, tenant: self.tenant(), path: self.saved.path().into(), released })
    }

    /// Does to other calls what a classifier asked. Says whether that has paused this call too.
    #[cold]
    pub(super) fn carry_out(&self, outcome: &Outcome, error: Option<&Error>) -> bool {
        let resolve = |scope: &Scope| if *scope == Scope::Own { self.tag().into() } else { scope.clone() };
        match outcome {
            Outcome::Backoff { scope, duration } | Outcome::Pause { scope, duration } => {
                let scope = resolve(scope);
                self.holds().pause(&scope, None, *duration, self.shared.max_origins);
                self.emit(EventKind::pause(&scope, *duration));
                return self.address(None).is_in(&scope);
            }
            Outcome::Abort(scope) => {
                let scope = resolve(scope);
                self.holds().abort(&scope);
                self.emit(EventKind::Abort(&scope));
            }
            Outcome::Stop => self.stop(None),
            Outcome::Fatal(_) => self.stop(error),
            _ => {}
        }
        false
    }

    fn stop(&self, fatal: Option<&Error>) {
        if self.shared.control.0.stop(fatal) {
            self.emit(EventKind::Stop);
        }
    }

    /// Holds the tenant's other calls for a rate limit's `hint`: at `endpoint`, or else everywhere.
    pub(super) fn pause_for_rate_limit(&self, hint: Duration, endpoint: Option<&OwnedOrigin>) {
        let (settings, path) = (self.settings(), self.saved.path().into());
        let tag =
            endpoint.map_or_else(|| self.tag(), |endpoint| Tag::of(endpoint.clone(), Some(self.tenant())));
        let (scope, hint) = (tag.into(), hint.min(settings.max_hint));
        // Jitter puts clients out of step. Once is enough, and a little will do where it delays many calls.
        let share = match self.holds().held_until(&self.address(endpoint), Instant::now()) {
            Ok(None) if self.shared.control.in_flight() == 1 => 1.0,
            Ok(None) => 0.2,
            _ => 0.0,
        };
        let duration = settings.spread(hint, share * self.shared.rng.roll());
        self.holds().pause(&scope, Some(&path), duration, self.shared.max_origins);
        self.emit(EventKind::pause(&scope, hint));
    }

    /// Settles up for an attempt: its turns in the release of any pauses, and its token if one paid for it.
    pub(super) fn settle(&self, evidence: &Evidence, passes: Vec<Pass<Scope, Pause>>, is_paid: bool) {
        let Verdict { delivery, health, .. } = evidence.verdict;
        if health == Health::Success {
            self.earn();
            passes.into_iter().for_each(Pass::succeeded);
        }
        let was_accepted =
            health == Health::Success && matches!(evidence.asked, None | Some(Asked::Finish(_)));
        let was_held_back =
            health == Health::Neutral && delivery == Delivery::NotProcessed && evidence.error.is_some();
        if is_paid && (was_accepted || was_held_back) {
            self.refund_retry();
        }
    }

    /// A server that answers earns its origin some retries and hedges.
    #[inline]
    pub(super) fn earn(&self) {
        let (state, settings) = (&self.shared.state, self.settings());
        match &settings.budget {
            Budgeting::PerOrigin(budget) => state.retries.deposit(budget.per_success, || self.budget_key()),
            Budgeting::Custom(budget) => budget.deposit(),
            Budgeting::Unlimited => {}
        }
        if let Some(hedging) = &settings.hedging {
            state.hedges.deposit(hedging.budget.per_success, || self.budget_key());
        }
    }

    /// Pays for a retry, if the budget can.
    pub(super) fn pay_for_retry(&self, now: Instant) -> bool {
        match &self.settings().budget {
            Budgeting::PerOrigin(budget) => {
                self.shared.state.retries.withdraw(self.budget_key(), budget, self.shared.max_origins, now)
            }
            Budgeting::Custom(budget) => budget.withdraw(),
            Budgeting::Unlimited => true,
        }
    }

    /// Gives back the token of a retry that added no useless load.
    #[cold]
    fn refund_retry(&self) {
        self.shared.state.retries.deposit(1.0, || self.budget_key());
    }

    /// Pays for a hedge, if the budget can. `is_planned`: the service's owner asked for it.
    pub(super) fn pay_for_hedge(&self, is_planned: bool, now: Instant) -> bool {
        match self.settings().hedging.filter(|_| !is_planned) {
            Some(hedging) => self.shared.state.hedges.withdraw(
                self.budget_key(),
                &hedging.budget,
                self.shared.max_origins,
                now,
            ),
            None => self.saved.throttle().is_some() || self.pay_for_retry(now),
        }
    }

    /// How long `delay` is at this origin, if that is known yet.
    pub(super) fn hedge_after(&self, delay: HedgeDelay, now: Instant) -> Option<Duration> {
        match delay {
            HedgeDelay::After(delay) => Some(delay),
            HedgeDelay::Quantile(_) => self.shared.state.latencies.threshold(self.budget_key(), now),
        }
    }

    /// Learns how long answers take, where hedging goes by that.
    pub(super) fn note_latency(&self, since: Instant) {
        if let Some(HedgeDelay::Quantile(quantile)) = self.settings().hedging.map(|hedging| hedging.delay) {
            self.shared.state.latencies.observe(self.budget_key(), since, quantile, self.shared.max_origins);
        }
    }

    /// Whether the service owner's throttling, if there is any, allows another attempt.
    pub(super) fn is_unthrottled(&self) -> bool {
        self.saved
            .throttle()
            .is_none_or(|throttle| self.shared.state.throttles.allows(throttle, self.budget_key()))
    }

    /// The means to count an attempt toward the service owner's throttling, if there is any.
    pub(super) fn throttling(&self, plan: Option<&Plan>) -> Option<Throttling> {
        let (throttle, plan) = (self.saved.throttle()?, plan.copied());
        Some(Throttling { shared: self.shared.clone(), origin: self.budget_key().to_owned(), throttle, plan })
    }
}

/// gRPC's throttling counts a call by its final status, which may be in the trailers.
pub(super) struct Throttling {
    shared: Arc<Retries>,
    origin: OwnedOrigin,
    throttle: Throttle,
    plan: Option<Plan>,
}

impl Throttling {
    /// `advice` is the policy's.
    pub(super) fn count(&self, verdict: &Verdict, advice: Advice) {
        let (buckets, origin) = (&self.shared.state.throttles, self.origin.as_origin());
        let is_listed = self.plan.is_some_and(|plan| plan.lists(verdict.code));
        if verdict.delivery == Delivery::Succeeded {
            buckets.reward(self.throttle, origin);
        } else if is_listed || matches!(advice, Advice::Authorised | Advice::Refused) {
            buckets.penalise(self.throttle, origin, self.shared.max_origins);
        }
    }
}

impl Watcher for Throttling {
    fn end(self: Box<Self>, verdict: Verdict) {
        self.count(&verdict, verdict.advice);
    }
}
