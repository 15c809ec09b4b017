//! Routes that are marked as safe or unsafe to run twice.

use steadfast::Selector;

use crate::support::*;

/// Whether `call`, a method and a URL or path, is sent again after its response is lost.
async fn is_resent(layer: RetryLayer, call: &str) -> bool {
    let (method, url) = call.split_once(' ').unwrap();
    let (inner, ledger) = mock(Reply::lost());
    drop(inner.under(layer).send(request(method.parse().unwrap(), url)).await);
    ledger.arrived() > 1
}

/// Each case is a mark, a call that it must forbid, and one that it must leave alone.
async fn assert_forbids(cases: &[(&str, &str, &str)]) {
    for (mark, forbidden, other) in cases {
        let layer = || quick().repeatable("*").unrepeatable(*mark);
        assert!(!is_resent(layer(), forbidden).await, "{mark:?} lets {forbidden} go twice");
        assert!(is_resent(layer(), other).await, "{mark:?} forbids {other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_takes_any_routers_placeholders() {
    assert_forbids(&[
        ("PUT /orders/:id", "PUT /orders/7", "PUT /orders/7/notes"),
        ("PUT /orders/<id>", "PUT /orders/7", "GET /orders/7"),
        ("PUT /orders/<int:id>/pay", "PUT /orders/7/pay", "PUT /orders/7"),
        ("PUT /orders/{id:[0-9]+}", "PUT /orders/7", "PUT /orders/7/notes"),
        ("PUT /orders/{id}.json", "PUT /orders/7.json", "PUT /orders/7.xml"),
        ("PUT /files/{*path}", "PUT /files/a/b", "PUT /filesystem"),
        ("PUT /files/*path", "PUT /files/a/b", "PUT /notes/a"),
        ("PUT /files/*.json", "PUT /files/a/b.json", "PUT /files/a.xml"),
        ("POST /v1/{name=jobs/*}:cancel", "POST /v1/jobs/7:cancel", "POST /v1/jobs/7:get"),
        ("POST /v1/x:cancel", "POST /v1/x:cancel", "POST /v1/x:get"),
        ("PUT /orders/#{id}", "PUT /orders/7", "PUT /notes/7"),
        ("PUT /orders/?", "PUT /orders/7", "PUT /notes/7"),
        ("PUT /orders/?/pay", "PUT /orders/7/pay", "PUT /notes/7/pay"),
        ("PUT {base}/orders/{id}", "PUT http://api.test/orders/7", "PUT /notes/7"),
    ])
    .await;
}

/// hyper sends a path as it is, and some servers resolve `..` while others take it for a name.
#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_covers_a_path_with_dot_segments_however_the_server_reads_it() {
    assert_forbids(&[
        ("PUT /orders/{id}", "PUT /v1/../orders/7", "PUT /orders/../notes/7"),
        ("PUT /orders/{id}", "PUT /v1/%2E%2e/orders/7", "PUT /v1/.../orders/7"),
        ("PUT /orders/{id}", "PUT /../../orders/7", "PUT /orders/7/.."),
        ("PUT /files/*", "PUT /files/../a", "PUT /notes/../a"),
    ])
    .await;
}

/// A failover endpoint adds its base path after the marks have been read.
#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_may_include_the_base_path_that_a_request_with_no_host_is_given_later() {
    assert_forbids(&[
        ("PUT /v2/orders/{id}", "PUT /orders/7", "PUT http://api.test/orders/7"),
        ("PUT https://a.test/api/v2/orders/{id}", "PUT /orders/7", "PUT /notes/7"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_on_one_layer_binds_the_layers_above_and_below_it() {
    type Wrap = fn(Client, &str) -> Client;
    let layers: [Wrap; 3] = [
        |inner, mark| inner.under(quick().unrepeatable(mark)),
        |inner, mark| inner.under(steadfast::HedgeLayer::after(millis(50)).unrepeatable(mark)),
        |inner, mark| inner.under(ResilienceLayer::default().attempt_timeout(secs(1)).unrepeatable(mark)),
    ];
    let marks = [("PUT /orders/{id}", "/other"), ("/other", "PUT /orders/{id}")];
    for (upper, lower) in
        (0..layers.len()).flat_map(|upper| (0..layers.len()).map(move |lower| (upper, lower)))
    {
        for ((above, below), delay) in
            marks.into_iter().flat_map(|marks| [(marks, millis(200)), (marks, secs(5))])
        {
            let (server, ledger) = mock(Reply::lost().delay(delay));
            let client = layers[upper](layers[lower](server, below).under(timeout(30)), above);
            assert!(client.send(request(Method::PUT, "/orders/7")).await.unwrap_err().is_ambiguous());
            assert_eq!(ledger.arrived(), 1, "{upper} with {above:?} over {lower}, lost after {delay:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_takes_any_spelling_of_its_methods_and_path() {
    assert_forbids(&[
        ("put /x", "PUT /x", "DELETE /x"),
        ("PUT,DELETE /x", "DELETE /x", "GET /x"),
        (" put | delete\t/x\n", "PUT /x", "GET /x"),
        ("PUT:/x", "PUT /x", "GET /x"),
        ("DELETE", "DELETE /x/y", "PUT /x/y"),
        ("PUT /x/", "PUT /x", "PUT /x/y"),
        ("PUT /x", "PUT /x/", "PUT /xy"),
        ("PUT /x/y", "PUT http://api.test//x//y", "PUT /xy"),
        ("PUT /café/a b", "PUT /caf%C3%A9/a%20b", "PUT /cafe"),
        ("PUT /%7Eme/a%2Fb", "PUT /~me/a%2fb", "PUT /~me/a"),
        ("PUT /projects/{id}/", "PUT /projects/a%2Fb", "PUT /projects/a/b"),
        ("PUT /orders/ { id }", "PUT /orders/7", "PUT /notes/7"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_may_name_a_host_without_a_scheme() {
    assert_forbids(&[
        ("PUT api.test/x", "PUT https://api.test/x", "PUT https://other.test/x"),
        ("api.test", "PUT http://API.test:8080/x", "PUT http://other.test/x"),
        ("api.test/", "PUT http://api.test/x", "PUT http://other.test/x"),
        ("http://api.test/", "PUT http://api.test/x", "PUT http://other.test/x"),
        ("localhost:8080/x", "PUT http://localhost:8080/x", "PUT http://localhost:8081/x"),
        ("https://*.test/x", "PUT https://api.test/x", "PUT https://api.test/y"),
    ])
    .await;
    let layer = quick().unrepeatable(Selector::from("/x").origin("api.test"));
    assert!(!is_resent(layer, "PUT http://api.test/x").await);
}

/// A tonic channel and a failover give a request its origin only after the layer has seen it.
#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_with_an_origin_covers_requests_that_have_none_yet() {
    assert_forbids(&[("https://api.test/x", "PUT /x", "PUT /y"), ("api.test/x", "PUT /x", "PUT /y")]).await;
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_grpc_method_is_found_behind_a_path_prefix() {
    assert_forbids(&[
        ("shop.Shop/Buy", "POST /api/shop.Shop/Buy", "POST /shop.Shop/Get"),
        ("*/Put", "POST /shop.Shop/Put", "POST /shop.Shop/Input"),
        ("shop.Shop.Buy", "POST /shop.Shop/Buy", "POST /shop.Shop/Get"),
        ("shop.Shop/*", "POST /shop.Shop/Buy", "POST /shop.Catalog/Get"),
        ("shop.Shop/*Order", "POST /shop.Shop/PlaceOrder", "POST /shop.Shop/Get"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_forbidding_mark_that_makes_no_sense_forbids_more() {
    assert_forbids(&[
        ("PUT /orders/{open", "PUT /orders/7/pay", "PUT /notes/7"),
        (r"PUT /orders/(\d+)", "PUT /orders/7", "PUT /notes/7"),
        ("PUT /orders/:id?", "PUT /orders", "PUT /notes"),
        ("PTU /x", "PUT /x", "PUT /y"),
        ("ANY /x", "DELETE /x", "PUT /y"),
        ("* /x", "DELETE /x", "PUT /y"),
        ("/x PUT", "PUT /x", "PUT /y"),
        ("PUT /x, DELETE /y", "DELETE /y", "PUT /z"),
    ])
    .await;
    assert!(!is_resent(quick().unrepeatable(""), "PUT /x").await);
}

#[tokio::test(start_paused = true)]
async fn an_allowing_mark_matches_no_more_than_was_written() {
    for (mark, path, resent) in [
        ("post,patch /orders/:id", "/orders/7", true),
        ("POST /orders/:id", "/orders/7/pay", false),
        ("POST /orders/<id>", "/orders/7", true),
        ("POST /orders/{id}.json", "/orders/7.json", true),
        ("POST /orders/{id:[0-9]+}", "/orders/7", true),
        ("POST /orders/{id:[0-9]+}", "/orders/pay", false),
        ("POST /orders/{verb:find|list}", "/orders/pay", false),
        ("POST /orders/{open", "/orders/7", false),
        ("POST /files/{*path}", "/files/a/b", true),
        ("POST /files/{*path}", "/files/", false),
        ("POST /v1/x:get", "/v1/x:cancel", false),
        ("POST /search", "/search/", false),
        ("POST /?Action=List", "/?Action=Delete", false),
        ("PSOT /search", "/search", false),
        ("https://api.test/search", "/search", false),
        ("", "/", false),
    ] {
        let call = format!("POST {path}");
        assert_eq!(is_resent(quick().repeatable(mark), &call).await, resent, "{mark:?} and {path}");
    }
}
