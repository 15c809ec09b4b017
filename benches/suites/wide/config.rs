//! Healthy calls through a layer made from a `Config`.

use serde_json::{Map, Value, json};
use steadfast::{Config, ResilienceLayer};

use crate::row::{Row, bare, healthy_backend, through};

/// The request matches none of the overrides, so it has to be told from every one.
fn row(table: &str, count: usize, key: fn(usize) -> String) -> Row {
    let section = json!({ "timeout": { "call": "10s" }, "retry": { "max_retries": 2 } });
    let overrides: Map<_, _> = (0..count).map(|at| (key(at), section.clone())).collect();
    let config = json!({ "retry": { "base_delay": "100ms" }, table: Value::Object(overrides) });
    let config: Config = serde_json::from_value(config).expect("the config is well formed");
    let layer = ResilienceLayer::from_config(&config).expect("the config is valid");
    Row::new(format!("config: overrides for {count} {table}"), through(&layer, healthy_backend()), bare())
}

pub fn rows() -> Vec<Row> {
    let routes = [0, 10, 100].map(|count| row("routes", count, |at| format!("/v1/things-{at}/{{id}}")));
    let origins =
        [10, 100].map(|count| row("origins", count, |at| format!("https://shard-{at}.example.com")));
    routes.into_iter().chain(origins).collect()
}
