//! One call's dealings with its circuit, from asking to pass until its result is in.

use steadfast_core::kit::atomic::Ordering;
use steadfast_core::kit::{Itinerary, Lease, MaybeLease, Moment, Span};
use steadfast_core::protocol::{Health, Locate, Verdict, Watcher};
use steadfast_core::{Code, Error, ErrorKind, EventKind, Origin};

use crate::circuit::{Ending, Ticket};
use crate::shared::{Blocked, BreakerSettings, Shared, forced};

/// Successes between looks at the clock, which is how a recovered circuit comes to be forgotten.
const GATHER_EVERY: u64 = 64;
const GRPC_CANCELLED: Code = Code::Grpc(1);

/// Dropping it while it holds a ticket counts the call as abandoned, which frees a probe's slot.
#[derive(Debug)]
pub(crate) struct Permit<T: Locate> {
    shared: Lease<Shared>,
    picked: MaybeLease<BreakerSettings>,
    target: T,
    service: u32,
    ticket: Option<Ticket>,
    /// `Moment::PAST` unless a rule counts every call.
    started: Moment,
    /// The caller shortened its deadline, so running out of time is not the server's fault.
    pub(crate) hurried: bool,
}

impl<T: Locate> Permit<T> {
    #[inline]
    pub(crate) fn new(
        shared: Lease<Shared>,
        picked: Option<Lease<BreakerSettings>>,
        target: T,
        service: u32,
    ) -> Self {
        Self {
            shared,
            picked: picked.into(),
            target,
            service,
            ticket: None,
            started: Moment::PAST,
            hurried: false,
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    #[inline]
    pub(crate) fn settings(&self) -> &BreakerSettings {
        self.picked.get().unwrap_or(&self.shared.settings)
    }

    #[inline]
    pub(crate) fn origin(&self) -> Origin<'_> {
        self.target.origin().placed(self.service, self.settings().partition.as_deref())
    }

    /// The permit of a call that [`Shared::pass`] let through.
    #[inline(always)]
    pub(crate) fn passed(shared: Lease<Shared>, target: T, service: u32, ticket: Option<Ticket>) -> Self {
        Self {
            shared,
            picked: MaybeLease::NONE,
            target,
            service,
            ticket,
            started: Moment::PAST,
            hurried: false,
        }
    }

    /// Ends a call that succeeded, if that needs no record. Says whether it did.
    #[inline(always)]
    pub(crate) fn finish_quietly(&mut self) -> bool {
        let quiet = self.started == Moment::PAST && self.shared.state.circuits.is_empty();
        if quiet {
            self.ticket = None;
        }
        quiet
    }

    /// Asks the circuit to let this call through.
    #[inline]
    pub(crate) fn acquire(&mut self) -> Result<(), Blocked> {
        let settings = self.settings();
        if settings.rules.is_empty() {
            return Ok(());
        }
        let ticket = self.shared.admit(settings, || self.origin())?;
        if settings.counts_every_call() {
            self.started = Moment::now();
        }
        self.ticket = Some(ticket);
        Ok(())
    }

    /// The error for a call that was turned away.
    pub(crate) fn reject(&self, until: Moment) -> Error {
        self.shared.events.emit(Some(self.origin()), EventKind::Rejected(ErrorKind::CircuitOpen));
        Error::rejected(ErrorKind::CircuitOpen, (until != Moment::NEVER).then(|| until - Moment::now()))
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.ticket.is_some()
    }

    #[inline]
    fn took(&self) -> Span {
        if self.started == Moment::PAST { Span::ZERO } else { Moment::now() - self.started }
    }

    #[inline]
    pub(crate) fn finish(&mut self, verdict: &Verdict) {
        self.finish_after(verdict, self.took());
    }

    #[inline]
    fn finish_after(&mut self, verdict: &Verdict, took: Span) {
        let excused = self.hurried && (verdict.out_of_time || verdict.code == Some(GRPC_CANCELLED));
        self.end(Ending::Result(if excused { Health::Neutral } else { verdict.health }, took));
    }

    /// Gives the ticket back without saying anything about the server.
    pub(crate) fn waive(&mut self) {
        self.end(Ending::Result(Health::Neutral, Span::ZERO));
    }

    #[cold]
    fn abandon(&mut self) {
        if self.hurried || Itinerary::is_excused() { self.waive() } else { self.end(Ending::Abandoned) }
    }

    #[inline]
    fn end(&mut self, ending: Ending) {
        if let Some(ticket) = self.ticket.take() {
            self.record(ticket, ending);
        }
    }

    fn record(&self, ticket: Ticket, ending: Ending) {
        let (shared, origin) = (&*self.shared, self.origin());
        match ending {
            _ if ticket.probe != 0 => {}
            _ if shared.state.forced.load(Ordering::Relaxed) != forced::NOT => return,
            Ending::Result(Health::Neutral, _) => return,
            Ending::Result(Health::Success, _) if self.started == Moment::PAST => {
                let count = shared.state.circuits.peek(origin.key(), |hot| {
                    let fresh = ticket.epoch >= hot.since.load(Ordering::Acquire);
                    fresh.then(|| hot.successes.fetch_add(1, Ordering::Relaxed) + 1)
                });
                if count.flatten().is_some_and(|count| count % GATHER_EVERY == 0) {
                    shared.step(origin, self.settings(), |circuit, step| circuit.count(None, step));
                }
                return;
            }
            _ => {}
        }
        shared.step(origin, self.settings(), |circuit, step| circuit.record(ticket, ending, step));
    }
}

impl<T: Locate> Drop for Permit<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_held() {
            self.abandon();
        }
    }
}

/// A permit that waits for the status at the end of a stream.
pub(crate) struct Streaming<T: Locate> {
    permit: Permit<T>,
    /// Until the head: a long stream is not a slow call.
    took: Span,
    spoke: bool,
}

impl<T: Locate> Streaming<T> {
    pub(crate) fn new(permit: Permit<T>) -> Self {
        Self { took: permit.took(), permit, spoke: false }
    }
}

impl<T: Locate + Send + Sync> Watcher for Streaming<T> {
    fn data(&mut self) {
        self.spoke = true;
        // A healthy stream may never end, and everyone else is waiting on the probe.
        if self.permit.ticket.is_some_and(|ticket| ticket.probe != 0) {
            self.permit.finish_after(&Verdict::SUCCESS, self.took);
        }
    }

    fn end(mut self: Box<Self>, verdict: Verdict) {
        self.permit.finish_after(&verdict, self.took);
    }
}

impl<T: Locate> Drop for Streaming<T> {
    fn drop(&mut self) {
        if self.spoke {
            self.permit.finish_after(&Verdict::SUCCESS, self.took);
        }
    }
}
