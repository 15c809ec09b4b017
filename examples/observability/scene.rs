//! A flaky backend, a client that calls it, and the admin server beside them.

use std::path::PathBuf;

use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use metrics_exporter_prometheus::PrometheusHandle;
use steadfast::{BoxError, Resilience};
use steadfast_test::{Reply, Script, Server};
use tokio::net::TcpListener;
use tower::{Layer, ServiceExt};
use tracing::Instrument;

pub(crate) struct Scene {
    pub(crate) backend: Server,
    pub(crate) admin_url: String,
    client: Resilience<Client<HttpConnector, String>>,
}

impl Scene {
    pub(crate) async fn start(config: PathBuf, metrics: PrometheusHandle) -> Result<Self, BoxError> {
        let (layer, admin) = super::admin::build(config, metrics)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let admin_url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, admin).into_future());

        // Reports are down, and every third other request fails.
        let backend = Server::start(Script::from_fn(|request| match request.index % 3 {
            _ if request.uri.path().starts_with("/reports") => Reply::status(500),
            0 => Reply::status(503),
            _ => Reply::ok(),
        }));
        let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
        Ok(Self { backend: backend.await, admin_url, client })
    }

    /// Makes `count` calls, and says how many succeeded.
    pub(crate) async fn call(&self, count: usize, method: &str, path: &str) -> Result<usize, BoxError> {
        let mut succeeded = 0;
        for number in 1..=count {
            let request = http::Request::builder().method(method).uri(self.backend.url(path));
            let call = self.client.clone().oneshot(request.body(String::new())?);
            let result = call.instrument(tracing::info_span!("call", number)).await;
            succeeded += usize::from(result.is_ok_and(|response| response.status().is_success()));
        }
        Ok(succeeded)
    }

    /// Asks the admin server, as `curl` would.
    pub(crate) async fn ask(&self, method: &str, path: &str) -> Result<(u16, String), BoxError> {
        let curl = reqwest::Client::builder().no_proxy().build()?;
        let response = curl.request(method.parse()?, format!("{}{path}", self.admin_url)).send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }
}

/// The sum of the samples in a scrape whose line has all of `parts`.
pub(crate) fn total(scrape: &str, parts: &[&str]) -> usize {
    let lines =
        scrape.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    lines.filter_map(|line| line.rsplit_once(' ')?.1.parse::<usize>().ok()).sum()
}
