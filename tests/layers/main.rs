//! The timeout, retry and breaker layers, around hyper on loopback and around a mock on a paused clock.

mod backoff;
mod bodies;
mod breaker_probes;
mod breaker_rules;
mod breaker_state;
mod budget;
mod classifiers;
mod contract;
mod deadlines;
mod hints;
mod idempotency;
mod messages;
mod proofs;
mod redirects;
mod resilience;
mod responses;
mod settings;
mod support;
mod timeouts;
#[path = "../common/tls.rs"]
mod tls;
