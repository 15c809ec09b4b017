//! Telling pauses, budgets and gRPC's throttling how an attempt went.

use std::sync::Arc;

use steadfast_core::kit::{Key, Span};
use steadfast_core::protocol::{Advice, Delivery, Health, Plan, Saved, Throttle, Verdict, Watcher};
use steadfast_core::{EventKind, Scope};

use super::judge::Landing;
use super::{Course, Drives, Inner};
use crate::call::Call;
use crate::control::Pass;
use crate::shared::State;

/// gRPC's throttling counts a call by its final status, which may be in the trailers.
struct Throttling {
    state: Arc<State>,
    key: Key,
    throttle: Throttle,
    plan: Option<Plan>,
}

impl Throttling {
    fn count(&self, verdict: &Verdict) {
        let listed = self.plan.is_some_and(|plan| plan.lists(verdict.code));
        if verdict.delivery == Delivery::Succeeded {
            self.state.throttles.reward(self.throttle, || self.key);
        } else if listed || matches!(verdict.advice, Advice::Authorised | Advice::Refused) {
            self.state.throttles.penalise(self.throttle, self.key);
        }
    }
}

impl Watcher for Throttling {
    fn end(self: Box<Self>, verdict: Verdict) {
        self.count(&verdict);
    }
}

impl<S: Inner<Req>, P: Drives<S, Req>, Req> Course<S, P, Req> {
    pub(super) fn account(
        &mut self,
        landing: &mut Landing<P::Held>,
        passes: Vec<Pass>,
        call: &Call<S, P, Req>,
    ) {
        let verdict = &landing.verdict;
        // The pause comes first, so that the turns given back below release nobody into it.
        landing.paused = landing.paused || Self::pause_for_rate_limit(verdict, call);
        if verdict.health == Health::Success {
            call.earn();
            passes.into_iter().for_each(Pass::succeeded);
        }
        landing.transparent =
            verdict.delivery == Delivery::NotProcessed && self.is_transparent(verdict, call);
        self.tally.transparent += u32::from(landing.transparent);
        if let Some(throttle) = call.saved.throttle().filter(|_| !landing.transparent) {
            let (state, plan) = (call.shared().state.clone(), call.plan());
            let throttling = Throttling { state, key: call.key(), throttle, plan };
            match &mut landing.result {
                Ok(held) if verdict.provisional => P::watch(held, Box::new(throttling)),
                _ => throttling.count(verdict),
            }
        }
    }

    /// A rate limit with a hint holds other calls too, whether or not this one goes again.
    fn pause_for_rate_limit(verdict: &Verdict, call: &Call<S, P, Req>) -> bool {
        let settings = call.settings();
        let hint = settings.usable_hint(verdict).filter(|hint| *hint > Span::ZERO);
        let Some(hint) = hint.filter(|_| verdict.rate_limited && settings.pause_on_rate_limit) else {
            return false;
        };
        let (scope, span) = (call.resolve(Scope::Own), hint.min(settings.max_hint));
        call.shared().scopes.pause(&scope, Some(Key::of(call.saved.path())), span);
        call.emit(EventKind::pause(&scope, span.duration()));
        true
    }

    /// Whether an attempt that did not run is left out of the count that gRPC keeps. Under a plan,
    /// that holds once for a refused stream, and within the layer's own limit for the rest.
    fn is_transparent(&mut self, verdict: &Verdict, call: &Call<S, P, Req>) -> bool {
        let again = verdict.turned_away && std::mem::replace(&mut self.tally.turned_away, true);
        !call.planned || !again && self.tally.transparent < call.settings().policy.max_retries.max(1)
    }
}
