//! The set of endpoints, which can be replaced while calls run.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arc_swap::ArcSwap;
use steadfast_core::kit::Key;
use steadfast_core::protocol::Locate;
use steadfast_core::{InvalidSetting, Tag};

/// One place that can serve a request: a service of its own, and the name of its breaker.
#[derive(Clone, Debug)]
pub struct Endpoint<S> {
    pub(super) name: Tag,
    /// The key of its circuit.
    pub(super) key: Key,
    pub(super) service: S,
    /// Never zero once it is in a set, and the same for as long as its name stays there.
    pub(super) id: u32,
    /// Its bit among those that a call has tried. It follows the name, since places change mid-call.
    pub(super) bit: u32,
}

impl<S> Endpoint<S> {
    /// An endpoint served by `service`. A URL as `name` stands for its origin.
    pub fn new(name: impl AsRef<str>, service: S) -> Self {
        let name = Tag::new(name);
        Self { key: name.origin().key(), name, service, id: 0, bit: 0 }
    }
}

pub(super) struct Set<S> {
    pub(super) list: Vec<Endpoint<S>>,
    /// Who holds each bit, latest first. A name that has left keeps its own until no other is free.
    bits: Vec<(Tag, u32)>,
}

impl<S> Default for Set<S> {
    fn default() -> Self {
        Self { list: Vec::new(), bits: Vec::new() }
    }
}

impl<S> Set<S> {
    fn followed_by(&self, mut list: Vec<Endpoint<S>>) -> Self {
        let mut bits = self.bits.clone();
        bits.sort_by_key(|(name, _)| list.iter().all(|endpoint| endpoint.name != *name));
        for endpoint in &mut list {
            let held = bits.iter().find(|(name, _)| *name == endpoint.name).map(|(_, bit)| *bit);
            endpoint.bit = held.unwrap_or_else(|| {
                let unused = 1_u32.checked_shl(bits.len() as u32);
                let bit = unused.or_else(|| bits.pop().map(|(_, bit)| bit)).unwrap_or_default();
                bits.insert(0, (endpoint.name.clone(), bit));
                bit
            });
        }
        Self { list, bits }
    }
}

/// A handle to the endpoints of a [`Failover`](crate::Failover).
pub struct Endpoints<S>(pub(super) Arc<ArcSwap<Set<S>>>);

impl<S> Endpoints<S> {
    /// The most endpoints in one set.
    pub const MAX: usize = 32;

    /// Replaces the endpoints, in priority order. Calls in flight carry on, and an endpoint that
    /// keeps its name keeps its breaker. A set that is refused changes nothing.
    pub fn replace(&self, endpoints: impl IntoIterator<Item = Endpoint<S>>) -> Result<(), InvalidSetting> {
        static IDS: AtomicU32 = AtomicU32::new(1);
        let mut new: Vec<_> = endpoints.into_iter().take(Self::MAX + 1).collect();
        InvalidSetting::unless(
            (1..=Self::MAX).contains(&new.len()),
            "endpoints",
            "must number from 1 to 32",
        )?;
        let old = self.0.load();
        for index in 0..new.len() {
            let name = &new[index].name;
            if name.name().is_empty() || new[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(InvalidSetting::new(
                    format!("endpoints[{index}]"),
                    "needs a name or origin of its own",
                ));
            }
            let known = old.list.iter().find(|known| known.name == *name);
            new[index].id = known.map_or_else(|| IDS.fetch_add(1, Ordering::Relaxed), |known| known.id);
        }
        self.0.store(Arc::new(old.followed_by(new)));
        Ok(())
    }

    /// The endpoints' names, in priority order.
    pub fn names(&self) -> Vec<String> {
        self.0.load().list.iter().map(|endpoint| endpoint.name.name().to_owned()).collect()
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
