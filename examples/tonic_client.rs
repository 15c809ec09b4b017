//! A generated tonic client behind steadfast. The server fails each call the first time.
//!
//! `cargo run --example tonic_client`

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use steadfast::grpc::{self, IdempotentMethods};
use steadfast::{BoxError, ResilienceLayer};
use tonic::Status;
use tonic::transport::Endpoint;
use tower::Layer;

#[path = "support/shop/mod.rs"]
mod shop;

use shop::shop_client::ShopClient;
use shop::{Echo, item};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let seen = Mutex::new(HashSet::new());
    let url = Echo::with(move |method, _| match method {
        "Get" | "Buy" if seen.lock().unwrap().insert(method) => Err(Status::unavailable("restarting")),
        _ => Ok(()),
    })
    .spawn()?;

    // Pings find a connection that has silently died. No layer can: retries would reuse it.
    let channel =
        Endpoint::from_shared(url)?.http2_keep_alive_interval(Duration::from_secs(30)).connect_lazy();
    let idempotent = IdempotentMethods::from_descriptor_set(shop::DESCRIPTOR_SET)?;
    let layer = ResilienceLayer::default().idempotent_methods(idempotent);
    let mut client = ShopClient::new(layer.layer(channel));

    // shop.proto says that Get has no side effects, so it is retried.
    let tea = client.get(item("tea")).await?.into_inner();
    println!("Get:  {}, on the second attempt", tea.name);

    // Buy may have run, so it is not.
    let status = client.buy(item("tea")).await.expect_err("Buy is not sent twice");
    let report = grpc::report(&status).ok_or("no report")?;
    println!("Buy:  {:?}; may have run: {} ({report})", status.code(), grpc::is_ambiguous(&status));
    assert!(grpc::is_ambiguous(&status) && report.attempts == 1);

    // Streams pass through as they flow.
    let mut replies = client.chat(tokio_stream::iter([item("hello"), item("bye")])).await?.into_inner();
    for expected in ["hello", "bye"] {
        let reply = replies.message().await?.ok_or("the stream ended early")?;
        println!("Chat: {}", reply.name);
        assert_eq!(reply.name, expected);
    }
    Ok(())
}
