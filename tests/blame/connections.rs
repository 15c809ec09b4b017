//! An HTTP/2 connection that has frozen is replaced, and one that only carries a slow request is kept.
//!
//! Most of these run hyper over in-memory pipes, so that the default limits pass on the paused clock.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::server::conn::http2;
use hyper_util::client::legacy::{self, connect::Connected, connect::Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, copy_bidirectional, duplex};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::harness::*;

/// What lies between a client and a server.
#[derive(Default)]
struct Network {
    connections: AtomicUsize,
    frozen: Arc<Notify>,
}

impl Network {
    fn join(
        &self,
        mut near: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        mut far: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        self.connections.fetch_add(1, Ordering::SeqCst);
        let frozen = self.frozen.clone().notified_owned();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = frozen => std::future::pending().await,
                _ = copy_bidirectional(&mut near, &mut far) => {}
            }
        });
    }

    /// The present connections stay open and carry nothing more, as when a NAT forgets them.
    fn freeze(&self) {
        self.frozen.notify_waiters();
    }

    fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

/// The client's end of an in-memory connection.
struct Pipe(TokioIo<DuplexStream>);

impl Connection for Pipe {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl Write for Pipe {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// A hyper client with no pings, to an HTTP/2 server that answers [`by_path`].
fn in_memory() -> (Client, Arc<Network>) {
    let (network, mock) = (Arc::new(Network::default()), Mock::new(by_path()));
    let joined = network.clone();
    let connect = service_fn(move |_: http::Uri| {
        let ((client, near), (far, server)) = (duplex(1 << 16), duplex(1 << 16));
        joined.join(near, far);
        let service = TowerToHyperService::new(mock.clone());
        tokio::spawn(
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(server), service),
        );
        std::future::ready(Ok::<_, io::Error>(Pipe(TokioIo::new(client))))
    });
    let hyper =
        legacy::Client::builder(TokioExecutor::new()).http2_only(true).build::<_, Full<Bytes>>(connect);
    (hyper.erase(), network)
}

async fn the_call_after_a_freeze_is_served(request: fn() -> Text) {
    on_each_stack(async |stack| {
        let (hyper, network) = in_memory();
        let client = stack.around(&hyper);
        assert_eq!(client.fetch(request()).await, SERVED);
        network.freeze();
        sleep(secs(1)).await;
        // Only its silence shows that the connection is gone, so this call may be lost.
        client.fetch(request()).await;
        assert_eq!(timed(client.fetch(request())).await, (SERVED, Duration::ZERO));
        assert_eq!(network.connections(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_freezes_under_a_get_is_replaced() {
    the_call_after_a_freeze_is_served(get).await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_freezes_under_a_post_is_replaced() {
    the_call_after_a_freeze_is_served(post).await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_freezes_under_steady_traffic_is_replaced_once() {
    on_each_stack(async |stack| {
        let (hyper, network) = in_memory();
        let client = stack.around(&hyper);
        assert_eq!(client.fetch(get()).await, SERVED);
        network.freeze();
        sleep(secs(1)).await;
        let calls = every(millis(500), 120, |_| client.fetch(get())).await;
        // The attempts that were stuck all end by 30 s, and may open the breaker for up to 5 s.
        assert_all_served(calls.iter().filter(|call| call.began >= secs(36)), "calls from 36 s on");
        assert_eq!(network.connections(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_request_does_not_cost_a_connection_that_answers_others() {
    for method in [Method::GET, Method::POST] {
        on_each_stack(async |stack| {
            let (hyper, network) = in_memory();
            let client = stack.around(&hyper);
            assert_eq!(client.fetch(get()).await, SERVED);
            let (slow, others) = tokio::join!(
                client.fetch(request(method.clone(), format!("{API}/stall"))),
                every(secs(1), 40, |_| client.fetch(get_at("/slow/200"))),
            );
            assert_all_served(&others, "calls beside the slow one");
            assert_eq!((slow, network.connections()), (Ending::Error(ErrorKind::Timeout), 1));
        })
        .await;
    }
}

#[tokio::test]
async fn a_frozen_tcp_connection_is_replaced() {
    on_each_stack(async |stack| {
        let (server, network) = (Server::start(Reply::ok()).await, Arc::new(Network::default()));
        let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, backend) = (format!("http://{}", relay.local_addr().unwrap()), server.addr());
        let joined = network.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = relay.accept().await {
                joined.join(near, TcpStream::connect(backend).await.unwrap());
            }
        });
        // Short enough for the real clock, and long enough for a busy machine.
        let client = stack.with_limits(secs(30), secs(1)).around(&hyper(Wire::Http2));
        let call = || client.fetch(request(Method::POST, &url));
        assert_eq!(call().await, SERVED);
        network.freeze();
        assert_eq!(call().await, Ending::Error(ErrorKind::Timeout));
        assert_eq!((call().await, network.connections(), server.ledger().ran()), (SERVED, 2, 2));
    })
    .await;
}
