//! steadfast for reqwest.
//!
//! ```no_run
//! use steadfast::reqwest::ErrorExt;
//! use steadfast::{ResilienceLayer, ResponseExt};
//!
//! # async fn run() -> Result<(), steadfast::BoxError> {
//! let client = steadfast::reqwest::Client::new(reqwest::Client::builder())?;
//! let client = steadfast::reqwest::with_layer(client, ResilienceLayer::default()).build();
//!
//! match client.post("https://api.example.com/charges").body("{}").send().await {
//!     Ok(response) => println!("{} after {}", response.status(), response.report()),
//!     Err(error) => println!("{error}; may have run: {}", error.is_ambiguous()),
//! }
//! # Ok(()) }
//! ```
//!
//! A [`Client`] is also a tower service, so the layers go around it with `ServiceBuilder`.
//!
//! # A client that was not built here
//!
//! The layers also go around a plain `reqwest::Client`, and [`ResilienceLayer`] is a
//! `reqwest_middleware::Middleware`. But such a client follows redirects without saying so: a POST that
//! ran, was redirected, and then met a dead host looks just like one that was never sent. So there
//! every failure is ambiguous, and only repeatable requests are retried. It also makes up to two
//! retries of its own.

use ::reqwest::{Request, Response};
use http::Extensions;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use steadfast_core::kit::Lock;
use steadfast_core::protocol::Verdict;
use steadfast_core::{BoxError, Error};
use steadfast_http::kit::{RequestWithExtensions, send_through, steadfast_cause};
pub use steadfast_http::reqwest::Client;
use tower::ServiceExt;

use crate::ResilienceLayer;

/// Starts a `reqwest_middleware` client with `layer` as its outermost middleware.
///
/// Depend on `reqwest-middleware` 0.5 to name the client and its error, and for its `json`, `query`,
/// `form` and `multipart` features.
///
/// Middleware that you add runs once for each attempt, and for each redirect. Marks such as
/// [`Repeatable`](crate::Repeatable) go on a request through `with_extension`.
pub fn with_layer(client: Client, layer: ResilienceLayer) -> ClientBuilder {
    ClientBuilder::new((*client).clone()).with(OverOwnClient(layer, client))
}

/// Reads steadfast's [`Error`] out of reqwest-middleware's, and out of reqwest's for a response body.
pub trait ErrorExt {
    /// The error, if it came from steadfast.
    fn steadfast(&self) -> Option<&Error>;

    /// Whether the request may have taken effect. An error from elsewhere is taken to be ambiguous.
    fn is_ambiguous(&self) -> bool {
        self.steadfast().is_none_or(Error::is_ambiguous)
    }
}

impl ErrorExt for reqwest_middleware::Error {
    fn steadfast(&self) -> Option<&Error> {
        match self {
            Self::Middleware(error) => error.downcast_ref(),
            Self::Reqwest(error) => error.steadfast(),
        }
    }
}

impl ErrorExt for ::reqwest::Error {
    fn steadfast(&self) -> Option<&Error> {
        steadfast_cause(self)
    }
}

/// The layer over a [`Client`], whose redirects it follows.
struct OverOwnClient(ResilienceLayer, Client);

#[async_trait::async_trait]
impl Middleware for OverOwnClient {
    async fn handle(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Handled {
        run(&self.0, Some(&self.1), request, extensions, next).await
    }
}

#[async_trait::async_trait]
impl Middleware for ResilienceLayer {
    async fn handle(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Handled {
        run(self, None, request, extensions, next).await
    }
}

type Handled = reqwest_middleware::Result<Response>;

async fn run(
    layer: &ResilienceLayer,
    client: Option<&Client>,
    request: Request,
    extensions: &mut Extensions,
    next: Next<'_>,
) -> Handled {
    let request = RequestWithExtensions(request, extensions.clone());
    let latest = Lock::new(extensions);
    let rest = Rest { next, client, latest: &latest };
    layer.stateless_layer(rest).oneshot(request).await.map_err(reqwest_middleware::Error::middleware)
}

/// The rest of the middleware chain, as a service.
#[derive(Clone)]
struct Rest<'a, 'e> {
    next: Next<'a>,
    /// The client at its end, if that is ours.
    client: Option<&'a Client>,
    /// The caller's extensions, which get what the chain adds during the latest attempt.
    latest: &'a Lock<&'e mut Extensions>,
}

impl<'a> tower::Service<RequestWithExtensions> for Rest<'a, '_> {
    type Response = Response;
    type Error = BoxError;
    type Future = std::pin::Pin<Box<dyn Future<Output = Result<Response, BoxError>> + Send + 'a>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), BoxError>> {
        std::task::Poll::Ready(Ok(()))
    }

    fn call(&mut self, RequestWithExtensions(request, extensions): RequestWithExtensions) -> Self::Future {
        let Self { next, client, latest } = self.clone();
        let send = move |request: Request| {
            let (next, mut extensions) = (next.clone(), extensions.clone());
            async move {
                let result = next.run(request, &mut extensions).await;
                **latest.lock() = extensions;
                result.map_err(|error| match error {
                    reqwest_middleware::Error::Reqwest(error) => BoxError::from(error),
                    // Ours stays flat, but it may be about another call that the middleware made.
                    reqwest_middleware::Error::Middleware(error) => error
                        .downcast::<Error>()
                        .map_or_else(BoxError::from, |ours| ours.revised(Verdict::doubt).into()),
                })
            }
        };
        Box::pin(async move {
            match client {
                Some(client) => Ok(send_through(client, request, send).await?),
                None => send(request).await,
            }
        })
    }
}
