//! The part to copy: a layer from a config file, and the endpoints that an on-call engineer needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use steadfast::{BoxError, Config, ResilienceLayer};

/// Reads a TOML or JSON file.
pub(crate) fn read_config(path: &Path) -> Result<Config, BoxError> {
    let bytes = std::fs::read(path)?;
    // This follows the byte order mark that Windows tools write, which JSON parsers refuse.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err("the file is not UTF-8".into());
    }
    // That would be valid TOML, but is more likely a failed write than a wish for every default.
    if text.trim().is_empty() {
        return Err("the file is empty".into());
    }
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    Ok(if is_json { serde_json::from_str(&text)? } else { toml::from_str(&text)? })
}

/// The layer, and a router with `GET /metrics`, `GET /breakers` and `POST /reload`.
///
/// Reloading on request, rather than on a change to the file, never reads a half-saved one, and tells
/// whoever asked why a config was refused.
pub(crate) fn build(path: PathBuf, metrics: PrometheusHandle) -> Result<(ResilienceLayer, Router), BoxError> {
    let (layer, config) = ResilienceLayer::from_config(&read_config(&path)?)?.reloadable();
    let breakers = layer.breaker_handle();

    let states = async move || {
        let states = breakers.states().into_iter().map(|(origin, state)| (origin, state.as_str()));
        Json(states.collect::<BTreeMap<_, _>>())
    };
    let reload = async move || match read_config(&path).and_then(|new| Ok(config.reload(&new)?)) {
        Ok(()) => (StatusCode::OK, "reloaded\n".to_owned()),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error}\n")),
    };
    let router = Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .route("/breakers", get(states))
        .route("/reload", post(reload));
    Ok((layer, router))
}
