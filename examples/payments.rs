//! A server charges a card and its reply is lost. With or without a key, the card is charged once.
//!
//! `cargo run --example payments`

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use http::{Method, Request};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use steadfast::{BoxError, ResilienceLayer, ResponseExt};
use steadfast_test::{Received, Reply, Script, Server};
use tower::{Layer, ServiceExt};

/// The server's side: the orders that it has charged for, and the keys that it has seen.
#[derive(Default)]
struct Bank {
    charges: Vec<String>,
    keys: HashSet<http::HeaderValue>,
}

impl Bank {
    fn handle(&mut self, request: &Received) -> Reply {
        let order = request.uri.path().trim_start_matches("/charges/");
        if request.method == Method::GET {
            return Reply::status(if self.charges.iter().any(|charged| charged == order) {
                200
            } else {
                404
            });
        }
        if request.headers.get("idempotency-key").is_some_and(|key| !self.keys.insert(key.clone())) {
            return Reply::status(201);
        }
        self.charges.push(order.into());
        Reply::lost()
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let bank = Arc::new(Mutex::new(Bank::default()));
    let teller = bank.clone();
    let server = Server::start(Script::from_fn(move |request| teller.lock().unwrap().handle(request))).await;
    let client = ResilienceLayer::default().layer(Client::builder(TokioExecutor::new()).build_http());

    // With no key a second POST could charge again, so there is none. The caller is told, and asks.
    let url = server.url("/charges/order-1");
    let charge = Request::post(&url).body(String::from("10 EUR"))?;
    let error = client.clone().oneshot(charge).await.expect_err("the reply is lost");
    println!("no key:  {error}");
    assert!(error.is_ambiguous());
    let found = client.clone().oneshot(Request::get(&url).body(String::new())?).await?;
    println!("look-up: {}, so it was charged", found.status());
    assert_eq!(found.status(), 200);

    // With a key the server can tell a retry from a new charge, so the call just succeeds.
    let charge = Request::post(server.url("/charges/order-2")).header("idempotency-key", "\"order-2\"");
    let response = client.oneshot(charge.body(String::from("10 EUR"))?).await?;
    println!("keyed:   {} after {}", response.status(), response.report());
    assert_eq!((response.status().as_u16(), response.report().attempts), (201, 2));

    let charges = &bank.lock().unwrap().charges;
    println!("ledger:  {charges:?}");
    assert_eq!(*charges, ["order-1", "order-2"]);
    Ok(())
}
