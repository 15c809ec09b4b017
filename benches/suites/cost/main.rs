//! The cost of a healthy call, beside the peers in the same run.
//!
//! A benchmark is named `request/pattern/threads/work/contender`, and a filter is a regular expression:
//!
//! ```text
//! cargo bench                                   # everything
//! cargo bench -- u64/pending/1t/retry           # one row, ours and its peers
//! cargo bench -- 'http1000/.*/2t/(all|three)'
//! ```
//!
//! | part | values |
//! |---|---|
//! | request | `u64`, `http` (one origin), `http1000` (1,000 origins) |
//! | pattern | `ready`, `pending`, `spawn` (a clone and a task per call), `inflight` (10,000 calls) |
//! | threads | `1t`, `2t` |
//! | work | `bare`, `timeout`, `retry`, `breaker`, `three` (timeout, retry, timeout), `all` |

mod contender;
mod measure;
mod ours;
mod peers;
mod report;
mod targets;
mod verify;

use steadfast_benches::load::{Pattern, Shape};

use crate::contender::Contender;

fn shapes() -> impl Iterator<Item = Shape> {
    [None, Some(1), Some(1_000)].into_iter().flat_map(|origins| {
        Pattern::ALL
            .into_iter()
            .flat_map(move |pattern| [1, 2].map(|threads| Shape { origins, pattern, threads }))
    })
}

fn contenders() -> Vec<Contender> {
    let mut contenders = peers::contenders();
    contenders.extend(ours::contenders());
    // Rivals run back to back, so that a drifting machine treats them alike.
    contenders.sort_by_key(|contender| contender.work);
    contenders
}

fn main() {
    let mut criterion = measure::criterion();
    let contenders = contenders();
    let rows: Vec<_> =
        shapes().flat_map(|shape| measure::shape(&mut criterion, shape, &contenders)).collect();
    criterion.final_summary();
    report::print(&rows);
}
