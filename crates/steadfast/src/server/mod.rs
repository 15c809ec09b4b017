//! The timeout and the breaker in front of a server's handlers.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::Full;
use pin_project_lite::pin_project;
use steadfast_breaker::{BreakerHandle, CircuitBreaker, CircuitBreakerLayer};
use steadfast_core::{BoxError, Error, Event};
use steadfast_http::Http;
use steadfast_http::kit::{for_server, is_grpc, receive};
use steadfast_timeout::{Timeout, TimeoutLayer};
use tower::{Layer, Service};

use crate::resilience::without_rules;

mod answer;
mod body;

use body::EndWithStatus;
pub use body::ServerBody;

type Responder = dyn Fn(&Error) -> Option<Response<Bytes>> + Send + Sync;

/// A timeout and a circuit breaker for an axum or tonic server. It never fails: it answers.
///
/// ```
/// # #[cfg(feature = "axum")] {
/// use std::time::Duration;
/// use axum::{Router, routing::get};
///
/// let app: Router = Router::new()
///     .route("/", get(|| async { "hello" }))
///     .layer(steadfast::ServerLayer::new(Duration::from_secs(5)));
/// # }
/// ```
///
/// | what happened | HTTP | gRPC |
/// |---|---|---|
/// | the handler ran out of time | 504 | DEADLINE_EXCEEDED |
/// | the route's breaker is open | 503 with `Retry-After` | UNAVAILABLE with pushback |
/// | the inner service failed | 500 | UNAVAILABLE |
///
/// A timeout is never 408, which clients take to mean that the request did not run.
///
/// There is one breaker for each matched route or gRPC method. A client that stalls its upload or hangs up
/// never counts against it.
///
/// The handler's deadline, this layer's
/// or a shorter inbound `grpc-timeout`, also bounds every steadfast client call that it makes; see
/// [`deadline`](crate::deadline).
#[derive(Clone)]
pub struct ServerLayer {
    timeout: TimeoutLayer,
    breaker: CircuitBreakerLayer,
    responder: Option<Arc<Responder>>,
}

impl Default for ServerLayer {
    /// Allows each handler [`DEFAULT_TIMEOUT`](crate::DEFAULT_TIMEOUT), behind the default breaker.
    fn default() -> Self {
        Self::from_parts(TimeoutLayer::default(), CircuitBreakerLayer::default())
    }
}

impl From<TimeoutLayer> for ServerLayer {
    /// The timeout alone.
    fn from(timeout: TimeoutLayer) -> Self {
        Self::from_parts(timeout, without_rules(CircuitBreakerLayer::default()))
    }
}

impl From<CircuitBreakerLayer> for ServerLayer {
    /// The breaker alone.
    fn from(breaker: CircuitBreakerLayer) -> Self {
        Self::from_parts(TimeoutLayer::new(Duration::MAX), breaker)
    }
}

impl ServerLayer {
    /// Allows each handler `limit`, behind the default breaker.
    pub fn new(limit: Duration) -> Self {
        Self::from_parts(TimeoutLayer::new(limit), CircuitBreakerLayer::default())
    }

    /// Uses a timeout and a breaker that you have set up.
    pub fn from_parts(timeout: TimeoutLayer, breaker: CircuitBreakerLayer) -> Self {
        let inbound = for_server(steadfast_breaker::kit::parts(&breaker).1.clone());
        let timeout = steadfast_timeout::kit::for_handlers(timeout).protocol(for_server(Http::default()));
        Self { timeout, breaker: breaker.protocol(inbound), responder: None }
    }

    /// Has a closure make the response for an error. Returning `None` keeps the default one.
    #[must_use]
    pub fn respond_with<B: Into<Bytes>>(
        self,
        responder: impl Fn(&Error) -> Option<Response<B>> + Send + Sync + 'static,
    ) -> Self {
        Self { responder: Some(Arc::new(move |error| Some(responder(error)?.map(Into::into)))), ..self }
    }

