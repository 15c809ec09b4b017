//! What every scenario is made of: a client to test, simulated servers, load, and a record of both.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use steadfast_test::{Mock, Received, Reply, Script};
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep_until};

pub type Request = http::Request<String>;
pub type Client = Arc<dyn Fn(Request) -> Pin<Box<dyn Future<Output = Ending> + Send>> + Send + Sync>;

/// What a caller is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    /// It did not run.
    Failed,
    /// It may have run.
    Unknown,
    /// An open breaker ended it.
    Shed,
}

/// Which layers a scenario asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Timeout, retry, breaker, timeout.
    Whole,
    RetryAlone,
    TimeoutInsideBreaker,
    TimeoutOutsideBreaker,
    /// The whole stack, round-robin over the servers with a breaker for each.
    Failover,
    /// The same, but each call goes to the first server that is not shut out.
    Standby,
    Hedged,
}

/// What a contender builds its client from.
pub struct Setup {
    pub shape: Shape,
    /// `None` for the usual 15 s.
    pub attempt_limit: Option<Duration>,
    pub seed: u64,
    pub servers: Vec<Mock>,
}

/// One contender, and how to run it.
#[derive(Clone, Copy)]
pub struct Lab<'a> {
    /// Gives `None` for a shape that the contender has no layers for.
    pub build: &'a dyn Fn(&Setup) -> Option<Client>,
    /// Called whenever the paused clock may have moved.
    pub on_tick: fn(),
    pub seed: u64,
}

/// Seeded randomness that clones share.
#[derive(Clone, Debug)]
pub struct Dice(Arc<Mutex<SmallRng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(SmallRng::seed_from_u64(seed))))
    }

    /// From 0 up to 1.
    pub fn roll(&self) -> f64 {
        self.0.lock().unwrap().random()
    }
}

/// One call. Times are in seconds from the start of the run.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub began: f64,
    pub ended: f64,
    pub ending: Ending,
}

/// An attempt that a server has yet to answer.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// In seconds from the start of the run.
    pub now: f64,
    pub server: usize,
    /// The number of the call that made it.
    pub call: usize,
    /// At random, from 0 up to 1.
    pub roll: f64,
}

/// One attempt that a server saw.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub at: f64,
    pub server: usize,
    /// The number of the call that made it.
    pub call: usize,
    pub ran: bool,
}

/// Everything that happened in one run.
#[derive(Debug)]
pub struct Record {
    /// By number.
    pub calls: Vec<Call>,
    /// In order of arrival.
    pub attempts: Vec<Attempt>,
}

impl Record {
    /// How many calls ended so.
    pub fn count(&self, ending: Ending) -> usize {
        self.calls.iter().filter(|call| call.ending == ending).count()
    }

    /// The share of calls that ended so.
    pub fn share(&self, ending: Ending) -> f64 {
        self.count(ending) as f64 / self.calls.len() as f64
    }

    pub fn attempts_per_call(&self) -> f64 {
        self.attempts.len() as f64 / self.calls.len() as f64
    }

    /// When a call first ended so, at or after `from`.
    pub fn first(&self, ending: Ending, from: f64) -> Option<f64> {
        let ends = self.calls.iter().filter(|call| call.ending == ending).map(|call| call.ended);
        ends.filter(|ended| *ended >= from).min_by(f64::total_cmp)
    }
}

/// How calls arrive.
#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// At random, at this mean rate, whatever becomes of earlier ones.
    Random { per_second: f64, calls: usize },
    /// The same, but evenly spaced.
    Even { per_second: f64, calls: usize },
    /// Each worker starts its next call when its last one ends, until the calls or the time run out.
    Workers { workers: usize, calls: usize, until: Option<Duration> },
}

/// A scenario's half of a run.
pub struct Plan {
    pub shape: Shape,
    pub method: http::Method,
    /// Gives each call's path, by its number.
    pub path: Arc<dyn Fn(usize) -> String + Send + Sync>,
    pub attempt_limit: Option<Duration>,
    pub servers: usize,
    pub load: Load,
}

impl Plan {
    /// GETs of one path, through the whole stack to one server.
    pub fn new(load: Load) -> Self {
        let path = Arc::new(|_| "/work".to_owned());
        Self { shape: Shape::Whole, method: http::Method::GET, path, attempt_limit: None, servers: 1, load }
    }
}

impl Lab<'_> {
    /// Runs `plan` to the end of its last call. `serve` gives the reply to each attempt.
    pub fn run(&self, plan: Plan, serve: impl FnMut(Arrival) -> Reply + Send + 'static) -> Option<Record> {
        let mut runtime = Builder::new_current_thread();
        runtime.enable_time().start_paused(true).on_thread_unpark(self.on_tick);
        runtime.build().unwrap().block_on(async {
            let (start, dice) = (Instant::now(), Dice::new(self.seed));
            let world = Arc::new(Mutex::new((serve, Vec::new())));
            let servers = (0..plan.servers).map(|server| {
                let (world, dice) = (world.clone(), dice.clone());
                let mock = Mock::new(Script::from_head(move |request: &Received| {
                    let (serve, attempts) = &mut *world.lock().unwrap();
                    let at = (request.at - start).as_secs_f64();
                    let call = request.uri.query().unwrap().parse().unwrap();
                    let reply = serve(Arrival { now: at, server, call, roll: dice.roll() });
                    attempts.push(Attempt { at, server, call, ran: reply.counts_as_run() });
                    reply
                }));
                mock.ledger().keep_requests(false);
                mock
            });
            let Plan { shape, attempt_limit, .. } = plan;
            let client =
                (self.build)(&Setup { shape, attempt_limit, seed: self.seed, servers: servers.collect() })?;
            let calls = drive(client, plan, start, Dice::new(!self.seed)).await;
            Some(Record { calls, attempts: std::mem::take(&mut world.lock().unwrap().1) })
        })
    }
}

async fn drive(client: Client, plan: Plan, start: Instant, dice: Dice) -> Vec<Call> {
    let call = move |number: usize| {
        let uri = format!("http://api{}?{number}", (plan.path)(number));
        let request = http::Request::builder().method(&plan.method).uri(uri);
        let (began, ending) = (start.elapsed().as_secs_f64(), client(request.body(String::new()).unwrap()));
        async move { (number, Call { began, ending: ending.await, ended: start.elapsed().as_secs_f64() }) }
    };
    let mut tasks = Vec::new();
    match plan.load {
        Load::Random { per_second, calls } | Load::Even { per_second, calls } => {
            let mut due = 0.0;
            for number in 0..calls {
                sleep_until(start + Duration::from_secs_f64(due)).await;
                let call = call(number);
                tasks.push(tokio::spawn(async { vec![call.await] }));
                due += if matches!(plan.load, Load::Even { .. }) { 1.0 } else { -(1.0 - dice.roll()).ln() }
                    / per_second;
            }
        }
        Load::Workers { workers, calls, until } => {
            let numbers = Arc::new(Mutex::new(0..calls));
            for (call, numbers) in std::iter::repeat_n((call, numbers), workers) {
                tasks.push(tokio::spawn(async move {
                    let (next, mut done) = (|| numbers.lock().unwrap().next(), Vec::new());
                    while until.is_none_or(|until| start.elapsed() < until)
                        && let Some(number) = next()
                    {
                        done.push(call(number).await);
                    }
                    done
                }));
            }
        }
    }
    let mut done = Vec::new();
    for task in tasks {
        done.extend(task.await.unwrap());
    }
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().map(|(_, call)| call).collect()
}
