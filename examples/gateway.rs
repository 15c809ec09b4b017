//! An axum gateway to a gRPC backend. The handler's deadline reaches the backend with no code for it.
//!
//! `cargo run --example gateway`

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use steadfast::{BoxError, Resilience, ResilienceLayer, ServerLayer, deadline};
use tonic::Code;
use tonic::transport::{Channel, Endpoint, Server};
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{Layer, ServiceBuilder};
use tower_http::trace::TraceLayer;

#[path = "support/shop/mod.rs"]
mod shop;

use shop::shop_client::ShopClient;
use shop::{Echo, item};

const LIMIT: Duration = Duration::from_secs(2);

async fn look_up(
    State(mut backend): State<ShopClient<Resilience<Channel>>>,
    Path(name): Path<String>,
) -> Result<String, StatusCode> {
    match backend.get(item(name)).await {
        Ok(reply) => Ok(reply.into_inner().name),
        // A tonic server that notices the deadline before we do says CANCELLED.
        Err(status) if matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled) => {
            Err(StatusCode::GATEWAY_TIMEOUT)
        }
        Err(_) => Err(StatusCode::BAD_GATEWAY),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (backend_url, millis_given) = start_backend()?;
    let channel =
        Endpoint::from_shared(backend_url)?.http2_keep_alive_interval(Duration::from_secs(30)).connect_lazy();
    let backend = ShopClient::new(ResilienceLayer::default().repeatable("shop.Shop/Get").layer(channel));

    let guard = ServerLayer::new(LIMIT);
    let breakers = guard.breaker_handle();
    // Waiting for one of the 64 places uses up the handler's time, since the limit is inside the guard.
    let layers = ServiceBuilder::new()
        .layer(TraceLayer::new_for_http())
        .layer(guard)
        .layer(GlobalConcurrencyLimitLayer::new(64));
    let app = Router::new().route("/items/{name}", get(look_up)).layer(layers).with_state(backend);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/items", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, app).await });

    let browser = reqwest::Client::builder().no_proxy().build()?;
    let show = async |what: &str, request: reqwest::RequestBuilder| {
        let status = request.send().await?.status();
        let given = millis_given.swap(0, Ordering::Relaxed);
        let backend = if given == 0 { "was not called".into() } else { format!("had {given} ms") };
        println!("{what}: {status}; the backend {backend}");
        Ok::<_, BoxError>((status.as_u16(), given))
    };

    let healthy = show("a healthy call", browser.get(format!("{url}/tea"))).await?;
    assert!(matches!(healthy, (200, 1..=2000)));

    let hurried = browser.get(format!("{url}/hang")).header("grpc-timeout", "500m");
    assert!(matches!(show("a hung backend, and a caller with 500 ms", hurried).await?, (504, ..=500)));

    breakers.force_open("/items/{name}");
    assert_eq!(show("an open breaker", browser.get(format!("{url}/tea"))).await?, (503, 0));
    Ok(())
}

/// A backend that would allow a minute, and notes how long it was really given.
fn start_backend() -> std::io::Result<(String, Arc<AtomicU64>)> {
    let given = Arc::new(AtomicU64::new(0));
    let note = given.clone();
    let shop = Echo::with(move |_, _| {
        note.store(deadline::remaining().unwrap_or_default().as_millis() as u64, Ordering::Relaxed);
        Ok(())
    });
    let (incoming, addr) = shop::listen()?;
    let server = Server::builder().layer(ServerLayer::new(Duration::from_secs(60)));
    tokio::spawn(server.serve_with_incoming(shop.into_service(), incoming));
    Ok((format!("http://{addr}"), given))
}
