//! A reqwest client whose results say whether a redirect was followed.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Request, Response, Url};
use steadfast_core::kit::CallContext;
use steadfast_core::protocol::{Facts, LimitBody, Protocol, Verdict};
use steadfast_core::{BoxError, Error};

use super::redirects::{Redirects, Sent};
use crate::facts::{HttpFacts, Requests};
use crate::request::HttpRequest;
use crate::rules::Http;

/// A `reqwest::Client` that knows when it has followed a redirect, keeps credentials at their own origin,
/// and makes no retries of its own.
///
/// It is a tower service. It also dereferences to the client inside, for building requests. One that is
/// sent with that client's own `send` goes around the layers, and follows no redirect.
#[derive(Clone, Debug)]
pub struct Client {
    client: reqwest::Client,
    redirects: Redirects,
}

impl Client {
    /// Builds a client that follows up to 10 redirects. This replaces the builder's own redirect and
    /// retry policies.
    pub fn new(builder: ClientBuilder) -> reqwest::Result<Self> {
        Self::build(builder, None)
    }

    /// Builds a client that follows redirects by `policy`. Once it has sent a credential that reqwest
    /// would pass on, such as `x-api-key`, it hands back any redirect to another origin.
    pub fn with_redirects(builder: ClientBuilder, policy: Policy) -> reqwest::Result<Self> {
        Self::build(builder, Some(policy))
    }

    fn build(builder: ClientBuilder, policy: Option<Policy>) -> reqwest::Result<Self> {
        let (redirects, policy) = Redirects::new(&builder, policy);
        Ok(Self { client: builder.redirect(policy).retry(reqwest::retry::never()).build()?, redirects })
    }
}

/// Whether a result is about a request to `url`. The query is left out, since middleware may sign it.
fn is_from(result: &Result<Response, BoxError>, url: &Url) -> bool {
    let from = result
        .as_ref()
        .map_or_else(|error| error.downcast_ref().and_then(reqwest::Error::url), |it| Some(it.url()));
    from.is_some_and(|from| (from.authority(), from.path()) == (url.authority(), url.path()))
}

/// Makes one attempt with `client`. `send` passes a request to it, perhaps through middleware.
pub async fn send_through<F>(
    client: &Client,
    request: Request,
    send: impl FnMut(Request) -> F,
) -> Result<Response, Error>
where
    F: Future<Output = Result<Response, BoxError>>,
{
    let (facts, url) =
        (HttpFacts { bodyless: request.is_bodyless(), ..HttpFacts::UNKNOWN }, request.url().clone());
    let Sent { result, was_redirected } = client.redirects.follow(&client.client, request, send).await;
    // Middleware can hand back the failure of a request of its own, made after ours had run.
    let is_direct = !was_redirected && is_from(&result, &url);
    match result {
        Ok(mut response) => {
            if !response.status().is_success() {
                response.extensions_mut().insert(if is_direct { Requests::One } else { Requests::Several });
            }
            Ok(response)
        }
        Err(error) => {
            let error = Error::adopt(error, |error| facts.read_client_error(error, is_direct));
            Err(if is_direct { error } else { error.revised(Verdict::doubt) })
        }
    }
}

impl std::ops::Deref for Client {
    type Target = reqwest::Client;

    fn deref(&self) -> &reqwest::Client {
        &self.client
    }
}

impl tower::Service<Request> for Client {
    type Response = Response;
    type Error = Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> ResponseFuture {
        let is_outermost = CallContext::from_marker(None, false).is_outermost();
        let (client, outermost) = (self.clone(), is_outermost.then(|| Http::default().facts(&request)));
        ResponseFuture(Box::pin(async move {
            let send = |request| {
                let response = client.execute(request);
                async { response.await.map_err(BoxError::from) }
            };
            let mut result = send_through(&client, request, send).await;
            if let Some(facts) = outermost {
                result.iter_mut().for_each(|response| facts.end_call(response));
                result = result.map_err(|error| error.ending_call(facts.fingerprint()));
            }
            result
        }))
    }
}

/// The response future of [`Client`].
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture(Pin<Box<dyn Future<Output = Result<Response, Error>> + Send>>);

impl Future for ResponseFuture {
    type Output = Result<Response, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
