//! One call's limits.

use std::mem;

use steadfast_core::kit::{Deadline, Events, Moment, Rare, Span, ambient};
use steadfast_core::protocol::{BodyLimits, Progress};
use steadfast_core::{Error, EventKind, Limit};

use crate::settings::TimeoutSettings;

/// What only some calls have.
#[derive(Debug)]
pub(crate) struct Extras {
    /// The request's limit on the whole call, which goes on through the body.
    whole_call: Deadline,
    body: Span,
    progress: Option<Progress>,
    /// Why the request was not sent.
    pub(crate) unsent: Option<Error>,
}

/// The limits of a call that brings none of its own. Every call copies them, so they are packed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) own: Deadline,
    /// The limit on a gap in the body, above four bits of flags.
    manner: u64,
}

impl Limits {
    const IDLE_IS_EXPLICIT: u64 = 8;
    const GENTLE: u64 = 4;
    // What the layer is for, which `own` no longer tells once a request has replaced it.
    const ROLE: u64 = 3;
    const CALL: u64 = 1;
    const ATTEMPT: u64 = 2;
    const HANDLER: u64 = 3;

    pub(crate) fn of(settings: &TimeoutSettings) -> Self {
        let role = match settings.name {
            Limit::Call => Self::CALL,
            Limit::Attempt => Self::ATTEMPT,
            Limit::Handler => Self::HANDLER,
            _ => 0,
        };
        let flag = |on, flag| if on { flag } else { 0 };
        let flags = role
            | flag(settings.gentle, Self::GENTLE)
            | flag(settings.idle.is_some(), Self::IDLE_IS_EXPLICIT);
        let idle = settings.idle.unwrap_or(settings.limit);
        Self { own: Deadline::new(settings.limit, settings.name), manner: (idle.nanos() as u64) << 4 | flags }
    }

    /// Word by word, which keeps it in registers.
    #[inline(always)]
    pub(crate) fn copy(&self) -> Self {
        let (own, manner) = (self.own, self.manner);
        Self { own, manner }
    }

    #[inline(always)]
    fn has(&self, flag: u64) -> bool {
        self.manner & flag != 0
    }

    #[inline(always)]
    fn is_for(&self, role: u64) -> bool {
        self.manner & Self::ROLE == role
    }

    #[inline(always)]
    fn idle(&self) -> Span {
        Span::from_nanos(self.manner >> 4)
    }

    /// A handler's time runs from its call, since it may do much before it first waits.
    #[inline(always)]
    pub(crate) fn starts_at_call(&self) -> bool {
        self.is_for(Self::HANDLER)
    }

    /// Puts the request's limit in place of the layer's.
    pub(crate) fn replace(&mut self, own: Deadline) {
        let idle = if self.has(Self::IDLE_IS_EXPLICIT) { self.idle() } else { own.span() };
        self.own = own;
        self.manner = (idle.nanos() as u64) << 4 | self.manner & (Self::IDLE_IS_EXPLICIT | Self::ROLE);
    }
}

#[derive(Debug)]
pub(crate) struct Clock {
    pub(crate) limits: Limits,
    pub(crate) events: Events,
    pub(crate) extras: Rare<Box<Extras>>,
}

impl Clock {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, events: Events::default(), extras: Rare::NONE }
    }

    pub(crate) fn extras(&mut self) -> &mut Extras {
        let new = || Extras { whole_call: Deadline::NONE, body: Span::FOREVER, progress: None, unsent: None };
        self.extras.get_or_insert_with(|| Box::new(new()))
    }

    /// Adds what [`new`](Self::new) leaves out.
    pub(crate) fn complete(&mut self, body: Span, progress: Option<Progress>) {
        if progress.is_some() || body != Span::FOREVER {
            let extras = self.extras();
            (extras.progress, extras.body) = (progress, body);
        }
        if self.limits.starts_at_call() {
            self.limits.own = self.limits.own.started(Moment::now());
        }
    }

    pub(crate) fn add_whole_call(&mut self, whole_call: Deadline) {
        if self.limits.has(Limits::GENTLE) {
            self.limits.replace(whole_call);
        }
        self.limits.own = whole_call.earlier(self.limits.own);
        self.extras().whole_call = whole_call;
    }

    /// The deadline to tell servers of. A limit on the head alone would end long streams, so it is
    /// not one; a handler's is, because its answer is no use afterwards.
    #[inline(always)]
    pub(crate) fn announced(&self) -> Moment {
        let whole_call = self.extras.as_ref().map_or(Moment::NEVER, |extras| extras.whole_call.at);
        if self.limits.is_for(Limits::HANDLER) { self.limits.own.at } else { whole_call }
    }

    /// Lets a gentle limit give way.
    #[inline(always)]
    pub(crate) fn relax(&mut self) {
        let limits = &mut self.limits;
        if limits.is_for(Limits::CALL) {
            let progress = self.extras.as_ref().and_then(|extras| extras.progress.as_ref());
            ambient::hint_progress(progress.map_or(Moment::PAST, Progress::last));
        }
        if limits.has(Limits::GENTLE) {
            let (progress, repeatable) = ambient::hints();
            limits.own.extend_from(progress);
            if limits.is_for(Limits::ATTEMPT) && !repeatable {
                limits.own = Deadline::NONE;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn body_limits(&mut self) -> BodyLimits {
        let limits = self.limits;
        let (end, progress) = match self.extras.as_deref_mut() {
            None => (Deadline::NONE, None),
            Some(extras) => {
                (extras.body_end(), extras.progress.take().filter(|_| limits.has(Limits::GENTLE)))
            }
        };
        let idle_is_explicit = limits.has(Limits::IDLE_IS_EXPLICIT);
        // An attempt's limit is there to bring on a retry, so it ends where the chance of one does.
        let idle_while_buffered = !idle_is_explicit && limits.is_for(Limits::ATTEMPT);
        let idle = if idle_while_buffered { limits.own.span() } else { limits.idle() };
        BodyLimits {
            idle,
            idle_is_explicit,
            idle_while_buffered,
            end,
            progress,
            events: mem::take(&mut self.events),
        }
    }

    /// Tells listeners if it was this layer's limit that fired.
    #[cold]
    pub(crate) fn fail(&self, mut error: Error) -> Error {
        if let Some(timed_out) = error.claim_timeout(&self.limits.own) {
            self.events.emit(None, EventKind::Timeout(timed_out));
        }
        error
    }
}

impl Extras {
    #[cold]
    fn body_end(&self) -> Deadline {
        self.whole_call.earlier(Deadline::new(self.body, Limit::BodyTotal).started(Moment::now()))
    }
}
