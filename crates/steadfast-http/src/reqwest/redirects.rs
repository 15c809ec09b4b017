//! Following redirects for reqwest, which would pass most credentials on to another origin.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, TRANSFER_ENCODING};
use http::{HeaderMap, Method};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Request, Response};
use steadfast_core::protocol::{Advice, Delivery, Health, Verdict};
use steadfast_core::{BoxError, Error, ErrorKind};

use crate::credentials;
use crate::replay::ReplayBody;
use crate::request::ReplayRequest;

const MAX_REDIRECTS: usize = 10;
/// The credentials that reqwest itself removes when the origin changes.
const REMOVED_BY_REQWEST: [&str; 4] = ["authorization", "cookie", "cookie2", "proxy-authorization"];

/// Who follows a client's redirects.
#[derive(Clone, Debug)]
pub(super) enum Redirects {
    /// We do, one request at a time.
    ByUs,
    /// reqwest does. Only it can ask a user's policy, or leave out a default header.
    ByReqwest(Arc<Followed>),
}

#[derive(Debug, Default)]
pub(super) struct Followed {
    count: AtomicU64,
    /// The client has sent a credential that reqwest would pass on, so it stays at each request's origin.
    would_leak: AtomicBool,
}

/// The end of one attempt.
pub(super) struct Sent {
    pub(super) result: Result<Response, BoxError>,
    pub(super) was_redirected: bool,
}

/// The names of the builder's default headers that hold credentials. Its `Debug` output is the only way
/// to see them.
fn default_credentials(builder: &ClientBuilder) -> Vec<String> {
    let printed = format!("{builder:?}");
    let headers: Vec<_> =
        printed.split_once("default_headers: {").map_or("", |(_, rest)| rest).split("\": ").collect();
    let named = headers.windows(2).filter_map(|pair| Some((pair[0].rsplit('"').next()?, pair[1])));
    let secret =
        named.filter(|(name, value)| credentials::may_be_secret(name) || value.starts_with("Sensitive"));
    secret.map(|(name, _)| name.to_owned()).collect()
}

fn would_leak(headers: &HeaderMap) -> bool {
    let mut kept = headers.iter().filter(|(name, _)| !REMOVED_BY_REQWEST.contains(&name.as_str()));
    kept.any(|(name, value)| {
        value.is_sensitive() || name == "host" || credentials::may_be_secret(name.as_str())
    })
}

impl Redirects {
    /// For a client with the user's `policy`, if any. It also gives the policy to build that client with.
    pub(super) fn new(builder: &ClientBuilder, policy: Option<Policy>) -> (Self, Policy) {
        let defaults = default_credentials(builder);
        if policy.is_none() && defaults.is_empty() {
            return (Self::ByUs, Policy::none());
        }
        let would_leak = defaults.iter().any(|name| !REMOVED_BY_REQWEST.contains(&name.as_str())).into();
        let followed = Arc::new(Followed { would_leak, ..Followed::default() });
        let (seen, policy) = (followed.clone(), policy.unwrap_or_default());
        let guarded = Policy::custom(move |attempt| {
            let stays = attempt.previous().last().is_some_and(|from| from.origin() == attempt.url().origin());
            if !stays && seen.would_leak.load(Ordering::Relaxed) {
                return attempt.stop();
            }
            seen.count.fetch_add(1, Ordering::Relaxed);
            policy.redirect(attempt)
        });
        (Self::ByReqwest(followed), guarded)
    }

    /// Sends `request` with `send`, and follows its redirects.
    pub(super) async fn follow<F>(
        &self,
        client: &Client,
        mut request: Request,
        mut send: impl FnMut(Request) -> F,
    ) -> Sent
    where
        F: Future<Output = Result<Response, BoxError>>,
    {
        if let Self::ByReqwest(followed) = self {
            followed.would_leak.fetch_or(would_leak(request.headers()), Ordering::Relaxed);
            return followed.watch(send(request)).await;
        }
        let (mut hops, mut has_left_origin) = (0, false);
        loop {
            let body = request.body_mut().as_mut().map(ReplayBody::share);
            let (is_replayable, mut copy) = (!matches!(body, Some(None)), request.copy_with(body.flatten()));
            // Middleware adds credentials, so it is left out once the request has gone elsewhere.
            let result = match has_left_origin {
                true => client.execute(request).await.map_err(BoxError::from),
                false => send(request).await,
            };
            let origin = copy.url().origin();
            if !result.as_ref().is_ok_and(|response| redirect(&mut copy, response, is_replayable)) {
                return Sent { result, was_redirected: hops > 0 };
            }
            hops += 1;
            if hops > MAX_REDIRECTS {
                let verdict = Verdict::new(Delivery::Ambiguous, Health::Neutral, Advice::Final);
                let error = Error::new(ErrorKind::Other, verdict, Some("too many redirects".into()));
                return Sent { result: Err(error.into()), was_redirected: true };
            }
            if copy.url().origin() != origin {
                has_left_origin = true;
                let key =
                    super::request::with_own_extensions(&mut copy, |extensions| extensions.get().cloned());
                credentials::strip(copy.headers_mut(), key);
            }
            request = copy;
        }
    }
}

impl Followed {
    /// A policy runs inside the poll of the future that it redirects, so a count that moves during a poll
    /// is that future's. If it was another thread's, a failure is only needlessly ambiguous.
    async fn watch(&self, response: impl Future<Output = Result<Response, BoxError>>) -> Sent {
        let (mut response, mut was_redirected) = (pin!(response), false);
        let result = poll_fn(|cx| {
            let before = self.count.load(Ordering::Relaxed);
            let poll = response.as_mut().poll(cx);
            was_redirected |= self.count.load(Ordering::Relaxed) != before;
            poll
        });
        Sent { result: result.await, was_redirected }
    }
}

/// Turns `request` into the one that `response` asks for, if it asks for one that can be made.
fn redirect(request: &mut Request, response: &Response, is_replayable: bool) -> bool {
    let becomes_get = match response.status().as_u16() {
        301 | 302 => request.method() == Method::POST,
        303 => true,
        307 | 308 => false,
        _ => return false,
    };
    let location = response.headers().get(LOCATION).and_then(|value| str::from_utf8(value.as_bytes()).ok());
    let Some(url) = location.and_then(|location| response.url().join(location).ok()) else { return false };
    if becomes_get {
        if request.method() != Method::HEAD {
            *request.method_mut() = Method::GET;
        }
        *request.body_mut() = None;
        for name in [CONTENT_TYPE, CONTENT_LENGTH, CONTENT_ENCODING, TRANSFER_ENCODING] {
            request.headers_mut().remove(name);
        }
    }
    *request.url_mut() = url;
    becomes_get || is_replayable
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn credentials_among_the_default_headers_are_seen() {
        let mut hidden = HeaderValue::from_static("a");
        hidden.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert("x-api-key", HeaderValue::from_static("b"));
        headers.insert("x-account", hidden);
        let builder = Client::builder().user_agent("keyed-token-client");
        assert!(default_credentials(&builder).is_empty());
        assert_eq!(default_credentials(&builder.default_headers(headers)), ["x-api-key", "x-account"]);
    }
}
