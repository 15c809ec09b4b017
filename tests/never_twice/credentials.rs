//! A redirect to another origin takes no secret with it.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use reqwest::redirect::Policy;
use steadfast::redirect::FollowRedirectLayer;
use steadfast_test::Received;

use crate::cases::*;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Follower {
    Layer,
    ReqwestService,
    ReqwestMiddleware,
}

const FOLLOWERS: [Follower; 3] = [Follower::Layer, Follower::ReqwestService, Follower::ReqwestMiddleware];

impl Follower {
    async fn post(self, layer: ResilienceLayer, url: String, headers: HeaderMap) -> StatusCode {
        self.post_with(steadfast::reqwest::Client::new(reqwest_builder()).unwrap(), layer, url, headers).await
    }

    async fn post_with(
        self,
        client: steadfast::reqwest::Client,
        layer: ResilienceLayer,
        url: String,
        headers: HeaderMap,
    ) -> StatusCode {
        match self {
            Self::Layer => {
                let mut request = request(Method::POST, url);
                *request.headers_mut() = headers;
                let client = hyper(Wire::Http1).under(FollowRedirectLayer::default()).under(layer);
                client.send(request).await.unwrap().status()
            }
            Self::ReqwestService => {
                let request = client.post(url).headers(headers).body("10 EUR").build().unwrap();
                layer.layer(client).oneshot(request).await.unwrap().status()
            }
            Self::ReqwestMiddleware => {
                let client = steadfast::reqwest::with_layer(client, layer).build();
                client.post(url).headers(headers).body("10 EUR").send().await.unwrap().status()
            }
        }
    }
}

const SECRET: &str = "secret.test";
const SECRET_NAMES: [&str; 5] = ["authorization", "cookie", "x-api-key", "private-token", "host"];

fn header(name: &'static str, value: &'static str) -> (HeaderName, HeaderValue) {
    (HeaderName::from_static(name), HeaderValue::from_static(value))
}

/// Headers that are secret by name, one that is secret only by its mark, and one that is harmless.
fn secrets() -> HeaderMap {
    let mut marked = header("x-shop", SECRET);
    marked.1.set_sensitive(true);
    SECRET_NAMES
        .map(|name| header(name, SECRET))
        .into_iter()
        .chain([marked, header("accept-language", "fi")])
        .collect()
}

fn secrets_in(request: &Received) -> Vec<String> {
    request.headers.iter().filter(|(_, value)| *value == SECRET).map(|(name, _)| name.to_string()).collect()
}

#[tokio::test]
async fn a_redirect_to_another_origin_is_followed_without_secrets() {
    let mut cases = Cases::default();
    for follower in FOLLOWERS {
        for status in [301, 302, 303, 307, 308] {
            let other = Server::start(Reply::ok()).await;
            let origin = Server::start(redirect(status, other.url("/moved"))).await;
            assert_eq!(
                follower.post(resilience(), origin.url("/pay"), secrets()).await,
                200,
                "{follower:?} {status}"
            );
            assert_eq!(secrets_in(&origin.ledger().requests()[0]).len(), SECRET_NAMES.len() + 1);

            let followed = &other.ledger().requests()[0];
            cases.check((follower, status), secrets_in(followed).is_empty(), secrets_in(followed));
            let (host, language) = (&followed.headers["host"], followed.headers.get("accept-language"));
            let intact = *host == other.addr().to_string() && language.is_some();
            cases.check((follower, status), intact, (host, language));
            assert_eq!(followed.body, if status >= 307 { "10 EUR" } else { "" }, "{follower:?} {status}");
        }
    }
}

#[tokio::test]
async fn secrets_do_not_come_back_on_a_later_hop_within_the_other_origin() {
    let mut cases = Cases::default();
    for follower in FOLLOWERS {
        let other = Server::start([redirect(307, "/again"), Reply::ok()]).await;
        let origin = Server::start([redirect(307, "/nearby"), redirect(307, other.url("/moved"))]).await;
        assert_eq!(follower.post(resilience(), origin.url("/pay"), secrets()).await, 200, "{follower:?}");
        let leaked: Vec<_> = other.ledger().requests().iter().map(secrets_in).collect();
        cases.check(follower, leaked.len() == 2 && leaked.concat().is_empty(), leaked);
    }
}

#[tokio::test]
async fn a_redirect_within_the_origin_keeps_its_secrets() {
    for follower in FOLLOWERS {
        let origin = Server::start([redirect(307, "/moved"), Reply::ok()]).await;
        assert_eq!(follower.post(resilience(), origin.url("/pay"), secrets()).await, 200, "{follower:?}");
        assert_eq!(secrets_in(&origin.ledger().requests()[1]).len(), SECRET_NAMES.len() + 1, "{follower:?}");
    }
}

#[tokio::test]
async fn an_idempotency_key_follows_a_redirect_so_that_a_retry_is_still_safe_there() {
    let (mut cases, name) = (Cases::default(), "x-request-key");
    for follower in FOLLOWERS {
        for generated in [false, true] {
            let other = Server::start(Reply::ok()).await;
            let origin = Server::start(redirect(307, other.url("/moved"))).await;
            let layer = resilience().key_header(HeaderName::from_static(name));
            let layer = layer.retry(|retry| retry.generate_keys(generated));
            let headers = HeaderMap::from_iter((!generated).then(|| header(name, SECRET)));
            assert_eq!(follower.post(layer, origin.url("/pay"), headers).await, 200, "{follower:?}");
            assert!(origin.ledger().requests()[0].headers.contains_key(name));
            let key = other.ledger().requests()[0].headers.get(name).cloned();
            cases.check((follower, generated), key.is_some(), key);
        }
    }
}

/// reqwest adds default headers to every request, so there a redirect may be handed back instead.
#[tokio::test]
async fn a_reqwest_builders_own_headers_and_policy_leak_nothing() {
    use steadfast::reqwest::Client;

    let mut cases = Cases::default();
    let by_default = || reqwest_builder().default_headers(secrets());
    let follow_all = || Policy::custom(|attempt| attempt.follow());
    for follower in [Follower::ReqwestService, Follower::ReqwestMiddleware] {
        for (name, client, headers) in [
            ("default headers", Client::new(by_default()), HeaderMap::new()),
            ("custom policy", Client::with_redirects(reqwest_builder(), follow_all()), secrets()),
            ("limited policy", Client::with_redirects(reqwest_builder(), Policy::limited(3)), secrets()),
            ("both", Client::with_redirects(by_default(), follow_all()), HeaderMap::new()),
        ] {
            let other = Server::start(Reply::ok()).await;
            let origin = Server::start(redirect(307, other.url("/moved"))).await;
            let status = follower.post_with(client.unwrap(), resilience(), origin.url("/pay"), headers).await;
            assert_eq!(status, if other.ledger().arrived() == 0 { 307 } else { 200 }, "{follower:?} {name}");
            assert_eq!(secrets_in(&origin.ledger().requests()[0]).len(), SECRET_NAMES.len() + 1);
            let leaked: Vec<_> = other.ledger().requests().iter().flat_map(secrets_in).collect();
            cases.check((follower, name), leaked.is_empty(), leaked);
        }
    }
}
