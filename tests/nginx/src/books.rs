//! What each caller was told, checked against what the backend ran.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Method;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use steadfast_test::{Reply, Script};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told {
    Succeeded,
    Failed,
    Ambiguous,
}

/// One call.
#[derive(Clone, Debug)]
pub struct Order {
    pub id: u64,
    pub client: &'static str,
    pub method: Method,
    pub keyed: bool,
    pub size: usize,
}

impl Order {
    pub fn body(&self) -> Bytes {
        self.id.to_le_bytes().into_iter().cycle().take(self.size).collect()
    }
}

struct Entry {
    order: Order,
    runs: u32,
    told: Option<(Told, u32, Instant)>,
}

#[derive(Debug, Default)]
pub struct Totals {
    pub succeeded: u64,
    pub failed: u64,
    pub ambiguous: u64,
    pub ambiguous_and_ran: u64,
    pub retried: u64,
    /// Unkeyed POSTs that were sent again, on proof that they had not run.
    pub resent_on_proof: u64,
}

#[derive(Default)]
pub struct Books {
    next_id: u64,
    /// Audited entries are removed, so that the books themselves don't grow.
    open: BTreeMap<u64, Entry>,
    pub totals: BTreeMap<&'static str, Totals>,
    pub faults: Vec<String>,
}

impl Books {
    /// Enters a call, and gives it its id.
    pub fn enter(&mut self, mut order: Order) -> Order {
        self.next_id += 1;
        order.id = self.next_id;
        self.open.insert(order.id, Entry { order: order.clone(), runs: 0, told: None });
        order
    }

    pub fn tell(&mut self, id: u64, told: Told, attempts: u32) {
        self.open.get_mut(&id).expect("it is open until told").told = Some((told, attempts, Instant::now()));
    }

    fn run(&mut self, id: Option<u64>, body: &Bytes) {
        let Some(entry) = id.and_then(|id| self.open.get_mut(&id)) else {
            return self.faults.push(format!("call {id:?} ran long after it had ended"));
        };
        entry.runs += 1;
        if *body != entry.order.body() {
            self.faults.push(format!("the body changed on the way: {:?}", entry.order));
        }
    }

    /// Checks the calls that ended at least `age` ago. A request may run a little after its caller left.
    pub fn audit(&mut self, age: Duration) {
        self.open.retain(|_, Entry { order, runs, told }| {
            let Some((told, attempts, _)) = told.filter(|(.., at)| at.elapsed() >= age) else { return true };
            let once_only = order.method == Method::POST && !order.keyed;
            let checks = [
                (once_only && *runs > 1, "it can't be repeated, and ran twice"),
                (told == Told::Failed && *runs > 0, "it ran, and was reported as a definite failure"),
                (told == Told::Succeeded && *runs == 0, "it was reported as a success, and never ran"),
                (*runs > attempts, "it ran more often than its report says"),
            ];
            let broken = checks.into_iter().filter(|(broken, _)| *broken);
            self.faults.extend(broken.map(|(_, fault)| format!("{fault}: {order:?}")));

            let totals = self.totals.entry(order.client).or_default();
            totals.succeeded += u64::from(told == Told::Succeeded);
            totals.failed += u64::from(told == Told::Failed);
            totals.ambiguous += u64::from(told == Told::Ambiguous);
            totals.ambiguous_and_ran += u64::from(told == Told::Ambiguous && *runs > 0);
            totals.retried += u64::from(attempts > 1);
            totals.resent_on_proof += u64::from(once_only && attempts > 1);
            false
        });
    }
}

/// The backend runs every request that reaches it whole. Now and then it fails afterwards.
pub fn backend(books: Arc<Mutex<Books>>) -> Script {
    Script::from_fn(move |request| {
        let id = request.uri.query().and_then(|id| id.parse().ok());
        books.lock().unwrap().run(id, &request.body);
        let mut dice = SmallRng::seed_from_u64(request.index as u64);
        let reply = match dice.random_range(0..100) {
            0 | 1 => Reply::lost(),
            2 => Reply::status(503),
            _ => Reply::ok().body("done"),
        };
        // Slow enough that a kill or a reload finds calls in flight.
        reply.delay(Duration::from_millis(dice.random_range(0..40)))
    })
}
