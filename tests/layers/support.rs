//! One erased client type, so that each layer is compiled once however the tests stack them.

pub(crate) use std::sync::{Arc, Mutex};
pub(crate) use std::time::Duration;

pub(crate) use bytes::Bytes;
use futures_util::future::BoxFuture;
pub(crate) use futures_util::{FutureExt, StreamExt, future::join_all, stream};
pub(crate) use http::{Method, Request, Response};
pub(crate) use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
pub(crate) use http_body_util::{BodyExt, Full, StreamBody};
use hyper_util::{client::legacy, rt::TokioExecutor};
pub(crate) use steadfast::{
    BoxError, BreakerState, CircuitBreakerLayer, Error, ErrorKind, EventKind, GaveUp, Jitter, Limit,
    OpenRule, Outcome, Phase, Repeatable, Replay, Report, RequestTimeout, ResilienceLayer, ResponseExt,
    RetryBudget, RetryLayer, RetryPolicy, TimeoutLayer,
};
pub(crate) use steadfast_test::{ClosedPort, Ledger, Mock, Reply, Script, Server};
pub(crate) use tokio::time::{Instant, sleep};
use tower::util::BoxCloneService;
pub(crate) use tower::{Layer, Service, ServiceExt, service_fn};

pub(crate) type AnyBody = UnsyncBoxBody<Bytes, BoxError>;
pub(crate) type Answer = Result<Response<AnyBody>, Error>;
pub(crate) type Text = Request<Full<Bytes>>;

/// The origin of [`get`] and [`post`].
pub(crate) const API: &str = "http://api.test";

pub(crate) struct Client<B = Full<Bytes>>(
    pub(crate) BoxCloneService<Request<B>, Response<AnyBody>, BoxError>,
);

impl<B> Clone for Client<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// An HTTP service that a [`Client`] can hide.
pub(crate) trait Erase<B> {
    fn erase(self) -> Client<B>;
}

impl<S, B, R> Erase<B> for S
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError> + 'static, Future: Send + 'static>,
    S: Clone + Send + 'static,
    R: Body<Data = Bytes, Error: Into<BoxError> + 'static> + Send + 'static,
{
    fn erase(self) -> Client<B> {
        let boxed = |response: Response<R>| response.map(|body| body.map_err(Into::into).boxed_unsync());
        Client(BoxCloneService::new(self.map_response(boxed).map_err(Into::into)))
    }
}

impl<B: Send + 'static> Client<B> {
    /// Puts `layer` on the outside.
    pub(crate) fn under<L>(&self, layer: L) -> Self
    where
        L: Layer<BoxCloneService<Request<B>, Response<AnyBody>, BoxError>, Service: Erase<B>>,
    {
        layer.layer(self.0.clone()).erase()
    }

    /// Makes one call on a clone.
    pub(crate) fn send(&self, request: Request<B>) -> BoxFuture<'static, Answer> {
        self.0.clone().oneshot(request).map(|result| result.map_err(ours)).boxed()
    }
}

impl Client {
    /// Makes `count` GETs, one after another.
    pub(crate) async fn get_times(&self, count: usize) {
        for _ in 0..count {
            drop(self.send(get()).await);
        }
    }
}

pub(crate) fn ours(error: BoxError) -> Error {
    *error.downcast().expect("every layer fails with steadfast's error")
}

pub(crate) fn mock_of<B>(script: impl Into<Script>) -> (Client<B>, Ledger)
where
    Mock: Erase<B>,
{
    let mock = Mock::new(script);
    (mock.clone().erase(), mock.ledger().clone())
}

pub(crate) fn mock(script: impl Into<Script>) -> (Client, Ledger) {
    mock_of(script)
}

