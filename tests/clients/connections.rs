//! What the clients do with a connection, out of the layers' sight.

use std::time::Duration;

use steadfast::ResilienceLayer;
use steadfast::reqwest::ErrorExt;
use steadfast_test::{Reply, Server};
use tokio::net::{TcpListener, TcpStream};
use tonic::Code;
use tonic::transport::Endpoint;
use tower::Layer;

use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;

const PINGS: [Option<Duration>; 2] = [None, Some(ms(50))];
const PING_TIMEOUT: Duration = ms(500);

/// A proxy that keeps its first connection open and silent, and serves the rest. Gives its URL.
async fn freezing_proxy(backend: &Server) -> String {
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, backend) = (format!("http://{}", proxy.local_addr().unwrap()), backend.addr());
    tokio::spawn(async move {
        let _frozen = proxy.accept().await;
        while let Ok((mut near, _)) = proxy.accept().await {
            let mut far = TcpStream::connect(backend).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    url
}

/// Without pings only a timeout ends an attempt, so it is a short one.
fn layer(pings: Option<Duration>) -> ResilienceLayer {
    quick().repeatable("*").attempt_timeout(pings.map_or(ms(100), |_| HOUR))
}

#[tokio::test]
async fn tonic_gets_past_a_frozen_connection_only_with_pings() {
    for pings in PINGS {
        let server = Server::start(answer("a")).await;
        let endpoint = Endpoint::from_shared(freezing_proxy(&server).await).unwrap();
        let endpoint = pings.into_iter().fold(endpoint, Endpoint::http2_keep_alive_interval);
        let channel = endpoint.keep_alive_timeout(PING_TIMEOUT).connect_lazy();
        let result = ShopClient::new(layer(pings).layer(channel)).get(item("a")).await;
        let failure = result.err().map(|status| (status.code(), report(&status).attempts));
        assert_eq!(failure, pings.is_none().then_some((Code::DeadlineExceeded, 4)));
    }
}

#[tokio::test]
async fn reqwest_gets_past_a_frozen_connection_only_with_pings() {
    for pings in PINGS {
        let server = Server::start(Reply::ok()).await;
        let builder = builder().http2_prior_knowledge().http2_keep_alive_interval(pings);
        let client = own(builder.http2_keep_alive_timeout(PING_TIMEOUT), layer(pings));
        let result = client.get(freezing_proxy(&server).await).send().await;
        let attempts = result.err().map(|error| error.steadfast().unwrap().attempts());
        assert_eq!(attempts, pings.is_none().then_some(4));
    }
}

#[tokio::test]
async fn only_a_plain_reqwest_client_adds_retries_of_its_own() {
    let http2 = || builder().http2_prior_knowledge();
    let plain = reqwest_middleware::ClientBuilder::new(http2().build().unwrap()).with(quick()).build();
    for (client, requests) in [(own(http2(), quick()), 4), (plain, 12)] {
        let server = Server::start(Reply::refused()).await;
        let error = client.get(server.url("/")).send().await.unwrap_err();
        assert_eq!((error.steadfast().unwrap().attempts(), server.ledger().arrived()), (4, requests));
    }

    let (mut tonic, server) = scripted(&quick(), Reply::refused()).await;
    let status = tonic.get(item("a")).await.unwrap_err();
    assert_eq!((report(&status).attempts, server.ledger().arrived()), (4, 4));
}
