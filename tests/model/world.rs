//! What really happened in one scenario, and the dice that decide it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{Arguments, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use http::HeaderValue;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use crate::order::Order;

pub const ENDPOINTS: usize = 3;
/// Timers round up to a millisecond.
pub const SLACK: Duration = Duration::from_millis(2);
/// Longer than any limit in a stack. It is finite so that a stack with no limit ends too.
pub const STALL: Duration = Duration::from_secs(600);

/// The backend's record of one call.
pub struct Truth {
    pub order: Order,
    /// How often it took effect.
    pub effects: u32,
    /// Those effects that were answered with a 429, which counts as a definite failure by convention.
    pub relayed: u32,
    pub bodies_read: u32,
    /// Until when each endpoint has asked this call to wait, and the step at which it was told.
    pub hints: Vec<(usize, Instant, u64)>,
    pub told_failed: bool,
}

#[derive(Default)]
pub struct Record {
    pub calls: Vec<Truth>,
    /// Whether each key's first request has finished, by the store that holds it.
    pub keys: HashMap<(usize, HeaderValue), bool>,
    /// Orders events within one instant.
    pub steps: u64,
    pub counts: BTreeMap<&'static str, u64>,
    pub broken: BTreeSet<&'static str>,
    pub log: Option<String>,
}

#[derive(Clone)]
pub struct World {
    record: Arc<Mutex<Record>>,
    dice: Arc<Mutex<SmallRng>>,
    start: Instant,
}

impl World {
    pub fn new(seed: u64, logged: bool) -> Self {
        Self {
            record: Arc::new(Mutex::new(Record { log: logged.then(String::new), ..Record::default() })),
            dice: Arc::new(Mutex::new(SmallRng::seed_from_u64(seed))),
            start: Instant::now(),
        }
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub fn below(&self, bound: usize) -> usize {
        self.dice.lock().unwrap().random_range(0..bound)
    }

    pub fn chance(&self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Round numbers make events collide in one instant, which is where ordering mistakes show.
    pub fn millis(&self, choices: &[u64]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }

    /// Logs a step, and gives its number.
    pub fn note(&self, what: Arguments<'_>) -> u64 {
        let mut record = self.record();
        if let Some(log) = &mut record.log {
            writeln!(log, "{:>10.3}  {what}", self.start.elapsed().as_secs_f64()).unwrap();
        }
        record.steps += 1;
        record.steps
    }

    pub fn count(&self, what: &'static str) {
        *self.record().counts.entry(what).or_default() += 1;
    }

    pub fn check(&self, holds: bool, rule: &'static str, about: Arguments<'_>) {
        if !holds {
            self.note(format_args!("BROKEN: {rule}: {about}"));
            self.record().broken.insert(rule);
        }
    }
}
