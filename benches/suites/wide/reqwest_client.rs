//! reqwest's requests and responses, with the last step answered from memory. Each body is read.

use std::fmt::Debug;

use async_trait::async_trait;
use http::{Extensions, StatusCode};
use reqwest::{Request, Response, ResponseBuilderExt};
use reqwest_middleware::{ClientBuilder, Error, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use steadfast::ResilienceLayer;
use steadfast::reqwest::{Client, with_layer};
use steadfast_benches::exchange::{RESPONSE_BODY, http_request};
use steadfast_benches::local::call;
use steadfast_benches::settings::MAX_RETRIES;
use steadfast_benches::wake::pending_once;
use tower::{Layer, Service, service_fn};

use crate::row::{Row, Side, repeat};

async fn answer(request: Request) -> Result<Response, Error> {
    pending_once().await;
    let response = http::Response::builder().url(request.url().clone()).body(RESPONSE_BODY);
    Ok(response.expect("the response is well formed").into())
}

struct Terminal;

#[async_trait]
impl Middleware for Terminal {
    async fn handle(&self, request: Request, _: &mut Extensions, _: Next<'_>) -> Result<Response, Error> {
        answer(request).await
    }
}

fn sending(mut service: impl Service<Request, Response = Response, Error: Debug> + 'static) -> Side {
    let request = Request::try_from(http_request(1)).expect("the URL is valid");
    repeat(async move || {
        let request = request.try_clone().expect("the body is in memory");
        let response = call(&mut service, request).await.expect("the call succeeds");
        assert_eq!(response.status(), StatusCode::OK);
        assert_eq!(response.bytes().await.expect("the body is whole"), RESPONSE_BODY);
    })
}

pub fn rows() -> Vec<Row> {
    let client = Client::new(reqwest::Client::builder().no_proxy()).expect("a client can be built");
    let chain = |builder: ClientBuilder| sending(builder.with(Terminal).build());
    let ours = || chain(with_layer(client.clone(), ResilienceLayer::default()));
    let plain = || ClientBuilder::new((*client).clone());
    let policy = ExponentialBackoff::builder().build_with_max_retries(MAX_RETRIES);
    let peer = chain(plain().with(RetryTransientMiddleware::new_with_policy(policy)));
    let service = sending(ResilienceLayer::default().layer(service_fn(answer)));
    vec![
        Row::new("reqwest: as a tower service", service, sending(service_fn(answer))),
        Row::new("reqwest: as middleware", ours(), chain(plain())),
        Row::new("reqwest: as middleware, beside retries alone", ours(), peer).beside("reqwest-retry"),
    ]
}
