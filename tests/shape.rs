//! The documented stack compiles around each kind of service, with no glue.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use steadfast::{CircuitBreakerLayer, Plain, ResponseExt, RetryLayer, TimeoutLayer};
use steadfast_test::{Reply, Server, grpc};
use tower::{ServiceBuilder, ServiceExt, service_fn};

macro_rules! stack {
    ($inner:expr $(, $protocol:expr)?) => {
        shareable(
            ServiceBuilder::new()
                .layer(TimeoutLayer::new(Duration::from_secs(30))$(.protocol($protocol))?)
                .layer(RetryLayer::default()$(.protocol($protocol))?)
                .layer(CircuitBreakerLayer::default()$(.protocol($protocol))?)
                .layer(TimeoutLayer::new(Duration::from_secs(15))$(.protocol($protocol))?)
                .service($inner),
        )
    };
}

fn shareable<T: Clone + Send + Sync>(service: T) -> T {
    service
}

#[tokio::test]
async fn around_a_hyper_client() {
    let server = Server::start([Reply::lost(), Reply::ok()]).await;
    let client = stack!(Client::builder(TokioExecutor::new()).build_http());
    let request = http::Request::put(server.url("/")).body(Full::new(Bytes::from("body"))).unwrap();
    let response = tokio::spawn(async move { client.oneshot(request).await }).await.unwrap().unwrap();
    assert_eq!(response.report().attempts, 2);
}

#[tokio::test]
async fn around_a_tonic_channel() {
    let server = Server::start([Reply::refused(), Reply::grpc_status(grpc::NOT_FOUND)]).await;
    let channel = tonic::transport::Endpoint::from_shared(server.url("")).unwrap().connect_lazy();
    let mut client = tonic::client::Grpc::new(stack!(channel));
    let call = tokio::spawn(async move {
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<String, String>::default();
        client.unary(tonic::Request::new("hi".into()), "/a.B/C".parse().unwrap(), codec).await
    });
    let status = call.await.unwrap().unwrap_err();
    assert_eq!(status.code(), tonic::Code::NotFound);
    assert_eq!(steadfast::grpc::report(&status).unwrap().attempts, 2);
    assert!(!steadfast::grpc::is_ambiguous(&status));
}

#[tokio::test]
async fn around_a_reqwest_client() {
    let server = Server::start([Reply::status(503), Reply::ok().body("done")]).await;
    let reqwest = reqwest::Client::builder().no_proxy().build().unwrap();
    let (request, client) = (reqwest.get(server.url("/")).build().unwrap(), stack!(reqwest));
    let response = tokio::spawn(async move { client.oneshot(request).await }).await.unwrap().unwrap();
    assert_eq!((response.report().attempts, response.url().as_str()), (2, server.url("/").as_str()));
    assert_eq!(response.text().await.unwrap(), "done");
}

#[tokio::test]
async fn around_a_plain_service() {
    let double = service_fn(|number: u64| async move { Ok::<_, std::io::Error>(number * 2) });
    let client = stack!(double, Plain::repeatable());
    assert_eq!(tokio::spawn(async move { client.oneshot(21).await }).await.unwrap().unwrap(), 42);
}

#[tokio::test]
async fn around_a_borrowing_closure() {
    let call = tokio::spawn(async {
        let (layer, text) = (steadfast::ResilienceLayer::default(), String::from("borrowed"));
        layer.execute(|| async { Ok::<_, std::io::Error>(text.len()) }).await
    });
    assert_eq!(call.await.unwrap().unwrap(), 8);
}

#[tokio::test]
async fn around_a_spawned_closure_that_fails_with_a_boxed_error() {
    let call = tokio::spawn(async {
        let layer = steadfast::ResilienceLayer::default();
        let parse = |text: &'static str| async { Ok::<u8, steadfast::BoxError>(text.parse()?) };
        (layer.execute(|| parse("7")).await, layer.execute_once(|| parse("seven")).await)
    });
    let (good, bad) = call.await.unwrap();
    assert_eq!(good.unwrap(), 7);
    assert!(bad.unwrap_err().find_cause::<std::num::ParseIntError>().is_some());
}

#[tokio::test]
async fn a_response_can_be_named() {
    let server = Server::start(Reply::ok()).await;
    let client: steadfast::Resilience<Client<_, String>> = ServiceBuilder::new()
        .layer(steadfast::ResilienceLayer::default())
        .service(Client::builder(TokioExecutor::new()).build_http());
    assert_eq!(format!("{client:?}"), "Resilience { inner: Client, .. }");

    let response: http::Response<steadfast::types::ResilienceBody<hyper::body::Incoming>> =
        client.oneshot(http::Request::get(server.url("/")).body(String::new()).unwrap()).await.unwrap();
    assert_eq!(response.status(), 200);
}
