//! The few stacks that the tests share.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use prost::Message;
use serde_json::{Value, json};
use steadfast::grpc::{self, ServiceConfig};
use steadfast::{OpenRule, Report, Resilience, ResilienceLayer, RetryPolicy};
use steadfast_test::{Ledger, Mock, Reply, Script, Server};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tower::{Layer, ServiceExt};

use crate::shop::shop_client::ShopClient;
use crate::shop::{Item, item};

pub(crate) const QUICK: RetryPolicy = RetryPolicy { max_retries: 3, base_delay: ms(1), max_delay: ms(2) };
pub(crate) const AFTER_THREE: [OpenRule; 1] = [OpenRule::Consecutive(3)];
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The default stack, with delays fit for the real clock.
pub(crate) fn quick() -> ResilienceLayer {
    ResilienceLayer::default().retry_policy(QUICK).seed(1)
}

/// The same, but it waits for exactly a server's hint.
pub(crate) fn exact() -> ResilienceLayer {
    quick().retry(|retry| retry.jitter(steadfast::Jitter::None))
}

/// No retries, and a breaker that three failures in a row open for good.
pub(crate) fn touchy() -> ResilienceLayer {
    let layer = quick().without_retry();
    layer.try_breaker(|breaker| breaker.open_when(AFTER_THREE)?.open_for(HOUR, HOUR)).unwrap()
}

pub(crate) type Wired = ShopClient<Resilience<Channel>>;
pub(crate) type Mocked = ShopClient<Resilience<Mock>>;

pub(crate) fn channel(url: String) -> Channel {
    Endpoint::from_shared(url).unwrap().connect_lazy()
}

pub(crate) fn wired(layer: &ResilienceLayer, url: String) -> Wired {
    ShopClient::new(layer.layer(channel(url)))
}

pub(crate) async fn scripted(layer: &ResilienceLayer, script: impl Into<Script>) -> (Wired, Server) {
    let server = Server::start(script).await;
    (wired(layer, server.url("")), server)
}

pub(crate) fn mocked(layer: &ResilienceLayer, script: impl Into<Script>) -> (Mocked, Ledger) {
    let mock = Mock::new(script);
    (ShopClient::new(layer.layer(mock.clone())), mock.ledger().clone())
}

/// The default stack under a service config, less the breaker, which is no part of gRFC A6.
pub(crate) fn configured(config: Value) -> ResilienceLayer {
    quick().without_breaker().service_config(ServiceConfig::from_json(&config.to_string()).unwrap())
}

/// A config of one entry, for every method.
pub(crate) fn for_all(mut entry: Value) -> Value {
    entry["name"] = json!([{}]);
    json!({ "methodConfig": [entry] })
}

/// Retries UNAVAILABLE after 1 s, doubling to 4 s.
pub(crate) fn retry_policy(max_attempts: u32) -> Value {
    json!({
        "maxAttempts": max_attempts, "initialBackoff": "1s", "maxBackoff": "4s",
        "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]
    })
}

pub(crate) fn answer(name: &str) -> Reply {
    Reply::grpc([item(name).encode_to_vec()])
}

pub(crate) fn unavailable() -> Reply {
    Reply::grpc_status(tonic::Code::Unavailable)
}

pub(crate) fn pushback(millis: &str) -> Reply {
    unavailable().header("grpc-retry-pushback-ms", millis)
}

/// Headers, no message, and then `code` in the trailers.
pub(crate) fn in_trailers(code: tonic::Code) -> Reply {
    Reply::grpc([""; 0]).grpc_trailer_status(code)
}

pub(crate) fn within(name: &str, limit: Duration) -> tonic::Request<Item> {
    let mut request = tonic::Request::new(item(name));
    request.set_timeout(limit);
    request
}

#[track_caller]
pub(crate) fn report(status: &Status) -> Report {
    grpc::report(status).expect("the status has a report")
}

/// The time between each arrival and the next.
pub(crate) fn gaps(ledger: &Ledger) -> Vec<Duration> {
    ledger.requests().windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

/// One header of each request, or "-".
pub(crate) fn sent(ledger: &Ledger, name: &str) -> Vec<String> {
    let requests = ledger.requests();
    requests.iter().map(|seen| seen.headers.get(name).map_or("-", |v| v.to_str().unwrap()).into()).collect()
}

/// Each request's `grpc-timeout`.
pub(crate) fn timeouts(ledger: &Ledger) -> Vec<Duration> {
    let parse = |text: &String| {
        let (digits, unit) = text.split_at(text.len() - 1);
        assert!((1..=8).contains(&digits.len()), "{text} is outside the grammar");
        let unit = match unit {
            "n" => Duration::from_nanos(1),
            "u" => Duration::from_micros(1),
            "m" => ms(1),
            "S" => ms(1000),
            "M" => ms(60_000),
            _ => HOUR,
        };
        unit * digits.parse().unwrap()
    };
    sent(ledger, "grpc-timeout").iter().map(parse).collect()
}

/// Serves `app` on loopback until the runtime ends, and gives its URL.
pub(crate) async fn serve(app: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, app).await });
    url
}

/// Calls `app` in memory, and reads the whole response.
pub(crate) async fn ask(app: &axum::Router, request: http::request::Builder) -> http::Response<Bytes> {
    let response = app.clone().oneshot(request.body(axum::body::Body::empty()).unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    http::Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

pub(crate) fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

/// A reqwest client that was built through steadfast.
pub(crate) fn own(
    builder: reqwest::ClientBuilder,
    layer: ResilienceLayer,
) -> reqwest_middleware::ClientWithMiddleware {
    steadfast::reqwest::with_layer(steadfast::reqwest::Client::new(builder).unwrap(), layer).build()
}
