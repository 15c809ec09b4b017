//! Randomness for jitter.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::sync::Lock;

/// Uniform random numbers: the thread's generator, or a seeded one that clones share.
#[derive(Clone, Debug, Default)]
pub struct Dice(Option<Arc<Lock<SmallRng>>>);

impl Dice {
    /// The same `seed` gives the same rolls.
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Arc::new(Lock::new(SmallRng::seed_from_u64(seed)))))
    }

    /// A number from `low` up to `high`.
    pub fn between(&self, low: f64, high: f64) -> f64 {
        let roll: f64 = self.0.as_ref().map_or_else(rand::random, |rng| rng.lock().random());
        low + roll * (high - low)
    }
}
