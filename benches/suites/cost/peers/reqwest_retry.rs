//! reqwest-retry with its default classifier. A last middleware answers, so nothing is ever sent.

use async_trait::async_trait;
use http::Extensions;
use reqwest::{Client, Request, Response};
use reqwest_middleware::{ClientBuilder, Error, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use steadfast_benches::backend::Backend;
use steadfast_benches::exchange::{Exchange, Http, http_request, unavailable};
use steadfast_benches::settings::MAX_RETRIES;
use tower::ServiceExt;

use super::REQWEST_RETRY;
use crate::contender::{Contender, Work};

#[derive(Clone, Copy)]
struct Reqwest;

impl Exchange for Reqwest {
    const NAME: &'static str = "reqwest";

    type Request = Request;
    type Response = Response;
    type Error = Error;

    fn template(origin: usize) -> Request {
        http_request(origin).try_into().expect("the URL is valid")
    }

    fn copy(template: &Request) -> Request {
        template.try_clone().expect("the body is in memory")
    }

    fn success() -> Response {
        Http::success().map(reqwest::Body::wrap).into()
    }

    fn failure() -> Result<Response, Error> {
        Ok(unavailable(Http::success()).map(reqwest::Body::wrap).into())
    }
}

struct Terminal(Backend<Reqwest>);

#[async_trait]
impl Middleware for Terminal {
    async fn handle(&self, request: Request, _: &mut Extensions, _: Next<'_>) -> Result<Response, Error> {
        self.0.oneshot(request).await
    }
}

fn client() -> ClientBuilder {
    ClientBuilder::new(Client::builder().no_proxy().build().expect("a client can be built"))
}

pub fn contenders() -> [Contender; 2] {
    [
        // The floor includes the middleware chain, so the net figure is the retry middleware alone.
        Contender::new(Work::Bare, Reqwest::NAME, |backend, _| client().with(Terminal(backend)).build()),
        Contender::new(Work::Retry, REQWEST_RETRY, |backend, settings| {
            let policy = ExponentialBackoff::builder()
                .retry_bounds(settings.base_delay, settings.max_delay)
                .build_with_max_retries(MAX_RETRIES);
            client().with(RetryTransientMiddleware::new_with_policy(policy)).with(Terminal(backend)).build()
        }),
    ]
}
