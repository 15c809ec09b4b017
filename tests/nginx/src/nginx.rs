//! An nginx of our own, on loopback, in a temporary folder.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use steadfast::BoxError;
use tempfile::TempDir;

pub struct Nginx {
    pub http1: SocketAddr,
    pub http2: SocketAddr,
    pub tls: SocketAddr,
    /// Trusts this nginx's certificate, and no other.
    pub trust: rustls::ClientConfig,
    master: Child,
    folder: TempDir,
}

fn command(folder: &Path) -> Command {
    // Debian keeps it in a folder that is not on an ordinary user's path.
    let debians = Path::new("/usr/sbin/nginx");
    let mut command = Command::new(if debians.exists() { debians } else { Path::new("nginx") });
    command.arg("-p").arg(folder).args(["-c", "nginx.conf"]);
    command
}

impl Nginx {
    pub async fn start(backend: SocketAddr) -> Result<Self, BoxError> {
        let folder = TempDir::with_prefix("steadfast-nginx-")?;
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        fs::write(folder.path().join("cert.pem"), identity.cert.pem())?;
        fs::write(folder.path().join("key.pem"), identity.signing_key.serialize_pem())?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(identity.cert.der().clone())?;
        #[allow(deprecated, reason = "the other provider is a long C build")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let trust =
            rustls::ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions()?;
        let trust = trust.with_root_certificates(roots).with_no_client_auth();

        let free = || TcpListener::bind("127.0.0.1:0");
        let [http1, http2, tls] =
            [free()?, free()?, free()?].map(|port| port.local_addr().expect("it is bound"));
        let config = [("@BACKEND@", backend), ("@HTTP1@", http1), ("@HTTP2@", http2), ("@TLS@", tls)]
            .iter()
            .fold(include_str!("../nginx.conf").to_owned(), |text, (name, at)| {
                text.replace(name, &at.to_string())
            });
        fs::write(folder.path().join("nginx.conf"), config)?;

        let master = command(folder.path()).spawn().map_err(|error| format!("can't run nginx: {error}"))?;
        let mut nginx = Self { http1, http2, tls, trust, master, folder };
        for _ in 0..200 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            if let Some(status) = nginx.master.try_wait()? {
                return Err(format!("nginx ended at once: {status}").into());
            }
            // The pid file is written once every port is bound.
            if nginx.folder.path().join("nginx.pid").exists() && TcpStream::connect(tls).is_ok() {
                return Ok(nginx);
            }
        }
        Err("nginx did not start within 10 s".into())
    }

    /// Replaces the workers. The old ones close idle connections and send GOAWAY.
    pub fn reload(&self) -> Result<(), BoxError> {
        self.signal("reload")
    }

    fn signal(&self, name: &str) -> Result<(), BoxError> {
        let output = command(self.folder.path()).args(["-s", name]).output()?;
        let complaint = || format!("nginx -s {name}: {}", String::from_utf8_lossy(&output.stderr)).into();
        output.status.success().then_some(()).ok_or_else(complaint)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        // Killing the master would orphan its workers, so that is the last resort.
        if self.signal("stop").is_err() {
            let _already_gone = self.master.kill();
        }
        let _reaped = self.master.wait();
    }
}
