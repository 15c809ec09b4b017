//! Layers that stand beside ours, change nothing, and check what passes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use steadfast::{BoxError, Control, RequestTimeout};
use tokio::time::Instant;
use tower::Service;
use tower::util::BoxCloneSyncService;

use crate::body::{Boxed, Payload};
use crate::world::{SLACK, World};

pub type Client = BoxCloneSyncService<Request<Payload>, Response<Boxed>, BoxError>;

/// The earliest deadline among the timeouts that a request has passed.
#[derive(Clone, Copy)]
pub struct Due(pub Instant);

/// When the lowest layer that resends let a request go.
#[derive(Clone, Copy)]
pub struct Launched {
    pub at: Instant,
    pub step: u64,
}

#[derive(Clone, Default)]
struct Launches(Arc<AtomicU32>);

/// A control handle, and what it ought to be holding back.
#[derive(Clone, Default)]
pub struct Controlled {
    pub control: Control,
    pub holds: Arc<Mutex<Holds>>,
}

#[derive(Default)]
pub struct Holds {
    pub all: Option<Instant>,
    pub paths: HashMap<String, Instant>,
    pub aborted: bool,
    pub stopped: bool,
}

pub fn hint(headers: &HeaderMap) -> Option<Duration> {
    [("retry-after", 1000), ("retry-after-ms", 1), ("grpc-retry-pushback-ms", 1)].into_iter().find_map(
        |(name, unit)| {
            Some(Duration::from_millis(headers.get(name)?.to_str().ok()?.parse::<u64>().ok()? * unit))
        },
    )
}

type Afterwards = Box<dyn FnOnce(Option<&Response<Boxed>>) + Send>;

#[derive(Clone)]
struct Spy<F>(Client, F);

impl<F: Fn(&mut Request<Payload>) -> Afterwards> Service<Request<Payload>> for Spy<F> {
    type Response = Response<Boxed>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Boxed>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Payload>) -> Self::Future {
        let afterwards = (self.1)(&mut request);
        let future = self.0.call(request);
        Box::pin(async move {
            let result = future.await;
            afterwards(result.as_ref().ok());
            result
        })
    }
}

fn spy(
    inner: Client,
    look: impl Fn(&mut Request<Payload>) -> Afterwards + Clone + Send + Sync + 'static,
) -> Client {
    Client::new(Spy(inner, look))
}

/// Goes above a timeout of `limit`.
pub fn above_timeout(world: &World, limit: Duration, inner: Client) -> Client {
    let world = world.clone();
    spy(inner, move |request| {
        let limit = request.extensions().get().map_or(limit, |own: &RequestTimeout| own.0);
        let id: usize = request.uri().query().unwrap().parse().unwrap();
        let callers = world.record().calls[id].order.grpc_timeout;
        let due = Instant::now() + limit.min(callers.unwrap_or(limit));
        let earliest = request.extensions().get().map_or(due, |outer: &Due| due.min(outer.0));
        request.extensions_mut().insert(Due(earliest));
        let world = world.clone();
        Box::new(move |_| {
            world.check(Instant::now() < due + SLACK, "a timeout is on time", format_args!("#{id}"))
        })
    })
}

/// Goes above a layer that resends, so that the spy below it can count each call's attempts.
pub fn above_resender(inner: Client) -> Client {
    spy(inner, |request| {
        request.extensions_mut().insert(Launches::default());
        Box::new(|_| ())
    })
}

/// Goes below a layer that makes at most `attempts`. `max_pause`: it pauses a throttled path for up to this.
pub fn below_resender(
    world: &World,
    controlled: &Controlled,
    attempts: u32,
    max_pause: Option<Duration>,
    inner: Client,
) -> Client {
    let (world, holds) = (world.clone(), controlled.holds.clone());
    spy(inner, move |request| {
        let (now, uri) = (Instant::now(), request.uri().clone());
        let launched = Launched { at: now, step: world.note(format_args!("  launch {uri}")) };
        request.extensions_mut().insert(launched);

        let earlier = request.extensions().get::<Launches>().unwrap().0.fetch_add(1, Ordering::Relaxed);
        let planned = uri.path().starts_with("/bank.Planned");
        // A service config allows three attempts beside those that never arrived.
        let allowed = if planned { attempts.max(2) + 2 } else { attempts };
        world.check(earlier < allowed, "attempts are bounded", format_args!("{uri}"));

        let held = holds.lock().unwrap();
        let paused = held.all.iter().chain(held.paths.get(uri.path())).any(|until| now < *until);
        world.check(!paused, "nothing is sent during a pause", format_args!("{uri}"));
        world.check(
            !held.aborted && !held.stopped,
            "nothing is sent after an abort or a stop",
            format_args!("{uri}"),
        );

        let holds = holds.clone();
        Box::new(move |response| {
            let throttled = response.filter(|response| response.status() == 429);
            if let Some((hint, max)) = throttled.and_then(|response| hint(response.headers())).zip(max_pause)
            {
                let (until, mut held) = (Instant::now() + hint.min(max), holds.lock().unwrap());
                let known = held.paths.entry(uri.path().to_owned()).or_insert(until);
                *known = until.max(*known);
            }
        })
    })
}
