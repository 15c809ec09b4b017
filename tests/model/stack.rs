//! Random layers, in a random order, with random settings.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use steadfast::grpc::ServiceConfig;
use steadfast::redirect::FollowRedirectLayer;
use steadfast::types::Endpoints;
use steadfast::{
    Attempt, BoxError, BreakerHandle, CircuitBreakerLayer, Endpoint, Error, Event, EventKind, Failover,
    HedgeDelay, HedgeLayer, Hedging, Http, IntoOutcome, Jitter, OpenRule, Outcome, ResilienceLayer,
    RetryBudget, RetryLayer, RetryPolicy, Ruling, Scope, TimeoutLayer,
};
use tokio::sync::Semaphore;
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt};

use crate::backend::{Backend, Habits, Site, UNPROCESSED};
use crate::body::Payload;
use crate::foreign;
use crate::order::{FORBIDDEN_ROUTE, SAFE_ROUTES, SERVICE_CONFIG};
use crate::spy::{self, Client, Controlled};
use crate::world::{ENDPOINTS, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Timeout(Duration),
    Retry {
        hedges: bool,
    },
    Hedge,
    Breaker,
    Resilience,
    Failover,
    Redirect,
    Limit,
    Buffer,
    /// tower-http's own redirect layer, which tells nobody that it followed one.
    ForeignRedirect,
    /// A service that makes a steadfast call of its own once the request has succeeded.
    NestedCall,
}

impl Part {
    fn resends(&self) -> bool {
        matches!(self, Self::Retry { .. } | Self::Hedge | Self::Resilience)
    }

    /// Whether it tells the caller how a call ended.
    fn reports(&self) -> bool {
        self.resends() || matches!(self, Self::Timeout(_) | Self::Breaker)
    }

    /// Whether it may answer with the result of another request.
    fn is_foreign(&self) -> bool {
        matches!(self, Self::ForeignRedirect | Self::NestedCall)
    }
}

/// A stack's handles, for the operator and for the checks at the end.
pub struct Stack {
    world: World,
    habits: Arc<Habits>,
    /// Outermost first.
    pub parts: Vec<Part>,
    pub controls: Vec<Controlled>,
    pub breakers: Vec<BreakerHandle>,
    pub permits: Vec<(Arc<Semaphore>, usize)>,
    pub endpoints: Option<(Endpoints<Client>, Vec<Endpoint<Client>>)>,
    /// One for all layers, or else each has its own.
    shared_control: Option<Controlled>,
    follows_config: bool,
}

pub fn boxed<S, B>(service: S) -> Client
where
    S: Service<Request<Payload>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let erase = |response: Response<B>| response.map(|body| body.map_err(Into::into).boxed_unsync());
    Client::new(service.map_response(erase).map_err(Into::into))
}

impl Stack {
    pub fn random(world: &World, habits: &Arc<Habits>) -> (Self, Client) {
        let part = |_| {
            let timeout = Part::Timeout(world.millis(&[100, 1000, 5000, 30_000]));
            let retry = Part::Retry { hedges: world.chance(25) };
            let common =
                [timeout, timeout, retry, retry, retry, Part::Hedge, Part::Breaker, Part::Resilience];
            world.pick(if world.chance(80) { &common } else { &[Part::Redirect, Part::Limit, Part::Buffer] })
        };
        let mut parts: Vec<_> = (0..=world.below(4)).map(part).collect();
        if world.chance(40) {
            parts.insert(
                if world.chance(70) { parts.len() } else { world.below(parts.len()) },
                Part::Failover,
            );
        }
        // With none of our layers above it, a foreign part would mislead the caller and we could not know.
        if let Some(first) = parts.iter().position(Part::reports) {
            let redirect_percent = if habits.redirects() { 40 } else { 5 };
            for (part, percent) in [(Part::ForeignRedirect, redirect_percent), (Part::NestedCall, 15)] {
                if world.chance(percent) {
                    parts.insert(first + 1 + world.below(parts.len() - first), part);
                }
            }
        }
        world.note(format_args!("{parts:?} over {habits:?}"));
        let mut stack = Self {
            world: world.clone(),
            habits: habits.clone(),
            parts,
            controls: Vec::new(),
            breakers: Vec::new(),
            permits: Vec::new(),
            endpoints: None,
            shared_control: world.chance(40).then(Controlled::default),
            follows_config: world.chance(30),
        };
        let client = stack.build(0, 0);
        (stack, client)
    }

    /// Over failover a rate limit pauses one endpoint, which the backend checks. Finding them all paused
    /// sends nothing, and the first time it uses up no retry.
    fn is_over_failover(&self, at: usize) -> bool {
        self.parts[at..].contains(&Part::Failover)
    }

    pub fn has_foreign_part(&self) -> bool {
        self.parts.iter().any(Part::is_foreign)
    }

    /// Whether a buffer stands above something that gives out permits.
    pub fn buffer_may_hoard(&self) -> bool {
        let mut below = self.parts.iter().skip_while(|part| **part != Part::Buffer).skip(1);
        below.any(|part| matches!(part, Part::Buffer | Part::Limit))
    }

