//! Whose fault a failure is: with default settings, no call is turned away that would have been served.

mod bodies;
mod connections;
mod failover;
mod harness;
mod items;
mod limits;
mod nested;
mod probes;
mod routes;
mod servers;
#[allow(dead_code, unused_imports, reason = "the layers' own tests use the rest")]
#[path = "../layers/support.rs"]
mod support;
