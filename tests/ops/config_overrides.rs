//! How a config combines with code, and its overrides with each other.

use std::sync::Arc;
use std::time::Duration;

use steadfast::{BreakerState, ErrorKind, Hedging, Limit, ResilienceLayer, RetryPolicy};
use steadfast_test::Reply;
use tower::retry::budget::TpsBudget;

use crate::support::{Client, config, configured, failing_over, grpc_request, request, secs};

/// `code` and a config, put together in both orders.
fn both_orders(text: &str, code: impl Fn(ResilienceLayer) -> ResilienceLayer) -> [ResilienceLayer; 2] {
    [code(configured(text)), code(ResilienceLayer::default()).with_config(&config(text)).unwrap()]
}

#[tokio::test(start_paused = true)]
async fn a_config_wins_key_by_key_whichever_comes_first() {
    let policy = RetryPolicy { max_retries: 9, base_delay: secs(1), max_delay: secs(1) };
    let code = |layer: ResilienceLayer| {
        layer.retry_policy(policy).retry(|retry| retry.jitter(steadfast::Jitter::None))
    };
    for layer in both_orders("retry.max_retries = 2", code) {
        assert_eq!(Client::failing(&layer).time_taken("GET http://a/").await, secs(2));
    }
    for layer in both_orders("retry.base_delay = '3s'\nretry.max_retries = 1", code) {
        assert_eq!(
            Client::failing(&layer).time_taken("GET http://a/").await,
            secs(3),
            "not cut to the code's cap"
        );
    }
}

