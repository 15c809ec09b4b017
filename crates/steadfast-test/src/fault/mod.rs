//! Seeded random faults around any HTTP service.

mod body;
mod layer;
mod service;

pub use body::FaultBody;
pub use layer::{FaultBuilder, FaultLayer, InvalidProbability};
pub use service::Fault;
