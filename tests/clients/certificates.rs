//! A certificate that nobody trusts is a permanent fault, through each client.

use steadfast::reqwest::ErrorExt;
use steadfast::{BoxError, ErrorKind, grpc};
use tower::util::AndThenLayer;
use tower::{Layer, ServiceExt};

use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;
use crate::tls;

#[tokio::test]
async fn tonic_makes_one_attempt() {
    let (addr, connector) = (tls::self_signed().await, tls::connector());
    let endpoint = tonic::transport::Endpoint::from_shared(format!("https://{addr}")).unwrap();
    let mut client: Wired = ShopClient::new(quick().layer(endpoint.connect_with_connector_lazy(connector)));
    let status = client.buy(item("a")).await.unwrap_err();
    assert_eq!((report(&status).attempts, grpc::is_ambiguous(&status)), (1, false), "{status:?}");
}

/// reqwest is built without TLS here, so its connector is given the handshake as a further step.
#[tokio::test]
async fn reqwest_makes_one_attempt() {
    let (addr, connector) = (tls::self_signed().await, tls::connector());
    let handshake = AndThenLayer::new(move |connection| {
        let handshake = connector.clone().oneshot(format!("https://{addr}").parse().unwrap());
        async move { handshake.await.map(|_| connection) as Result<_, BoxError> }
    });
    let client = own(builder().connector_layer(handshake), quick());
    let error = client.post(format!("http://{addr}")).send().await.unwrap_err();
    let error = error.steadfast().unwrap();
    assert_eq!((error.kind(), error.attempts(), error.is_ambiguous()), (ErrorKind::Unsendable, 1, false));
}
