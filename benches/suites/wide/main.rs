//! The cost of everything but the plain healthy call, which `cost` covers.
//!
//! ```text
//! cargo bench --manifest-path benches/Cargo.toml --features wide,telemetry --bench wide
//! cargo bench --manifest-path benches/Cargo.toml --features wide,telemetry --bench wide -- upload grpc
//! ```
//!
//! Words after `--` pick the rows whose names contain one of them. With `telemetry`, tracing and metrics
//! are compiled into every row, and only the `telemetry` rows have a subscriber or a recorder. Leave the
//! feature out to time the same rows without them.
//!
//! # Method
//!
//! - Everything is in memory, on one thread, in one long-lived task. Backends are pending once, and bodies
//!   once before each frame; those wakes skip the scheduler.
//! - Ours is `ResilienceLayer::default()` unless the row says otherwise. Beside it is the same operation on
//!   the bare service, or on a peer that does the same work. Both include making the request.
//! - A round runs one side for about a millisecond, or for one operation if that takes longer. Rounds of all
//!   rows are interleaved, and a figure is the fastest round's, since noise only ever adds time.
//! - Time is the thread's processor time, so that a long round is not charged for other processes.
//! - Allocations are counted in a round of their own, which is not timed.
//! - Every operation checks how it ended, and the run panics if that is not what the row is about.

mod bodies;
mod config;
mod failures;
mod grpc;
mod healthy;
mod measure;
mod paused;
mod peers;
mod reqwest_client;
mod row;
mod server;
#[cfg(feature = "telemetry")]
mod telemetry;

use steadfast_benches::filter::Filter;
use steadfast_benches::{local, table};

fn main() {
    let filter = Filter::from_args();
    let lines = local::run(async move {
        let rows = [
            healthy::rows(),
            config::rows(),
            failures::rows().await,
            paused::rows(),
            bodies::rows().await,
            grpc::rows().await,
            reqwest_client::rows(),
            server::rows(),
        ];
        let lines = measure::lines(rows.into_iter().flatten().collect(), &filter).await;
        #[cfg(feature = "telemetry")]
        let lines = [lines, telemetry::lines(&filter).await].concat();
        lines
    });
    let compiled = if cfg!(feature = "telemetry") { "in" } else { "out" };
    table::print(&format!("Cost of each operation, telemetry compiled {compiled}"), measure::HEADER, &lines);
}
