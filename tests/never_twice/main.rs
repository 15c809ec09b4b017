//! Nothing unsafe runs twice, nothing that ran is called a definite failure, and no secret leaves its origin.

#[path = "../../examples/support/shop/mod.rs"]
mod shop;
#[allow(dead_code, unused_imports, reason = "this target takes only a part")]
#[path = "../layers/support.rs"]
mod support;
#[allow(dead_code, reason = "this target takes only a part")]
#[path = "../common/tls.rs"]
mod tls;

mod breaker_keys;
mod cases;
mod credentials;
mod drain;
mod foreign_layers;
mod handshakes;
mod head_alone;
mod hints;
mod idempotency_keys;
mod nested_calls;
mod proxies;
mod reports;
mod settings;
