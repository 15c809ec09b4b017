//! Whose key makes a request repeatable, and how a generated one is written.

use http::HeaderName;
use steadfast::ServerLayer;

use crate::cases::*;
use crate::support::*;

const HEADERS: [&str; 3] = ["idempotency-key", "x-request-key", "paypal-request-id"];

fn keyed_by(name: &'static str) -> ResilienceLayer {
    resilience().key_header(HeaderName::from_static(name))
}

/// Has a plain hyper server forward a stranger's keyed request to a failing backend. Gives how often it ran.
async fn forwarded(layer: ResilienceLayer, method: Method, name: &'static str) -> usize {
    let (backend, ledger) = mock(Reply::status(503));
    let client = backend.under(layer);
    // Once the body is in memory, only `ServerLayer` knows that the request came in from outside.
    let forward = move |request: Request<hyper::body::Incoming>| {
        let (client, (head, body)) = (client.clone(), request.into_parts());
        async move {
            let body = Full::new(body.collect().await.unwrap().to_bytes());
            client.send(Request::from_parts(head, body)).await
        }
    };
    let proxy = service_fn(forward).erase().under(ServerLayer::default()).0;
    let addr = crate::tls::listen(move |socket| {
        let service = hyper_util::service::TowerToHyperService::new(proxy.clone());
        hyper::server::conn::http1::Builder::new()
            .serve_connection(hyper_util::rt::TokioIo::new(socket), service)
    })
    .await;

    let request = with_header(request(method, format!("http://{addr}/pay")), name, "order-1");
    assert_eq!(hyper(Wire::Http1).send(request).await.unwrap().status(), 503);
    ledger.ran()
}

#[tokio::test]
async fn a_strangers_key_does_not_make_a_forwarded_request_repeatable() {
    let mut cases = Cases::default();
    for name in HEADERS {
        for method in [Method::POST, Method::PATCH] {
            let runs = forwarded(keyed_by(name), method.clone(), name).await;
            cases.check((name, method), runs == 1, runs);
        }
    }
}

#[tokio::test]
async fn a_strangers_key_counts_where_it_is_trusted() {
    for name in HEADERS {
        let trusting = keyed_by(name).retry(|retry| retry.trust_forwarded_keys(true));
        assert_eq!(forwarded(trusting, Method::POST, name).await, 4, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_key_counts_in_any_header() {
    for name in HEADERS {
        let (backend, ledger) = mock(Reply::status(503));
        backend.under(keyed_by(name)).send(with_header(post(), name, "order-1")).await.unwrap();
        assert_eq!(ledger.arrived(), 4, "{name}");
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// `Idempotency-Key` is a structured-field string. Vendors' own headers take the UUID as it is.
#[tokio::test(start_paused = true)]
async fn a_generated_key_is_quoted_only_in_the_standard_header() {
    let mut cases = Cases::default();
    let layers = HEADERS.into_iter().chain(["x-idempotency-key"]).map(|name| (name, keyed_by(name)));
    for (name, layer) in layers.chain([("idempotency-key", resilience())]) {
        let (backend, ledger) = mock([Reply::lost(), Reply::ok()]);
        backend.under(layer.retry(|retry| retry.generate_keys(true))).send(post()).await.unwrap();
        let requests = ledger.requests();
        assert_eq!(requests[0].headers[name], requests[1].headers[name]);

        let key = requests[0].headers[name].to_str().unwrap();
        let bare = if name == "idempotency-key" { key.strip_circumfix('"', '"') } else { Some(key) };
        cases.check(name, bare.is_some_and(is_uuid), key);
    }
}
