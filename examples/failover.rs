//! Two endpoints. The primary dies and comes back, and no caller notices.
//!
//! `cargo run --example failover`

use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use steadfast::{
    BoxError, BreakerState, CircuitBreakerLayer, Endpoint, EventKind, Failover, ResilienceLayer,
};
use steadfast_test::{Reply, Server};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let primary = Server::start(Reply::ok().body("primary")).await;
    let standby = Server::start(Reply::ok().body("standby")).await;

    let hyper = Client::builder(TokioExecutor::new()).build_http();
    let endpoints = Failover::new([
        Endpoint::from_url(&primary.url("/"), hyper.clone())?.named("primary"),
        Endpoint::from_url(&standby.url("/"), hyper)?.named("standby"),
    ])?
    .breaker(CircuitBreakerLayer::default().on_event(|event| {
        if let (EventKind::Breaker { to, .. }, Some(endpoint)) = (event.kind, event.origin) {
            println!("  the {endpoint}'s breaker is {}", to.as_str());
        }
    }));
    let breakers = endpoints.handle();
    let client = ResilienceLayer::default().layer(endpoints);

    // The request names no host: each endpoint supplies its own.
    let who_answers = async || {
        sleep(Duration::from_millis(10)).await;
        let response = client.clone().oneshot(Request::get("/status").body(String::new())?).await?;
        Ok::<_, BoxError>(response.into_body().collect().await?.to_bytes())
    };

    assert_eq!(who_answers().await?, "primary");
    println!("Both are up, and the primary answers.");

    println!("The primary dies.");
    primary.go_down().await;
    for _ in 0..40 {
        assert_eq!(who_answers().await?, "standby");
    }
    assert_ne!(breakers.state("primary"), BreakerState::Closed);
    println!("  the standby answered all 40 calls");

    println!("The primary comes back.");
    primary.come_back().await;
    let return_of_traffic = async {
        while who_answers().await? != "primary" {}
        Ok::<_, BoxError>(())
    };
    timeout(Duration::from_secs(20), return_of_traffic).await??;
    assert_eq!(breakers.state("primary"), BreakerState::Closed);
    println!("  it answers again, and no call failed");
    Ok(())
}
