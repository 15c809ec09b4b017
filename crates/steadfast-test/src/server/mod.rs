//! A script played on a loopback port.

mod go_away;
mod http1;
mod http2;
mod port;

use std::{io::Cursor, net::SocketAddr, time::Duration};

use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    sync::{Mutex, oneshot},
    task::{JoinHandle, JoinSet},
};

pub use self::port::ClosedPort;
use crate::{Ledger, Script};

/// Plays a [`Script`] on `127.0.0.1`, over HTTP/1.1 and cleartext HTTP/2 (prior knowledge) on one port.
///
/// It runs on the runtime that started it, and stops when dropped. Responses carry the scripted headers and
/// those needed for framing, and no `Date`. Leave tokio's clock running: a paused one jumps ahead whenever
/// the runtime waits on a socket.
///
/// ```
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use steadfast_test::{Reply, Server};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let server = Server::start([Reply::status(503), Reply::ok()]).await;
/// let client = Client::builder(TokioExecutor::new()).build_http::<String>();
///
/// assert_eq!(client.get(server.url("/").parse()?).await?.status(), 503);
/// assert_eq!(client.get(server.url("/").parse()?).await?.status(), 200);
/// assert_eq!(server.ledger().arrived(), 2);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "the server stops when it is dropped"]
pub struct Server {
    port: ClosedPort,
    script: Script,
    ledger: Ledger,
    running: Mutex<Option<Running>>,
}

#[derive(Debug)]
struct Running {
    /// Dropping this stops the task.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    /// Starts a server on a free port.
    ///
    /// # Panics
    ///
    /// If the system will not provide a loopback socket.
    pub async fn start(script: impl Into<Script>) -> Self {
        let server = Self {
            port: ClosedPort::reserve(),
            script: script.into(),
            ledger: Ledger::new(),
            running: Mutex::new(None),
        };
        server.come_back().await;
        server
    }

    /// The address to connect to. It never changes.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// The `http://` URL of a path on this server. The leading slash is optional.
    pub fn url(&self, path: &str) -> String {
        self.port.url(path)
    }

    /// What has arrived and run so far.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Closes every connection without warning and refuses new ones, while keeping the port reserved.
    pub async fn go_down(&self) {
        let mut running = self.running.lock().await;
        if let Some(Running { stop, task }) = running.take() {
            drop(stop);
            // An error means that the task is gone, which is all we are waiting for.
            let _ = task.await;
        }
    }

    /// Accepts connections again, if the server is down. The script and the ledger carry on.
    ///
    /// # Panics
    ///
    /// If the system will not provide a loopback socket.
    pub async fn come_back(&self) {
        self.running.lock().await.get_or_insert_with(|| {
            let listener = self.port.listen().expect("could not listen on a loopback port");
            let (stop, stopped) = oneshot::channel();
            let task = tokio::spawn(accept(listener, self.script.clone(), self.ledger.clone(), stopped));
            Running { stop, task }
        });
    }
}

async fn accept(listener: TcpListener, script: Script, ledger: Ledger, mut stopped: oneshot::Receiver<()>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let (open, script, ledger) = (ledger.open_connection(), script.clone(), ledger.clone());
                    connections.spawn(async move {
                        // However a connection ends, it is the client's to report.
                        let _ = serve(socket, script, ledger).await;
                        drop(open);
                    });
                }
                // Most likely out of file descriptors, so give some connections time to close.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            },
        }
    }
    drop(listener);
    connections.shutdown().await;
}

async fn serve(socket: TcpStream, script: Script, ledger: Ledger) -> Result<(), tower::BoxError> {
    socket.set_nodelay(true)?;
    let (mut reader, writer) = socket.into_split();
    // HTTP/2's preface opens with a method that is reserved for the purpose.
    let mut opening = [0; 4];
    reader.read_exact(&mut opening).await?;
    let io = tokio::io::join(Cursor::new(opening).chain(reader), writer);
    match &opening {
        b"PRI " => http2::serve(io, script, ledger).await,
        _ => http1::serve(io, script, ledger).await,
    }
}
