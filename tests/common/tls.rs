//! TLS handshakes that fail, shared by the test binaries.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};

pub(crate) fn ring() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the other provider is a long C build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Hands each connection to `greet` until the runtime ends.
pub(crate) async fn listen<F: Future<Output: Send> + Send + 'static>(
    greet: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(greet(socket));
        }
    });
    addr
}

/// Starts a server with a self-signed certificate.
pub(crate) async fn self_signed() -> SocketAddr {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(ring()).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    listen(move |socket| acceptor.accept(socket)).await
}

/// A connector that trusts no certificate.
pub(crate) fn connector() -> HttpsConnector<HttpConnector> {
    let config = ClientConfig::builder_with_provider(ring()).with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    HttpsConnectorBuilder::new().with_tls_config(config).https_only().enable_all_versions().build()
}
