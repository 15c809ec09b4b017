//! Randomness for jitter.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::sync::Lock;

/// Uniform random numbers: `rand`'s own, or from a seeded generator that clones share.
#[derive(Clone, Debug, Default)]
pub struct Rng(Option<Arc<Lock<SmallRng>>>);

impl Rng {
    /// The same `seed` gives the same numbers.
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Arc::new(Lock::new(SmallRng::seed_from_u64(seed)))))
    }

    /// A number from 0 up to 1.
    pub fn roll(&self) -> f64 {
        self.0.as_ref().map_or_else(rand::random, |rng| rng.lock().random())
    }
}
