//! `ServerLayer` on a tonic server, as a bare client sees it.

use steadfast::{BreakerState, CircuitBreakerLayer, ServerLayer, TimeoutLayer};
use tonic::transport::{Channel, Server};
use tonic::{Code, Status};

use crate::shop::shop_client::ShopClient;
use crate::shop::{self, Echo, item};
use crate::support::*;

fn start(timeout: TimeoutLayer) -> (ShopClient<Channel>, ServerLayer) {
    let breaker =
        CircuitBreakerLayer::default().open_when(AFTER_THREE).unwrap().open_for(HOUR, HOUR).unwrap();
    let layer = ServerLayer::from_parts(timeout, breaker);
    let shop = Echo::with(|_, item| match &*item.name {
        "fail" => Err(Status::internal("broken")),
        "deadline" if steadfast::deadline::remaining().is_none_or(|left| left > ms(60_000)) => {
            Err(Status::failed_precondition("the caller's deadline is not in force"))
        }
        _ => Ok(()),
    });
    let (incoming, addr) = shop::listen().unwrap();
    tokio::spawn(Server::builder().layer(layer.clone()).serve_with_incoming(shop.into_service(), incoming));
    (ShopClient::new(channel(format!("http://{addr}"))), layer)
}

#[tokio::test]
async fn calls_pass_and_the_handler_sees_the_callers_deadline() {
    let (mut client, _) = start(TimeoutLayer::new(HOUR));
    client.get(within("deadline", ms(60_000))).await.unwrap();
    assert_eq!(client.get(item("deadline")).await.unwrap_err().code(), Code::FailedPrecondition);
    let mut heard = client.chat(tokio_stream::iter([item("a")])).await.unwrap().into_inner();
    assert_eq!((heard.message().await.unwrap(), heard.message().await.unwrap()), (Some(item("a")), None));
}

#[tokio::test]
async fn a_slow_handler_is_deadline_exceeded() {
    let (mut client, _) = start(TimeoutLayer::new(ms(20)));
    let status = client.get(item("hang")).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::DeadlineExceeded, "the request timed out"));
}

#[tokio::test]
async fn a_stream_that_stalls_ends_as_deadline_exceeded() {
    let (mut client, _) = start(TimeoutLayer::new(HOUR).idle(ms(20)));
    let mut list = client.list(item("a,hang")).await.unwrap().into_inner();
    assert_eq!(list.message().await.unwrap(), Some(item("a")));
    assert_eq!(list.message().await.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn each_method_has_a_breaker_which_also_reads_trailers() {
    let (mut client, layer) = start(TimeoutLayer::new(HOUR));
    for _ in 0..3 {
        client.get(item("fail")).await.unwrap_err();
        client.list(item("fail")).await.unwrap().into_inner().message().await.unwrap_err();
    }
    for status in [client.get(item("a")).await.unwrap_err(), client.list(item("a")).await.unwrap_err()] {
        assert_eq!(status.code(), Code::Unavailable);
        let wait = status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap();
        assert!((HOUR / 3..=HOUR).contains(&ms(wait.parse().unwrap())));
    }
    client.put(item("a")).await.unwrap();
    assert_eq!(layer.breaker_handle().state("shop.Shop/Get"), BreakerState::Open);
}

#[tokio::test]
async fn a_callers_tiny_deadlines_open_no_breaker() {
    let (mut client, _) = start(TimeoutLayer::new(HOUR));
    for _ in 0..10 {
        client.get(within("hang", ms(5))).await.unwrap_err();
        if let Ok(list) = client.list(within("hang", ms(5))).await {
            list.into_inner().message().await.unwrap_err();
        }
    }
    client.get(item("a")).await.unwrap();
    client.list(item("a")).await.unwrap();
}

#[tokio::test]
async fn the_plain_timeout_and_breaker_go_on_a_server_too() {
    let breaker =
        CircuitBreakerLayer::default().open_when(AFTER_THREE).unwrap().open_for(HOUR, HOUR).unwrap();
    let (incoming, addr) = shop::listen().unwrap();
    let server = Server::builder().layer(TimeoutLayer::new(ms(20))).layer(breaker);
    tokio::spawn(server.serve_with_incoming(Echo::default().into_service(), incoming));
    let mut client = ShopClient::new(channel(format!("http://{addr}")));
    for expected in [Code::DeadlineExceeded; 3].into_iter().chain([Code::Unavailable]) {
        assert_eq!(client.get(item("hang")).await.unwrap_err().code(), expected);
    }
}
