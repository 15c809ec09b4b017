//! Seeing whether one attempt became several requests.
//!
//! "Connection refused" proves that *a* request was not sent. If a redirect layer, a retry layer or a
//! user's service below us sent an earlier one, it proves nothing of the attempt. So a layer puts a
//! [`Marker`] in the request's extensions, and watches what becomes of it:
//!
//! - Whatever resends a request clones its extensions: once in case, and again for each resend.
//! - A connection drops the extensions when it writes the head, and runs in a task of its own.

use std::sync::Arc;

use tokio::task;
use tokio::time::Instant;

use super::Link;
use crate::sync::Lock;
use crate::verdict::{Delivery, Unsent, Verdict};

#[derive(Debug)]
struct Shared {
    link: Link,
    seen: Lock<Seen>,
}

#[derive(Debug, Default)]
struct Seen {
    clones: u32,
    /// Markers that a steadfast layer below took out. That layer watches the request from there on.
    taken: u32,
    dropped: u32,
    /// The task in which a marker was dropped last, and how many in a row were dropped there.
    last_task: Option<task::Id>,
    dropped_in_last_task: u32,
    from_below: FromBelow,
}

/// What the layers below have learnt, for a layer that may cut them short before their result can say so.
#[derive(Clone, Copy, Debug, Default)]
pub struct FromBelow {
    /// A mark forbids repeating the request.
    pub is_forbidden: bool,
    /// A server has asked for no more attempts until then.
    pub not_before: Option<Instant>,
}

/// A request extension by which a layer knows its own request from any other. A protocol only has to
/// carry it: see [`Protocol::put_marker`](crate::protocol::Protocol::put_marker).
#[derive(Debug)]
pub struct Marker(Option<Arc<Shared>>);

impl Marker {
    /// A marker that carries `link`, and the means to watch it.
    pub(crate) fn new(link: Link) -> (Self, Witness) {
        let shared = Arc::new(Shared { link, seen: Lock::default() });
        (Self(Some(shared.clone())), Witness(shared))
    }

    /// Takes over from the layer that made it.
    pub(crate) fn into_link(mut self) -> Link {
        self.0.take().map_or_else(Link::default, |shared| {
            shared.seen.lock().taken += 1;
            let link = shared.link.clone();
            Link { outermost: link.outermost.or(Some(Witness(shared))), ..link }
        })
    }
}

impl Clone for Marker {
    fn clone(&self) -> Self {
        Self(self.0.clone().inspect(|shared| shared.seen.lock().clones += 1))
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let Some(shared) = &self.0 else { return };
        let (task, mut seen) = (task::try_id(), shared.seen.lock());
        seen.dropped += 1;
        seen.dropped_in_last_task = if seen.last_task == task { seen.dropped_in_last_task + 1 } else { 1 };
        seen.last_task = task;
    }
}

/// Watches one attempt's [`Marker`].
#[derive(Clone, Debug)]
pub struct Witness(Arc<Shared>);

/// What a witness saw of an attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sighting {
    /// Requests that a connection, or a steadfast layer below, took.
    requests_taken: u32,
    was_resent: bool,
}

impl Witness {
    /// For an attempt that is known to have become several calls.
    pub(crate) fn of_several() -> Self {
        Self(Arc::new(Shared {
            link: Link::default(),
            seen: Lock::new(Seen { taken: 2, ..Seen::default() }),
        }))
    }

    /// Ask in the task that polled the attempt. Markers that were dropped in that task went nowhere.
    pub(crate) fn sighting(&self) -> Sighting {
        let seen = self.0.seen.lock();
        let dropped_here = if seen.last_task == task::try_id() { seen.dropped_in_last_task } else { 0 };
        let requests_taken = seen.taken + seen.dropped - dropped_here;
        Sighting { requests_taken, was_resent: seen.clones > 1 || requests_taken > 1 }
    }

    /// Whether the attempt became more than one request.
    pub fn saw_resend(&self) -> bool {
        self.sighting().was_resent
    }

    /// Adds to what the layers above will find.
    pub(crate) fn tell(&self, change: impl FnOnce(&mut FromBelow)) {
        change(&mut self.0.seen.lock().from_below);
    }

    /// What the layers below have told.
    pub fn told(&self) -> FromBelow {
        self.0.seen.lock().from_below
    }
}

/// Weighs what an error claims against what was seen of its attempt. `from_client`: the error is a
/// client's own, so no layer below has weighed it. `body_was_read`: the client had begun on the body.
pub(crate) fn weigh(verdict: &mut Verdict, from_client: bool, seen: Option<Sighting>, body_was_read: bool) {
    let taken = seen.filter(|_| from_client).map(|seen| seen.requests_taken);
    let went_out_earlier = match verdict.unsent {
        _ if seen.is_some_and(|seen| seen.was_resent) => true,
        Some(Unsent::NoConnection) => taken > Some(0),
        // The worker drops the marker whether or not it connects, so here the body has to tell.
        Some(Unsent::NoConnectionInWorker) => from_client && body_was_read,
        _ => false,
    };
    let is_proved = verdict.unsent == Some(Unsent::Draining) && body_was_read;
    if went_out_earlier {
        verdict.doubt();
    } else if is_proved && !verdict.doubted {
        verdict.delivery = Delivery::NotProcessed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Delivery::{Ambiguous, NotProcessed};

    #[test]
    fn the_whole_table() {
        let taken = |requests_taken| Some(Sighting { requests_taken, was_resent: requests_taken > 1 });
        for (claim, unsent, from_client, seen, body_was_read, expected) in [
            (NotProcessed, Unsent::NoConnection, true, taken(0), true, NotProcessed),
            (NotProcessed, Unsent::NoConnection, true, taken(1), false, Ambiguous),
            (NotProcessed, Unsent::NoConnection, false, taken(1), false, NotProcessed),
            (NotProcessed, Unsent::NoConnection, false, taken(2), false, Ambiguous),
            (NotProcessed, Unsent::NoConnectionInWorker, true, taken(1), false, NotProcessed),
            (NotProcessed, Unsent::NoConnectionInWorker, true, taken(1), true, Ambiguous),
            (NotProcessed, Unsent::TurnedAway, true, taken(1), true, NotProcessed),
            (NotProcessed, Unsent::TurnedAway, true, taken(2), true, Ambiguous),
            (Ambiguous, Unsent::Draining, true, taken(1), false, Ambiguous),
            (Ambiguous, Unsent::Draining, false, None, true, NotProcessed),
            (Ambiguous, Unsent::Draining, true, taken(2), true, Ambiguous),
        ] {
            let mut verdict = Verdict { delivery: claim, unsent: Some(unsent), ..Verdict::BROKEN };
            weigh(&mut verdict, from_client, seen, body_was_read);
            assert_eq!(verdict.delivery, expected, "{unsent:?}, {from_client}, {seen:?}, {body_was_read}");
        }
    }

    #[tokio::test]
    async fn only_a_marker_dropped_in_another_task_counts_as_taken() {
        let (marker, witness) = Marker::new(Link::default());
        let spare = marker.clone();
        tokio::spawn(async { drop(marker) }).await.unwrap();
        drop(spare);
        assert_eq!((witness.sighting().requests_taken, witness.saw_resend()), (1, false));
    }
}
