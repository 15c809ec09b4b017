//! Drives healthy calls through a service in a given shape, and times them from inside spawned tasks.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use tokio::runtime::{Builder, Runtime};
use tower::Service;

use crate::backend::{Backend, Behaviour};
use crate::exchange::{Exchange, Reply, failed};
use crate::wake::{finish, until_backend_waits};

/// Calls kept in flight by [`Pattern::InFlight`], over all threads.
const IN_FLIGHT: usize = 10_000;
/// Tasks that [`Pattern::TaskPerCall`] spawns before it joins them.
const SPAWN_BATCH: u64 = 64;
/// A long-lived task yields this often, so that the runtime can turn its timer wheel.
const CALLS_PER_YIELD: u64 = 1024;

/// A service that the harness can drive with requests of `X`.
pub trait Subject<X: Exchange>:
    Service<X::Request, Response: Reply + Send, Error: Send, Future: Send> + Clone + Send + 'static
{
}

impl<X: Exchange, S> Subject<X> for S where
    S: Service<X::Request, Response: Reply + Send, Error: Send, Future: Send> + Clone + Send + 'static
{
}

/// How calls are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// One long-lived task a thread; the backend is ready at once.
    Ready,
    /// One long-lived task a thread; the backend is pending once, as in the patterns below.
    Pending,
    /// A clone of the service and a new task for each call.
    TaskPerCall,
    /// 10,000 calls in flight; each step ends the oldest and starts another.
    InFlight,
}

impl Pattern {
    /// Every pattern.
    pub const ALL: [Self; 4] = [Self::Ready, Self::Pending, Self::TaskPerCall, Self::InFlight];
}

/// One way to load a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How many origins HTTP requests rotate through; `None` for requests that are not HTTP.
    pub origins: Option<usize>,
    /// How calls are made.
    pub pattern: Pattern,
    /// The runtime's workers, each making calls through a clone of one service.
    pub threads: usize,
}

impl Shape {
    /// The fewest calls a thread must make for a run to show the steady state.
    pub fn min_calls(self) -> u64 {
        if self.pattern == Pattern::InFlight { IN_FLIGHT as u64 } else { 2_000 }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origins {
            None => f.write_str("u64")?,
            Some(1) => f.write_str("http")?,
            Some(origins) => write!(f, "http{origins}")?,
        }
        let pattern = match self.pattern {
            Pattern::Ready => "ready",
            Pattern::Pending => "pending",
            Pattern::TaskPerCall => "spawn",
            Pattern::InFlight => "inflight",
        };
        write!(f, "/{pattern}/{}t", self.threads)
    }
}

/// Makes the given number of calls on each thread, and returns the time that the slowest thread took.
pub type Load = Box<dyn Fn(u64) -> Duration>;

/// A runtime with timers and the given number of workers.
pub fn runtime(workers: usize) -> Runtime {
    let runtime = Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_time()
        .build()
        .expect("a runtime can be built");
    runtime.spawn(keep_a_timer_due());
    runtime
}

/// A real process has some timer due soon. Without one, each new timeout would be the earliest and would
/// wake tokio's driver, which overcharges any layer that arms a timer per call.
pub(crate) async fn keep_a_timer_due() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Builds one service on a runtime of its own, ready to be loaded any number of times.
pub fn prepare<X: Exchange, S: Subject<X>>(shape: Shape, build: impl FnOnce(Backend<X>) -> S) -> Load {
    let runtime = runtime(shape.threads);
    let behaviour = if shape.pattern == Pattern::Ready { &Behaviour::Ready } else { &Behaviour::PendingOnce };
    let service = runtime.block_on(async { build(Backend::new(behaviour)) });
    Box::new(move |calls| {
        let absent = Arc::new(AtomicUsize::new(shape.threads));
        let spawn = |_| {
            let requests = Requests::<X>::new(shape.origins.unwrap_or(1));
            let caller = Caller { service: service.clone(), requests, calls, absent: absent.clone() };
            match shape.pattern {
                Pattern::Ready | Pattern::Pending => runtime.spawn(caller.one_at_a_time()),
                Pattern::TaskPerCall => runtime.spawn(caller.task_per_call()),
                Pattern::InFlight => runtime.spawn(caller.in_flight(IN_FLIGHT / shape.threads)),
            }
        };
        let tasks: Vec<_> = (0..shape.threads).map(spawn).collect();
        let times = tasks.into_iter().map(|task| runtime.block_on(task).expect("every call is healthy"));
        times.max().unwrap_or_default()
    })
}

