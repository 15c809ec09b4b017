//! The peers, a file each, all with the same limits and backoff.
//!
//! Every kind of work is timed with `u64` requests. HTTP has the retry layers and the stacks, where the
//! request is copied. Breakers keep their own default thresholds, which a healthy call never reaches.

mod recloser;
mod reqwest_retry;
mod seatbelt;
mod seatbelt_http;
mod tower;
mod tower_resilience;

use steadfast_benches::exchange::{Http, Number};

use crate::contender::Contender;

pub const RECLOSER: &str = "recloser";
pub const REQWEST_RETRY: &str = "reqwest-retry";
pub const RESILIENCE: &str = "tower-resilience";
pub const SEATBELT: &str = "seatbelt";
pub const SEATBELT_HTTP: &str = "seatbelt_http";
pub const TOWER: &str = "tower";

/// Every peer, and the floor of each family of types.
pub fn contenders() -> Vec<Contender> {
    let mut contenders = vec![Contender::bare::<Number>(), Contender::bare::<Http>()];
    contenders.extend(tower::contenders());
    contenders.extend(seatbelt::contenders());
    contenders.extend(tower_resilience::contenders());
    contenders.extend(seatbelt_http::contenders());
    contenders.extend(reqwest_retry::contenders());
    contenders.push(recloser::contender());
    contenders
}
