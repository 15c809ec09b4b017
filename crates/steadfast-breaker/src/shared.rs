//! What a layer's clones and calls share.

use std::fmt;
use std::mem::DropGuard;
use std::sync::Arc;

use steadfast_core::kit::atomic::{AtomicBool, AtomicU64, Ordering};
use steadfast_core::kit::thread::{self, ThreadId};
use steadfast_core::kit::{Audience, DEFAULT_MAX_KEYS, Instant, Lock, Rng, ServiceIds, Signal, Table};
use steadfast_core::protocol::{Events, Route};
use steadfast_core::{BreakerState, EventKind, Origin, OwnedOrigin};

use crate::circuit::{Step, Transition};
use crate::settings::BreakerSettings;
use crate::tree::Tree;

/// The circuits. It is made with the layer, and outlives changes to the settings.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) origins: Table<OwnedOrigin, Tree>,
    /// Counts transitions. A call notes it when admitted, so its result can be known for stale.
    pub(crate) epochs: AtomicU64,
    /// The state that every origin is held in by hand, if [`is_forced`](Self::is_forced).
    forced: Lock<BreakerState>,
    is_forced: AtomicBool,
    /// The threads that are inside a probe's `call` or `poll` just now.
    probing_threads: Lock<Vec<ThreadId>>,
    /// Raised when a call that was turned away might get through.
    pub(crate) changed: Signal,
    pub(crate) audience: Audience,
    services: ServiceIds,
}

impl State {
    /// Counts this thread as inside a probe, until the result is dropped.
    #[cold]
    pub(crate) fn enter_probe(&self) -> impl Sized {
        let id = thread::current().id();
        self.probing_threads.lock().push(id);
        DropGuard::new(id, |id| {
            let mut threads = self.probing_threads.lock();
            let at = threads.iter().position(|other| *other == id);
            at.into_iter().for_each(|at| _ = threads.swap_remove(at));
        })
    }

    pub(crate) fn is_inside_probe(&self) -> bool {
        self.probing_threads.lock().iter().any(|id| *id == thread::current().id())
    }

    #[inline]
    pub(crate) fn is_forced(&self) -> bool {
        self.is_forced.load(Ordering::Acquire)
    }

    /// The state that every origin is held in by hand.
    pub(crate) fn forced(&self) -> Option<BreakerState> {
        let forced = self.is_forced().then(|| *self.forced.lock());
        forced.filter(|state| *state != BreakerState::Closed)
    }

    /// Holds every origin in `state`, or with `Closed` lets go. Gives the state before.
    pub(crate) fn force(&self, state: BreakerState) -> BreakerState {
        let mut forced = self.forced.lock();
        self.is_forced.store(state != BreakerState::Closed, Ordering::Release);
        std::mem::replace(&mut *forced, state)
    }
}

type Overrides = dyn Fn(&Route<'_>) -> Arc<BreakerSettings> + Send + Sync;

/// One layer's settings and listeners, and the circuits that it shares with its clones.
#[derive(Clone)]
pub struct Breakers {
    /// The settings from code.
    pub settings: BreakerSettings,
    /// Gives the settings for each request in their place.
    pub overrides: Option<Arc<Overrides>>,
    pub(crate) max_origins: usize,
    pub(crate) state: Arc<State>,
    pub(crate) events: Events,
    pub(crate) rng: Rng,
}

impl Default for Breakers {
    fn default() -> Self {
        Self {
            settings: BreakerSettings::default(),
            overrides: None,
            max_origins: DEFAULT_MAX_KEYS,
            state: Arc::default(),
            events: Events::default(),
            rng: Rng::default(),
        }
    }
}

impl Breakers {
    /// Starts over with circuits of its own.
    pub fn detach(&mut self) {
        self.state = Arc::default();
        self.state.audience.join(&self.events);
    }

    /// The number of a service that is being wrapped.
    pub fn next_service(&self) -> u32 {
        self.state.services.next()
    }

    /// Runs one step of an origin's circuits, then tells of any transition outside the lock. An origin
    /// that has none is given some only if `create`.
    #[cold]
    pub(crate) fn step<R>(
        &self,
        origin: Origin<'_>,
        settings: &BreakerSettings,
        create: bool,
        run: impl FnOnce(&mut Tree, &mut Step<'_>) -> R,
    ) -> Option<R> {
        let (state, key, now) = (&*self.state, origin.to_owned(), Instant::now());
        let mut step = Step {
            now,
            settings,
            rng: &self.rng,
            epochs: &state.epochs,
            transitions: Vec::new(),
            freed_probe: false,
        };
        let run = |tree: &mut Tree| run(tree, &mut step);
        let result = match create {
            true => Some(state.origins.update(&key, now, self.max_origins, || Tree::new(now), run)),
            false => state.origins.visit(&key, now, run),
        };
        if step.freed_probe || !step.transitions.is_empty() {
            state.changed.raise();
        }
        for Transition { from, to, epoch, route } in step.transitions {
            self.events.emit(Some(origin), EventKind::breaker(from, to, epoch, route.as_ref()));
        }
        result
    }
}

impl fmt::Debug for Breakers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
