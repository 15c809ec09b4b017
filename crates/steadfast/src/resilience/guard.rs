//! The breaker and the attempt's time limit, as the retry loop meets them.

use std::sync::Arc;
use std::task::Context;

use steadfast_breaker::kit::{Permit, Waiting};
use steadfast_core::kit::{CallContext, Instant, finite};
use steadfast_core::protocol::{BodyLimits, Classify, Deadline, Events, LimitBody, Locate, Protocol};
use steadfast_core::{DEFAULT_TIMEOUT, Error, EventKind, Limit};
use steadfast_retry::kit::{Admit, Guard, Sending};
use steadfast_timeout::kit::{Limits, Sent};

use super::parts::{Parts, Settings};

/// One call's guard.
pub(super) struct Protection<P> {
    pub(super) parts: Arc<Parts>,
    /// The config's settings when the call began.
    pub(super) picked: Option<Arc<Settings>>,
    /// Its settings when the latest resend went. They apply to the attempt's limit and the breaker.
    pub(super) reloaded: Option<Arc<Settings>>,
    pub(super) limits: Limits,
    /// The breaker has a classifier of its own.
    pub(super) breaker_protocol: P,
    pub(super) service_id: u32,
    /// Someone gave the call more time than the default, so a reply may take that long.
    pub(super) is_patient: bool,
    pub(super) waiting: Waiting,
}

pub(super) struct Protected<T: Locate> {
    permit: Box<Permit<T>>,
    sent: Sent,
    deadline: Option<Deadline>,
}

impl<P> Protection<P> {
    pub(super) fn is_patient(call_limit: std::time::Duration) -> bool {
        finite(call_limit) > Some(DEFAULT_TIMEOUT)
    }

    fn latest(&self) -> Option<&Settings> {
        self.reloaded.as_deref().or(self.picked.as_deref())
    }

    #[cold]
    fn note_error<T: Locate>(&self, attempt: &Protected<T>, error: &mut Error) {
        self.parts.connections.failed(attempt.permit.target(), &attempt.sent, error);
        if let Some(timed_out) = error.claim_timeout(attempt.deadline) {
            self.parts.timeout_events.emit(None, EventKind::Timeout(timed_out));
        }
    }

    /// The limit on an attempt that is sent `now`. The default one is there to bring on a retry, and gives
    /// way to any word on how long a reply may take.
    #[inline]
    fn attempt_limit(&self, could_retry: bool, now: Instant) -> Option<Deadline> {
        let (_, attempt) = self.parts.timeouts(self.latest());
        let is_wanted =
            !attempt.is_default || could_retry && !self.is_patient && !self.limits.covers_whole_call();
        if is_wanted && !self.limits.is_overridden() { attempt.deadline(now) } else { None }
    }
}

impl<P, Req, Res> Guard<P, Req, Res> for Protection<P>
where
    P: Protocol<Req, Facts: LimitBody<Res>>,
{
    type Attempt = Protected<P::Target>;
    type Response = <P::Facts as LimitBody<Res>>::Limited;

    #[inline]
    fn admit(
        &mut self,
        sending: Sending<'_, P, Req>,
        cx: Option<&mut Context<'_>>,
    ) -> Result<Admit<Self::Attempt>, Error> {
        let Sending { protocol: (protocol, facts), request, context, could_retry, now } = sending;
        if context.link.is_resend() {
            self.reloaded = self.parts.pick_for(protocol, request);
        }
        let breakers = (&self.parts.breakers, self.latest().map(|picked| picked.breaker.clone()));
        let mut permit = Permit::new(breakers, self.service_id, (protocol, facts, request), context, now);
        if let Some(again) = self.waiting.acquire(&mut permit, now, context, cx)? {
            return Ok(Admit::Later(again));
        }
        let sent = self.parts.connections.send(permit.target(), now, || protocol.capture_connection(request));
        Ok(Admit::Now(Protected { permit, sent, deadline: self.attempt_limit(could_retry, now) }))
    }

    #[inline]
    fn receive(
        &self,
        attempt: &mut Self::Attempt,
        response: Res,
        (facts, context): (P::Facts, &CallContext),
        number: u32,
    ) -> Self::Response {
        self.parts.connections.answered(
            attempt.permit.target(),
            &attempt.sent,
            facts.is_multiplexed(&response),
        );
        facts.limit_body(response, || BodyLimits {
            attempts: Some(number),
            ..self.limits.for_body(
                self.parts.timeouts(self.picked.as_deref()).0,
                context,
                &self.parts.timeout_events,
            )
        })
    }

    #[inline]
    fn finish(
        &self,
        attempt: Self::Attempt,
        facts: P::Facts,
        result: &mut Result<P::Held, Error>,
        context: &CallContext,
    ) where
        P: Classify<Req, Self::Response>,
    {
        if let Err(error) = result {
            self.note_error(&attempt, error);
        }
        attempt.permit.judge((&self.breaker_protocol, facts), result, context);
    }

    fn deadline(attempt: &Self::Attempt) -> &Option<Deadline> {
        &attempt.deadline
    }

    /// Until the body is whole it can still be retried, so the attempt's limit times each gap in it.
    fn note_buffering(&self, attempt: &mut Self::Attempt) {
        let (call, _) = self.parts.timeouts(self.picked.as_deref());
        let limit = attempt.deadline.filter(|_| call.idle.is_none());
        attempt.deadline =
            limit.and_then(|limit| Deadline::new(Instant::now(), limit.length(), Limit::BodyIdle));
    }

    #[inline]
    fn enter(attempt: &Self::Attempt) -> impl Sized {
        attempt.permit.enter()
    }

    fn readiness_limit(&self, now: Instant) -> Option<Deadline> {
        self.parts.timeouts(self.latest()).1.deadline(now)
    }

    fn timeout_events(&self) -> Option<&Events> {
        Some(&self.parts.timeout_events)
    }
}
