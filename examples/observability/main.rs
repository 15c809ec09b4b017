//! Prints traces, serves Prometheus metrics and breaker state from axum, and reloads its config file.
//!
//! ```text
//! cargo run --example observability                        # a short tour
//! cargo run --example observability -- --serve my.toml     # five minutes of calls: edit, reload, scrape
//! cargo run --example observability -- --check my.json     # is this file good?
//! ```

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use steadfast::{BoxError, ResilienceLayer};

mod admin;
mod scene;

use scene::{Scene, total};

const SAMPLE: &str = include_str!("steadfast.toml");

#[derive(Parser)]
struct Options {
    /// Keep calling under this TOML or JSON config
    #[arg(long, value_name = "FILE")]
    serve: Option<PathBuf>,
    /// How long to serve for
    #[arg(long, default_value = "5min", requires = "serve")]
    duration: humantime::Duration,
    /// Check this config, print what it says, and exit
    #[arg(long, value_name = "FILE", conflicts_with = "serve")]
    check: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let result = match (options.check, options.serve) {
        (Some(path), _) => check(&path),
        (None, Some(path)) => serve(path, options.duration.into()).await,
        (None, None) => {
            let path = std::env::temp_dir().join(format!("steadfast-{}.toml", std::process::id()));
            let result = tour(&path).await;
            result.and(std::fs::remove_file(path).map_err(BoxError::from))
        }
    };
    result.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn install_telemetry() -> Result<PrometheusHandle, BoxError> {
    tracing_subscriber::fmt().without_time().with_ansi(std::io::stdout().is_terminal()).try_init()?;
    Ok(PrometheusBuilder::new().install_recorder()?)
}

fn check(path: &Path) -> Result<(), BoxError> {
    let config = admin::read_config(path)?;
    ResilienceLayer::from_config(&config)?;
    println!("{config:#?}");
    Ok(())
}

async fn serve(path: PathBuf, duration: Duration) -> Result<(), BoxError> {
    let scene = Scene::start(path, install_telemetry()?).await?;
    println!("curl {0}/metrics\ncurl {0}/breakers\ncurl -X POST {0}/reload", scene.admin_url);
    let traffic = async {
        loop {
            for (method, path) in [("GET", "/items"), ("POST", "/search"), ("GET", "/reports/daily")] {
                scene.call(1, method, path).await?;
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    };
    tokio::time::timeout(duration, traffic).await.unwrap_or(Ok(()))
}

async fn tour(path: &Path) -> Result<(), BoxError> {
    std::fs::write(path, SAMPLE)?;
    let scene = Scene::start(path.to_owned(), install_telemetry()?).await?;

    println!("== Every third request fails. Searches are marked repeatable; payments are not.");
    assert_eq!(scene.call(3, "POST", "/search").await?, 3);
    assert_eq!(scene.call(3, "POST", "/pay").await?, 2);

    println!("\n== Reports are down, so their breaker opens.");
    assert_eq!(scene.call(3, "GET", "/reports/daily").await?, 0);
    println!("{}", scene.ask("GET", "/breakers").await?.1);

    println!("\n== A bad edit is refused, and changes nothing.");
    std::fs::write(path, SAMPLE.replace(r#""10ms""#, "10"))?;
    let (status, why) = scene.ask("POST", "/reload").await?;
    println!("{status} {}", why.trim());
    assert_eq!((status, scene.call(3, "GET", "/items").await?), (422, 3));

    println!("\n== A good one switches retries off.");
    std::fs::write(path, SAMPLE.replace("max_retries = 2", "enabled = false"))?;
    assert_eq!((scene.ask("POST", "/reload").await?.0, scene.call(3, "GET", "/items").await?), (200, 2));

    let (scrape, arrived) = (scene.ask("GET", "/metrics").await?.1, scene.backend.ledger().arrived());
    println!("\n== The backend saw {arrived} requests, and the metrics agree.\n{scrape}");
    assert_eq!(total(&scrape, &["steadfast_attempts"]), arrived);
    Ok(())
}
