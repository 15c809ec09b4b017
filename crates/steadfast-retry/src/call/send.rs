//! Sending an attempt whose turn has come.

use std::sync::Arc;
use std::task::Context;

use steadfast_core::BoxError;
use steadfast_core::kit::{Instant, Link, Routing};
use steadfast_core::protocol::{Classify, Repeat, Resend, Saved};
use tower::Service;

use super::Call;
use super::attempt::{Attempt, Stage, Terms};
use crate::guard::{Admit, Guard, Sending};

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// Sends an attempt on the service, which must be ready, and has `place` keep its future. If the guard
    /// has it wait, this gives the request back, and when to try again.
    #[inline]
    pub(super) fn send(
        &mut self,
        mut request: Req,
        terms: Option<Box<Terms>>,
        place: impl FnOnce(S::Future) -> Stage<S::Future, P::Held>,
        now: Instant,
        cx: Option<&mut Context<'_>>,
    ) -> Result<(), (Req, Instant)> {
        let may_hedge = self.safe_to_hedge().is_some();
        let (link, due) = (self.link(terms.as_deref(), may_hedge), self.context.due());
        let (saved, protocol) = (&self.account.saved, (&self.protocol, self.facts));
        let could_retry = matches!(saved.repeat(), Repeat::Safe | Repeat::Keyed)
            && saved.is_replayable()
            && saved.plan().is_none()
            // With no other limit, even the last attempt needs one.
            && (self.history.retries < self.account.settings().policy.max_retries || due.is_none());
        let sending = Sending { protocol, request: &mut request, due: &due, link: &link, could_retry, now };
        let mut witness = None;
        let (stage, guarded) = match self.guard.admit(sending, cx) {
            Ok(Admit::Later(again)) => return Err((request, again)),
            Ok(Admit::Now(guarded)) => {
                let (deadline, entered) = (self.deadline_of(Some(&guarded)), G::enter(&guarded));
                let future =
                    self.context.send(protocol, &mut self.service, request, (&link, &deadline), &mut witness);
                drop(entered);
                (place(future), Some(guarded))
            }
            Err(error) => {
                self.release_service();
                (Stage::Failed(error), None)
            }
        };
        self.history.launched += 1;
        self.account.has_unspent_token = false;
        self.in_flight.push(Attempt { stage, number: self.history.launched, guarded, link, witness, terms });
        if may_hedge {
            self.schedule_hedge(now);
        }
        Ok(())
    }

    /// What the layers below are told of the attempt that is about to go.
    #[inline]
    fn link(&mut self, terms: Option<&Terms>, may_hedge: bool) -> Link {
        let needs_routing = self.history.launched > 0
            || may_hedge
            || self.account.saved.repeat() == Repeat::Keyed
            || !self.account.holds().is_quiet()
            || self.context.link.routing.is_some();
        let routing = needs_routing.then(|| self.routing(terms));
        let (above, saved) = (&self.context.link, &self.account.saved);
        Link {
            attempt: Some(above.attempt.unwrap_or(1).saturating_add(self.history.launched)),
            may_take_effect: above.may_take_effect,
            is_forbidden: above.is_forbidden,
            outermost: above.outermost.clone(),
            has_queued: above.has_queued || self.ticket.is_some(),
            follows_plan: saved.plan().is_some(),
            upload: saved.upload().or_else(|| above.upload.clone()),
            routing,
        }
    }

    /// What a failover service below must know of it.
    #[cold]
    fn routing(&mut self, terms: Option<&Terms>) -> Arc<Routing> {
        let (above, saved) = (self.context.link.routing.as_deref(), &self.account.saved);
        let holds = self.account.endpoint_holds(terms.and_then(|terms| terms.endpoint.clone()));
        let tried = self.tried.get_or_insert_default();
        // After a redirect, say. The record must go on showing where that earlier request, and its key, went.
        self.history.is_follow_up |= self.history.launched == 0 && tried.has_attempt_gone();
        if !self.history.is_follow_up {
            tried.start_attempt();
        }
        Arc::new(Routing {
            tried: tried.clone(),
            untried_only: terms.is_some_and(|terms| terms.untried_only)
                || above.is_some_and(|above| above.untried_only),
            is_repeatable: saved.repeat() == Repeat::Safe && saved.is_replayable(),
            holds: holds.or_else(|| above?.holds.clone()),
        })
    }
}
