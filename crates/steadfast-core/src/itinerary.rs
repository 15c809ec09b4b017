//! How a retry layer and a failover service below it talk about one call.
//!
//! They meet in a thread-local for the length of one `Service::call`, which works for any request
//! type and costs a healthy call no allocation. Where something like `Buffer` hides one from the
//! other, retries merely lose their preference for untried endpoints.

use std::cell::Cell;

use crate::local::Local;

/// Whether another endpoint could take the next attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
// So that an itinerary has no padding to copy.
#[repr(u32)]
pub enum Alternative {
    /// None that is healthy and untried.
    #[default]
    None,
    /// One, though it has failed lately.
    Shaky,
    /// One with no recent failures.
    Sound,
}

/// Where one call has been, and where it may go next. Endpoint ids are never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Itinerary {
    /// A bit for each endpoint tried in this round, by its position.
    pub tried: u32,
    /// The endpoint that took the latest attempt.
    pub endpoint: u32,
    /// The only endpoint that may take the next one, because only it has seen the key.
    pub bound_to: u32,
    /// What was left when the latest attempt went out.
    pub alternative: Alternative,
    /// The next attempt skipped its backoff, so it must not go to an endpoint already tried.
    pub moving: bool,
    /// Every healthy endpoint has been tried once.
    pub wrapped: bool,
    /// A key protects the request at every endpoint.
    pub shared_keys: bool,
    /// An outer layer is following the service owner's plan, so an inner one must not as well.
    pub planned: bool,
}

thread_local! {
    static SHOWN: Cell<bool> = const { Cell::new(false) };
    /// Not an `Option`, which would have the compiler copy it a byte at a time.
    static STORED: Cell<Itinerary> = const { Cell::new(Itinerary::NEW) };
    static EXCUSED: Cell<bool> = const { Cell::new(false) };
    static ROUTED: Cell<u32> = const { Cell::new(0) };
}

/// Shows a new itinerary until it is ended or dropped.
#[derive(Debug)]
#[must_use]
pub struct Begun(());

impl Begun {
    /// The itinerary, as a failover service left it.
    #[inline(always)]
    pub fn end(self) -> Itinerary {
        STORED.reach(Cell::get)
    }
}

impl Drop for Begun {
    #[inline(always)]
    fn drop(&mut self) {
        Itinerary::show(None);
    }
}

struct Restore(Option<Itinerary>);

impl Drop for Restore {
    #[inline(always)]
    fn drop(&mut self) {
        Itinerary::show(self.0);
    }
}

impl Default for Itinerary {
    fn default() -> Self {
        Self::NEW
    }
}

impl Itinerary {
    /// The id of no endpoint: a request bound to it can go nowhere.
    pub const UNKNOWN: u32 = u32::MAX;

    const NEW: Self = Self {
        tried: 0,
        endpoint: 0,
        bound_to: 0,
        alternative: Alternative::None,
        moving: false,
        wrapped: false,
        shared_keys: false,
        planned: false,
    };

    #[inline(always)]
    fn show(itinerary: Option<Self>) {
        SHOWN.reach(|it| it.set(itinerary.is_some()));
        if let Some(itinerary) = itinerary {
            STORED.reach(|it| it.set(itinerary));
        }
    }

    /// The itinerary of the retry layer whose `call` is running, if any.
    #[inline]
    pub fn current() -> Option<Self> {
        Self::is_shown().then(|| STORED.reach(Cell::get))
    }

    /// Whether a retry layer's `call` is running.
    #[inline(always)]
    pub fn is_shown() -> bool {
        SHOWN.reach(Cell::get)
    }

    /// Keeps the current itinerary from whatever `call` reaches, which is another journey.
    pub fn hidden<R>(call: impl FnOnce() -> R) -> R {
        let _restore = Restore(Self::current());
        Self::show(None);
        call()
    }

    /// Shows this itinerary to a failover service reached by `call`, and takes its changes.
    pub fn follow<R>(&mut self, call: impl FnOnce() -> R) -> R {
        let _restore = Restore(Self::current());
        Self::show(Some(*self));
        let result = call();
        *self = Self::current().unwrap_or(*self);
        result
    }

    /// The same as [`follow`](Self::follow) for a new itinerary, where none [is shown](Self::is_shown).
    #[inline(always)]
    pub fn begin() -> Begun {
        Self::show(Some(Self::NEW));
        Begun(())
    }

    /// Hands this back to the retry layer whose `call` is running, if any.
    pub fn publish(self) {
        Self::show(Self::is_shown().then_some(self));
    }

    /// Drops a hedge that lost to an earlier attempt, which says nothing against its endpoint.
    pub fn drop_excused<T>(loser: T) {
        struct Reset(bool);
        impl Drop for Reset {
            fn drop(&mut self) {
                EXCUSED.set(self.0);
            }
        }
        let _reset = Reset(EXCUSED.replace(true));
        drop(loser);
    }

    /// Whether [`drop_excused`](Self::drop_excused) is running.
    pub fn is_excused() -> bool {
        EXCUSED.get()
    }

    /// Notes that a failover service, with breakers of its own, took a call.
    pub fn note_routed() {
        ROUTED.set(Self::routed().wrapping_add(1));
    }

    /// A count that moves whenever a call on this thread reaches a failover service.
    #[inline(always)]
    pub fn routed() -> u32 {
        ROUTED.reach(Cell::get)
    }
}