    /// A layer that hedges can't hear of a hint that a layer below it is still waiting out. Nor can any
    /// layer hear of one that was reported with a response which a foreign part then dropped, or for a request
    /// that `only_reads`, of one that is being waited out behind a buffer.
    fn hears_hints(&self, only_reads: bool) -> bool {
        let hedges = |part: &Part| {
            matches!(part, Part::Hedge | Part::Retry { hedges: true })
                || self.follows_config && part.resends()
        };
        let below_resender = self.parts.iter().skip_while(|part| !part.resends());
        !self.parts.iter().skip_while(|part| !hedges(part)).skip(1).any(Part::resends)
            && !below_resender
                .skip_while(|part| !part.is_foreign() && !(only_reads && **part == Part::Buffer))
                .any(Part::resends)
    }

    fn build(&mut self, at: usize, endpoint: usize) -> Client {
        let world = self.world.clone();
        let Some(&part) = self.parts.get(at) else {
            let (habits, hears_hints) =
                (self.habits.clone(), [false, true].map(|only_reads| self.hears_hints(only_reads)));
            return Client::new(Backend::new(Site { world, habits, endpoint, hears_hints }));
        };
        if part == Part::Failover {
            return self.failover(at);
        }
        let inner = self.build(at + 1, endpoint);
        match part {
            Part::Timeout(limit) => {
                let layer = TimeoutLayer::new(limit).on_event(self.listener(at));
                spy::above_timeout(&world, limit, boxed(layer.layer(inner)))
            }
            Part::Retry { hedges } => {
                let (layer, inner) = self.retry(at, hedges, inner);
                spy::above_resender(boxed(layer.layer(inner)))
            }
            Part::Hedge => {
                let (hedging, controlled) = (self.hedging(), self.control());
                let attempts = 1 + hedging.max_hedges + u32::from(self.is_over_failover(at));
                let inner = spy::below_resender(&world, &controlled, attempts, None, inner);
                let layer = HedgeLayer::new(hedging).unwrap().replay_limit(world.pick(&[64, 1 << 18]));
                let layer = layer.protocol(self.rules()).with_control(controlled.control).seed(at as u64);
                spy::above_resender(boxed(layer.on_event(self.listener(at)).layer(inner)))
            }
            Part::Breaker => {
                let wait = world.millis(&[0, 0, 500, 10_000]);
                boxed(self.breaker(at).wait_for_probe(wait).layer(inner))
            }
            Part::Resilience => {
                let ((retry, inner), breaker) = (self.retry(at, false, inner), self.breaker(at));
                let layer = ResilienceLayer::default().retry(|_| retry).breaker(|_| breaker);
                if world.chance(50) {
                    return spy::above_resender(boxed(layer.layer(inner)));
                }
                let (limit, attempt) = (world.millis(&[1000, 20_000]), world.millis(&[100, 1000, 5000]));
                let client = boxed(layer.timeout(limit).attempt_timeout(attempt).layer(inner));
                spy::above_timeout(&world, limit, spy::above_resender(client))
            }
            Part::Redirect => boxed(FollowRedirectLayer::default().layer(inner)),
            Part::Limit => {
                let permits = 1 + world.below(3);
                let semaphore = Arc::new(Semaphore::new(permits));
                self.permits.push((semaphore.clone(), permits));
                Client::new(ConcurrencyLimit::with_semaphore(inner, semaphore))
            }
            Part::Buffer => Client::new(Buffer::new(inner, world.pick(&[1, 64]))),
            Part::ForeignRedirect => foreign::redirect(&world, inner),
            Part::NestedCall => foreign::nested_call(&world, &self.habits, inner),
            Part::Failover => unreachable!(),
        }
    }

    fn failover(&mut self, at: usize) -> Client {
        let count = 2 + self.world.below(ENDPOINTS - 1);
        let endpoints: Vec<_> =
            (0..count).map(|n| Endpoint::new(format!("site-{n}"), self.build(at + 1, n))).collect();
        let mut failover = Failover::new(endpoints.clone()).unwrap().breaker(self.breaker(at));
        if self.habits.shares_keys {
            failover = failover.shared_keys();
        }
        if self.world.chance(40) {
            failover = failover.round_robin();
        }
        self.endpoints = Some((failover.endpoints(), endpoints));
        boxed(failover)
    }

    fn control(&mut self) -> Controlled {
        let controlled = self.shared_control.clone().unwrap_or_default();
        self.controls.push(controlled.clone());
        controlled
    }

    fn rules(&self) -> Http {
        static CONFIG: LazyLock<ServiceConfig> =
            LazyLock::new(|| ServiceConfig::from_json(SERVICE_CONFIG).unwrap());
        let rules =
            SAFE_ROUTES.into_iter().fold(Http::default().unrepeatable(FORBIDDEN_ROUTE), Http::repeatable);
        if self.follows_config { rules.service_config(CONFIG.clone()) } else { rules }
    }

    fn hedging(&self) -> Hedging {
        let after = HedgeDelay::After(self.world.millis(&[0, 10, 100, 1000]));
        let delay = if self.world.chance(10) { HedgeDelay::Quantile(0.5) } else { after };
        Hedging { delay, max_hedges: self.world.pick(&[1, 1, 3]), ..Hedging::default() }
    }

