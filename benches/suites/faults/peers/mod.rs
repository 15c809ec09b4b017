//! The peers' stacks, each put together from that library's own layers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{error, fmt};

use ::tower::util::BoxCloneSyncService;
use ::tower::{BoxError, ServiceExt, service_fn};
use steadfast_benches::settings::{MAX_RETRIES, Settings};
use steadfast_test::Mock;

use crate::lab::{Client, Ending, Request, Setup, Shape};

pub mod seatbelt;
pub mod tower;
pub mod tower_resilience;

const OURS: Settings = Settings::DEFAULT;
/// The tuned breakers open when half of at least this many calls fail within the window.
const MIN_CALLS: u32 = 20;
const WINDOW: Duration = Duration::from_secs(10);
/// Between steadfast's first open period and its longest.
const OPEN_FOR: Duration = Duration::from_secs(3);
/// Just above the slowest ordinary reply, which a tuned peer is told and steadfast has to learn.
const HEDGE_AFTER: Duration = Duration::from_millis(15);

type Stack = BoxCloneSyncService<Request, (), Fault>;

/// Anything but a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NotSent,
    Broken {
        repeatable: bool,
    },
    TimedOut,
    /// A 429, with its `Retry-After`.
    Throttled(Option<Duration>),
    Open,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl error::Error for Fault {}

/// How a peer is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// The library's defaults, with every fault retried and counted.
    Defaults,
    /// steadfast's classifier, attempts and delays, and a breaker and a budget as near as it has.
    Tuned,
    /// Tuned, but with no limit on retries, no budget and no timeout, so that every call completes.
    Patient,
}

impl Tuning {
    fn retries(self, fault: Fault) -> bool {
        // Only GETs are throttled here, and any other request's attempt that times out is `Broken`.
        self == Self::Defaults || !matches!(fault, Fault::Broken { repeatable: false } | Fault::Open)
    }

    fn is_ill(self, fault: Fault) -> bool {
        self == Self::Defaults || !matches!(fault, Fault::Throttled(_))
    }

    fn max_retries(self) -> u32 {
        if self == Self::Patient { 1000 } else { MAX_RETRIES }
    }
}

/// A library's layers. A breaker or a hedge that it lacks is `None`.
pub trait Peer {
    fn timeout(limit: Duration, inner: Stack) -> Stack;
    fn retry(tuning: Tuning, seed: u64, inner: Stack) -> Stack;
    fn breaker(tuning: Tuning, inner: Stack) -> Option<Stack>;
    fn hedge(tuning: Tuning, inner: Stack) -> Option<Stack>;
}

fn backend(server: &Mock) -> Stack {
    let server = server.clone();
    Stack::new(service_fn(move |request: Request| {
        let broken = Fault::Broken { repeatable: request.method().is_idempotent() };
        let call = server.clone().oneshot(request);
        async move {
            let unsent = |error: BoxError| {
                error.downcast_ref().is_some_and(|it: &steadfast::Error| !it.is_ambiguous())
            };
            let response = call.await.map_err(|error| if unsent(error) { Fault::NotSent } else { broken })?;
            let hint =
                response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
            match response.status().as_u16() {
                200..300 => Ok(()),
                429 => Err(Fault::Throttled(hint.map(Duration::from_secs))),
                _ => Err(broken),
            }
        }
    }))
}

/// A peer's timeout error does not say what it cut short, and a tuned peer must not resend a POST.
fn marking_unrepeatable(limited: Stack) -> Stack {
    Stack::new(service_fn(move |request: Request| {
        let repeatable = request.method().is_idempotent();
        let call = send(&limited, request);
        async move {
            match call.await {
                Err(Fault::TimedOut) if !repeatable => Err(Fault::Broken { repeatable }),
                result => result,
            }
        }
    }))
}

/// The peers get this in place of failover: each attempt takes the next endpoint that is not open.
fn round_robin(endpoints: Vec<Stack>) -> Stack {
    let (endpoints, turn) = (Arc::new(endpoints), Arc::new(AtomicUsize::new(0)));
    Stack::new(service_fn(move |request: Request| {
        let (endpoints, start) = (endpoints.clone(), turn.fetch_add(1, Ordering::Relaxed));
        async move {
            for at in start..start + endpoints.len() {
                match send(&endpoints[at % endpoints.len()], request.clone()).await {
                    Err(Fault::Open) => {}
                    result => return result,
                }
            }
            Err(Fault::Open)
        }
    }))
}

fn send(stack: &Stack, request: Request) -> impl Future<Output = Result<(), Fault>> + Send + use<> {
    stack.clone().oneshot(request)
}

pub fn client<P: Peer>(tuning: Tuning, setup: &Setup) -> Option<Client> {
    let limit = setup.attempt_limit.unwrap_or(OURS.attempt_limit);
    let limited = |inner| marking_unrepeatable(P::timeout(limit, inner));
    let guarded =
        |server| P::breaker(tuning, limited(backend(server))).unwrap_or_else(|| limited(backend(server)));
    let retried = |inner| P::retry(tuning, setup.seed, inner);
    let server = &setup.servers[0];
    let stack = match setup.shape {
        Shape::Whole if tuning == Tuning::Patient => retried(backend(server)),
        Shape::Whole => P::timeout(OURS.call_limit, retried(guarded(server))),
        Shape::RetryAlone => retried(backend(server)),
        Shape::TimeoutInsideBreaker => P::breaker(tuning, limited(backend(server)))?,
        Shape::TimeoutOutsideBreaker => limited(P::breaker(tuning, backend(server))?),
        Shape::Failover => {
            P::timeout(OURS.call_limit, retried(round_robin(setup.servers.iter().map(guarded).collect())))
        }
        // No peer can tell a router which endpoints a call has tried, so its retries would never move.
        Shape::Standby => return None,
        Shape::Hedged => P::hedge(tuning, backend(server))?,
    };
    Some(Arc::new(move |request| {
        let call = send(&stack, request);
        Box::pin(async move {
            // The last fault is all that a peer's caller has to go by.
            match call.await {
                Ok(()) => Ending::Succeeded,
                Err(Fault::Open) => Ending::Shed,
                Err(Fault::NotSent | Fault::Throttled(_)) => Ending::Failed,
                Err(Fault::Broken { .. } | Fault::TimedOut) => Ending::Unknown,
            }
        })
    }))
}
