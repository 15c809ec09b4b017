//! Behaviour under faults, on the paused clock. The benchmarks run the same scenarios over the peers.

mod lab;
mod ours;
mod scenarios;
mod targets;
