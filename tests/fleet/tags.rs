//! Which requests share a scope, and the bound on scopes.

use steadfast::{ErrorKind, Outcome, Tag};
use steadfast_test::{Mock, Reply};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn one_tenants_quota_never_pauses_another() {
    for header in ["authorization", "x-api-key", "cookie"] {
        let (mock, layer) = (once(throttled(5), Reply::ok()), retry());
        let (control, client, began) = (layer.control(), wrap(layer, bare(&mock)), Instant::now());
        send(&client, with_header(post("/"), header, "alices-secret")).await.unwrap();
        assert!(!format!("{:?}", control.inspect()).contains("secret"));
        send(&client, with_header(get("/"), header, "bobs-secret")).await.unwrap();
        send(&client, with_header(get("http://other/"), header, "alices-secret")).await.unwrap();
        send(&client, with_header(get("/"), header, "alices-secret")).await.unwrap();
        assert_eq!(arrivals(&mock, began), [0, 0, 0, 5000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_sets_the_tag_and_a_requests_own_wins() {
    let mock = once(throttled(5), Reply::ok());
    let layer = retry().tag_with(|_| Some(Tag::new("account")));
    let (client, began) = (wrap(layer, bare(&mock)), Instant::now());
    send(&client, post("http://eu/")).await.unwrap();
    let mut apart = get("http://eu/");
    apart.extensions_mut().insert(Tag::new("apart"));
    send(&client, apart).await.unwrap();
    send(&client, get("http://us/")).await.unwrap();
    assert_eq!(arrivals(&mock, began), [0, 0, 5000]);
}

#[tokio::test(start_paused = true)]
async fn one_layer_keeps_two_services_without_an_authority_apart() {
    let (layer, a, b) = (retry(), once(throttled(5), Reply::ok()), Mock::new(Reply::ok()));
    let (clients, began) = ([&a, &b].map(|mock| wrap(layer.clone(), bare(mock))), Instant::now());
    for at in [0, 1, 0] {
        send(&clients[at], http::Request::post("/").body(Body::empty()).unwrap()).await.unwrap();
    }
    assert_eq!((arrivals(&a, began), arrivals(&b, began)), (vec![0, 5000], vec![0]));
}

#[tokio::test(start_paused = true)]
async fn tags_are_bounded_but_an_abort_is_never_evicted() {
    let layer = retry().max_origins(64).classify(|attempt| (attempt.status()? == 401).then(Outcome::abort));
    let mock = once(Reply::status(401), throttled(50));
    let (control, client) = (layer.control(), wrap(layer, bare(&mock)));
    send(&client, get("http://banned/")).await.unwrap();
    for tenant in 0..2000 {
        send(&client, with_header(post("/"), "authorization", &tenant.to_string())).await.unwrap();
    }
    assert!((32..=64).contains(&control.inspect().len()));
    tokio::time::sleep(secs(86_400)).await;
    assert_eq!(control.inspect().len(), 1);
    assert_eq!(send(&client, get("http://banned/")).await.unwrap_err().kind(), ErrorKind::Aborted);
}
