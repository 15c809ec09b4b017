//! What every layer does around its inner service: passing the deadline and the link down, and taking
//! errors back up.

use std::any::Any;
use std::mem::DropGuard;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::Instant;
use tower::Service;

use crate::deadline::ambient::{Ambient, During, Entered, WakerId};
use crate::error::{BoxError, Error};
use crate::limit::Deadline;
use crate::link::{self, Link, Marker, Witness};
use crate::protocol::{Classify, Facts, Locate, Protocol};
use crate::time;
use crate::upload::Upload;

/// What a call inherits. A layer reads it once, in `call`, and keeps it.
#[derive(Clone, Debug)]
pub struct CallContext {
    /// The deadline of the handler or layer that made the call.
    inherited: Option<Deadline>,
    /// The deadline that this layer set.
    own: Option<Deadline>,
    /// The deadline to tell servers of. A limit on the head alone would end long streams, so it is
    /// not one.
    announced: Option<Instant>,
    /// What the layers above know of the request, and so what those below are told.
    pub link: Link,
    /// No steadfast layer is known to have handed us this request.
    is_outermost: bool,
}

impl CallContext {
    /// Starts a call, taking over from the layer above if there is one.
    #[inline]
    pub fn start<P: Protocol<Req>, Req>(protocol: &P, facts: P::Facts, request: &mut Req) -> Self {
        Self::from_marker(protocol.take_marker(request), facts.carries_marker())
    }

    /// The same, for a request whose marker has been taken out. See [`Facts::carries_marker`].
    #[inline]
    pub fn from_marker(marker: Option<Marker>, carries_marker: bool) -> Self {
        let Ambient { deadline: inherited, announced, .. } = Ambient::current();
        let above = match marker {
            Some(marker) => Some(marker.into_link()),
            None if carries_marker => None,
            None => Ambient::take_over().map(|(attempt, is_forbidden)| Link {
                attempt,
                is_forbidden,
                ..Link::default()
            }),
        };
        Self {
            inherited,
            own: None,
            announced,
            is_outermost: above.is_none(),
            link: above.unwrap_or_default(),
        }
    }

    /// The deadline of the handler or layer that is running now, for a wait that has no request yet.
    pub fn ambient_deadline() -> Option<Deadline> {
        Ambient::current().deadline
    }

    /// Adds a limit. `announce`: it covers the whole call, so servers may be told of it.
    #[inline]
    pub fn limit(&mut self, deadline: Deadline, announce: bool) {
        if announce {
            self.announced = time::earliest(self.announced, Some(deadline.at));
        }
        if self.own.is_none_or(|own| deadline.at < own.at) {
            self.own = Some(deadline);
        }
    }

    /// Notes that `deadline` passed while the call waited for its service, so that nothing may be sent.
    #[cold]
    pub fn expire(&mut self, mut deadline: Deadline) {
        let slot = if self.inherited == Some(deadline) { &mut self.inherited } else { &mut self.own };
        deadline.is_default = false;
        *slot = Some(deadline);
    }

    /// Has the layers above and below know that a mark forbids repeating the request.
    #[cold]
    pub fn forbid_repeats(&mut self) {
        self.link.is_forbidden = true;
        self.link.outermost.iter().for_each(|above| above.tell(|told| told.is_forbidden = true));
    }

    /// Has the layers above know that a server asked for no more attempts until `until`.
    pub fn pass_up_hint(&self, until: Instant) {
        self.link
            .outermost
            .iter()
            .for_each(|above| above.tell(|told| told.not_before = told.not_before.max(Some(until))));
    }

    /// The deadline that this layer set.
    pub fn own(&self) -> Option<Deadline> {
        self.own
    }

    /// The call's deadline as it stands now, given the upload's progress.
    #[inline]
    pub fn due(&self) -> Option<Deadline> {
        self.due_within(&None)
    }

    /// The same, or `limit` if that ends first.
    #[inline]
    pub fn due_within(&self, limit: &Option<Deadline>) -> Option<Deadline> {
        if self.link.upload.is_some() {
            return self.due_during_upload(limit);
        }
        Deadline::earliest(Deadline::earliest(self.inherited, self.own), *limit)
    }

    #[cold]
    fn due_during_upload(&self, limit: &Option<Deadline>) -> Option<Deadline> {
        let (upload, mut due) = (self.link.upload.as_ref()?, None::<Deadline>);
        for deadline in [limit, &self.own, &self.inherited].into_iter().flatten() {
            // An upload only puts a deadline off, so one that is already later need not be looked at.
            if due.is_none_or(|due| deadline.at <= due.at) {
                due = Deadline::earliest(upload.adjust(*deadline), due);
            }
        }
        due
    }

    /// The call's deadline, if it has passed. Nothing may be sent then.
    #[inline]
    pub fn expired(&self, now: Instant) -> Option<Deadline> {
        self.due().filter(|deadline| now >= deadline.at)
    }

