//! One attempt's dealings with its circuits: asking to pass, and saying whose fault its result was.

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use steadfast_core::kit::atomic::Ordering;
use steadfast_core::kit::{Changes, Instant, Link, after};
use steadfast_core::protocol::{
    Alternative, Classify, Deadline, Delivery, Facts, Health, Locate, Protocol, RequestLimit, Route, Upload,
    Verdict, Watcher,
};
use steadfast_core::{BreakerState, Code, Error, ErrorKind, EventKind, Origin, Outcome, OwnedOrigin, Ruling};

use crate::circuit::{Blocked, Caller, Failure, Fault, Ticket};
use crate::routes::Resource;
use crate::settings::BreakerSettings;
use crate::shared::Breakers;

const GRPC_CANCELLED: Code = Code::Grpc(1);

/// An attempt's leave to pass. Dropping it unjudged counts the attempt as abandoned.
#[derive(Debug)]
pub struct Permit<T: Locate> {
    shared: Arc<Breakers>,
    picked: Option<Arc<BreakerSettings>>,
    target: T,
    service: u32,
    /// Stands in for the target's origin.
    endpoint: Option<Arc<OwnedOrigin>>,
    ticket: Option<Ticket>,
    pub(crate) sent: Instant,
    /// The call has made an attempt before.
    is_resend: bool,
    /// That attempt went to this origin.
    pub(crate) is_return_visit: bool,
    /// The caller gave it less time than we would have, so running out is not the server's fault.
    is_hurried: bool,
    is_inbound: bool,
    upload: Option<Upload>,
}

impl<T: Locate> Permit<T> {
    /// For `request` to service number `service`. `picked` replaces the layer's settings.
    pub fn new<P: Protocol<Req, Target = T>, Req>(
        shared: Arc<Breakers>,
        picked: Option<Arc<BreakerSettings>>,
        service: u32,
        (protocol, facts, request): (&P, P::Facts, &Req),
        link: &Link,
        now: Instant,
    ) -> Self {
        let by_override =
            || protocol.limit_override(request).map(|length| RequestLimit { length, by_caller: true });
        Self {
            shared,
            picked,
            target: protocol.target(request),
            service,
            endpoint: None,
            ticket: None,
            sent: now,
            is_resend: link.is_resend(),
            is_return_visit: link.is_resend(),
            is_hurried: protocol
                .time_limit(request, facts)
                .or_else(by_override)
                .is_some_and(|it| it.is_shortened(None)),
            is_inbound: facts.is_inbound(),
            upload: link.upload.clone().or_else(|| protocol.inbound_upload(request)),
        }
    }

    /// Goes by the deadline of a timeout above, which knows what the limit would otherwise have been.
    pub fn allow_for(&mut self, deadline: Option<Deadline>) {
        self.is_hurried = deadline.map_or(self.is_hurried, |deadline| deadline.caller_shortened);
    }

    /// Has it ask the circuits of `endpoint`.
    pub(crate) fn point_at(&mut self, endpoint: &Arc<OwnedOrigin>) {
        let (method, path, _) = self.target.resource().unwrap_or_default();
        let route = Route { origin: endpoint.as_origin(), method, path };
        self.picked = self.shared.overrides.as_ref().map(|pick| pick(&route));
        self.endpoint = Some(endpoint.clone());
    }

    /// Where the request goes.
    pub fn target(&self) -> &T {
        &self.target
    }

    pub(crate) fn settings(&self) -> &BreakerSettings {
        self.picked.as_deref().unwrap_or(&self.shared.settings)
    }

