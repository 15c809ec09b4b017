//! Which peers each of our rows is compared with, and what it must reach.

use steadfast_benches::load::Shape;

use crate::contender::Work;
use crate::peers::{RECLOSER, REQWEST_RETRY, RESILIENCE, SEATBELT, SEATBELT_HTTP, TOWER};

/// A comparison with the fastest of some peers.
pub struct Rivalry {
    pub work: Work,
    pub peers: &'static [&'static str],
    /// How many times faster ours must be; `None` where the ratio is only reported.
    pub target: Option<f64>,
}

/// The comparisons for a contender of ours that does `work`.
pub fn rivalries(work: Work, shape: Shape) -> Vec<Rivalry> {
    const BOXED: &[&str] = &[SEATBELT, RESILIENCE];
    let versus = |work, peers, target| Rivalry { work, peers, target };
    if shape.origins.is_some() {
        return match work {
            Work::All => vec![
                versus(work, &[SEATBELT, SEATBELT_HTTP, RESILIENCE], Some(2.0)),
                versus(Work::Three, &[TOWER], None),
            ],
            _ => vec![versus(work, &[TOWER, SEATBELT, SEATBELT_HTTP, RESILIENCE, REQWEST_RETRY], None)],
        };
    }
    // A layer alone must be no slower than the peers that do as much. tower's and recloser's do less.
    match work {
        Work::Timeout | Work::Retry => vec![versus(work, BOXED, Some(1.0)), versus(work, &[TOWER], None)],
        Work::Breaker => vec![versus(work, BOXED, Some(1.0)), versus(work, &[RECLOSER], None)],
        Work::All => vec![versus(work, BOXED, None), versus(Work::Three, &[TOWER], None)],
        Work::Bare | Work::Three => Vec::new(),
    }
}
