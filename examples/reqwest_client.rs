//! reqwest behind steadfast: `.get(url).send()` as usual, with retries and an honest report.
//!
//! `cargo run --example reqwest_client`

use std::time::Duration;

use steadfast::reqwest::ErrorExt;
use steadfast::{BoxError, ResilienceLayer, ResponseExt};
use steadfast_test::{ClosedPort, Reply, Server};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Pings find an HTTP/2 connection that has silently died. No layer can: retries would reuse it.
    let builder = reqwest::Client::builder().no_proxy().http2_keep_alive_interval(Duration::from_secs(30));
    let client = steadfast::reqwest::Client::new(builder)?;
    let client = steadfast::reqwest::with_layer(client, ResilienceLayer::default()).build();

    // A GET is safe to repeat.
    let flaky = Server::start([Reply::status(503), Reply::ok().body("tea")]).await;
    let response = client.get(flaky.url("/items/1")).send().await?;
    println!("GET:  {} after {}", response.status(), response.report());
    assert_eq!(response.report().attempts, 2);
    assert_eq!(response.text().await?, "tea");

    // This POST runs, and is redirected to a dead host. reqwest calls that a connect error.
    let dead = ClosedPort::reserve();
    let shop = Server::start(Reply::status(303).header("location", dead.url("/receipt"))).await;
    let error = client.post(shop.url("/orders")).body("tea").send().await.expect_err("the host is dead");
    println!("POST: {error}");
    assert!(error.is_ambiguous());
    assert_eq!(shop.ledger().ran(), 1);
    Ok(())
}