    /// Puts in `request` whatever the server and the layers below must know. Gives the means to watch it,
    /// where that is needed.
    #[inline]
    pub fn mark<P: Protocol<Req>, Req>(
        &self,
        protocol: &P,
        facts: P::Facts,
        request: &mut Req,
    ) -> Option<Witness> {
        if let Some(announced) = self.announced {
            protocol.announce(request, facts, announced);
        }
        let may_take_effect = self.may_take_effect(facts);
        let is_needed = match facts.carries_marker() {
            true => may_take_effect || self.link.has_news() || !self.is_outermost,
            // Only a failover service will look for it.
            false => self.link.routing.is_some() || self.link.upload.is_some(),
        };
        is_needed.then(|| put_marker(protocol, request, &self.link, may_take_effect))
    }

    /// Calls `service`, which must be ready, with a request that has been [marked](Self::mark). The attempt may
    /// have a `limit` of its own.
    #[inline]
    pub fn call<S: Service<Req>, Req>(
        &self,
        service: &mut S,
        request: Req,
        facts: impl Facts,
        limit: &Option<Deadline>,
        witness: &mut Option<Witness>,
    ) -> S::Future {
        let Link { attempt, is_forbidden, .. } = self.link;
        let carries_marker = facts.carries_marker();
        let during =
            if carries_marker { During::Nothing } else { During::Call { attempt, is_forbidden, takers: 0 } };
        let _entered = self.enter(&self.due_within(limit), during);
        // Where a marker is no sure witness, the calls that took the request are counted. A guard does that
        // on the way out, so that the future need not be moved again.
        let _afterwards = DropGuard::new(witness, |witness| {
            if !carries_marker {
                *witness = Ambient::was_taken_twice().then(Witness::of_several);
            }
        });
        service.call(request)
    }

    /// Polls the inner service's future under `deadline`. If that is pending, the caller must have the task
    /// woken by then.
    #[inline]
    pub fn poll<F: Future>(
        &self,
        future: Pin<&mut F>,
        deadline: &Option<Deadline>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let _entered = self.enter(deadline, During::Poll(WakerId::of(cx.waker())));
        future.poll(cx)
    }

    #[inline]
    fn enter(&self, deadline: &Option<Deadline>, during: During) -> Entered {
        Ambient { deadline: *deadline, announced: self.announced, during }.enter()
    }

    /// Whether running the request could change anything, by what this layer or one above knows.
    #[inline]
    fn may_take_effect(&self, facts: impl Facts) -> bool {
        facts.may_take_effect() || self.link.may_take_effect
    }

    /// Any error from the inner service as the one flat [`Error`], claiming no more than was seen. `upload` is
    /// that of the attempt.
    #[cold]
    pub fn read_error(
        &self,
        facts: impl Facts,
        error: BoxError,
        upload: Option<&Upload>,
        witness: Option<&Witness>,
    ) -> Error {
        let (error, from_client) = match error.downcast::<Error>() {
            Ok(ours) if self.may_take_effect(facts) && !ours.is_about(facts.fingerprint()) => {
                (ours.of_another_call(), false)
            }
            Ok(ours) => (*ours, false),
            Err(foreign) => (facts.read_error(foreign), true),
        };
        let body_was_read = upload.is_some_and(Upload::was_read);
        error.revised(|verdict| {
            link::weigh(verdict, from_client, witness.map(Witness::sighting), body_was_read)
        })
    }

    /// Whether `response` answers a later request than the one that went to `target`: the follow-up to a
    /// redirect, say, or another call's. Its status then says nothing of whether ours ran.
    #[inline]
    pub fn answers_another(
        &self,
        facts: impl Facts,
        target: &impl Locate,
        witness: Option<&Witness>,
        response: &dyn Any,
    ) -> bool {
        self.may_take_effect(facts)
            && (witness.is_some_and(Witness::saw_resend)
                || facts.ended_another_call(response)
                || target.was_diverted(response))
    }

    /// Takes in a response for the breaker or the retry layer, claiming no more than was seen.
    #[inline]
    pub fn read_response<P: Classify<Req, Res>, Req, Res>(
        &self,
        facts: P::Facts,
        target: &impl Locate,
        witness: Option<&Witness>,
        held: &mut P::Held,
    ) {
        if self.answers_another(facts, target, witness, P::details(held)) {
            P::doubt(facts, held);
        }
        if self.is_outermost {
            P::end_call(facts, held);
        }
    }

    /// An error as it leaves the layer.
    pub fn hand_up(&self, facts: impl Facts, error: Error) -> Error {
        facts.present(if self.is_outermost { error.ending_call(None) } else { error })
    }

    /// Whether no steadfast layer is known to have handed us this request.
    #[inline]
    pub fn is_outermost(&self) -> bool {
        self.is_outermost
    }
}

#[inline(never)]
fn put_marker<P: Protocol<Req>, Req>(
    protocol: &P,
    request: &mut Req,
    link: &Link,
    may_take_effect: bool,
) -> Witness {
    let (marker, witness) = Marker::new(Link { may_take_effect, ..link.clone() });
    protocol.put_marker(request, marker);
    witness
}
