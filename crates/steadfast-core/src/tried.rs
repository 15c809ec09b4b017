//! Where one call has been: what a retry layer and a failover service below it know between them.

use std::sync::Arc;

use tokio::time::Instant;

use crate::origin::OwnedOrigin;
use crate::sync::Lock;

/// The endpoints that one call has tried, and what they said. Clones share it, so every layer that
/// resends the call keeps to what any of them has learnt.
#[derive(Clone, Debug, Default)]
pub struct TriedEndpoints(Arc<Lock<Tried>>);

#[derive(Debug, Default)]
struct Tried {
    visits: Vec<Visit>,
    /// The endpoint that took the latest attempt, if any has.
    latest: Option<KeyEndpoint>,
    key: Option<KeyEndpoint>,
    /// The end of a wait that applies wherever the call goes.
    not_before: Option<Instant>,
}

#[derive(Debug)]
struct Visit {
    endpoint: OwnedOrigin,
    attempts: u32,
    not_before: Option<Instant>,
}

/// The endpoint that has seen a call's idempotency key.
#[derive(Clone, Debug, PartialEq, Eq)]
enum KeyEndpoint {
    Known(OwnedOrigin),
    /// Something hid where the attempt went, or it went to several, so no endpoint is safe.
    Unknown,
}

/// What one call knows of one endpoint.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Visited {
    /// How many of its attempts went there.
    pub attempts: u32,
    /// Until when it was asked to stay away.
    pub not_before: Option<Instant>,
}

impl TriedEndpoints {
    /// An attempt is setting out, and where it will go is not yet known.
    pub fn start_attempt(&self) {
        self.0.lock().latest = None;
    }

    /// Whether the latest attempt has gone to any endpoint yet.
    pub fn has_attempt_gone(&self) -> bool {
        self.0.lock().latest.is_some()
    }

    /// Notes that an attempt goes to `endpoint`, unless the call's key is tied to another. `shared_keys`:
    /// every endpoint knows the key.
    pub fn try_visit(&self, endpoint: OwnedOrigin, shared_keys: bool) -> bool {
        let mut tried = self.0.lock();
        if !shared_keys && !Choices(&tried).key_allows(&endpoint) {
            return false;
        }
        match tried.visits.iter_mut().find(|visit| visit.endpoint == endpoint) {
            Some(visit) => visit.attempts += 1,
            None => tried.visits.push(Visit { endpoint: endpoint.clone(), attempts: 1, not_before: None }),
        }
        // A redirect layer in between can make several requests of one attempt.
        let endpoint = KeyEndpoint::Known(endpoint);
        let is_only = tried.latest.as_ref().is_none_or(|earlier| *earlier == endpoint);
        tried.latest = Some(if is_only { endpoint } else { KeyEndpoint::Unknown });
        true
    }

    /// Whether `other` is a clone of this one.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Reads what is known.
    pub fn read<T>(&self, read: impl FnOnce(&Choices<'_>) -> T) -> T {
        read(&Choices(&self.0.lock()))
    }

    /// Keeps the rest of the call at the endpoint of the latest attempt, unless it is tied to one already.
    pub fn tie_key(&self) {
        let tried = &mut *self.0.lock();
        tried.key.get_or_insert_with(|| tried.latest.clone().unwrap_or(KeyEndpoint::Unknown));
    }

    /// Notes that `endpoint`, or with `None` any server, asked the call to stay away until `until`.
    pub fn stay_away(&self, endpoint: Option<&OwnedOrigin>, until: Instant) {
        let tried = &mut *self.0.lock();
        let visit = tried.visits.iter_mut().find(|visit| Some(&visit.endpoint) == endpoint);
        let not_before = visit.map_or(&mut tried.not_before, |visit| &mut visit.not_before);
        *not_before = (*not_before).max(Some(until));
    }

    /// Whether some endpoint is known to have asked the call to stay away until `until`, or longer.
    pub fn has_wait_until(&self, until: Instant) -> bool {
        self.0.lock().visits.iter().any(|visit| visit.not_before >= Some(until))
    }

    /// The end of the wait that applies wherever the call goes.
    pub fn not_before(&self) -> Option<Instant> {
        self.0.lock().not_before
    }
}

/// A view of [`TriedEndpoints`], for picking the next one.
#[derive(Debug)]
pub struct Choices<'a>(&'a Tried);

impl Choices<'_> {
    /// What the call knows of `endpoint`.
    pub fn visited(&self, endpoint: &OwnedOrigin) -> Visited {
        let visit = self.0.visits.iter().find(|visit| visit.endpoint == *endpoint);
        Visited {
            attempts: visit.map_or(0, |visit| visit.attempts),
            not_before: visit.and_then(|visit| visit.not_before),
        }
    }

    /// Whether the call has been to any endpoint.
    pub fn has_visited(&self) -> bool {
        !self.0.visits.is_empty()
    }

    /// Whether some endpoint has asked the call to stay away until after `now`.
    pub fn is_kept_away(&self, now: Instant) -> bool {
        self.0.visits.iter().any(|visit| visit.not_before > Some(now))
    }

    /// Whether only its idempotency key makes the call safe to resend.
    pub fn is_key_tied(&self) -> bool {
        self.0.key.is_some()
    }

    /// Whether the call may go to `endpoint`, if endpoints do not share their keys.
    pub fn key_allows(&self, endpoint: &OwnedOrigin) -> bool {
        self.0.key.as_ref().is_none_or(|key| matches!(key, KeyEndpoint::Known(known) if known == endpoint))
    }
}

/// Whether an endpoint that the call has not tried could take it now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alternative {
    /// None could.
    #[default]
    None,
    /// One could, though it has failed lately.
    Shaky,
    /// One with no recent failures could.
    Healthy,
}

/// What a failover service leaves on a result, for the layers above it.
#[derive(Clone, Debug)]
pub struct Routed {
    /// Where the call has been.
    pub tried: TriedEndpoints,
    /// The endpoint that took the attempt, if one did.
    pub endpoint: Option<OwnedOrigin>,
    /// Whether the next attempt could go elsewhere at once.
    pub alternative: Alternative,
    /// Of the other endpoints whose breakers are closed, the one that is free soonest, and when.
    pub soonest_other: Option<(OwnedOrigin, Instant)>,
    /// An idempotency key protects the request at every endpoint.
    pub shared_keys: bool,
    /// A rate limit at one endpoint holds at them all.
    pub shared_quota: bool,
}
