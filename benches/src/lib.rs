//! What the benchmark suites share. Each suite is a `[[bench]]` target under `suites/`.

pub mod allocations;
pub mod backend;
pub mod exchange;
pub mod load;
pub mod settings;
pub mod table;
mod wake;
