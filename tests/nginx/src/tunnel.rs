//! reqwest through a proxy's CONNECT tunnel, which it asks for only on the way to a TLS server.

use std::net::SocketAddr;
use std::time::Duration;

use steadfast::{BoxError, ResilienceLayer, ResponseExt, RetryPolicy};
use steadfast_test::{Ledger, Reply, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tower::{Layer, ServiceExt};

use crate::nginx::Nginx;

/// What the proxy does with one CONNECT.
#[derive(Clone, Copy, Debug)]
enum Conduct {
    Answers(u16),
    HangsUp,
    /// Relays until the backend has run a request.
    DiesAfterRequest,
    Relays,
}

use Conduct::*;

/// Serves one connection with each of `conducts` in turn, and then with the last for ever.
async fn proxy(listener: &TcpListener, conducts: &[Conduct], to: SocketAddr, ledger: &Ledger) -> BoxError {
    let serve = async |conduct| {
        let ((mut client, _), mut head) = (listener.accept().await?, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await?);
        }
        assert!(head.starts_with(b"CONNECT "));
        match conduct {
            HangsUp => return Ok(()),
            Answers(status) => {
                return client.write_all(format!("HTTP/1.1 {status} No\r\n\r\n").as_bytes()).await;
            }
            DiesAfterRequest | Relays => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
        }
        let mut server = TcpStream::connect(to).await?;
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut server) => Ok(()),
            () = ledger.wait_until(|ledger| ledger.ran() > 0), if matches!(conduct, DiesAfterRequest) => Ok(()),
        }
    };
    for turn in 0.. {
        if let Err(error) = serve(conducts[turn.min(conducts.len() - 1)]).await {
            return error.into();
        }
    }
    unreachable!()
}

/// Sends one POST. Gives its attempts, whether it is ambiguous, and how often it ran.
async fn post(conducts: &[Conduct], reply: Reply) -> Result<(u32, bool, usize), BoxError> {
    let backend = Server::start(reply.run_on_head()).await;
    let (nginx, listener) = (Nginx::start(backend.addr()).await?, TcpListener::bind("127.0.0.1:0").await?);
    let through = reqwest::Proxy::all(format!("http://{}", listener.local_addr()?))?;
    let builder = reqwest::Client::builder().proxy(through).tls_backend_preconfigured(nginx.trust.clone());
    let client = steadfast::reqwest::Client::new(builder)?;
    let request = client.post(format!("https://{}/pay", nginx.tls)).body("10 EUR").build()?;
    let quick = RetryPolicy { base_delay: Duration::from_millis(1), ..RetryPolicy::default() };
    let report = tokio::select! {
        result = ResilienceLayer::default().retry_policy(quick).layer(client).oneshot(request) => {
            result.map_or_else(|error| error.report(), |response| response.report())
        }
        error = proxy(&listener, conducts, nginx.tls, backend.ledger()) => return Err(error),
    };
    Ok((report.attempts, report.ambiguous, backend.ledger().ran()))
}

/// Gives every fault found.
pub async fn check() -> Result<Vec<String>, BoxError> {
    let mut faults = Vec::new();
    for (conducts, reply, expected) in [
        (&[Answers(407), Answers(502), HangsUp][..], Reply::ok(), (4, false, 0)),
        (&[Answers(503), HangsUp, Relays], Reply::ok(), (3, false, 1)),
        (&[DiesAfterRequest, Answers(407)], Reply::stall(), (1, true, 1)),
    ] {
        let found = post(conducts, reply).await?;
        if found != expected {
            faults.push(format!("a POST through tunnels {conducts:?} gave {found:?}, not {expected:?}"));
        }
    }
    Ok(faults)
}
