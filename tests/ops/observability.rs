//! The `observability` example, scraped as Prometheus would scrape it.

use std::path::{Path, PathBuf};

use metrics_exporter_prometheus::PrometheusBuilder;

use crate::admin::read_config;
use crate::scene::{Scene, total};

const TOML: &str = include_str!("../../examples/observability/steadfast.toml");
const JSON: &str = include_str!("../../examples/observability/steadfast.json");

fn saved(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, contents).unwrap();
    path
}

#[tokio::test]
async fn the_scrape_agrees_with_what_the_backend_saw() -> Result<(), steadfast::BoxError> {
    // On a loaded machine, no attempt may time out.
    let patient = TOML.replace(r#""10s""#, r#""off""#).replace(r#""2.5s""#, r#""off""#);
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let scene = Scene::start(saved("scraped.toml", &patient), recorder.handle()).await?;

    let mut succeeded = scene.call(6, "POST", "/search").await? + scene.call(6, "POST", "/pay").await?;
    assert_eq!((succeeded, scene.call(4, "GET", "/reports/daily").await?), (10, 0));

    saved("scraped.toml", patient.replace("max_retries", "retries"));
    let (status, why) = scene.ask("POST", "/reload").await?;
    assert!(status == 422 && why.contains("`retry.retries`"), "{why}");
    saved("scraped.toml", patient.replace("max_retries = 2", "max_retries = 0"));
    assert_eq!(scene.ask("POST", "/reload").await?.0, 200);
    succeeded += scene.call(6, "GET", "/items").await?;
    assert_eq!(succeeded, 14);

    let (scrape, seen) = (scene.ask("GET", "/metrics").await?.1, scene.backend.ledger().requests());
    let seen_at = |path: &str| seen.iter().filter(|request| request.uri.path() == path).count();
    let count = |name, label| total(&scrape, &[name, label]);
    assert_eq!(count("steadfast_attempts", ""), seen.len());
    assert_eq!(count("steadfast_attempts", r#"method="POST""#), seen_at("/search") + seen_at("/pay"));
    assert_eq!(count("steadfast_attempts", r#"status_code="500""#), seen_at("/reports/daily"));
    assert_eq!(count("steadfast_attempts", r#"outcome="success""#), succeeded);
    assert_eq!(count("steadfast_retries", ""), (seen_at("/search") - 6) + (seen_at("/reports/daily") - 1));
    assert_eq!(count("steadfast_gave_up", ""), 22 - succeeded);
    assert_eq!((count("steadfast_gave_up", "not_repeatable"), seen_at("/pay")), (2, 6));
    assert_eq!(count("steadfast_rejections", "circuit_open"), 3);
    assert_eq!(count("steadfast_breaker_transitions", r#"steadfast_to="open""#), 1);

    let breakers: serde_json::Value = serde_json::from_str(&scene.ask("GET", "/breakers").await?.1)?;
    assert_eq!(
        breakers[format!("{} /reports/*", scene.backend.url("").trim_end_matches('/'))],
        "open",
        "{breakers}"
    );
    Ok(())
}

#[test]
fn files_saved_on_windows_read_the_same() {
    for (name, text) in [("windows.toml", TOML), ("windows.json", JSON)] {
        let expected = read_config(&saved(name, text)).unwrap();
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [marked.into_bytes(), utf16] {
            assert_eq!(read_config(&saved(name, bytes)).unwrap(), expected);
        }
    }
}

#[test]
fn an_empty_file_is_not_taken_for_a_wish_for_every_default() {
    let error = read_config(&saved("empty.toml", "\u{feff}\r\n")).unwrap_err();
    assert_eq!(error.to_string(), "the file is empty");
}