#[test]
fn every_builder_call_shows_through_a_config() {
    let text = "timeout.body = '9s'\nretry.cap_hints = true\nbreaker.wait_for_probe = '1s'";
    let calls: [fn(ResilienceLayer) -> ResilienceLayer; 6] = [
        |layer| layer.timeout(secs(7)),
        |layer| layer.idle_timeout(secs(7)),
        |layer| layer.without_retry(),
        |layer| layer.retry(|_| steadfast::RetryLayer::default().replay_limit(7)),
        |layer| layer.try_retry(|retry| retry.hedge(Hedging::default())).unwrap(),
        |layer| layer.try_breaker(|breaker| breaker.open_for(secs(7), secs(7))).unwrap(),
    ];
    let settings = |layer: ResilienceLayer| format!("{:?}", layer.settings_for("http://a", "GET", "/"));
    for call in calls {
        let [one, other] = both_orders(text, call).map(settings);
        assert!(one == other && one != settings(configured(text)), "{one}\n{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_config_wins_over_closures_and_tower_budgets() {
    let text = "retry = { jitter = 'none', budget.enabled = false }";
    let empty = || Arc::new(TpsBudget::new(secs(1), 0, 0.0));
    for layer in
        both_orders(text, |layer| layer.retry(|retry| retry.backoff(|_, _| secs(0)).custom_budget(empty())))
    {
        assert_eq!(Client::failing(&layer).time_taken("GET http://a/").await, Duration::from_millis(3500));
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_clone_leaves_the_original_alone() {
    let (original, handle) = configured("retry.jitter = 'none'").without_breaker().reloadable();
    let clients = [Client::failing(&original.clone().without_retry()), Client::failing(&original)];
    assert_eq!(
        (clients[0].attempts("GET http://a/").await, clients[1].attempts("GET http://a/").await),
        (1, 4)
    );
    handle.reload(&config("retry.max_retries = 1")).unwrap();
    assert_eq!(
        (clients[0].attempts("GET http://a/").await, clients[1].attempts("GET http://a/").await),
        (2, 2)
    );
}

#[test]
fn overrides_inherit_from_every_wider_one() {
    let layer = configured(
        r#"
        retry = { max_retries = 1, base_delay = "1ms", max_hint = "1s" }
        routes."/v1/*".retry = { max_retries = 3, max_hint = "3s" }
        routes."/v1/{name}".retry.max_retries = 4
        routes."/v1/search".retry.max_retries = 5
        routes."post /v1/search".retry.max_retries = 6
        routes."*/slow".retry.base_delay = "7ms"
        [origins."HTTPS://A:443/"]
        retry = { max_retries = 2, base_delay = "2ms" }
        routes."/v1/{id}".retry.max_retries = 8
        "#,
    );
    for (origin, method, path, expected) in [
        ("https://b", "GET", "/", (1, 1, 1)),
        ("https://a", "GET", "/", (2, 2, 1)),
        ("http://a", "GET", "/", (1, 1, 1)),
        ("https://b", "GET", "/v1/x/y", (3, 1, 3)),
        ("https://a", "GET", "/v1/x/y", (3, 2, 3)),
        ("https://b", "GET", "/v1/x", (4, 1, 3)),
        ("https://b", "GET", "/v1/search", (5, 1, 3)),
        ("https://b", "POST", "/v1/search", (6, 1, 3)),
        ("https://b", "GET", "/v1/x/slow", (3, 7, 3)),
        ("https://b", "GET", "/v2/slow", (1, 7, 1)),
        ("https://a", "GET", "/v1/slow", (8, 7, 3)),
        ("https://a", "POST", "/v1/search", (8, 2, 3)),
    ] {
        let retry = layer.settings_for(origin, method, path).retry;
        let found = (retry.policy.max_retries, retry.policy.base_delay.as_millis(), retry.max_hint.as_secs());
        assert_eq!(found, expected, "{method} {origin}{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mark_that_forbids_wins_wherever_it_comes_from() {
    let text = "routes.'/orders/*'.retry.repeatable = true\nroutes.'*/pay'.retry.repeatable = false";
    for layer in both_orders(text, |layer| layer.unrepeatable("/orders/ship").repeatable("/cart/pay")) {
        let client = Client::failing(&layer.without_breaker());
        for (line, attempts) in [
            ("POST http://a/orders/quote", 4),
            ("POST http://a/other", 1),
            ("PUT http://a/orders/pay", 1),
            ("POST http://a/orders/ship", 1),
            ("POST http://a/cart/pay", 1),
        ] {
            assert_eq!(client.attempts(line).await, attempts, "{line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_with_its_own_breaker_or_budget_has_its_own_state() {
    let layer = configured(
        r#"
        retry.budget = { tokens = 1, per_second = 0 }
        breaker = { open_when = [{ consecutive = 4 }], open_for = "1h", open_for_max = "1h" }
        routes."/own/*" = { retry.budget.tokens = 2, breaker.open_when = [{ consecutive = 3 }] }
        routes."/shared".retry.max_retries = 5
        "#,
    );
    let (client, breakers) = (Client::failing(&layer), layer.breaker_handle());
    assert_eq!(client.attempts("GET http://a/own/1").await, 3);
    assert_eq!(client.attempts("GET http://a/own/2").await, 0);
    assert_eq!(breakers.states(), [("http://a /own/*".to_owned(), BreakerState::Open)]);
    assert_eq!(client.attempts("GET http://a/").await, 2);
    assert_eq!(client.attempts("GET http://a/shared").await, 1, "the origin's one token is spent");
    assert_eq!(client.attempts("GET http://b/own/1").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_limit_in_a_config_is_explicit() {
    let stalled = |text| Client::new(&configured(text), Reply::stall());
    assert_eq!(stalled("").time_taken("POST http://a/").await, secs(30));
    assert_eq!(stalled("timeout.attempt = '15s'").time_taken("POST http://a/").await, secs(15));

    let client = stalled("timeout.call = '2s'\norigins.'http://slow'.timeout.call = '5 min'");
    let error = client.call("POST http://a/").await.unwrap_err();
    assert_eq!(error.timed_out().map(|fired| (fired.limit, fired.after)), Some((Limit::Call, secs(2))));
    assert_eq!(client.time_taken("POST http://slow/").await, secs(300));
}

#[tokio::test(start_paused = true)]
async fn each_part_can_be_switched_off_and_back_on() {
    let slow = Client::new(
        &configured("timeout = { call = 'off', attempt = 'off' }"),
        Reply::ok().delay(secs(9000)),
    );
    assert_eq!(slow.call("GET http://a/").await.unwrap().attempts, 1);

    let text = "retry = { enabled = false, max_retries = 2 }\nroutes.'/on'.retry.enabled = true";
    let client = Client::failing(&configured(text));
    assert_eq!((client.attempts("GET http://a/").await, client.attempts("GET http://a/on").await), (1, 3));
    let client = Client::failing(&configured("retry.enabled = true").without_retry());
    assert_eq!(client.attempts("GET http://a/").await, 4);

    let text =
        "retry = { max_retries = 150, base_delay = '0s', budget.enabled = false }\nbreaker.enabled = false";
    assert_eq!(Client::failing(&configured(text)).attempts("GET http://a/").await, 151);
    let text = "breaker = { open_when = [{ consecutive = 1 }], open_for = '1h', open_for_max = '1h' }";
    let client = Client::failing(&configured(text).without_breaker());
    assert_eq!(client.attempts("GET http://a/").await, 1);

    let text = "hedge.after = '1s'\nroutes.'/off'.hedge.enabled = false";
    let client = Client::new(&configured(text), Reply::ok().delay(secs(2)));
    assert_eq!((client.attempts("GET http://a/").await, client.attempts("GET http://a/off").await), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn the_key_header_and_service_config_come_from_the_file() {
    let text = r#"
        retry.key_header = "X-Request-Key"
        [[grpc.service_config.methodConfig]]
        name = [{ service = "shop.Catalog" }]
        [grpc.service_config.methodConfig.retryPolicy]
        maxAttempts = 2
        initialBackoff = "0.1s"
        maxBackoff = "1s"
        backoffMultiplier = 2
        retryableStatusCodes = ["UNAVAILABLE"]
    "#;
    let own_protocol = steadfast::Http::default().key_header(http::header::ETAG);
    for layer in both_orders(text, |layer| layer.protocol(own_protocol.clone())) {
        let mut keyed = request("POST http://a/");
        keyed.headers_mut().insert("x-request-key", 1.into());
        assert_eq!(Client::failing(&layer).send(keyed).await.unwrap().attempts, 4);

        let grpc = grpc_request("http://b");
        let client = Client::new(&layer, Reply::grpc_status(steadfast_test::grpc::UNAVAILABLE));
        assert_eq!(client.send(grpc).await.unwrap().attempts, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn max_origins_bounds_the_breakers() {
    let layer =
        configured("max_origins = 8\nretry.enabled = false").breaker(|breaker| breaker.max_origins(1000));
    let client = Client::failing(&layer);
    for host in 0..100 {
        client.attempts(&format!("GET http://host{host}/")).await;
    }
    assert!((1..=8).contains(&layer.breaker_handle().states().len()));
}

#[tokio::test(start_paused = true)]
async fn a_config_reaches_the_breakers_of_endpoints() {
    let (layer, handle) = ResilienceLayer::default().reloadable();
    let client = failing_over(&layer);
    assert_eq!((client.attempts("GET /").await, client.attempts("GET /").await), (2, 2));
    handle.reload(&config("origins.'http://a'.breaker.open_when = [{ consecutive = 1 }]")).unwrap();
    assert_eq!((client.attempts("GET /").await, client.attempts("GET /").await), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_config_covers_closures_too() {
    let layer = configured("timeout.call = '1s'");
    let start = tokio::time::Instant::now();
    let error = layer.execute(std::future::pending::<Result<(), std::io::Error>>).await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed()), (ErrorKind::Timeout, secs(1)));
}
