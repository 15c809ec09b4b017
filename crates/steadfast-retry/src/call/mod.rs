//! One call: the attempts that it has in flight, and at most one more to come.
//!
//! | module | job |
//! |---|---|
//! | [`next`] | waits for the next attempt's turn |
//! | [`send`] | sends it, and tells the layers below about it |
//! | [`attempt`] | drives an attempt until it has a result |
//! | [`result`] | gathers the evidence, has it [decided](crate::decide), and acts on that |
//! | [`account`] | tells pauses, budgets and listeners |
//! | [`finish`] | ends the call, with its report |

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;
use steadfast_core::kit::{CallContext, Instant, Routing, Witness};
use steadfast_core::protocol::{Classify, Plan, Protocol, Repeat, Resend, Saved, TriedEndpoints};
use steadfast_core::{BoxError, Error};
use tower::Service;

use crate::decide::History;
use crate::guard::Guard;
use crate::policy::{GrpcPolicy, Policy};
use crate::settings::RetrySettings;
use crate::shared::Retries;

mod account;
mod attempt;
mod finish;
mod next;
mod result;
mod send;

use account::Account;
use attempt::Attempt;
use next::Next;

/// What a service knows of a call as it begins.
#[derive(Debug)]
pub struct Start<P: Protocol<Req>, Req> {
    /// The layer.
    pub shared: Arc<Retries>,
    /// Settings in place of the layer's.
    pub settings: Option<Arc<RetrySettings>>,
    /// Which of the layer's services it is.
    pub service_id: u32,
    /// The protocol.
    pub protocol: P,
    /// What the protocol knows of the request.
    pub facts: P::Facts,
    /// The time.
    pub now: Instant,
}

pub(crate) struct Call<S, P, Req, G>
where
    S: Service<Req>,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    in_flight: SmallVec<Attempt<S::Future, P::Held, G::Attempt>, 1>,
    next: Option<Box<Next<Req>>>,
    /// A response that was not wanted. It is read until then, so that its connection can be reused.
    draining: Option<Box<(P::Held, Instant)>>,
    history: History,
    /// Where the call has been, once that could matter.
    tried: Option<TriedEndpoints>,
    /// When the attempt that hedges are racing was sent.
    raced_since: Option<Instant>,
    /// The call's place in the queue of any pause.
    ticket: Option<u64>,
    last_error: Option<Error>,
    service: S,
    guard: G,
    protocol: P,
    facts: P::Facts,
    /// Its link is that of the latest attempt.
    context: CallContext,
    /// The number that the layers above give its first attempt.
    first_number: u32,
    /// What they say of where it may go.
    routing_above: Option<Arc<Routing>>,
    /// One of them is following the service owner's policy, so this one must not as well.
    is_planned_above: bool,
    /// Last, so that a dropped call counts as in flight until its attempts are gone.
    account: Account<P::Saved, Req>,
}

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// A call on `service`, with a copy of `request` for any later attempts.
    #[inline]
    pub(crate) fn new(
        service: &mut S,
        request: &mut Req,
        start: Start<P, Req>,
        mut context: CallContext,
        guard: G,
    ) -> Box<Self> {
        let Start { shared, settings: picked, service_id, protocol, mut facts, .. } = start;
        let settings = picked.as_deref().unwrap_or(&shared.settings);
        let mut options = settings.save;
        options.may_resend = settings.policy.max_retries > 0 || settings.hedging.is_some();
        if context.link.is_forbidden {
            options.repeatable = Some(false);
        }
        let saved = protocol.save(request, &mut facts, &options);
        let routing_above = context.link.routing.take();
        let tried = routing_above.as_ref().map(|routing| routing.tried.clone());
        // Unlike `Box::new`, this allocates first, so the value can be built in place.
        let mut call = Box::write(
            Box::new_uninit(),
            Self {
                in_flight: SmallVec::new(),
                next: None,
                draining: None,
                history: History::default(),
                tried,
                raced_since: None,
                ticket: None,
                last_error: None,
                // The instance that was readied goes with the call, and takes what it reserved along.
                service: mem::replace(service, service.clone()),
                guard,
                protocol,
                facts,
                first_number: context.link.attempt.unwrap_or(1),
                routing_above,
                is_planned_above: context.link.follows_plan,
                context,
                account: Account::open(shared, picked, service_id, saved),
            },
        );
        let Self { context, account: Account { saved, .. }, .. } = &mut *call;
        if saved.repeat() == Repeat::Forbidden {
            context.forbid_repeats();
        }
        context.link.follows_plan = saved.plan().is_some();
        call.follow_upload();
        call
    }

    /// Has the time limits and the layers below go by the latest copy of the body.
    #[inline]
    fn follow_upload(&mut self) {
        if let Some(upload) = self.account.saved.upload() {
            self.context.link.upload = Some(upload);
        }
    }

    /// Whether the request may be repeated, given what every layer's marks are known to say.
    #[inline]
    fn repeat(&self) -> Repeat {
        if self.context.link.is_forbidden { Repeat::Forbidden } else { self.account.saved.repeat() }
    }

    /// Takes in what the layers below have told of the attempts in flight.
    fn hear_from_below(&mut self) {
        let own = self.in_flight.iter().filter_map(|attempt| attempt.witness.as_ref());
        for told in own.chain(&self.context.link.outermost).map(Witness::told) {
            self.context.link.is_forbidden |= told.is_forbidden;
            self.history.hinted_below = self.history.hinted_below.max(told.not_before);
        }
    }

    /// The service owner's policy, unless a layer above is following it.
    #[inline]
    fn plan(&self) -> Option<&Plan> {
        self.account.saved.plan().filter(|_| !self.is_planned_above)
    }

    fn with_policy<R>(&self, ask: impl FnOnce(&dyn Policy) -> R) -> R {
        let (settings, is_throttled) = (self.account.settings(), self.account.saved.throttle().is_some());
        match self.plan() {
            Some(plan) => ask(&GrpcPolicy { plan, is_throttled, settings }),
            None => ask(settings),
        }
    }

    /// Gives back whatever the service has reserved, such as a permit: a clone holds none of it.
    #[cold]
    fn release_service(&mut self) {
        self.service = self.service.clone();
    }
}
