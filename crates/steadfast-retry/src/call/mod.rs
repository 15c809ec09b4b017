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
use steadfast_core::kit::{CallContext, Instant, Witness};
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
use attempt::{Attempt, Stage};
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
    /// The call's limits, and what the layers above say.
    pub context: CallContext,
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
    context: CallContext,
    /// Last, so that a dropped call counts as in flight until its attempts are gone.
    account: Account<P::Saved, Req>,
}

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// Gives the call, and the future of its first attempt if that could go at once.
    #[inline]
    pub(crate) fn start(
        service: &mut S,
        mut request: Req,
        start: Start<P, Req>,
        guard: G,
    ) -> (Box<Self>, Option<S::Future>) {
        let Start { shared, settings: picked, service_id, protocol, mut facts, mut context, now } = start;
        let settings = picked.as_deref().unwrap_or(&shared.settings);
        let mut options = settings.save;
        options.may_resend = settings.policy.max_retries > 0 || settings.hedging.is_some();
        if context.link.is_forbidden {
            options.repeatable = Some(false);
        }
        let saved = protocol.save(&mut request, &mut facts, &options);
        if saved.repeat() == Repeat::Forbidden {
            context.forbid_repeats();
        }
        context.link.upload = saved.upload().or(context.link.upload.take());
        // Unlike `Box::new`, this allocates first, so the value can be built in place.
        let mut call = Box::write(
            Box::new_uninit(),
            Self {
                in_flight: SmallVec::new(),
                next: None,
                draining: None,
                history: History::default(),
                tried: context.link.routing.as_ref().map(|routing| routing.tried.clone()),
                raced_since: None,
                ticket: None,
                last_error: None,
                // The instance that was readied goes with the call, and takes what it reserved along.
                service: mem::replace(service, service.clone()),
                guard,
                protocol,
                facts,
                context,
                account: Account::open(shared, picked, service_id, saved),
            },
        );
        let mut first = None;
        let unsent = if call.context.expired(now).is_none() && call.account.held_until(now) == Ok(None) {
            let place = |future| {
                first = Some(future);
                Stage::InSlot
            };
            call.send(request, None, place, now, None).err().map(|(request, _)| request)
        } else {
            Some(request)
        };
        if let Some(request) = unsent {
            call.hold_back(request, now);
        }
        (call, first)
    }

    /// Has the first attempt wait for its turn.
    #[cold]
    fn hold_back(&mut self, request: Req, now: Instant) {
        self.release_service();
        self.next = Some(Box::new(Next::first(request, now)));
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
        self.account.saved.plan().filter(|_| !self.context.link.follows_plan)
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
