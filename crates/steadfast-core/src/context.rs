//! What every layer does around its inner service: passing the deadline and the link down, and taking
//! errors back up.

use std::any::Any;
use std::task::{Context, Poll};

use tokio::time::Instant;
use tower::Service;

use crate::deadline::ambient::{Ambient, During, WakerId};
use crate::error::{BoxError, Error};
use crate::limit::Deadline;
use crate::link::{self, Link, Marker, Witness};
use crate::protocol::{Facts, Locate, Protocol};
use crate::time;

/// What a call inherits. A layer reads it once, in `call`, and keeps it.
#[derive(Clone, Debug)]
pub struct CallContext {
    /// The deadline of the handler or layer that made the call.
    pub inherited: Option<Deadline>,
    /// The deadline that this layer set.
    pub own: Option<Deadline>,
    /// The deadline to tell servers of. A limit on the head alone would end long streams, so it is
    /// not one.
    announced: Option<Instant>,
    /// What the layers above know of the request.
    pub link: Link,
    /// No steadfast layer is known to have handed us this request.
    is_outermost: bool,
}

impl CallContext {
    /// Starts a call, taking over from the layer above if there is one.
    pub fn start<P: Protocol<Req>, Req>(protocol: &P, facts: P::Facts, request: &mut Req) -> Self {
        Self::from_marker(protocol.take_marker(request), facts)
    }

    /// The same, for a request whose marker has been taken out.
    pub fn from_marker(marker: Option<Marker>, facts: impl Facts) -> Self {
        let Ambient { deadline, announced, .. } = Ambient::current();
        let link = match marker {
            Some(marker) => Some(marker.into_link()),
            None if facts.carries_marker() => None,
            None => Ambient::take_over().map(|attempt| Link { attempt, ..Link::default() }),
        };
        Self {
            inherited: deadline,
            own: None,
            announced,
            is_outermost: link.is_none(),
            link: link.unwrap_or_default(),
        }
    }

    /// The deadline of the handler or layer that is running now, for a wait that has no request yet.
    pub fn ambient_deadline() -> Option<Deadline> {
        Ambient::current().deadline
    }

    /// Adds a limit. `announce`: it covers the whole call, so servers may be told of it.
    #[inline]
    pub fn limit(&mut self, deadline: Option<Deadline>, announce: bool) {
        self.announced =
            time::earliest(self.announced, deadline.filter(|_| announce).map(|deadline| deadline.at));
        self.own = Deadline::earliest(self.own, deadline);
    }

    /// Notes that `deadline` passed while the call waited for its service, so that nothing may be sent.
    pub fn expire(&mut self, deadline: Deadline) {
        let slot = if self.inherited == Some(deadline) { &mut self.inherited } else { &mut self.own };
        *slot = Some(Deadline { is_default: false, ..deadline });
    }

    /// `deadline` as it stands now, given the upload's progress.
    #[inline]
    pub fn adjusted(&self, deadline: Option<Deadline>) -> Option<Deadline> {
        self.link.upload.as_ref().map_or(deadline, |upload| upload.adjust(deadline?))
    }

    /// The call's deadline as it stands now.
    #[inline]
    pub fn due(&self) -> Option<Deadline> {
        match (&self.link.upload, &self.inherited) {
            (None, None) => self.own,
            _ => Deadline::earliest(self.adjusted(self.inherited), self.adjusted(self.own)),
        }
    }

    /// The call's deadline, if it has passed. Nothing may be sent then.
    #[inline]
    pub fn expired(&self, now: Instant) -> Option<Deadline> {
        self.due().filter(|deadline| now >= deadline.at)
    }

    /// Calls `service`, which must be ready, with `link` and under `deadline`.
    pub fn send<P: Protocol<Req>, S: Service<Req>, Req>(
        &self,
        (protocol, facts): (&P, P::Facts),
        service: &mut S,
        mut request: Req,
        link: &Link,
        deadline: Option<Deadline>,
    ) -> (S::Future, Option<Witness>) {
        if let Some(announced) = self.announced {
            protocol.announce(&mut request, facts, announced);
        }
        let may_take_effect = facts.may_take_effect() || link.may_take_effect;
        let is_needed = match facts.carries_marker() {
            true => may_take_effect || link.has_news() || !self.is_outermost,
            // Only a failover service will look for it.
            false => link.routing.is_some() || link.upload.is_some(),
        };
        let witness = is_needed.then(|| {
            let (marker, witness) = Marker::new(Link { may_take_effect, ..link.clone() });
            protocol.put_marker(&mut request, marker);
            witness
        });
        let during = if facts.carries_marker() {
            During::Nothing
        } else {
            During::Call { attempt: link.attempt, takers: 0 }
        };
        Ambient { deadline, announced: self.announced, during }.scope(|| {
            let future = service.call(request);
            let witness = match Ambient::current().during {
                During::Call { takers, .. } => (takers > 1).then(Witness::of_several),
                _ => witness,
            };
            (future, witness)
        })
    }

    /// Polls the inner service, or its future, under `deadline`. If that is pending, the caller must
    /// have the task woken by then.
    pub fn poll<T>(
        &self,
        deadline: Option<Deadline>,
        cx: &mut Context<'_>,
        inner: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let during = During::Poll(WakerId::of(cx.waker()));
        Ambient { deadline, announced: self.announced, during }.scope(|| inner(cx))
    }

    /// Any error from the inner service as the one flat [`Error`], claiming no more than was seen.
    pub fn read_error(facts: impl Facts, error: BoxError, link: &Link, witness: Option<&Witness>) -> Error {
        let (error, from_client) = match error.downcast::<Error>() {
            Ok(ours)
                if (facts.may_take_effect() || link.may_take_effect)
                    && !ours.is_about(facts.fingerprint()) =>
            {
                (ours.of_another_call(), false)
            }
            Ok(ours) => (*ours, false),
            Err(foreign) => (facts.read_error(foreign), true),
        };
        let body_was_read = link.upload.as_ref().is_some_and(|upload| upload.was_read());
        error.revised(|verdict| {
            link::weigh(verdict, from_client, witness.map(Witness::sighting), body_was_read)
        })
    }

    /// Whether `response` answers a later request than the one that went to `target`: the follow-up to a
    /// redirect, say, or another call's. Its status then says nothing of whether ours ran.
    pub fn answers_another(
        &self,
        facts: impl Facts,
        target: &impl Locate,
        witness: Option<&Witness>,
        response: &dyn Any,
    ) -> bool {
        let is_foreign = |witness: &Witness| {
            witness.saw_resend() || facts.has_report(response) && !witness.was_handed_on()
        };
        (facts.may_take_effect() || self.link.may_take_effect)
            && (witness.is_some_and(is_foreign) || target.was_diverted(response))
    }

    /// An error as it leaves the layer.
    pub fn hand_up(&self, facts: impl Facts, error: Error) -> Error {
        facts.present(if self.is_outermost { error.ending_call(None) } else { error })
    }

    /// Whether no steadfast layer is known to have handed us this request.
    pub fn is_outermost(&self) -> bool {
        self.is_outermost
    }
}
