//! The memory that `ResilienceLayer::default()` holds under long, wide and large loads.
//!
//! ```text
//! cargo bench --manifest-path benches/Cargo.toml --bench memory
//! ```
//!
//! It exits non-zero if a row does not hold. Words after `--` pick the rows whose names contain one of them.
//!
//! # Method
//!
//! - A counting allocator follows the live bytes of the whole process: those asked for and not yet freed.
//!   Calls are in memory, on one thread, and each checks how it ended. Retries have no delay.
//! - A run of calls is flat if the peak of its second half is no more than 5% and 4 KiB above that of its
//!   first half.
//! - An upload is streamed from new buffers to a service that drops each frame. What the layer holds is the
//!   peak of live bytes less the bare service's. It may be the replay limit, and 4 KiB for the call itself.
//!   Frames of 32 KiB and more are shared, not copied, so one that is a slice of a larger buffer keeps all
//!   of that alive. No row has such frames.

mod calls;
mod uploads;

use std::process::ExitCode;

use steadfast_benches::filter::Filter;
use steadfast_benches::settings::REPLAY_LIMIT;
use steadfast_benches::{local, table};

/// Room for a call's own state, and for what a thread keeps for reuse.
const SLACK: i64 = 4096;

fn kib(bytes: i64) -> String {
    format!("{:.1}", bytes as f64 / 1024.0)
}

fn main() -> ExitCode {
    let filter = Filter::from_args();
    let all_hold = local::run(async move {
        let mut all_hold = true;
        let mut verdict = |holds: bool| {
            all_hold &= holds;
            String::from(if holds { "yes" } else { "NO" })
        };

        let mut rows = Vec::new();
        for load in calls::LOADS.iter().filter(|load| filter.admits(load.name)) {
            let calls::Peaks { early, late } = load.run().await;
            rows.push([load.name.into(), kib(early), kib(late), verdict(late <= early + early / 20 + SLACK)]);
        }
        table::print("Peak live KiB over many calls", ["load", "first half", "second half", "flat"], &rows);

        let mut rows = Vec::new();
        for upload in uploads::UPLOADS.iter().filter(|upload| filter.admits(upload.name)) {
            let held = upload.held().await;
            let limit = REPLAY_LIMIT as i64;
            rows.push([upload.name.into(), kib(held), kib(limit), verdict(held <= limit + SLACK)]);
        }
        table::print("Peak KiB held of an upload", ["upload", "held", "replay limit", "within"], &rows);
        all_hold
    });
    if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
