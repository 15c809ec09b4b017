//! Sending an attempt whose turn has come.

use std::sync::Arc;
use std::task::Context;

use steadfast_core::BoxError;
use steadfast_core::kit::{Instant, Routing};
use steadfast_core::protocol::{Classify, Repeat, Resend, Saved};
use tower::Service;

use super::Call;
use super::attempt::{Attempt, Stage, Terms};
use super::next::Next;
use crate::guard::{Admit, Guard, Sending};

/// What the guard has said of an attempt.
pub(super) enum Launch {
    /// It counts as in flight, and must now be [sent](Call::send).
    Go,
    /// It counts as in flight, and has failed.
    Refused,
    /// It must ask again by then.
    Later(Instant),
}

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// Sends the first attempt, or else has it wait for its turn.
    #[inline]
    pub(crate) fn send_first(&mut self, mut request: Req, now: Instant) -> Option<S::Future> {
        let is_free = self.context.expired(now).is_none() && self.account.held_until(now) == Ok(None);
        match is_free.then(|| self.launch(&mut request, None, now, None)) {
            Some(Launch::Go) => return Some(self.send(request)),
            Some(Launch::Refused) => {}
            Some(Launch::Later(_)) | None => self.next = Some(Next::first(request, now)),
        }
        self.release_service();
        None
    }

    /// Gets an attempt ready to go, if the guard lets it.
    #[inline]
    pub(super) fn launch(
        &mut self,
        request: &mut Req,
        terms: Option<Box<Terms>>,
        now: Instant,
        cx: Option<&mut Context<'_>>,
    ) -> Launch {
        let may_hedge = self.safe_to_hedge().is_some();
        self.update_link(terms.as_deref(), may_hedge);
        let (saved, context) = (&self.account.saved, &self.context);
        let could_retry = matches!(self.repeat(), Repeat::Safe | Repeat::Keyed)
            && saved.is_replayable()
            && saved.plan().is_none()
            // With no other limit, even the last attempt needs one.
            && (self.history.retries < self.account.settings().policy.max_retries || context.due().is_none());
        let sending = Sending { protocol: (&self.protocol, self.facts), request, context, could_retry, now };
        let (launch, stage, guarded, witness) = match self.guard.admit(sending, cx) {
            Ok(Admit::Now(guarded)) => {
                (Launch::Go, Stage::InSlot, Some(guarded), context.mark(&self.protocol, self.facts, request))
            }
            Ok(Admit::Later(again)) => return Launch::Later(again),
            Err(error) => (Launch::Refused, Stage::Failed(error), None, None),
        };
        self.history.launched += 1;
        self.account.has_unspent_token = false;
        let (number, upload) = (self.history.launched, context.link.upload.clone());
        self.in_flight.push(Attempt { stage, number, guarded, upload, witness, terms });
        if may_hedge {
            self.schedule_hedge(now);
        }
        launch
    }

    /// Sends the attempt that was just launched. The service must be ready.
    #[inline]
    pub(super) fn send(&mut self, request: Req) -> S::Future {
        let Some(Attempt { guarded: Some(guarded), witness, .. }) = self.in_flight.last_mut() else {
            unreachable!("an attempt was launched")
        };
        let _entered = G::enter(guarded);
        self.context.call(&mut self.service, request, self.facts, G::deadline(guarded), witness)
    }

    /// Sets what the layers below are told of the attempt that is about to go.
    #[inline]
    fn update_link(&mut self, terms: Option<&Terms>, may_hedge: bool) {
        let needs_routing = self.history.launched > 0
            || may_hedge
            || self.repeat() == Repeat::Keyed
            || !self.account.holds().is_quiet()
            || self.tried.is_some();
        if needs_routing {
            self.context.link.routing = Some(self.routing(terms));
        }
        self.context.link.attempt = Some(self.first_number.saturating_add(self.history.launched));
        self.context.link.has_queued |= self.ticket.is_some();
    }

    /// What a failover service below must know of it.
    #[cold]
    fn routing(&mut self, terms: Option<&Terms>) -> Arc<Routing> {
        let above = self.routing_above.as_deref();
        let is_repeatable = self.repeat() == Repeat::Safe && self.account.saved.is_replayable();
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
            is_repeatable,
            holds: holds.or_else(|| above?.holds.clone()),
        })
    }
}
