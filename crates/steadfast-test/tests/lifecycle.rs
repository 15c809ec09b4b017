//! Going down, coming back and stopping.

mod support;

use std::net::TcpListener;

use steadfast_test::{ClosedPort, Reply, Server};
use support::*;

#[tokio::test]
async fn a_server_goes_down_and_comes_back_on_a_port_that_nobody_can_take() {
    for client in both() {
        let server = Server::start([Reply::stall(), Reply::ok()]).await;
        let in_flight = tokio::spawn(client.request(post(server.url("/"), "")));
        soon(server.ledger().wait_until(|ledger| ledger.ran() == 1)).await;
        assert_eq!(server.ledger().open_connections(), 1);

        server.go_down().await;
        assert_eq!(server.ledger().open_connections(), 0);
        soon(in_flight).await.unwrap().unwrap_err();
        assert!(http1().request(post(server.url("/"), "")).await.unwrap_err().is_connect());
        TcpListener::bind(server.addr()).unwrap_err();

        server.come_back().await;
        assert_eq!(soon(client.request(post(server.url("/"), ""))).await.unwrap().status(), 200);
        assert_eq!(server.ledger().connections(), 2);
    }
}

#[tokio::test]
async fn going_down_or_coming_back_twice_changes_nothing() {
    let server = Server::start(Reply::ok()).await;
    for _ in 0..3 {
        server.go_down().await;
        server.go_down().await;
        server.come_back().await;
        server.come_back().await;
        for client in both() {
            soon(client.request(post(server.url("/"), ""))).await.unwrap();
        }
    }
}

#[tokio::test]
async fn dropping_a_server_closes_its_connections() {
    for client in both() {
        let server = Server::start(Reply::stall()).await;
        let in_flight = tokio::spawn(client.request(post(server.url("/"), "")));
        soon(server.ledger().wait_until(|ledger| ledger.ran() == 1)).await;
        drop(server);
        soon(in_flight).await.unwrap().unwrap_err();
    }
}

#[tokio::test]
async fn a_closed_port_refuses_connections_and_stays_reserved() {
    let port = ClosedPort::reserve();
    assert!(soon(http1().request(post(port.url("/"), ""))).await.unwrap_err().is_connect());
    TcpListener::bind(port.addr()).unwrap_err();
}
