//! The set of endpoints, which can be replaced while calls run.

use std::fmt;
use std::sync::Arc;

use steadfast_core::kit::{Instant, Lock};
use steadfast_core::{InvalidSetting, OwnedOrigin};

/// One place that can serve a request: a service of its own, and the name of its breaker.
#[derive(Clone, Debug)]
pub struct Endpoint<S> {
    name: OwnedOrigin,
    pub(super) service: S,
}

impl<S> Endpoint<S> {
    /// An endpoint served by `service`. A URL as `name` stands for its origin.
    pub fn new(name: impl AsRef<str>, service: S) -> Self {
        Self { name: OwnedOrigin::parse(name.as_ref()), service }
    }
}

/// An endpoint without its service. It lasts as long as its name stays in the set.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) name: Arc<OwnedOrigin>,
    /// Until when it comes last, since it had no room for a call.
    avoided_until: Arc<Lock<Option<Instant>>>,
}

impl Place {
    pub(super) fn avoided_until(&self) -> Option<Instant> {
        *self.avoided_until.lock()
    }

    pub(super) fn is_avoided(&self, now: Instant) -> bool {
        self.avoided_until() > Some(now)
    }

    pub(super) fn avoid_until(&self, until: Instant) {
        let mut avoided_until = self.avoided_until.lock();
        *avoided_until = (*avoided_until).max(Some(until));
    }
}

/// The endpoints in priority order, with their services in the same order.
pub(super) struct Set<S> {
    pub(super) places: Arc<[Place]>,
    pub(super) services: Vec<S>,
}

impl<S> Default for Set<S> {
    fn default() -> Self {
        Self { places: Arc::default(), services: Vec::new() }
    }
}

/// A handle to the endpoints of a [`Failover`](crate::Failover).
pub struct Endpoints<S>(pub(super) Arc<Lock<Arc<Set<S>>>>);

impl<S> Endpoints<S> {
    /// The most endpoints in one set.
    pub const MAX: usize = 32;

    /// Replaces the endpoints, in priority order. Calls in flight carry on, and an endpoint that
    /// keeps its name keeps its breaker. A set that is refused changes nothing.
    pub fn replace(&self, endpoints: impl IntoIterator<Item = Endpoint<S>>) -> Result<(), InvalidSetting> {
        let endpoints: Vec<_> = endpoints.into_iter().take(Self::MAX + 1).collect();
        InvalidSetting::unless(
            (1..=Self::MAX).contains(&endpoints.len()),
            "endpoints",
            "must number from 1 to 32",
        )?;
        let (old, mut places, mut services) = (self.current(), Vec::<Place>::new(), Vec::new());
        for (index, Endpoint { name, service }) in endpoints.into_iter().enumerate() {
            let is_unnamed = name == OwnedOrigin::parse("");
            if is_unnamed || places.iter().any(|earlier| *earlier.name == name) {
                return Err(InvalidSetting::new(
                    format!("endpoints[{index}]"),
                    "needs a name or origin of its own",
                ));
            }
            let known = old.places.iter().find(|known| *known.name == name).cloned();
            places
                .push(known.unwrap_or_else(|| Place { name: Arc::new(name), avoided_until: Arc::default() }));
            services.push(service);
        }
        // The old set outlives the lock, since dropping a service can run any code.
        let _old = std::mem::replace(&mut *self.0.lock(), Arc::new(Set { places: places.into(), services }));
        Ok(())
    }

    pub(super) fn current(&self) -> Arc<Set<S>> {
        self.0.lock().clone()
    }

    /// The endpoints' names, in priority order.
    pub fn names(&self) -> Vec<String> {
        self.current().places.iter().map(|place| place.name.name().to_owned()).collect()
    }
}

impl<S> Clone for Endpoints<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for Endpoints<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
