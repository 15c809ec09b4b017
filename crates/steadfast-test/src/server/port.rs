//! Holding a port without listening on it.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::net::{TcpListener, TcpSocket};

/// A loopback address that refuses connections for as long as this value lives.
///
/// The port stays bound, so a test running in parallel cannot be given it and start answering. This is
/// tested on Linux; some systems ignore a connection to such a port instead of refusing it.
///
/// ```
/// let port = steadfast_test::ClosedPort::reserve();
/// assert!(std::net::TcpStream::connect(port.addr()).is_err());
/// ```
#[derive(Debug)]
#[must_use = "the port is released when this is dropped"]
pub struct ClosedPort {
    addr: SocketAddr,
    _holder: TcpSocket,
}

impl ClosedPort {
    /// Reserves a free port.
    ///
    /// # Panics
    ///
    /// If the system will not provide a loopback socket.
    pub fn reserve() -> Self {
        Self::try_reserve().expect("could not bind a loopback port")
    }

    fn try_reserve() -> io::Result<Self> {
        let holder = TcpSocket::new_v4()?;
        holder.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        // Only after binding, so that the system has picked a port that nobody else has.
        allow_sharing(&holder)?;
        Ok(Self { addr: holder.local_addr()?, _holder: holder })
    }

    /// The reserved address.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The `http://` URL of a path at this address. The leading slash is optional.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{}", self.addr, path.strip_prefix('/').unwrap_or(path))
    }

    /// Listens on the port through a second socket, which can come and go while the first holds on.
    pub(super) fn listen(&self) -> io::Result<TcpListener> {
        let socket = TcpSocket::new_v4()?;
        allow_sharing(&socket)?;
        socket.bind(self.addr)?;
        socket.listen(4096)
    }
}

fn allow_sharing(socket: &TcpSocket) -> io::Result<()> {
    #[cfg(unix)]
    return socket.set_reuseport(true);
    #[cfg(not(unix))]
    return socket.set_reuseaddr(true);
}
