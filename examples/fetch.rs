//! A small curl-like client that shows each attempt on standard error.
//!
//! `cargo run --example fetch -- -X PUT -H 'content-type: text/plain' -d hello https://example.com/`
//!
//! It exits with 0 for a success, 1 for a definite failure, and 3 if the request may have taken
//! effect. HTTPS trusts the system's roots, or those in `SSL_CERT_FILE`.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::Parser;
use http::{HeaderName, HeaderValue, Method, Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::RootCertStore;
use steadfast::redirect::FollowRedirectLayer;
use steadfast::{BoxError, Event, EventKind, Report, ResilienceLayer, ResponseExt, RetryPolicy};
use tokio::io::AsyncWriteExt;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::follow_redirect::policy::{Limited, PolicyExt, Standard};

const PING: Duration = Duration::from_secs(10);

/// Fetches a URL through steadfast.
#[derive(Parser)]
struct Options {
    url: Uri,
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long)]
    request: Option<Method>,
    /// A header, as 'name: value'
    #[arg(short = 'H', long, value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The body
    #[arg(short, long)]
    data: Option<String>,
    /// Follow redirects
    #[arg(short = 'L', long)]
    location: bool,
    /// A limit on the whole call, such as 5s
    #[arg(short, long, value_parser = humantime::parse_duration)]
    max_time: Option<Duration>,
    /// Retries after the first attempt
    #[arg(long, default_value_t = RetryPolicy::default().max_retries)]
    retry: u32,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), BoxError> {
    let (name, value) = text.split_once(':').ok_or("expected 'name: value'")?;
    Ok((name.parse()?, value.trim().parse()?))
}

fn describe(event: &Event<'_>) -> Option<String> {
    Some(match event.kind {
        EventKind::Attempt { number, code, error, ambiguous, .. } => {
            let result = error.map(|kind| kind.as_str().to_owned()).or(code.map(|code| code.to_string()))?;
            format!("attempt {number}: {result}{}", if ambiguous { ", may have run" } else { "" })
        }
        EventKind::Retry { delay, .. } => format!("retrying in {delay:.1?}"),
        EventKind::Pause { duration, .. } => format!("rate limited for {duration:?}"),
        EventKind::Breaker { to, .. } => format!("breaker {}", to.as_str()),
        _ => return None,
    })
}

fn failure(report: Report) -> ExitCode {
    ExitCode::from(if report.ambiguous { 3 } else { 1 })
}

async fn fetch(options: Options) -> Result<ExitCode, BoxError> {
    // No layer can tell a frozen connection from a slow server. Keep-alives make hyper drop it.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_keepalive(Some(PING));
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    #[allow(deprecated, reason = "rustls prefers aws-lc, which is a long C build")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions()?;
    let tls = match tls.clone().with_native_roots() {
        // A machine with no roots can still speak plain HTTP.
        Err(_) if options.url.scheme_str() != Some("https") => {
            tls.with_root_certificates(RootCertStore::empty())
        }
        roots => roots?,
    };
    let tls = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
    let tls = tls.https_or_http().enable_all_versions();
    let hyper = Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(PING)
        .http2_keep_alive_timeout(PING)
        .build(tls.wrap_connector(tcp));

    let start = Instant::now();
    let mut resilience = ResilienceLayer::default()
        .retry_policy(RetryPolicy { max_retries: options.retry, ..RetryPolicy::default() })
        .on_event(move |event| {
            if let Some(text) = describe(event) {
                eprintln!("* {:6.3}s {text}", start.elapsed().as_secs_f64());
            }
        });
    if let Some(limit) = options.max_time {
        resilience = resilience.timeout(limit);
    }
    let hops = Limited::new(if options.location { 20 } else { 0 });
    let redirects =
        FollowRedirectLayer::with_policy(Standard::default().and::<_, Full<Bytes>, BoxError>(hops));
    let client = ServiceBuilder::new().layer(resilience).layer(redirects).service(hyper);

    let method = options.request.unwrap_or(if options.data.is_some() { Method::POST } else { Method::GET });
    let head = Request::builder().method(method).uri(options.url);
    let head = options.header.into_iter().fold(head, |head, (name, value)| head.header(name, value));
    let mut response =
        client.oneshot(head.body(Full::<Bytes>::from(options.data.unwrap_or_default()))?).await?;

    let report = response.report();
    eprintln!("< {:?} {} ({report})", response.version(), response.status());
    let mut stdout = tokio::io::stdout();
    while let Some(frame) = response.frame().await {
        stdout.write_all(&frame?.into_data().unwrap_or_default()).await?;
        stdout.flush().await?;
    }
    Ok(if response.status().as_u16() < 400 { ExitCode::SUCCESS } else { failure(report) })
}

#[tokio::main]
async fn main() -> ExitCode {
    fetch(Options::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        let Some(error) = error.downcast_ref::<steadfast::Error>() else { return ExitCode::FAILURE };
        if let Some(root) = std::iter::successors(error.source(), |cause| (*cause).source()).last() {
            eprintln!("cause: {root}");
        }
        failure(error.report())
    })
}
