//! Behaviour under faults, on the paused clock. The benchmarks run the same scenarios over the peers.
//!
//! This checks every target on 20 seeds, at the benchmarks' sizes, and prints the worst of each figure:
//!
//! ```text
//! SIM_SEEDS=20 cargo test --release --test simulation
//! ```

mod lab;
mod ours;
mod scenarios;
mod seeds;
mod targets;
