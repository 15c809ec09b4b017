//! Whose fault an attempt's result was.

use std::time::Duration;

use steadfast_core::kit::CallContext;
use steadfast_core::kit::Instant;
use steadfast_core::protocol::{Classify, Delivery, Health, Locate, Verdict};
use steadfast_core::{Code, Error, ErrorKind, Outcome, Ruling};

use super::Permit;
use crate::circuit::{Failure, Fault, Ticket};

const GRPC_CANCELLED: Code = Code::Grpc(1);

impl<T: Locate + Send + Sync + 'static> Permit<T> {
    /// Counts the attempt's result. For a response with a body, that goes on until the body ends.
    #[inline]
    pub fn judge<P: Classify<Req, Res>, Req, Res>(
        mut self: Box<Self>,
        (protocol, facts): (&P, P::Facts),
        result: &mut Result<P::Held, Error>,
        context: &CallContext,
    ) {
        if self.ticket.is_none() {
            return;
        }
        let held = match result {
            Ok(held) => held,
            Err(error) => return self.judge_error::<P, Req, Res>(protocol, error, context),
        };
        let mut verdict = P::verdict(facts, held);
        if verdict.health != Health::Success || protocol.has_classifier() {
            verdict = assess(verdict, protocol.rule(Ok(held)), P::routed(held).is_some(), context);
        }
        match verdict.health {
            health if verdict.provisional || health == Health::Success && P::has_body(held) => {
                self.follow_body(verdict.provisional, P::routed(held).is_some());
                P::watch(held, self);
            }
            _ if self.was_counted(&verdict) => self.waive(),
            _ => self.count(&verdict, Fault::Other),
        }
    }

    #[cold]
    fn judge_error<P: Classify<Req, Res>, Req, Res>(
        &mut self,
        protocol: &P,
        error: &Error,
        context: &CallContext,
    ) {
        let is_ours = error.kind() == ErrorKind::Timeout || error.kind().is_rejection();
        let ruling = if is_ours { Ruling::default() } else { protocol.rule(Err(error)) };
        self.count_error(&assess(error.verdict(), ruling, error.routed().is_some(), context), error);
    }
}

impl<T: Locate> Permit<T> {
    /// Where the server is reached, the default rule counts a call's failure once, however often it is retried.
    #[inline]
    fn was_counted(&self, verdict: &Verdict) -> bool {
        verdict.health == Health::Failure
            && self.is_return_visit
            && !self.is_probe()
            && self.settings().has_default_rule()
    }

    #[cold]
    fn count_error(&mut self, verdict: &Verdict, error: &Error) {
        let is_breakers = |error: &Error| error.kind() == ErrorKind::CircuitOpen;
        if self.is_probe() && (is_breakers(error) || error.find_cause().is_some_and(is_breakers)) {
            // A call that it made from another task was turned away. Only closing lets that call through.
            return self.succeed(None);
        }
        // An attempt that was left less than half of its limit, by a queue or by earlier ones, had no fair chance.
        let was_rushed = error.deadline().is_some_and(|deadline| self.sent.elapsed() < deadline.length() / 2);
        match verdict.delivery {
            _ if was_rushed => self.waive(),
            Delivery::NotProcessed => self.count(verdict, Fault::Unreachable),
            _ if self.was_counted(verdict) => self.waive(),
            _ if error.kind() == ErrorKind::Timeout => self.count(verdict, Fault::Hang),
            _ => self.count(verdict, Fault::Other),
        }
    }

    #[inline]
    pub(super) fn count(&mut self, verdict: &Verdict, fault: Fault) {
        let ran_out = verdict.out_of_time || verdict.code == Some(GRPC_CANCELLED);
        match verdict.health {
            _ if self.caller_shortened && ran_out => self.waive(),
            Health::Success => self.succeed(None),
            Health::Neutral => self.waive(),
            Health::Failure => self.fail(fault, verdict.hint),
        }
    }

    /// `took`: until the head, if that was earlier. A long stream is not a slow call.
    #[inline]
    pub(super) fn succeed(&mut self, took: Option<Duration>) {
        if !self.all_is_well() || self.settings().counts_every_call() {
            self.record_success(took);
        }
        self.ticket = None;
    }

    #[cold]
    fn record_success(&mut self, took: Option<Duration>) {
        let Some(ticket) = self.take_ticket() else { return };
        self.shared.step(
            self.origin(),
            self.settings(),
            self.settings().counts_every_call(),
            |tree, step| {
                tree.succeed(self.resource(), ticket, took.unwrap_or(step.now - self.sent), step);
            },
        );
    }

    #[cold]
    pub(super) fn fail(&mut self, fault: Fault, hint: Option<Duration>) {
        let is_waiting = matches!(fault, Fault::Hang | Fault::Abandoned);
        // The server can't answer a request whose body has not come.
        if self.upload.as_ref().is_some_and(|upload| upload.has_failed() || is_waiting && upload.is_waiting())
        {
            return self.waive();
        }
        let Some(ticket) = self.take_ticket() else { return };
        self.shared.step(self.origin(), self.settings(), true, |tree, step| {
            tree.fail(self.resource(), ticket, Failure { fault, took: step.now - self.sent, hint }, step);
        });
    }

    /// Gives the ticket back without saying anything about the server.
    #[cold]
    pub(crate) fn waive(&mut self) {
        let Some(ticket) = self.ticket.take().filter(|ticket| ticket.probe.is_some()) else { return };
        self.shared.step(self.origin(), self.settings(), false, |tree, step| {
            tree.waive(self.resource(), ticket, step)
        });
    }

    /// While every origin is held by hand, only a probe from before that counts.
    fn take_ticket(&mut self) -> Option<Ticket> {
        self.ticket.take().filter(|ticket| ticket.probe.is_some() || self.shared.state.forced().is_none())
    }
}

/// What the server's health comes to, given the classifier's `ruling`. `is_routed`: a failover service is below.
#[cold]
fn assess(verdict: Verdict, ruling: Ruling, is_routed: bool, context: &CallContext) -> Verdict {
    let mut verdict = overrule(verdict, ruling);
    if verdict.health == Health::Failure {
        // A handler whose time is up fails however it likes, often by passing on its own call's timeout.
        verdict.out_of_time |= context.expired(Instant::now()).is_some();
        // Endpoints have breakers of their own, and one's failures must not shut out the rest.
        verdict.health = if is_routed { Health::Neutral } else { Health::Failure };
    }
    verdict
}

/// What a classifier's ruling makes of the server's health.
fn overrule(mut verdict: Verdict, ruling: Ruling) -> Verdict {
    let Some(outcome) = ruling.outcome else { return verdict };
    verdict.health = match outcome {
        Outcome::Continue if verdict.provisional => return verdict,
        Outcome::Continue => Health::Success,
        Outcome::Pause { .. } => return verdict,
        Outcome::Retry { .. } => Health::Failure,
        Outcome::Fail(error) | Outcome::Fatal(error) => error.verdict().health,
        _ => Health::Neutral,
    };
    verdict.provisional = false;
    verdict
}
