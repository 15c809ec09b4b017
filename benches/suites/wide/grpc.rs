//! A generated tonic client that calls a generated server directly, with no transport between them.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use serde_json::json;
use steadfast::grpc::ServiceConfig;
use steadfast::{BoxError, ResilienceLayer};
use steadfast_benches::wake::{finish, pending_once};
use tonic::Status;
use tonic::body::Body;
use tonic::client::GrpcService;
use tower::{Layer, Service, ServiceExt, service_fn};

#[path = "../../../examples/support/shop/mod.rs"]
mod shop;

use shop::shop_client::ShopClient;
use shop::{Echo, item};

use crate::row::{Row, Side, repeat};

/// What a generated client needs.
trait Channel:
    GrpcService<
        Body,
        ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static,
    > + 'static
{
}

impl<T> Channel for T where
    T: GrpcService<
            Body,
            ResponseBody: http_body::Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static,
        > + 'static
{
}

fn channel(shop: Echo) -> impl Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone {
    let server = shop.into_service();
    service_fn(move |request| {
        let server = server.clone();
        async move {
            pending_once().await;
            server.oneshot(request).await
        }
    })
}

fn unary(channel: impl Channel, timeout: Option<Duration>) -> Side {
    let mut client = ShopClient::new(channel);
    repeat(async move || {
        let mut request = tonic::Request::new(item("tea"));
        timeout.into_iter().for_each(|timeout| request.set_timeout(timeout));
        assert_eq!(client.get(request).await.expect("the call succeeds").get_ref().name, "tea");
    })
}

/// Each message waits three times. The client's encoder spends one wait on sending a frame, and the server's
/// another, so the reader gets each reply as a frame of its own and has to wait for it.
fn chat(channel: impl Channel, messages: usize) -> Side {
    use tokio_stream::StreamExt;
    let mut client = ShopClient::new(channel);
    repeat(async move || {
        let requests = tokio_stream::iter(0..messages).then(|_| async {
            for _ in 0..3 {
                pending_once().await;
            }
            item("tea")
        });
        let mut replies = client.chat(requests).await.expect("the call succeeds").into_inner();
        let mut heard = 0;
        while replies.message().await.expect("the stream ends well").is_some() {
            heard += 1;
        }
        assert_eq!(heard, messages);
    })
}

/// A layer with a retry policy and a timeout for the shop's methods, and for 100 other services.
async fn configured() -> ResilienceLayer {
    let services = (0..100).map(|at| format!("other.Service{at}")).chain(["shop.Shop".into()]);
    let policy = json!({
        "maxAttempts": 2, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE"],
    });
    let methods: Vec<_> = services
        .map(|service| json!({ "name": [{ "service": service }], "timeout": "600s", "retryPolicy": policy }))
        .collect();
    let config =
        json!({ "methodConfig": methods, "retryThrottling": { "maxTokens": 10, "tokenRatio": 0.1 } });
    let config = ServiceConfig::from_json(&config.to_string()).expect("the config is valid");
    let layer = || ResilienceLayer::default().service_config(config.clone());

    let mut failing =
        ShopClient::new(layer().layer(channel(Echo::with(|_, _| Err(Status::unavailable(""))))));
    let status = finish(pin!(failing.get(item("tea")))).await.expect_err("the server is down");
    assert_eq!(steadfast::grpc::report(&status).map(|report| report.attempts), Some(2), "the config applies");
    layer()
}

pub async fn rows() -> Vec<Row> {
    let bare = || channel(Echo::default());
    let mut rows = Vec::new();
    for (with, layer) in [("", ResilienceLayer::default()), (", service config", configured().await)] {
        let ours = || layer.layer(bare());
        rows.push(Row::new(format!("grpc: unary{with}"), unary(ours(), None), unary(bare(), None)));
        for messages in [1_000, 10_000] {
            let name = format!("grpc: two-way stream of {messages}{with}");
            rows.push(
                Row::new(name, chat(ours(), messages), chat(bare(), messages)).per("message", messages),
            );
        }
    }
    let (ours, timeout) = (ResilienceLayer::default().layer(bare()), Some(Duration::from_secs(600)));
    rows.insert(1, Row::new("grpc: unary, grpc-timeout", unary(ours, timeout), unary(bare(), timeout)));
    rows
}
