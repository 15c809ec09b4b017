//! A place for a breaker and an attempt's time limit inside the retry loop.
//!
//! Stacking those as layers works as well. As a guard they share the call's future, timer and response body.

use std::task::Context;

use steadfast_core::Error;
use steadfast_core::kit::{CallContext, Instant};
use steadfast_core::protocol::{Classify, Deadline, Events, Protocol};

/// An attempt that is about to be sent.
#[derive(Debug)]
pub struct Sending<'a, P: Protocol<Req>, Req> {
    /// The call's protocol, and what it knows of the request.
    pub protocol: (&'a P, P::Facts),
    /// The request.
    pub request: &'a mut Req,
    /// The call's limits, and what the layers below will be told.
    pub context: &'a CallContext,
    /// If it were cut short, the call could try again.
    pub could_retry: bool,
    /// The time.
    pub now: Instant,
}

/// What a guard says of an attempt, short of refusing it.
#[derive(Debug)]
pub enum Admit<A> {
    /// It may go, and this is the guard's state for it.
    Now(A),
    /// It must ask again by then.
    Later(Instant),
}

/// Stands between one call and its service, which gives a `Res`.
pub trait Guard<P: Protocol<Req>, Req, Res> {
    /// What it keeps for each attempt. That is dropped unfinished if the attempt is.
    type Attempt;
    /// The response as the retry loop gets it.
    type Response;

    /// Lets an attempt go, or not. `cx` is woken if one that must wait could go sooner.
    fn admit(
        &mut self,
        sending: Sending<'_, P, Req>,
        cx: Option<&mut Context<'_>>,
    ) -> Result<Admit<Self::Attempt>, Error>;

    /// The response has come, as the call's attempt number `number`.
    fn receive(
        &self,
        attempt: &mut Self::Attempt,
        response: Res,
        call: (P::Facts, &CallContext),
        number: u32,
    ) -> Self::Response;

    /// The attempt has ended.
    fn finish(
        &self,
        attempt: Self::Attempt,
        facts: P::Facts,
        result: &mut Result<P::Held, Error>,
        context: &CallContext,
    ) where
        P: Classify<Req, Self::Response>;

    /// The attempt's own limit.
    fn deadline(_attempt: &Self::Attempt) -> &Option<Deadline> {
        &None
    }

    /// The response's body is being buffered, and has just begun or moved.
    fn note_buffering(&self, _attempt: &mut Self::Attempt) {}

    /// What this returns is kept through the service's `call` or `poll`.
    fn enter(_attempt: &Self::Attempt) -> impl Sized {}

    /// For a call with no deadline: the limit on a wait for the service that begins at `now`.
    fn readiness_limit(&self, _now: Instant) -> Option<Deadline> {
        None
    }

    /// Who hears that the call's own limit fired, if not the retry layer's listeners.
    fn timeout_events(&self) -> Option<&Events> {
        None
    }
}

/// No guard.
impl<P: Protocol<Req>, Req, Res> Guard<P, Req, Res> for () {
    type Attempt = ();
    type Response = Res;

    fn admit(&mut self, _: Sending<'_, P, Req>, _: Option<&mut Context<'_>>) -> Result<Admit<()>, Error> {
        Ok(Admit::Now(()))
    }

    fn receive(&self, (): &mut (), response: Res, _: (P::Facts, &CallContext), _: u32) -> Res {
        response
    }

    fn finish(
        &self,
        (): (),
        _: P::Facts,
        _: &mut Result<<P as Classify<Req, Res>>::Held, Error>,
        _: &CallContext,
    ) where
        P: Classify<Req, Res>,
    {
    }
}
