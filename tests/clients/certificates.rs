//! A certificate that nobody trusts is a permanent fault, through each client.

use std::sync::Arc;

use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use steadfast::reqwest::ErrorExt;
use steadfast::{BoxError, ErrorKind, grpc};
use tower::util::AndThenLayer;
use tower::{Layer, ServiceExt};

use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;

/// Starts a TLS server with a self-signed certificate. Gives its address and a connector that doubts it.
async fn untrusted() -> (std::net::SocketAddr, HttpsConnector<HttpConnector>) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "the other provider is slow to build")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let server =
        ServerConfig::builder_with_provider(ring.clone()).with_safe_default_protocol_versions().unwrap();
    let server =
        server.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(server));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(acceptor.accept(socket));
        }
    });
    let client = ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions().unwrap();
    let client = client.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    (addr, HttpsConnectorBuilder::new().with_tls_config(client).https_only().enable_http2().build())
}

#[tokio::test]
async fn tonic_makes_one_attempt() {
    let (addr, connector) = untrusted().await;
    let endpoint = tonic::transport::Endpoint::from_shared(format!("https://{addr}")).unwrap();
    let mut client: Wired = ShopClient::new(quick().layer(endpoint.connect_with_connector_lazy(connector)));
    let status = client.buy(item("a")).await.unwrap_err();
    assert_eq!((report(&status).attempts, grpc::is_ambiguous(&status)), (1, false), "{status:?}");
}

/// reqwest is built without TLS here, so its connector is given the handshake as a further step.
#[tokio::test]
async fn reqwest_makes_one_attempt() {
    let (addr, connector) = untrusted().await;
    let handshake = AndThenLayer::new(move |connection| {
        let handshake = connector.clone().oneshot(format!("https://{addr}").parse().unwrap());
        async move { handshake.await.map(|_| connection) as Result<_, BoxError> }
    });
    let client = own(builder().connector_layer(handshake), quick());
    let error = client.post(format!("http://{addr}")).send().await.unwrap_err();
    let error = error.steadfast().unwrap();
    assert_eq!((error.kind(), error.attempts(), error.is_ambiguous()), (ErrorKind::Unsendable, 1, false));
}
