//! Things that fail separately have separate breakers.

use axum::Router;
use http::StatusCode;
use steadfast::{Endpoint, Failover, ServerLayer};

use crate::cases::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn endpoints_whose_names_start_with_the_same_word_fail_separately() {
    let mut cases = Cases::default();
    for names in
        [["eu west", "eu east"], ["eu", "eu east"], ["eu west 1", "eu west 2"], ["eu-west", "eu-east"]]
    {
        let (down, up) = (Mock::new(Reply::refused()), Mock::new(Reply::ok().delay(millis(500))));
        let failover =
            Failover::new([Endpoint::new(names[0], down.clone()), Endpoint::new(names[1], up)]).unwrap();
        let (breakers, client) =
            (failover.handle(), failover.erase().under(ResilienceLayer::default().seed(1)));

        let calls = (0..1000).map(async |index| {
            sleep(millis(10) * index).await;
            client.send(post()).await.is_err()
        });
        let failed = join_all(calls).await.into_iter().filter(|failed| *failed).count();
        cases.check(names, failed == 0, format_args!("{failed} calls failed"));

        // A shared breaker that the healthy endpoint kept closed would fail no call either.
        let (states, tried) = (names.map(|name| breakers.state(name)), down.ledger().arrived());
        let apart = states[0] != BreakerState::Closed && states[1] == BreakerState::Closed && tried < 100;
        cases.check(names, apart, format_args!("{states:?}, {tried} calls tried the first"));
    }
}

#[tokio::test(start_paused = true)]
async fn each_nested_service_has_a_breaker_of_its_own() {
    let answer = |status: StatusCode| axum::routing::any(move || async move { status });
    let mounts = || {
        Router::new()
            .nest_service("/broken", answer(StatusCode::INTERNAL_SERVER_ERROR))
            .nest_service("/healthy", answer(StatusCode::OK))
    };
    let mut cases = Cases::default();
    let by_count =
        || CircuitBreakerLayer::default().open_when([steadfast::OpenRule::Consecutive(10)]).unwrap();
    for (prefix, app, layer) in [
        ("", mounts(), ServerLayer::default()),
        ("", mounts(), by_count().into()),
        ("/v1", Router::new().nest("/v1", mounts()), ServerLayer::default()),
    ] {
        let app = app.layer(layer);
        let status = async |path: String| {
            let request = Request::get(format!("{prefix}{path}")).body(axum::body::Body::empty()).unwrap();
            app.clone().oneshot(request).await.unwrap().status().as_u16()
        };
        for item in 0..50 {
            status(format!("/broken/items/{item}")).await;
        }
        let found = [status("/broken/items/50".into()).await, status("/healthy/items/1".into()).await];
        cases.check(prefix, found == [503, 200], found);
    }
}