/// Copies of templates, in rotation. Each caller has its own, so threads share no reference count.
struct Requests<X: Exchange> {
    templates: Vec<X::Request>,
    index: usize,
}

impl<X: Exchange> Requests<X> {
    fn new(origins: usize) -> Self {
        Self { templates: (0..origins).map(X::template).collect(), index: 0 }
    }

    fn next(&mut self) -> X::Request {
        self.index = if self.index + 1 == self.templates.len() { 0 } else { self.index + 1 };
        X::copy(&self.templates[self.index])
    }
}

/// One thread's share of a run.
struct Caller<X: Exchange, S> {
    service: S,
    requests: Requests<X>,
    calls: u64,
    /// Callers that have not reached the start yet.
    absent: Arc<AtomicUsize>,
}

impl<X: Exchange, S: Subject<X>> Caller<X, S> {
    /// Waits for the other callers without yielding the worker, which forces them onto other workers.
    fn start_together(&self) -> Instant {
        self.absent.fetch_sub(1, SeqCst);
        // Bounded, because a caller queued behind this one on the same worker might never be stolen.
        let give_up = Instant::now() + Duration::from_millis(100);
        while self.absent.load(SeqCst) > 0 && Instant::now() < give_up {
            thread::yield_now();
        }
        Instant::now()
    }

    async fn one_at_a_time(mut self) -> Duration {
        let start = self.start_together();
        for made in 1..=self.calls {
            ready::<X, S>(&mut self.service).await;
            check(finish(pin!(self.service.call(self.requests.next()))).await);
            if made % CALLS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
        }
        start.elapsed()
    }

    async fn task_per_call(mut self) -> Duration {
        let mut tasks = Vec::with_capacity(SPAWN_BATCH as usize);
        let start = self.start_together();
        for made in 1..=self.calls {
            let (mut service, request) = (self.service.clone(), self.requests.next());
            tasks.push(tokio::spawn(async move {
                ready::<X, S>(&mut service).await;
                check(finish(pin!(service.call(request))).await);
            }));
            if made % SPAWN_BATCH == 0 || made == self.calls {
                // Newest first: by the time that it has ended, most of the others have too.
                while let Some(task) = tasks.pop() {
                    task.await.expect("every call is healthy");
                }
            }
        }
        start.elapsed()
    }

    async fn in_flight(mut self, width: usize) -> Duration {
        let mut ring: Vec<_> = (0..width).map(|_| Box::pin(None)).collect();
        self.turn(&mut ring, width as u64).await;
        let start = self.start_together();
        self.turn(&mut ring, self.calls).await;
        let elapsed = start.elapsed();
        for slot in &mut ring {
            end(slot.as_mut()).await;
        }
        elapsed
    }

    /// Replaces the oldest call in the ring with a new one, `steps` times.
    async fn turn(&mut self, ring: &mut [Pin<Box<Option<S::Future>>>], steps: u64) {
        for (made, index) in (1..=steps).zip((0..ring.len()).cycle()) {
            let mut slot = ring[index].as_mut();
            end(slot.as_mut()).await;
            ready::<X, S>(&mut self.service).await;
            slot.set(Some(self.service.call(self.requests.next())));
            until_backend_waits(slot.as_pin_mut().expect("the slot was just filled")).await;
            if made % CALLS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}

fn ready<X: Exchange, S: Subject<X>>(service: &mut S) -> impl Future<Output = ()> {
    poll_fn(|cx| {
        service.poll_ready(cx).map(|ready| assert!(ready.is_ok(), "a healthy service was not ready"))
    })
}

/// Finishes and drops the call in `slot`, if there is one.
async fn end<R: Reply, E>(mut slot: Pin<&mut Option<impl Future<Output = Result<R, E>>>>) {
    if let Some(call) = slot.as_mut().as_pin_mut() {
        check(finish(call).await);
    }
    slot.set(None);
}

/// Rejecting a call is quicker than making it, so no timed call may fail.
fn check<R: Reply, E>(result: Result<R, E>) {
    assert!(!failed(black_box(&result)), "a healthy call failed");
}
