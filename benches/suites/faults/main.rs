//! Behaviour under faults, beside the peers: prints the tables and redraws `docs/plots/`.
//!
//! The scenarios are the simulation tests'.
//!
//! ```text
//! cargo bench --manifest-path benches/Cargo.toml --features faults --bench faults
//! ```

mod clock;
#[path = "../../../tests/simulation/lab.rs"]
mod lab;
#[path = "../../../tests/simulation/ours.rs"]
mod ours;
mod peers;
mod plot;
mod report;
#[path = "../../../tests/simulation/scenarios.rs"]
mod scenarios;

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    if !clock::follows() {
        return Err("the peers can be put on the paused clock only on Linux".into());
    }
    report::all()
}
