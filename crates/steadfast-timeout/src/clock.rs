//! One call's limits.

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

#[derive(Debug)]
pub(crate) struct Clock {
    pub(crate) own: Deadline,
    idle: Span,
    events: Rare<Events>,
    pub(crate) extras: Rare<Box<Extras>>,
    idle_is_explicit: bool,
    /// The layer's, which `own` no longer tells once a request has replaced it.
    name: Limit,
    gentle: bool,
}

impl Clock {
    /// The limits of a call that brings none of its own.
    #[inline(always)]
    pub(crate) fn new(settings: &TimeoutSettings, events: &Events) -> Self {
        Self {
            own: Deadline::new(settings.limit, settings.name),
            idle: settings.idle.unwrap_or(settings.limit),
            events: events.has_listeners().then(|| events.clone()).into(),
            extras: Rare::NONE,
            idle_is_explicit: settings.idle.is_some(),
            name: settings.name,
            gentle: settings.gentle,
        }
    }

    pub(crate) fn extras(&mut self) -> &mut Extras {
        let new = || Extras { whole_call: Deadline::NONE, body: Span::FOREVER, progress: None, unsent: None };
        self.extras.get_or_insert_with(|| Box::new(new()))
    }

    /// Adds what [`new`](Self::new) leaves out.
    pub(crate) fn complete(&mut self, settings: &TimeoutSettings, progress: Option<Progress>) {
        if progress.is_some() || settings.body != Span::FOREVER {
            let extras = self.extras();
            (extras.progress, extras.body) = (progress, settings.body);
        }
        // A handler's time runs from its call, since it may do much before it first waits.
        if self.name == Limit::Handler {
            self.own = self.own.started(Moment::now());
        }
    }

    /// Puts the request's limit in place of the layer's.
    pub(crate) fn replace(&mut self, own: Deadline, settings: &TimeoutSettings) {
        (self.own, self.idle) = (own, settings.idle.unwrap_or(own.span()));
        self.gentle = false;
    }

    pub(crate) fn add_whole_call(&mut self, whole_call: Deadline, settings: &TimeoutSettings) {
        if self.gentle {
            self.replace(whole_call, settings);
        }
        self.own = whole_call.earlier(self.own);
        self.extras().whole_call = whole_call;
    }

    /// The deadline to tell servers of. A limit on the head alone would end long streams, so it is
    /// not one; a handler's is, because its answer is no use afterwards.
    #[inline(always)]
    pub(crate) fn announced(&self) -> Moment {
        let whole_call = self.extras.as_ref().map_or(Moment::NEVER, |extras| extras.whole_call.at);
        if self.name == Limit::Handler { self.own.at } else { whole_call }
    }

    /// Lets a gentle limit give way.
    #[inline(always)]
    pub(crate) fn relax(&mut self) {
        if self.name == Limit::Call {
            let progress = self.extras.as_ref().and_then(|extras| extras.progress.as_ref());
            ambient::hint_progress(progress.map_or(Moment::PAST, Progress::last));
        }
        if self.gentle {
            let (progress, repeatable) = ambient::hints();
            self.own.extend_from(progress);
            if self.name == Limit::Attempt && !repeatable {
                self.own = Deadline::NONE;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn body_limits(&mut self) -> BodyLimits {
        let (end, progress) = match self.extras.as_deref_mut() {
            None => (Deadline::NONE, None),
            Some(extras) => (extras.body_end(), extras.progress.take().filter(|_| self.gentle)),
        };
        let events = self.events.take().unwrap_or_default();
        BodyLimits { idle: self.idle, idle_is_explicit: self.idle_is_explicit, end, progress, events }
    }

    /// Tells listeners if it was this layer's limit that fired.
    #[cold]
    pub(crate) fn fail(&self, mut error: Error) -> Error {
        if let Some(timed_out) = error.claim_timeout(&self.own) {
            self.events.as_ref().unwrap_or(&Events::default()).emit(None, EventKind::Timeout(timed_out));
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
