//! What is measured: one operation, done by ours and by something to compare it with.

use std::fmt::Debug;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::Bytes;
use cpu_time::ThreadTime;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use steadfast::ResilienceLayer;
use steadfast_benches::allocations::Tally;
use steadfast_benches::exchange::{Exchange, Http};
use steadfast_benches::local::call;
use steadfast_benches::scripted::Scripted;
use steadfast_benches::settings::AT_ONCE;
use steadfast_benches::wake::finish;
use tower::{Layer, Service};

pub type Put = Request<Full<Bytes>>;

/// Adds up the parts of a round that count.
#[derive(Default)]
pub struct Meter {
    /// `Some` to count allocations too, which spoils the time.
    pub allocations: Option<u64>,
    pub time: Duration,
}

impl Meter {
    pub async fn measure(&mut self, work: impl Future<Output = ()>) {
        let (tally, start) = (self.allocations.map(|_| Tally::start()), ThreadTime::now());
        work.await;
        self.time += start.elapsed();
        self.allocations = self.allocations.zip(tally).map(|(so_far, tally)| so_far + tally.allocations());
    }
}

/// One way to do a row's operation. The types are erased for a round, not for each operation.
pub trait Round {
    fn run<'a>(&'a mut self, operations: u64, meter: &'a mut Meter)
    -> Pin<Box<dyn Future<Output = ()> + 'a>>;
}

impl<F: AsyncFnMut(u64, &mut Meter)> Round for F {
    fn run<'a>(
        &'a mut self,
        operations: u64,
        meter: &'a mut Meter,
    ) -> Pin<Box<dyn Future<Output = ()> + 'a>> {
        Box::pin(self(operations, meter))
    }
}

pub type Side = Box<dyn Round>;

pub struct Row {
    pub name: String,
    /// What the figures are for, and how many of those one operation has.
    pub unit: (&'static str, usize),
    pub ours: Side,
    pub other: (&'static str, Side),
}

impl Row {
    pub fn new(name: impl Into<String>, ours: Side, bare: Side) -> Self {
        Self { name: name.into(), unit: ("call", 1), ours, other: ("bare", bare) }
    }

    /// Names the other side, where it is not the bare service.
    pub fn beside(mut self, peer: &'static str) -> Self {
        self.other.0 = peer;
        self
    }

    pub fn per(self, unit: &'static str, count: usize) -> Self {
        Self { unit: (unit, count), ..self }
    }
}

/// Does `operation` again and again.
pub fn repeat(mut operation: impl AsyncFnMut() + 'static) -> Side {
    Box::new(async move |operations: u64, meter: &mut Meter| {
        let all = async {
            for _ in 0..operations {
                operation().await;
            }
        };
        meter.measure(finish(pin!(all))).await;
    })
}

/// Sends copies of `request`, each of which must end in a 200.
pub fn succeeding<S, B>(mut service: S, request: Put) -> Side
where
    S: Service<Put, Response = Response<B>, Error: Debug> + 'static,
{
    repeat(async move || {
        let result = call(&mut service, request.clone()).await;
        assert_eq!(black_box(&result).as_ref().expect("the call succeeds").status(), StatusCode::OK);
    })
}

pub fn healthy_backend() -> Scripted {
    Scripted::always(StatusCode::OK)
}

/// The usual request, to a service with nothing around it.
pub fn bare() -> Side {
    succeeding(healthy_backend(), Http::template(1))
}

/// The usual request, through `layer` to `backend`.
pub fn through(layer: &ResilienceLayer, backend: Scripted) -> Side {
    succeeding(layer.layer(backend), Http::template(1))
}

/// `side`, and after each round a check that is given the number of operations so far.
pub fn checked(mut side: Side, check: impl Fn(u64) + 'static) -> Side {
    let mut total = 0;
    Box::new(async move |operations: u64, meter: &mut Meter| {
        side.run(operations, meter).await;
        total += operations;
        check(total);
    })
}

/// Calls of which every tenth fails once, which the default budget and breaker allow for ever.
pub fn flaky(layer: ResilienceLayer) -> Side {
    let backend = Scripted::failing_one_in(11);
    let side = through(&layer.retry_policy(AT_ONCE), backend);
    checked(side, move |calls| assert_eq!(backend.attempts(), calls + calls.div_ceil(10)))
}
