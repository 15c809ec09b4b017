use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use steadfast::{Config, Error, Event, EventKind, Report, Resilience, ResilienceLayer, ResponseExt};
use steadfast_test::{Mock, Reply, Script};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};

type Inner = BoxCloneSyncService<Request<String>, Response<axum::body::Body>, BoxError>;

/// A layer over a scripted backend.
#[derive(Clone)]
pub(crate) struct Client {
    service: Resilience<Inner>,
    pub(crate) mock: Mock,
}

impl Client {
    pub(crate) fn new(layer: &ResilienceLayer, script: impl Into<Script>) -> Self {
        let mock = Mock::new(script);
        Self::over(layer, mock.clone(), mock)
    }

    fn over<S, B>(layer: &ResilienceLayer, inner: S, mock: Mock) -> Self
    where
        S: Service<Request<String>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let inner = inner.map_response(|response| response.map(axum::body::Body::new)).map_err(Into::into);
        Self { service: layer.layer(Inner::new(inner)), mock }
    }

    pub(crate) fn failing(layer: &ResilienceLayer) -> Self {
        Self::new(layer, Reply::status(503))
    }

    /// Sends `request`, and reads the response to its end.
    pub(crate) async fn send(&self, request: Request<String>) -> Result<Report, Error> {
        let response = self.service.clone().oneshot(request).await?;
        let report = response.report();
        let _broken_bodies_show_in_events = response.into_body().collect().await;
        Ok(report)
    }

    /// Makes a call such as `"GET http://a/x"`.
    pub(crate) async fn call(&self, line: &str) -> Result<Report, Error> {
        self.send(request(line)).await
    }

    /// How many requests the backend gets from one call.
    pub(crate) async fn attempts(&self, line: &str) -> usize {
        let before = self.mock.ledger().arrived();
        let _either_way = self.call(line).await;
        self.mock.ledger().arrived() - before
    }

    pub(crate) async fn time_taken(&self, line: &str) -> Duration {
        let start = tokio::time::Instant::now();
        let _either_way = self.call(line).await;
        start.elapsed()
    }
}

pub(crate) fn request(line: &str) -> Request<String> {
    let (method, url) = line.split_once(' ').unwrap();
    Request::builder().method(method).uri(url).body(String::new()).unwrap()
}

pub(crate) fn grpc_request(origin: &str) -> Request<String> {
    let mut request = request(&format!("POST {origin}/shop.Catalog/Get"));
    request.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
    request
}

pub(crate) fn config(text: &str) -> Config {
    toml::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

pub(crate) fn configured(text: &str) -> ResilienceLayer {
    ResilienceLayer::from_config(&config(text)).unwrap_or_else(|error| panic!("{text}: {error}"))
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The events of a layer, each as a few words.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn of(layer: ResilienceLayer) -> (ResilienceLayer, Self) {
        let log = Self::default();
        let lines = log.0.clone();
        (layer.on_event(move |event| lines.lock().unwrap().push(words(event))), log)
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn words(event: &Event<'_>) -> String {
    let doubt = |ambiguous| if ambiguous { "?" } else { "" };
    match event.kind {
        EventKind::Attempt { number, code, error, ambiguous, .. } => {
            let result = error.map(|kind| kind.as_str().to_owned()).or(code.map(|code| code.to_string()));
            format!("attempt {number} {}{}", result.unwrap(), doubt(ambiguous))
        }
        EventKind::Retry { number, delay, .. } => format!("retry {number} in {delay:?}"),
        EventKind::Hedge { number, .. } => format!("hedge {number}"),
        EventKind::GaveUp(report) => {
            format!("gave up {}{}", report.gave_up.unwrap().as_str(), doubt(report.ambiguous))
        }
        EventKind::Timeout(fired) => format!("timeout {} {}", fired.limit.as_str(), fired.phase.as_str()),
        EventKind::Rejected(kind) => format!("rejected {}", kind.as_str()),
        EventKind::Breaker { to, .. } => format!("breaker {}", to.as_str()),
        EventKind::Failover => format!("failover {}", event.origin.unwrap()),
        EventKind::Pause { duration, .. } => format!("pause {duration:?}"),
        EventKind::Abort(_) => "abort".into(),
        EventKind::Resume(_) => "resume".into(),
        EventKind::Stop => "stop".into(),
        other => panic!("no words for {other:?}"),
    }
}

/// A client whose endpoint `http://a` refuses, and whose `http://b` answers.
pub(crate) fn failing_over(layer: &ResilienceLayer) -> Client {
    let mock = Mock::new(Script::from_head(|request| match request.uri.host() {
        Some("a") => Reply::refused(),
        _ => Reply::ok(),
    }));
    let failover = steadfast::Failover::from_urls(["http://a", "http://b"], mock.clone()).unwrap();
    Client::over(layer, failover.breaker(layer.endpoint_breakers()), mock)
}
