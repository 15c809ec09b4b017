//! What servers send and what people type, read through the public API.

mod config;
mod hints;
mod marks;
mod service_config;
mod statuses;
#[allow(dead_code, unused_imports)]
#[path = "../layers/support.rs"]
mod support;