    fn origin(&self) -> Origin<'_> {
        let origin =
            self.endpoint.as_ref().map_or_else(|| self.target.origin(), |endpoint| endpoint.as_origin());
        origin.within(self.service, self.settings().partition.as_deref())
    }

    fn resource(&self) -> Option<Resource<'_>> {
        // A server's requests that match no route, such as those to nested services, have only their paths.
        let is_unrouted = || self.is_inbound && self.target.origin() == Origin::SERVICE;
        self.target.resource().filter(|_| self.settings().has_default_rule() || is_unrouted())
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        self.shared.events.emit(Some(self.origin()), kind);
    }

    /// Whether no origin has failed lately, which a call learns without a lock.
    fn all_is_well(&self) -> bool {
        self.shared.state.origins.is_empty()
    }

    pub(crate) fn standing(&self, now: Instant) -> Alternative {
        let standing = || {
            self.shared
                .step(self.origin(), self.settings(), false, |tree, _| tree.standing(self.resource(), now))
        };
        (!self.all_is_well()).then(standing).flatten().unwrap_or(Alternative::Healthy)
    }

    /// Asks the circuits to let the attempt through.
    pub(crate) fn acquire(&mut self, mut caller: Caller) -> Result<(), Blocked> {
        let state = &self.shared.state;
        let ticket = Ticket { epoch: state.epochs.load(Ordering::Acquire), probe: None };
        self.ticket = match state.forced() {
            _ if self.settings().rules.is_empty() => None,
            Some(BreakerState::ForcedOpen) => return Err(Blocked { until: None, is_probing: false }),
            None if !self.all_is_well() => {
                caller.is_inside_probe = state.is_inside_probe();
                let admitted = self.shared.step(self.origin(), self.settings(), false, |tree, step| {
                    tree.admit(self.resource(), caller, step)
                });
                Some(admitted.unwrap_or(Ok(ticket))?)
            }
            _ => Some(ticket),
        };
        Ok(())
    }

    /// The error for an attempt that was turned away.
    #[cold]
    pub(crate) fn reject(&self, blocked: Blocked, now: Instant) -> Error {
        self.emit(EventKind::Rejected(ErrorKind::CircuitOpen));
        Error::rejected(ErrorKind::CircuitOpen, blocked.until.map(|until| until - now))
    }

    fn is_probe(&self) -> bool {
        self.ticket.is_some_and(|ticket| ticket.probe.is_some())
    }

    /// Runs the inner service's `call` or `poll`. A probe may make calls of its own through this layer,
    /// for a token say, and they must pass or the breaker could never close.
    pub fn run<R>(&self, inner: impl FnOnce() -> R) -> R {
        let _inside = self.is_probe().then(|| self.shared.state.enter_probe());
        inner()
    }

    /// Counts the attempt's result. For a response with a body, that goes on until the body ends.
    /// `deadline` is the call's.
    pub fn judge<P: Classify<Req, Res>, Req, Res>(
        mut self,
        (protocol, facts): (&P, P::Facts),
        result: Result<&mut P::Held, &Error>,
        deadline: Option<Deadline>,
    ) where
        T: Send + Sync + 'static,
    {
        let (verdict, ruling, is_routed) = match &result {
            _ if self.ticket.is_none() => return,
            Ok(held) => (P::verdict(facts, held), protocol.rule(Ok(held)), P::routed(held).is_some()),
            Err(error) if error.kind() == ErrorKind::Timeout || error.kind().is_rejection() => {
                (error.verdict(), Ruling::default(), error.routed().is_some())
            }
            Err(error) => (error.verdict(), protocol.rule(Err(error)), error.routed().is_some()),
        };
        let mut verdict = overrule(verdict, ruling);
        if verdict.health == Health::Failure {
            // A handler whose time is up fails however it likes, often by passing on its own call's timeout.
            verdict.out_of_time |= deadline.is_some_and(|deadline| Instant::now() >= deadline.at);
            // Endpoints have breakers of their own, and one's failures must not shut out the rest.
            verdict.health = if is_routed { Health::Neutral } else { Health::Failure };
        }
        match result {
            Err(error) => self.count_error(&verdict, error),
            Ok(held) if verdict.provisional || verdict.health == Health::Success && P::has_body(held) => {
                P::watch(held, Box::new(BodyWatcher::new(self, verdict.provisional, is_routed)));
            }
            Ok(_) if self.was_counted(&verdict) => self.waive(),
            Ok(_) => self.count(&verdict, Fault::Other),
        }
    }

    /// Where the server answers, the default rule counts a call's failure once, however often it is retried.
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
        let was_rushed = error.deadline().is_some_and(|deadline| self.sent.elapsed() < deadline.length / 2);
        match verdict.delivery {
            _ if was_rushed => self.waive(),
            Delivery::Failed if self.was_counted(verdict) => self.waive(),
            Delivery::NotProcessed => self.count(verdict, Fault::Unreachable),
            _ if error.kind() == ErrorKind::Timeout => self.count(verdict, Fault::Hang),
            _ => self.count(verdict, Fault::Other),
        }
    }

    fn count(&mut self, verdict: &Verdict, fault: Fault) {
        let ran_out = verdict.out_of_time || verdict.code == Some(GRPC_CANCELLED);
        match verdict.health {
            _ if self.is_hurried && ran_out => self.waive(),
            Health::Success => self.succeed(None),
            Health::Neutral => self.waive(),
            Health::Failure => self.fail(fault, verdict.hint),
        }
    }

    /// `took`: until the head, if that was earlier. A long stream is not a slow call.
    fn succeed(&mut self, took: Option<Duration>) {
        let create = self.settings().counts_every_call();
        let Some(ticket) = self.take_ticket().filter(|_| create || !self.all_is_well()) else { return };
        self.shared.step(self.origin(), self.settings(), create, |tree, step| {
            tree.succeed(self.resource(), ticket, took.unwrap_or(step.now - self.sent), step);
        });
    }

    #[cold]
    fn fail(&mut self, fault: Fault, hint: Option<Duration>) {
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

impl<T: Locate> Drop for Permit<T> {
    fn drop(&mut self) {
        match self.ticket {
            None => {}
            // A server's clients may hang up when they like, and a hedge that lost had no fair chance.
            Some(_) if self.is_hurried || self.is_inbound || self.is_resend => self.waive(),
            Some(_) => self.fail(Fault::Abandoned, None),
        }
    }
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

/// An attempt's wait for an open breaker, where the settings allow one.
#[derive(Debug, Default)]
pub struct Waiting {
    since: Option<Instant>,
    changes: Changes,
}

impl Waiting {
    /// Gives `None` once `permit` may pass, or else when to ask again; `cx` is woken if that may be sooner.
    /// It fails as soon as it is clear that the attempt won't get through in time.
    pub fn acquire<T: Locate>(
        &mut self,
        permit: &mut Permit<T>,
        now: Instant,
        deadline: Option<Deadline>,
        cx: Option<&mut Context<'_>>,
    ) -> Result<Option<Instant>, Error> {
        if let Some(cx) = cx.filter(|_| !permit.settings().wait.is_zero()) {
            self.changes.follow(&permit.shared.state.changed, cx);
        }
        let Err(blocked) = permit.acquire(Caller::default()) else {
            *self = Self::default();
            return Ok(None);
        };
        let patience = after(*self.since.get_or_insert(now), permit.settings().wait);
        let limit = deadline.map_or(patience, |deadline| deadline.at.min(patience));
        match blocked.until.filter(|until| now < limit && (blocked.is_probing || *until < limit)) {
            Some(until) => Ok(Some(until.min(limit))),
            None => {
                *self = Self::default();
                Err(permit.reject(blocked, now))
            }
        }
    }
}

/// A permit that follows a response's body.
struct BodyWatcher<T: Locate> {
    permit: Permit<T>,
    /// How long the head took, if the call has yet to be counted.
    uncounted: Option<Duration>,
    /// Bodies have been breaking, so only a whole one is a success.
    needs_whole_body: bool,
    has_spoken: bool,
    is_routed: bool,
}

impl<T: Locate> BodyWatcher<T> {
    /// `is_provisional`: the real status comes at the end.
    fn new(mut permit: Permit<T>, is_provisional: bool, is_routed: bool) -> Self {
        let doubts = || {
            permit.shared.step(permit.origin(), permit.settings(), false, |tree, _| {
                tree.doubts_heads(permit.resource())
            })
        };
        let needs_whole_body = !permit.all_is_well() && doubts() == Some(true);
        let uncounted = (is_provisional || needs_whole_body).then(|| permit.sent.elapsed());
        if uncounted.is_none() {
            // The head counts now. The ticket is kept in case the body breaks.
            let ticket = permit.ticket.map(|ticket| Ticket { probe: None, ..ticket });
            permit.succeed(None);
            permit.ticket = ticket;
        }
        Self { permit, uncounted, needs_whole_body, has_spoken: !is_provisional, is_routed }
    }
}

impl<T: Locate + Send + Sync> Watcher for BodyWatcher<T> {
    fn data(&mut self) {
        self.has_spoken = true;
        // A healthy stream may never end, and everyone else is waiting on the probe.
        if self.permit.is_probe() && !self.needs_whole_body {
            self.permit.succeed(self.uncounted);
        }
    }

    fn end(mut self: Box<Self>, verdict: Verdict) {
        self.has_spoken = true;
        match verdict.health {
            Health::Success => {}
            _ if self.is_routed => self.permit.waive(),
            _ if verdict.code.is_some() => self.permit.count(&verdict, Fault::Other),
            _ => self.permit.count(&verdict, Fault::BrokenBody),
        }
    }
}

impl<T: Locate> Drop for BodyWatcher<T> {
    fn drop(&mut self) {
        match self.uncounted {
            None => self.permit.waive(),
            Some(took) if self.has_spoken => self.permit.succeed(Some(took)),
            Some(_) => {}
        }
    }
}
