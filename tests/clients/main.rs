//! steadfast around real tonic, axum and reqwest, and around closures.

#[path = "../../examples/support/shop/mod.rs"]
mod shop;
mod support;
#[path = "../common/tls.rs"]
mod tls;

mod axum_server;
mod certificates;
mod closures;
mod connections;
mod deadlines;
mod grpc_ambiguity;
mod grpc_calls;
mod grpc_config;
mod grpc_hedging;
mod grpc_retry_policy;
mod grpc_server;
mod proxy;
mod reqwest_calls;
mod reqwest_proofs;
