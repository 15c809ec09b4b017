//! Failover and hedging over real clients.

use http::header::AUTHORIZATION;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use steadfast::{Endpoint, Failover, HedgeLayer, ResponseExt, grpc};
use steadfast_test::{ClosedPort, Reply, Server, grpc::UNAVAILABLE};

use crate::support::*;

fn hyper() -> Client {
    boxed(legacy::Client::builder(TokioExecutor::new()).build_http::<Body>())
}

fn channel(url: String) -> Client {
    boxed(tonic::transport::Endpoint::from_shared(url).unwrap().connect_lazy())
}

#[tokio::test]
async fn no_caller_sees_a_refusing_endpoint() {
    let (dead, live) = (ClosedPort::reserve(), Server::start(Reply::ok()).await);
    let client =
        wrap(quick_retry(), boxed(Failover::from_urls([dead.url(""), live.url("")], hyper()).unwrap()));
    all_succeed((0..30).map(|_| start(&client, post("/pay"))).collect::<Vec<_>>()).await;
    assert_eq!(live.ledger().ran(), 30);
    assert!(live.ledger().requests().iter().all(|seen| seen.body == "body"));
}

#[tokio::test]
async fn host_path_and_credentials_belong_to_each_endpoint() {
    let (eu, us) = (Server::start(Reply::status(503)).await, Server::start(Reply::ok()).await);
    let us_host = format!("localhost:{}", us.addr().port());
    let endpoints = Failover::new([
        Endpoint::from_url(&eu.url("/v2/"), hyper())
            .unwrap()
            .header(AUTHORIZATION, "eu-token".parse().unwrap())
            .header("x-eu-only".parse().unwrap(), 1.into()),
        Endpoint::from_url(&format!("http://{us_host}"), hyper())
            .unwrap()
            .header(AUTHORIZATION, "us-token".parse().unwrap()),
    ])
    .unwrap();
    assert!(!format!("{endpoints:?}").contains("-token"));
    let request = with_header(get("/items?page=2"), "host", "stale.invalid");
    assert_eq!(send(&wrap(quick_retry(), boxed(endpoints)), request).await.unwrap().report().attempts, 2);

    let expected = [
        (&eu, eu.addr().to_string(), "/v2/items?page=2", "eu-token"),
        (&us, us_host, "/items?page=2", "us-token"),
    ];
    for (server, host, target, token) in expected {
        let seen = &server.ledger().requests()[0];
        assert_eq!(seen.headers["host"], host);
        assert_eq!(seen.uri, target);
        assert_eq!(seen.headers.get_all(AUTHORIZATION).iter().collect::<Vec<_>>(), [token]);
        assert_eq!(seen.headers.contains_key("x-eu-only"), token == "eu-token");
    }
}

/// A TLS connector takes the name to verify from the URI that it is asked to connect to.
#[tokio::test(start_paused = true)]
async fn the_client_is_given_each_endpoints_own_scheme_and_name() {
    let mock = once(Reply::status(503), Reply::ok());
    let endpoints = Failover::from_urls(["https://eu.test", "https://us.test:8443"], bare(&mock)).unwrap();
    send(&wrap(retry(), boxed(endpoints)), get("http://user:secret@api/x")).await.unwrap();
    let uris: Vec<_> = mock.ledger().requests().into_iter().map(|seen| seen.uri).collect();
    assert_eq!(uris, ["https://eu.test/x", "https://us.test:8443/x"]);
}

#[tokio::test]
async fn a_grpc_call_moves_on_only_if_it_is_unsent_or_repeatable() {
    let (dead, sick) = (ClosedPort::reserve(), Server::start(Reply::grpc_status(UNAVAILABLE)).await);
    let live = Server::start(grpc_ok()).await;
    let endpoints = boxed(failover([dead.url(""), sick.url(""), live.url("")].map(channel)));

    let status = unary(&wrap(quick_retry(), endpoints.clone())).await.unwrap_err();
    assert!(status.code() == tonic::Code::Unavailable && grpc::is_ambiguous(&status));
    assert_eq!((sick.ledger().arrived(), live.ledger().arrived()), (1, 0));

    unary(&wrap(quick_retry().repeatable("shop.Catalog/Get"), endpoints)).await.unwrap();
    assert_eq!(live.ledger().requests()[0].uri.authority().unwrap().as_str(), live.addr().to_string());
}

#[tokio::test]
async fn a_hedge_over_a_tonic_channel_carries_the_whole_message() {
    let server = Server::start([Reply::stall(), grpc_ok()]).await;
    let layer = HedgeLayer::after(ms(20)).repeatable("shop.Catalog/Get");
    unary(&wrap(layer, channel(server.url("")))).await.unwrap();
    assert_eq!(steadfast_test::grpc::messages(&server.ledger().requests()[1].body), [&b"\n\x02hi"[..]]);
}

#[tokio::test]
async fn a_losing_attempts_connection_is_closed() {
    let (slow, fast) = (Server::start(Reply::stall()).await, Server::start(Reply::ok().delay(ms(20))).await);
    let endpoints = boxed(Failover::from_urls([slow.url(""), fast.url("")], hyper()).unwrap());
    let client = wrap(HedgeLayer::after(ms(20)), endpoints);
    assert_eq!(send(&client, get("/")).await.unwrap().report().attempts, 2);
    let closed = slow.ledger().wait_until(|ledger| ledger.open_connections() == 0);
    tokio::time::timeout(secs(60), closed).await.unwrap();
}
