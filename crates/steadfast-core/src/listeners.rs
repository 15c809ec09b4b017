//! Who hears of events.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use crate::event::{Event, EventKind};
use crate::origin::Origin;
use crate::sync::Lock;
use crate::telemetry::Telemetry;

type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// A layer's listeners, with its traces and metrics. Every event leaves through [`emit`](Self::emit).
#[derive(Clone, Default)]
pub struct Events {
    listeners: Option<Arc<Vec<Listener>>>,
    telemetry: Telemetry,
}

impl Events {
    /// Adds a listener.
    pub fn add(&mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.listeners =
            Some(Arc::new(self.listeners().cloned().chain([Arc::new(listener) as Listener]).collect()));
    }

    fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.as_deref().into_iter().flatten()
    }

    /// Whether anyone could hear of an attempt that succeeded. A healthy call asks before describing one.
    #[inline]
    pub fn is_heard(&self) -> bool {
        self.listeners.is_some() || Telemetry::wants_attempts()
    }

    /// Tells everyone. The caller must hold no lock, since listeners may use the handles.
    pub fn emit(&self, origin: Option<Origin<'_>>, kind: EventKind<'_>) {
        let event = Event { kind, origin };
        // A faulty listener must not cost the caller the result of a request that ran.
        let tell = |listener: &dyn Fn(&Event<'_>)| {
            let _reported_by_the_panic_hook = catch_unwind(AssertUnwindSafe(|| listener(&event)));
        };
        // These go first, so that what a listener does with a handle is logged after its cause.
        tell(&|event| self.telemetry.trace(event));
        tell(&|event| self.telemetry.count(event));
        self.listeners().for_each(|listener| tell(&**listener));
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Events({} listeners)", self.listeners().count())
    }
}

/// The listeners of the layers that share a handle. They are held weakly, since a listener may well
/// own that handle.
#[derive(Debug, Default)]
pub struct Audience(Lock<Vec<Weak<Vec<Listener>>>>);

impl Audience {
    /// Includes a layer's listeners, for as long as that layer has them.
    pub fn join(&self, events: &Events) {
        let mut members = self.0.lock();
        members.retain(|member| member.strong_count() > 0);
        members.extend(events.listeners.as_ref().map(Arc::downgrade));
    }

    /// Everyone who is listening, each once.
    pub fn events(&self) -> Events {
        let members: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let mut all: Vec<Listener> = Vec::new();
        for listener in members.iter().flat_map(|listeners| listeners.iter()) {
            if !all.iter().any(|known| Arc::ptr_eq(known, listener)) {
                all.push(listener.clone());
            }
        }
        Events { listeners: Some(all.into()), ..Events::default() }
    }
}