    /// Calls `listener` with each event.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        let listener = Arc::new(listener);
        let copy = listener.clone();
        let timeout = self.timeout.on_event(move |event| copy(event));
        Self { timeout, breaker: self.breaker.on_event(move |event| listener(event)), ..self }
    }

    /// A handle to the breakers, which go by route template or by `package.Service/Method`.
    pub fn breaker_handle(&self) -> BreakerHandle {
        self.breaker.handle()
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    /// axum calls this again for each route, and sometimes for each request, so it makes no state.
    fn layer(&self, inner: S) -> Server<S> {
        let guarded = steadfast_breaker::kit::stateless_layer(&self.breaker, inner);
        let inner = self.timeout.layer(guarded);
        Server { inner, responder: self.responder.clone(), unready: None }
    }
}

impl fmt::Debug for ServerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("ServerLayer");
        debug.field("timeout", &self.timeout).field("breaker", &self.breaker).finish_non_exhaustive()
    }
}

type Guarded<S> = Timeout<CircuitBreaker<S>>;

/// The service that [`ServerLayer`] makes.
#[derive(Clone)]
pub struct Server<S> {
    inner: Guarded<S>,
    responder: Option<Arc<Responder>>,
    /// The inner service is beyond use, so this answers every request.
    unready: Option<Error>,
}

impl<S, ReqBody, B> Service<Request<ReqBody>> for Server<S>
where
    S: Service<Request<ReqBody>, Response = Response<B>, Error: Into<BoxError>> + Clone,
    ReqBody: Body + 'static,
    B: ServerBody<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<B>;
    /// Never made. It is the inner service's so that the layer can be optional.
    type Error = S::Error;
    type Future = ServerFuture<<Guarded<S> as Service<Request<ReqBody>>>::Future, B, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if self.unready.is_none() {
            self.unready = ready!(self.inner.poll_ready(cx)).err();
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let grpc = is_grpc(request.headers());
        receive(&mut request);
        let inner = self.unready.is_none().then(|| self.inner.call(request));
        let (unready, responder) = (self.unready.clone(), self.responder.clone());
        ServerFuture { inner, unready, responder, grpc, output: std::marker::PhantomData }
    }
}

impl<S: fmt::Debug> fmt::Debug for Server<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("inner", &self.inner).finish_non_exhaustive()
    }
}

pin_project! {
    /// The response future of [`Server`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ServerFuture<F, B, E> {
        #[pin]
        inner: Option<F>,
        unready: Option<Error>,
        responder: Option<Arc<Responder>>,
        grpc: bool,
        output: std::marker::PhantomData<fn() -> (B, E)>,
    }
}

impl<F, Limited, B, E> Future for ServerFuture<F, B, E>
where
    F: Future<Output = Result<Response<Limited>, Error>>,
    Limited: Body<Data = Bytes, Error = Error> + Send + 'static,
    B: ServerBody,
{
    type Output = Result<Response<B>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = match this.inner.as_pin_mut() {
            Some(inner) => ready!(inner.poll(cx)),
            None => Err(this.unready.take().expect("polled after completion")),
        };
        Poll::Ready(Ok(match result {
            Ok(response) if response.body().is_end_stream() => response.map(|_| B::default()),
            Ok(response) if *this.grpc && is_grpc(response.headers()) => {
                response.map(|body| B::erase(EndWithStatus::new(body)))
            }
            Ok(response) => response.map(B::erase),
            Err(error) => {
                let custom = this.responder.as_ref().and_then(|respond| respond(&error));
                custom
                    .unwrap_or_else(|| answer::response(&error, *this.grpc))
                    .map(|body| B::erase(Full::new(body)))
            }
        }))
    }
}

impl<F, B, E> fmt::Debug for ServerFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerFuture").finish_non_exhaustive()
    }
}
