//! What the benchmark suites share. Each suite is a `[[bench]]` target under `suites/`.

pub mod allocations;
pub mod backend;
pub mod exchange;
pub mod filter;
pub mod frames;
pub mod load;
pub mod local;
pub mod scripted;
pub mod seatbelt_layers;
pub mod settings;
pub mod table;
pub mod wake;
