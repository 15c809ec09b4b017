//! The rows that speak HTTP/1.1: a GET where there is no body, and a PUT where there is one.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Body;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use reqwest::Url;
use steadfast::{
    CircuitBreakerLayer, DEFAULT_TIMEOUT, ResilienceLayer, RetryLayer, ServerLayer, TimeoutLayer,
};
use steadfast_benches::settings::Settings;
use tower::timeout::Timeout;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_http::timeout::ResponseBodyTimeoutLayer;

use crate::paired::{Pair, Side};
use crate::servers::{self, drain};

fn method(body: &Bytes) -> Method {
    if body.is_empty() { Method::GET } else { Method::PUT }
}

pub type HyperClient = Client<HttpConnector, Full<Bytes>>;

pub fn hyper_client() -> HyperClient {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

/// A hyper client, bare or under some layers.
pub trait HyperLike:
    Service<Request<Full<Bytes>>, Response = Response<Self::Body>, Error: Debug, Future: Send>
    + Clone
    + Send
    + 'static
{
    type Body: Body<Data = Bytes, Error: Debug> + Send + 'static;
}

impl<S, B> HyperLike for S
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: Debug, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data = Bytes, Error: Debug> + Send + 'static,
{
    type Body = B;
}

/// Sends copies of `request`, and expects a body of `length` in each response.
pub fn repeating(client: impl HyperLike, request: Request<Bytes>, length: usize) -> Side {
    Side::new((client, request, length), |(client, request, length)| async move {
        let response = client.oneshot(request.map(Full::new)).await.expect("a response");
        assert!(response.status().is_success());
        drain(response.into_body(), length).await;
    })
}

fn hyper_side(client: impl HyperLike, uri: Uri, body: Bytes) -> Side {
    let length = body.len();
    repeating(
        client,
        Request::builder().method(method(&body)).uri(uri).body(body).expect("a request"),
        length,
    )
}

/// The four layers of the README, stacked by hand.
pub fn four_layers(client: HyperClient) -> impl HyperLike {
    ServiceBuilder::new()
        .layer(TimeoutLayer::new(Settings::DEFAULT.call_limit))
        .layer(RetryLayer::default())
        .layer(CircuitBreakerLayer::default())
        .layer(TimeoutLayer::new(Settings::DEFAULT.attempt_limit))
        .service(client)
}

/// Two clients and two servers, as in the rows whose sides can't share a connection.
pub fn control(body: Bytes) -> Pair {
    let side = || hyper_side(hyper_client(), servers::hyper(body.clone()), body.clone());
    Pair { bare: side(), ours: side() }
}

pub fn hyper(body: Bytes) -> Pair {
    let (client, uri) = (hyper_client(), servers::hyper(body.clone()));
    Pair {
        bare: hyper_side(client.clone(), uri.clone(), body.clone()),
        ours: hyper_side(ResilienceLayer::default().layer(client), uri, body),
    }
}

pub fn hyper_four_layers(body: Bytes) -> Pair {
    let (client, uri) = (hyper_client(), servers::hyper(body.clone()));
    Pair {
        bare: hyper_side(client.clone(), uri.clone(), body.clone()),
        ours: hyper_side(four_layers(client), uri, body),
    }
}

pub fn tower_timeouts(body: Bytes) -> Pair {
    let (client, uri) = (hyper_client(), servers::hyper(body.clone()));
    let timed =
        ResponseBodyTimeoutLayer::new(DEFAULT_TIMEOUT).layer(Timeout::new(client.clone(), DEFAULT_TIMEOUT));
    Pair { bare: hyper_side(client, uri.clone(), body.clone()), ours: hyper_side(timed, uri, body) }
}

pub fn axum_server(body: Bytes) -> Pair {
    let side = |uri| hyper_side(hyper_client(), uri, body.clone());
    Pair {
        bare: side(servers::axum(body.clone(), |app| app)),
        ours: side(servers::axum(body.clone(), |app| app.layer(ServerLayer::default()))),
    }
}

/// What a reqwest row sends.
struct Order {
    url: Url,
    body: Bytes,
}

impl Order {
    fn to_new_server(body: Bytes) -> Arc<Self> {
        Arc::new(Self { url: servers::hyper(body.clone()).to_string().parse().expect("a URL"), body })
    }

    fn request(&self) -> reqwest::Request {
        let mut request = reqwest::Request::new(method(&self.body), self.url.clone());
        *request.body_mut() = (!self.body.is_empty()).then(|| self.body.clone().into());
        request
    }

    async fn read(&self, result: Result<reqwest::Response, impl Debug>) {
        let response = result.expect("a response");
        assert!(response.status().is_success());
        drain(reqwest::Body::from(response), self.body.len()).await;
    }
}

fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

fn own_client() -> steadfast::reqwest::Client {
    steadfast::reqwest::Client::new(builder()).expect("a client")
}

fn reqwest_side<S>(client: S, order: Arc<Order>) -> Side
where
    S: Service<reqwest::Request, Response = reqwest::Response, Error: Debug + Send, Future: Send>,
    S: Clone + Send + 'static,
{
    Side::new((client, order), |(client, order)| async move {
        order.read(client.oneshot(order.request()).await).await
    })
}

pub fn reqwest_tower(body: Bytes) -> Pair {
    let order = Order::to_new_server(body);
    Pair {
        bare: reqwest_side(builder().build().expect("a client"), order.clone()),
        ours: reqwest_side(ResilienceLayer::default().layer(own_client()), order),
    }
}

/// The bare side is reqwest alone, so reqwest-middleware's own cost counts against us.
pub fn reqwest_middleware(body: Bytes) -> Pair {
    let order = Order::to_new_server(body);
    let ours = steadfast::reqwest::with_layer(own_client(), ResilienceLayer::default()).build();
    Pair {
        bare: reqwest_side(builder().build().expect("a client"), order.clone()),
        ours: Side::new((Arc::new(ours), order), |(client, order)| async move {
            order.read(client.execute(order.request()).await).await;
        }),
    }
}
