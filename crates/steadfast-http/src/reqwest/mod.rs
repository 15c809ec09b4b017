//! reqwest's requests, responses and errors.
//!
//! reqwest follows redirects by itself, and its errors don't say whether it did. A POST that ran,
//! was redirected, and then met a dead host looks just like one that was never sent. So around a
//! plain `reqwest::Client` every failure is ambiguous, and a POST is never retried. Build a
//! [`Client`] instead, which records redirects, to get proofs back.

use std::future::Future;
use std::task::{Context, Poll};

use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Request, Response, Url};
use steadfast_core::kit::Key;
use steadfast_core::protocol::Protocol;
use steadfast_core::{BoxError, Error};

use crate::Http;
pub use crate::trace::Traced;
use crate::trace::note_redirect;

mod request;
mod response;

pub use request::RequestWithExtensions;

/// reqwest prints the whole URL, query included, in its errors.
pub(crate) fn without_url(error: BoxError) -> BoxError {
    error.downcast::<reqwest::Error>().map_or_else(|other| other, |error| Box::new(error.without_url()))
}

/// Where a request was sent, less the query, which middleware may add a signature to.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination(Key);

impl Destination {
    pub fn of(url: &Url) -> Self {
        Self(Key::of((url.authority(), url.path())))
    }

    /// Middleware can hand back the failure of a request of its own, made after ours had run. Within
    /// [`Client::trace`], this has one from elsewhere count as a redirect's follow-up would.
    pub fn check(self, result: Result<&Response, &reqwest::Error>) {
        let url = match result {
            Ok(response) if response.status().as_u16() < 400 => return,
            Ok(response) => Some(response.url()),
            Err(error) => error.url(),
        };
        if url.map(Self::of) != Some(self) {
            note_redirect();
        }
    }
}

/// A `reqwest::Client` that records the redirects that it follows, and makes no retries of its own.
///
/// It is a tower service. It also dereferences to the client inside, for building requests.
#[derive(Clone, Debug)]
pub struct Client(reqwest::Client);

impl Client {
    /// Builds a client that follows up to 10 redirects. This replaces the builder's own redirect and
    /// retry policies.
    pub fn new(builder: ClientBuilder) -> reqwest::Result<Self> {
        Self::with_redirects(builder, Policy::default())
    }

    /// Builds a client that follows redirects by `policy`.
    pub fn with_redirects(builder: ClientBuilder, policy: Policy) -> reqwest::Result<Self> {
        let recording = Policy::custom(move |attempt| {
            note_redirect();
            policy.redirect(attempt)
        });
        builder.redirect(recording).retry(reqwest::retry::never()).build().map(Self)
    }

    /// Follows a future that sends `request` through this client, so that its result says whether
    /// it was redirected.
    #[doc(hidden)]
    pub fn trace<F: Future>(request: Request, send: impl FnOnce(Request) -> F) -> Traced<F> {
        let facts = Http::default().facts(&request);
        Traced::new(send(request), facts)
    }
}

impl std::ops::Deref for Client {
    type Target = reqwest::Client;

    fn deref(&self) -> &reqwest::Client {
        &self.0
    }
}

impl tower::Service<Request> for Client {
    type Response = Response;
    type Error = Error;
    type Future = Traced<<reqwest::Client as tower::Service<Request>>::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        Self::trace(request, |request| self.0.call(request))
    }
}
