//! One attempt's dealings with its circuits. Here it asks to pass; [`judge`] says whose fault its result
//! was, and [`body`] follows the response to its end.

use std::sync::Arc;

use steadfast_core::kit::atomic::Ordering;
use steadfast_core::kit::{CallContext, Instant};
use steadfast_core::protocol::{Alternative, Facts, Locate, Protocol, RequestLimit, Route, Upload};
use steadfast_core::{BreakerState, Error, ErrorKind, EventKind, Origin, OwnedOrigin};

use crate::circuit::{Blocked, Caller, Fault, Ticket};
use crate::routes::Resource;
use crate::settings::BreakerSettings;
use crate::shared::Breakers;

mod body;
mod judge;
mod waiting;

pub use waiting::Waiting;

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
    caller_shortened: bool,
    is_inbound: bool,
    upload: Option<Upload>,
    /// Set once the head has come, if the body matters too.
    body: Option<body::Progress>,
}

impl<T: Locate> Permit<T> {
    /// For `request` to service number `service`. `picked` replaces the layer's settings. It is boxed
    /// since it goes on to live in the response's body.
    #[inline]
    pub fn new<P: Protocol<Req, Target = T>, Req>(
        (shared, picked): (&Arc<Breakers>, Option<Arc<BreakerSettings>>),
        service: u32,
        (protocol, facts, request): (&P, P::Facts, &Req),
        context: &CallContext,
        now: Instant,
    ) -> Box<Self> {
        // A timeout above knows what the limit would otherwise have been.
        let caller_shortened = match context.due() {
            Some(deadline) => deadline.caller_shortened,
            None => asks_for_less_time(protocol, facts, request),
        };
        let upload = context.link.upload.clone().or_else(|| protocol.inbound_upload(request));
        let (shared, target, is_resend) =
            (shared.clone(), protocol.target(request), context.link.is_resend());
        // Unlike `Box::new`, this allocates first, so the value can be built in place.
        Box::write(
            Box::new_uninit(),
            Self {
                shared,
                picked,
                target,
                service,
                endpoint: None,
                ticket: None,
                sent: now,
                is_resend,
                is_return_visit: is_resend,
                caller_shortened,
                is_inbound: facts.is_inbound(),
                upload,
                body: None,
            },
        )
    }

    /// Has it ask the circuits of `endpoint`.
    pub(crate) fn point_at(&mut self, endpoint: &Arc<OwnedOrigin>) {
        let (method, path, _) = self.target.resource().unwrap_or_default();
        let route = Route { origin: endpoint.as_origin(), method, path };
        self.picked = self.shared.overrides.as_ref().map(|pick| pick(&route));
        self.endpoint = Some(endpoint.clone());
    }

    /// Where the request goes.
    #[inline]
    pub fn target(&self) -> &T {
        &self.target
    }

    #[inline]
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
    #[inline]
    fn all_is_well(&self) -> bool {
        self.shared.state.origins.is_empty()
    }

    pub(crate) fn availability(&self, now: Instant) -> Alternative {
        let availability = || {
            self.shared.step(self.origin(), self.settings(), false, |tree, _| {
                tree.availability(self.resource(), now)
            })
        };
        (!self.all_is_well()).then(availability).flatten().unwrap_or(Alternative::Healthy)
    }

    /// Asks the circuits to let the attempt through.
    #[inline]
    pub(crate) fn acquire(&mut self, caller: Caller) -> Result<(), Blocked> {
        if self.settings().rules.is_empty() {
            return Ok(());
        }
        let state = &self.shared.state;
        let ticket = Ticket { epoch: state.epochs.load(Ordering::Acquire), probe: None };
        let is_unopposed = !state.is_forced() && self.all_is_well();
        self.ticket = Some(if is_unopposed { ticket } else { self.ask_circuits(caller, ticket)? });
        Ok(())
    }

    /// Gives `ticket` if they have nothing against the attempt.
    #[cold]
    fn ask_circuits(&self, mut caller: Caller, ticket: Ticket) -> Result<Ticket, Blocked> {
        match self.shared.state.forced() {
            Some(BreakerState::ForcedOpen) => Err(Blocked { until: None, is_probing: false }),
            Some(_) => Ok(ticket),
            None => {
                caller.is_inside_probe = self.shared.state.is_inside_probe();
                let admitted = self.shared.step(self.origin(), self.settings(), false, |tree, step| {
                    tree.admit(self.resource(), caller, step)
                });
                admitted.unwrap_or(Ok(ticket))
            }
        }
    }

    /// The error for an attempt that was turned away.
    #[cold]
    pub(crate) fn reject(&self, blocked: Blocked, now: Instant) -> Error {
        self.emit(EventKind::Rejected(ErrorKind::CircuitOpen));
        Error::rejected(ErrorKind::CircuitOpen, blocked.until.map(|until| until - now))
    }

    #[inline]
    fn is_probe(&self) -> bool {
        self.ticket.is_some_and(|ticket| ticket.probe.is_some())
    }

    /// Keep the returned guard through the inner service's `call` or `poll`. A probe may make calls of its own through
    /// this layer, for a token say, and they must pass or the breaker could never close.
    #[inline]
    pub fn enter(&self) -> impl Sized {
        self.is_probe().then(|| self.shared.state.enter_probe())
    }
}

impl<T: Locate> Drop for Permit<T> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.let_go();
        }
    }
}

impl<T: Locate> Permit<T> {
    /// The attempt, or its body, was dropped before it had been judged.
    #[cold]
    fn let_go(&mut self) {
        self.stop_following();
        match self.ticket {
            None => {}
            // A server's clients may hang up when they like, and a hedge that lost had no fair chance.
            Some(_) if self.caller_shortened || self.is_inbound || self.is_resend => self.waive(),
            Some(_) => self.fail(Fault::Abandoned, None),
        }
    }
}

/// Whether the request brings a limit of its own that is shorter than the default.
#[cold]
fn asks_for_less_time<P: Protocol<Req>, Req>(protocol: &P, facts: P::Facts, request: &Req) -> bool {
    let by_override =
        || protocol.limit_override(request).map(|length| RequestLimit { length, by_caller: true });
    protocol.time_limit(request, facts).or_else(by_override).is_some_and(|limit| limit.is_shortened(None))
}
