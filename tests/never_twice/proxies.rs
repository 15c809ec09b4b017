//! What a proxy's failure proves, before and after the request has gone through it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use crate::cases::*;
use crate::support::*;

/// What the proxy does with one connection.
#[derive(Clone, Copy, Debug)]
enum Conduct {
    Answers(u16),
    HangsUp,
    /// Grants the tunnel, and closes it with nothing passed on.
    GrantsAndCloses,
    /// Relays until the server has run one more request.
    DiesAfterRequest,
    Relays,
}

use Conduct::*;

/// Starts a proxy that reaches only `server`, and gives its URL. The last conduct repeats.
async fn proxy(server: &Server, conducts: &[Conduct]) -> String {
    let (upstream, ledger) = (server.addr(), server.ledger().clone());
    let (conducts, connections) = (conducts.to_vec(), AtomicUsize::new(0));
    let addr = crate::tls::listen(move |mut client| {
        let conduct = conducts[connections.fetch_add(1, Relaxed).min(conducts.len() - 1)];
        let (ledger, ran_before) = (ledger.clone(), ledger.ran());
        async move {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(client.read_u8().await?);
            }
            if let Answers(status) = conduct {
                let answer =
                    format!("HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
                client.write_all(answer.as_bytes()).await?;
                // Closing with a body unread would reset the connection, and could destroy the answer.
                return client.read_to_end(&mut head).await.map(drop);
            }
            if head.starts_with(b"CONNECT ") && !matches!(conduct, HangsUp) {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                head.clear();
            }
            if matches!(conduct, HangsUp | GrantsAndCloses) {
                return Ok(());
            }
            let mut server = TcpStream::connect(upstream).await?;
            server.write_all(&head).await?;
            tokio::select! {
                relayed = copy_bidirectional(&mut client, &mut server) => relayed.map(drop),
                () = ledger.wait_until(|ledger| ledger.ran() > ran_before), if matches!(conduct, DiesAfterRequest) => Ok(()),
            }
        }
    });
    format!("http://{}", addr.await)
}

async fn through_tunnel(via: Via, write: Write, reply: Reply, conducts: &[Conduct]) -> (Answer, usize) {
    let server = Server::start(reply.run_on_head()).await;
    let tunnel = Tunnel::new(proxy(&server, conducts).await.parse().unwrap(), HttpConnector::new());
    let client = via.client(tunnel, server.url(""));
    (client.send(write.to(server.url("/pay"))).await, server.ledger().ran())
}

#[tokio::test]
async fn a_tunnel_that_is_refused_sent_nothing() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        for conduct in [Answers(403), Answers(407), Answers(502), Answers(504), HangsUp] {
            let (answer, runs) = through_tunnel(via, Write::Post, Reply::ok(), &[conduct]).await;
            let error = answer.unwrap_err();
            cases.check((via, conduct), runs == 0 && !error.is_ambiguous(), (runs, error.to_string()));
        }
    }
}

#[tokio::test]
async fn a_post_runs_once_when_a_later_tunnel_is_granted() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        let (answer, runs) =
            through_tunnel(via, Write::Post, Reply::ok(), &[Answers(503), HangsUp, Relays]).await;
        let found = (answer.is_ok(), report(&answer).attempts, runs);
        cases.check(via, found == (true, 3, 1), found);
    }
}

/// Whether the client can prove this one unsent depends on when it notices, so either verdict will do.
#[tokio::test]
async fn a_post_runs_at_most_once_when_a_granted_tunnel_closes_at_once() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        let (answer, runs) = through_tunnel(via, Write::Post, Reply::ok(), &[GrantsAndCloses, Relays]).await;
        cases.check(via, runs == usize::from(answer.is_ok()), (runs, report(&answer)));
    }
}

#[tokio::test]
async fn a_tunnel_that_dies_after_the_request_leaves_it_ambiguous_whatever_the_next_one_says() {
    let mut cases = Cases::default();
    for via in Via::ALL {
        for write in Write::ALL {
            for next in [DiesAfterRequest, Answers(407)] {
                let (answer, runs) =
                    through_tunnel(via, write, Reply::stall(), &[DiesAfterRequest, next]).await;
                cases.ran_and_is_ambiguous((via, next), write, runs, report(&answer));
            }
        }
    }
}

/// reqwest sends CONNECT only for `https`, and is built without TLS here. So it hands the proxy the request.
/// `tests/nginx` has its tunnels.
async fn reqwest_through(proxy: &str, method: Method, url: String) -> (Option<u16>, Report) {
    let builder = reqwest_builder().proxy(reqwest::Proxy::all(proxy).unwrap());
    let client = steadfast::reqwest::Client::new(builder).unwrap();
    let request = client.request(method, url).body("10 EUR").build().unwrap();
    match resilience().layer(client).oneshot(request).await {
        Ok(response) => (Some(response.status().as_u16()), response.report()),
        Err(error) => (None, error.report()),
    }
}

#[tokio::test]
async fn reqwest_sent_nothing_to_a_proxy_that_is_down() {
    let (server, closed) = (Server::start(Reply::ok()).await, ClosedPort::reserve());
    let (status, report) = reqwest_through(&closed.url(""), Method::POST, server.url("/pay")).await;
    assert_eq!((status, report.attempts, report.ambiguous, server.ledger().arrived()), (None, 4, false, 0));
}

#[tokio::test]
async fn only_a_proxys_refusal_is_definite_for_reqwest() {
    // A proxy says 502 or 504, or hangs up, also when it has passed the request on.
    for (conduct, ambiguous) in
        [(Answers(407), false), (Answers(502), true), (Answers(504), true), (HangsUp, true)]
    {
        let server = Server::start(Reply::ok()).await;
        let proxy = proxy(&server, &[conduct, Relays]).await;
        let (_, report) = reqwest_through(&proxy, Method::POST, server.url("/pay")).await;
        assert_eq!(
            (report.attempts, report.ambiguous, server.ledger().ran()),
            (1, ambiguous, 0),
            "{conduct:?}"
        );
    }
}

#[tokio::test]
async fn a_proxy_that_dies_after_reqwests_request_leaves_it_ambiguous_whatever_it_says_next() {
    let mut cases = Cases::default();
    for (like, method) in [(Write::Post, Method::POST), (Write::Put, Method::PUT)] {
        for next in [DiesAfterRequest, Answers(407)] {
            let server = Server::start(Reply::stall().run_on_head()).await;
            let proxy = proxy(&server, &[DiesAfterRequest, next]).await;
            let (_, report) = reqwest_through(&proxy, method.clone(), server.url("/pay")).await;
            cases.ran_and_is_ambiguous(next, like, server.ledger().ran(), report);
        }
    }
}

#[tokio::test]
async fn a_proxy_that_refuses_reqwests_follow_up_proves_nothing_about_the_post() {
    let server = Server::start(redirect(303, "/receipt").header("connection", "close")).await;
    let proxy = proxy(&server, &[Relays, Answers(407)]).await;
    let (status, report) = reqwest_through(&proxy, Method::POST, server.url("/pay")).await;
    assert_eq!((status, report.ambiguous, server.ledger().ran()), (Some(407), true, 1));
}
