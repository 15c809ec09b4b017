//! One boxed service type for every stack, so that each layer is compiled once.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::Full;
use steadfast::{
    BoxError, CircuitBreakerLayer, Endpoint, Error, Failover, Jitter, RetryLayer, RetryPolicy, TimeoutLayer,
};
use steadfast_test::{Mock, Reply, Script};
use tokio::task::JoinHandle;
use tokio::time::Instant;
pub use tonic::body::Body;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};

pub type Client = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;
pub type Answer = Result<Response<Body>, Error>;

pub fn boxed<S, B>(service: S) -> Client
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Client::new(service.map_response(|response: Response<B>| response.map(Body::new)).map_err(Into::into))
}

/// `layer` around `inner`.
pub fn wrap<L, S, B>(layer: L, inner: Client) -> Client
where
    L: Layer<Client, Service = S>,
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    boxed(layer.layer(inner))
}

pub fn bare(mock: &Mock) -> Client {
    boxed(mock.clone())
}

/// The default retry layer without jitter, so that delays are 500 ms, 1 s and 2 s.
pub fn retry() -> RetryLayer {
    RetryLayer::default().jitter(Jitter::None)
}

/// For tests on the real clock.
pub fn quick_retry() -> RetryLayer {
    RetryLayer::new(RetryPolicy { max_retries: 3, base_delay: ms(1), max_delay: ms(5) })
}

pub fn within(limit: Duration, inner: Client) -> Client {
    wrap(TimeoutLayer::new(limit), inner)
}

/// Failover over endpoints named `a`, `b`, `c` and so on.
pub fn failover(endpoints: impl IntoIterator<Item = Client>) -> Failover<Client> {
    let named = ('a'..).zip(endpoints).map(|(name, service)| Endpoint::new(name.to_string(), service));
    Failover::new(named).unwrap().breaker(CircuitBreakerLayer::default().seed(1))
}

pub fn over(mocks: &[&Mock]) -> Failover<Client> {
    failover(mocks.iter().map(|mock| bare(mock)))
}

/// A mock that gives `first` once, and `rest` from then on.
pub fn once(first: Reply, rest: Reply) -> Mock {
    Mock::new(Script::sequence([first, rest]))
}

pub fn throttled(seconds: u64) -> Reply {
    Reply::status(429).header("retry-after", seconds)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A request to `http://api`, unless `target` is a whole URL.
pub fn request(method: Method, target: &str) -> Request<Body> {
    let uri = if target.starts_with('/') { format!("http://api{target}") } else { target.into() };
    let body = if method == Method::GET { Body::empty() } else { Body::new(Full::new(Bytes::from("body"))) };
    Request::builder().method(method).uri(uri).body(body).unwrap()
}

pub fn get(target: &str) -> Request<Body> {
    request(Method::GET, target)
}

pub fn post(target: &str) -> Request<Body> {
    request(Method::POST, target)
}

pub fn keyed(target: &str) -> Request<Body> {
    with_header(post(target), "idempotency-key", "k-1")
}

pub fn with_header(mut request: Request<Body>, name: &'static str, value: &str) -> Request<Body> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub fn send(client: &Client, request: Request<Body>) -> impl Future<Output = Answer> + Send + use<> {
    let call = client.clone().oneshot(request);
    async move { call.await.map_err(|error| *error.downcast().expect("every layer fails with one type")) }
}

/// Starts a call in a task of its own.
pub fn start(client: &Client, request: Request<Body>) -> JoinHandle<Answer> {
    tokio::spawn(send(client, request))
}

pub async fn all_succeed(calls: impl IntoIterator<Item = JoinHandle<Answer>>) {
    for call in calls {
        assert_eq!(call.await.unwrap().unwrap().status(), 200);
    }
}

/// A unary gRPC call to `/shop.Catalog/Get`.
pub async fn unary(client: &Client) -> Result<(), tonic::Status> {
    let mut grpc = tonic::client::Grpc::new(client.clone());
    grpc.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<String, String>::default();
    grpc.unary(tonic::Request::new("hi".into()), "/shop.Catalog/Get".parse().unwrap(), codec).await.map(drop)
}

pub fn grpc_ok() -> Reply {
    Reply::grpc([b""])
}

/// When each request reached `mock`, in milliseconds after `start`.
pub fn arrivals(mock: &Mock, start: Instant) -> Vec<u128> {
    mock.ledger().requests().iter().map(|request| (request.at - start).as_millis()).collect()
}

pub fn paths(mock: &Mock) -> Vec<String> {
    mock.ledger().requests().iter().map(|request| request.uri.path().to_owned()).collect()
}

pub fn arrived<const N: usize>(mocks: [&Mock; N]) -> [usize; N] {
    mocks.map(|mock| mock.ledger().arrived())
}