/// A script that answers `/503` with a 503, `/stall` never, and `/slow/200` with a 200 after 3 s.
pub(crate) fn by_path() -> Script {
    Script::from_head(|request| match request.uri.path() {
        "/" => Reply::ok(),
        "/stall" => Reply::stall(),
        path => match path.strip_prefix("/slow/") {
            Some(status) => Reply::status(status.parse().unwrap()).delay(secs(3)),
            None => Reply::status(path[1..].parse().unwrap()),
        },
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wire {
    Http1,
    Http2,
}

pub(crate) const WIRES: [Wire; 2] = [Wire::Http1, Wire::Http2];

pub(crate) fn hyper<B>(wire: Wire) -> Client<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    legacy::Client::builder(TokioExecutor::new()).http2_only(wire == Wire::Http2).build_http::<B>().erase()
}

pub(crate) fn request(method: Method, url: impl AsRef<str>) -> Text {
    let body = if method.is_safe() { "" } else { "10 EUR" };
    Request::builder().method(method).uri(url.as_ref()).body(body.into()).unwrap()
}

pub(crate) fn get() -> Text {
    get_at("/")
}

pub(crate) fn get_at(path: &str) -> Text {
    request(Method::GET, format!("{API}{path}"))
}

pub(crate) fn post() -> Text {
    request(Method::POST, API)
}

pub(crate) fn with_header<B>(mut request: Request<B>, name: &'static str, value: &str) -> Request<B> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub(crate) fn keyed<B>(request: Request<B>) -> Request<B> {
    with_header(request, "idempotency-key", "order-1")
}

pub(crate) fn marked<B>(mut request: Request<B>, mark: impl Clone + Send + Sync + 'static) -> Request<B> {
    request.extensions_mut().insert(mark);
    request
}

/// A body that can be read only once, with `gap` before each chunk.
pub(crate) fn drip(chunks: impl IntoIterator<Item: Into<Bytes>>, gap: Duration) -> Replay {
    let chunks: Vec<Bytes> = chunks.into_iter().map(Into::into).collect();
    Replay::new(StreamBody::new(stream::iter(chunks).then(move |chunk| async move {
        sleep(gap).await;
        Ok::<_, std::io::Error>(Frame::data(chunk))
    })))
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn policy(max_retries: u32, base_delay: Duration, max_delay: Duration) -> RetryPolicy {
    RetryPolicy { max_retries, base_delay, max_delay }
}

/// The default three retries, with delays short enough for the real clock.
pub(crate) fn quick() -> RetryLayer {
    RetryLayer::new(policy(3, millis(1), millis(2)))
}

/// The default delays, without jitter.
pub(crate) fn exact() -> RetryLayer {
    RetryLayer::default().jitter(Jitter::None)
}

pub(crate) fn opens_after(failures: u32) -> CircuitBreakerLayer {
    CircuitBreakerLayer::default().seed(1).open_when([OpenRule::Consecutive(failures)]).unwrap()
}

pub(crate) fn timeout(seconds: u64) -> TimeoutLayer {
    TimeoutLayer::new(secs(seconds))
}

pub(crate) fn report(answer: &Answer) -> Report {
    answer.as_ref().map_or_else(Error::report, ResponseExt::report)
}

pub(crate) async fn text(response: Response<AnyBody>) -> Result<Bytes, Error> {
    response.into_body().collect().await.map(|body| body.to_bytes()).map_err(ours)
}

/// The time between each arrival and the next.
pub(crate) fn gaps(ledger: &Ledger) -> Vec<Duration> {
    ledger.requests().windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

pub(crate) async fn timed<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

/// Which limit fired, and in which phase.
#[track_caller]
pub(crate) fn fired(error: &Error) -> (Limit, Phase) {
    let timed_out = error.timed_out().unwrap_or_else(|| panic!("not a timeout: {error}"));
    (timed_out.limit, timed_out.phase)
}

/// Polls `future` for `time`, and drops it unfinished.
pub(crate) async fn abandon(time: Duration, future: impl Future) {
    assert!(tokio::time::timeout(time, future).await.is_err(), "it ended by itself");
}
