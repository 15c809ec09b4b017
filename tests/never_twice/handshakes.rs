//! A TLS failure proves that nothing was sent only if it ended the handshake.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hyper_rustls::HttpsConnectorBuilder;
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::cases::*;
use crate::support::*;
use crate::tls::{listen, ring};

/// What the TLS terminator in front of the server does with one connection.
#[derive(Clone, Copy, Debug)]
enum Conduct {
    HangsUp,
    WantsClientCertificate,
    /// Relays until the server has run one more request, then writes these bytes outside the encryption.
    Garbles(&'static [u8]),
    Relays,
}

use Conduct::*;

const CORRUPT_RECORD: &[u8] = b"\x17\x03\x03\x00\x20no key will ever decrypt this...";
const BAD_CERTIFICATE_ALERT: &[u8] = b"\x15\x03\x03\x00\x02\x02\x2a";

/// Sends one write through a terminator whose last conduct repeats. Gives the answer, and how often it ran.
async fn call(
    via: Via,
    version: &'static SupportedProtocolVersion,
    write: Write,
    reply: Reply,
    conducts: &[Conduct],
) -> (Answer, usize) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let acceptor = |verifier| {
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder_with_provider(ring()).with_protocol_versions(&[version]).unwrap();
        let config = config
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![identity.cert.der().clone()], key);
        TlsAcceptor::from(Arc::new(config.unwrap()))
    };
    let open = acceptor(WebPkiClientVerifier::no_client_auth());
    let strict =
        acceptor(WebPkiClientVerifier::builder_with_provider(roots.clone().into(), ring()).build().unwrap());

    let server = Server::start(reply.run_on_head()).await;
    let (upstream, ledger) = (server.addr(), server.ledger().clone());
    let (conducts, connections) = (conducts.to_vec(), AtomicUsize::new(0));
    let addr = listen(move |socket| {
        let conduct = conducts[connections.fetch_add(1, Relaxed).min(conducts.len() - 1)];
        let acceptor = if matches!(conduct, WantsClientCertificate) { strict.clone() } else { open.clone() };
        terminate(socket, conduct, acceptor, upstream, ledger.clone())
    })
    .await;

    let config = ClientConfig::builder_with_provider(ring()).with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(config).https_only().enable_all_versions().build();
    let client = via.client(connector, format!("https://{addr}"));
    (client.send(write.to(format!("https://{addr}/pay"))).await, server.ledger().ran())
}

async fn terminate(
    socket: TcpStream,
    conduct: Conduct,
    acceptor: TlsAcceptor,
    upstream: std::net::SocketAddr,
    ledger: Ledger,
) -> std::io::Result<()> {
    if matches!(conduct, HangsUp) {
        return Ok(());
    }
    socket.set_nodelay(true)?;
    let ran_before = ledger.ran();
    let mut socket = match acceptor.accept(socket).into_fallible().await {
        Err((_, socket)) => socket,
        Ok(mut client) => {
            let mut server = TcpStream::connect(upstream).await?;
            let Garbles(bytes) = conduct else {
                return copy_bidirectional(&mut client, &mut server).await.map(drop);
            };
            tokio::select! {
                relayed = copy_bidirectional(&mut client, &mut server) => return relayed.map(drop),
                () = ledger.wait_until(|ledger| ledger.ran() > ran_before) => {}
            }
            let mut socket = client.into_inner().0;
            socket.write_all(bytes).await?;
            socket
        }
    };
    // Closing with bytes unread would reset the connection, and the client might never read the alert.
    socket.read_to_end(&mut Vec::new()).await.map(drop)
}

#[tokio::test]
async fn a_post_runs_once_after_a_handshake_that_was_cut_off() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        let (answer, runs) = call(via, &TLS13, Write::Post, Reply::ok(), &[HangsUp, HangsUp, Relays]).await;
        let found = (answer.is_ok(), report(&answer).attempts, runs);
        cases.check(via, found == (true, 3, 1), found);
    }
}

#[tokio::test]
async fn tls_1_2_rejects_a_client_within_the_handshake_so_nothing_was_sent() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        let (answer, runs) = call(via, &TLS12, Write::Post, Reply::ok(), &[WantsClientCertificate]).await;
        let error = answer.unwrap_err();
        let found = (error.kind(), error.attempts(), error.is_ambiguous(), runs);
        cases.check(via, found == (ErrorKind::Unsendable, 1, false, 0), found);
    }
}

/// A TLS 1.3 client finishes its handshake first, so the rejection races with the request. The client may
/// call it unsent only if the rejection won, and then a resend is the first to run.
#[tokio::test]
async fn a_post_runs_at_most_once_when_tls_1_3_rejects_the_client_after_the_handshake() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        let (answer, runs) = call(via, &TLS13, Write::Post, Reply::ok(), &[WantsClientCertificate]).await;
        cases.check((via, "always"), answer.is_err() && runs == 0, (runs, report(&answer)));

        let (answer, runs) =
            call(via, &TLS13, Write::Post, Reply::ok(), &[WantsClientCertificate, Relays]).await;
        cases.check((via, "once"), runs == usize::from(answer.is_ok()), (runs, report(&answer)));
    }
}

/// These are the same kinds of I/O error that a bad certificate gives.
#[tokio::test]
async fn a_tls_error_after_the_request_leaves_it_ambiguous() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        for version in [&TLS12, &TLS13] {
            for (name, bytes) in [("corrupt", CORRUPT_RECORD), ("alert", BAD_CERTIFICATE_ALERT)] {
                let (answer, runs) = call(via, version, Write::Post, Reply::stall(), &[Garbles(bytes)]).await;
                cases.ran_and_is_ambiguous((via, version, name), Write::Post, runs, report(&answer));
            }
        }
    }
}

#[tokio::test]
async fn a_rejected_handshake_does_not_erase_an_earlier_attempt_that_ran() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        let conducts = [Garbles(CORRUPT_RECORD), WantsClientCertificate];
        let (answer, runs) = call(via, &TLS12, Write::Put, Reply::stall(), &conducts).await;
        assert!(report(&answer).attempts > 1, "{via:?}");
        cases.ran_and_is_ambiguous(via, Write::Put, runs, report(&answer));
    }
}
