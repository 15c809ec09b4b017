//! Which peers each of our rows is compared with, and what it must reach.

use steadfast_benches::load::{Pattern, Shape};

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
    // The `u64` targets are set for a long-lived task whose backend is pending once.
    let times = |one_thread, two_threads| {
        (shape.pattern == Pattern::Pending).then_some(if shape.threads == 1 {
            one_thread
        } else {
            two_threads
        })
    };
    match work {
        Work::Timeout => vec![versus(work, &[TOWER], times(2.0, 4.0))],
        Work::Retry => vec![versus(work, &[TOWER], times(3.0, 6.0)), versus(work, BOXED, times(2.0, 2.0))],
        Work::Breaker => vec![versus(work, BOXED, times(5.0, 8.0)), versus(work, &[RECLOSER], None)],
        Work::All => {
            vec![versus(Work::Three, &[TOWER], times(2.0, 4.0)), versus(work, BOXED, times(4.0, 6.0))]
        }
        Work::Bare | Work::Three => Vec::new(),
    }
}

/// Allocations that ours may add to a call: with HTTP, the two of the saved copy of the head.
pub fn allowed_allocations(shape: Shape) -> f64 {
    if shape.origins.is_some() { 2.0 } else { 0.0 }
}
