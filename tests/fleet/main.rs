//! Many calls acting as one client: outcomes, pauses, the control handle, failover and hedging.

mod failover;
mod failover_keys;
mod failover_wire;
mod handle;
mod hedge;
mod hedge_stacks;
mod outcomes;
mod outcomes_elsewhere;
mod pauses;
mod readiness;
mod support;
mod tags;