    /// A retry layer, and `inner` under the spy that goes below it.
    fn retry(&mut self, at: usize, hedges: bool, inner: Client) -> (RetryLayer, Client) {
        let (world, controlled) = (self.world.clone(), self.control());
        let policy = RetryPolicy {
            max_retries: world.pick(&[0, 1, 3, 3, 6]),
            base_delay: world.millis(&[0, 10, 500]),
            max_delay: world.millis(&[500, 8000]),
        };
        let (max_hint, pauses) = (world.millis(&[2000, 60_000, 60_000]), world.chance(85));
        let (buffer, classifies) = (world.pick(&[0, 0, 0, 0, 4, 1024]), world.chance(25));
        let mut layer = RetryLayer::new(policy)
            .protocol(self.rules())
            .jitter(world.pick(&[Jitter::Half, Jitter::Full, Jitter::None]))
            .seed(world.below(1 << 30) as u64)
            .max_hint(max_hint)
            .pause_on_rate_limit(pauses)
            .resend_rate_limited(self.habits.throttles_first && world.chance(50))
            .generate_keys(world.chance(15))
            .replay_limit(world.pick(&[0, 64, 1 << 18, 1 << 18]))
            .buffer_responses(buffer)
            .budget(RetryBudget { tokens: world.pick(&[2, 100, 100]), ..RetryBudget::default() })
            .unwrap()
            .with_control(controlled.control.clone())
            .on_event(self.listener(at));
        let hedging = hedges.then(|| self.hedging());
        if let Some(hedging) = hedging {
            layer = layer.hedge(hedging).unwrap();
        }
        if classifies {
            let world = world.clone();
            layer = layer.classify(move |attempt| classify(&world, attempt));
        }
        world.note(format_args!("[{at}] {policy:?} {hedging:?} buffer={buffer} classifies={classifies}"));

        let over_failover = self.is_over_failover(at);
        let attempts = 1
            + policy.max_retries
            + hedging.map_or(0, |hedging| hedging.max_hedges)
            + u32::from(over_failover);
        // A classifier may choose another pause, and buffering puts off the reading of a response.
        let max_pause = (pauses && !classifies && buffer == 0 && !over_failover).then_some(max_hint);
        (layer, spy::below_resender(&world, &controlled, attempts, max_pause, inner))
    }

    fn breaker(&mut self, at: usize) -> CircuitBreakerLayer {
        let window = Duration::from_secs(10);
        let rule = self.world.pick(&[
            OpenRule::BeyondChance,
            OpenRule::Consecutive(1),
            OpenRule::Consecutive(3),
            OpenRule::FailureRate { rate: 0.5, min_calls: 4, window },
            OpenRule::SlowCalls { slower_than: Duration::from_millis(200), rate: 0.5, min_calls: 2, window },
        ]);
        let layer = CircuitBreakerLayer::default().open_when([rule]).unwrap();
        let layer = layer.open_for(self.world.millis(&[100, 1000]), Duration::from_secs(5)).unwrap();
        self.breakers.push(layer.handle());
        layer.seed(self.world.below(1 << 30) as u64).on_event(self.listener(at))
    }

    fn listener(&self, at: usize) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let world = self.world.clone();
        move |event| {
            world.note(format_args!("  [{at}] {:?}", event.kind));
            world.count(match event.kind {
                EventKind::Retry { .. } => "event: retry",
                EventKind::Hedge { .. } => "event: hedge",
                EventKind::Failover => "event: failover",
                EventKind::Pause { .. } => "event: pause",
                EventKind::Breaker { .. } => "event: breaker",
                EventKind::Timeout(_) => "event: timeout",
                _ => return,
            });
        }
    }
}

/// Asks for anything at all, but never lies about whether the attempt ran.
fn classify(world: &World, attempt: Attempt<'_>) -> Ruling {
    let failed = attempt.status().is_none_or(|status| status.as_u16() >= 400);
    let wait = world.millis(&[0, 100, 3000]);
    let outcome = match world.below(60) {
        _ if attempt.header(UNPROCESSED).is_some() => return Outcome::retry().not_processed().into_ruling(),
        _ if !failed && world.chance(80) => return Ruling::default(),
        0..10 => Outcome::retry(),
        10..14 => Outcome::retry_after(wait),
        14..18 => {
            Outcome::Backoff { scope: world.pick(&[Scope::Own, Scope::All, "other".into()]), duration: wait }
        }
        18..22 => Outcome::Continue,
        22..25 => Outcome::Fail(Error::ambiguous("classified")),
        25..28 if failed => Outcome::Fail(Error::not_sent("classified")),
        28..31 if failed => Outcome::Fail(Error::transient("classified")),
        31..34 if failed => Outcome::Fail(Error::permanent("classified")),
        34 => world.pick(&[Outcome::abort(), Outcome::Stop, Outcome::Fatal(Error::ambiguous("classified"))]),
        _ => return Ruling::default(),
    };
    world.note(format_args!("  classifier: {:?}", outcome.kind()));
    outcome.into_ruling()
}
