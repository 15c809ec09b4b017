//! docs/configuration.md lists every key, and with its real default.

use std::collections::BTreeSet;

use steadfast::{Config, ResilienceLayer};

use crate::support::configured;

/// The rows of the page's key tables: the key, its default if that can be written, and an example.
fn rows() -> Vec<(&'static str, Option<&'static str>, &'static str)> {
    let page = include_str!("../../docs/configuration.md");
    let keys = page.split("\n## ").find(|section| section.starts_with("Keys")).unwrap();
    let code = |cell: &'static str| cell.trim().strip_prefix('`')?.strip_suffix('`');
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').collect();
        Some((code(cells.get(1)?)?, code(cells[2]), code(cells[3]).unwrap()))
    };
    keys.lines().filter_map(row).collect()
}

/// The keys under `table`, learnt from what serde says that it expects there.
fn keys_under(table: &str) -> Vec<String> {
    let error = toml::from_str::<Config>(&format!("{table}unknown = 1")).err();
    let error = error.map(|error| error.to_string()).unwrap_or_default();
    let Some((_, expected)) = error.split_once("unknown field `unknown`, expected") else {
        return vec![table.trim_end_matches('.').to_owned()];
    };
    let names = expected.lines().next().unwrap().split('`').skip(1).step_by(2);
    names.flat_map(|name| keys_under(&format!("{table}{name}."))).collect()
}

pub(crate) fn every_key() -> BTreeSet<String> {
    keys_under("").into_iter().filter(|key| key != "origins" && key != "routes").collect()
}

fn settings(layer: &ResilienceLayer) -> String {
    let mut settings = layer.settings_for("http://a", "GET", "/");
    // A limit that is given is explicit, even at its default value.
    (settings.call.is_default, settings.attempt.is_default) = (false, false);
    format!("{settings:?}")
}

/// These are not among a call's settings. Their behaviour is tested with reloading.
const FIXED: [&str; 3] = ["max_origins", "retry.key_header", "grpc.service_config"];

#[test]
fn every_key_is_listed() {
    let listed: BTreeSet<_> = rows().into_iter().map(|row| row.0.to_owned()).collect();
    assert_eq!(listed, every_key());
}

#[test]
fn each_listed_default_changes_nothing_and_each_example_does() {
    for (key, default, example) in rows() {
        let place = if key == "retry.repeatable" { "routes.'*'." } else { "" };
        // Any key under `hedge` switches hedging on.
        let base =
            if key.starts_with("hedge.") && key != "hedge.enabled" { "hedge.enabled = true" } else { "" };
        let with = |value| settings(&configured(&format!("{base}\n{place}{key} = {value}")));
        let unset = settings(&configured(base));
        assert!(default.is_none_or(|default| with(default) == unset), "the default of {key}");
        assert_eq!(with(example) == unset, FIXED.contains(&key), "the example of {key}");
    }
    assert_eq!(settings(&configured("")), settings(&ResilienceLayer::default()));
}

#[test]
fn the_defaults_of_the_fixed_keys_are_right() {
    let default = |key| rows().into_iter().find(|row| row.0 == key).unwrap().1.unwrap();
    assert_eq!(default("max_origins"), steadfast_core::kit::DEFAULT_MAX_KEYS.to_string());

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let mut request = crate::support::request("POST http://a/");
    request
        .headers_mut()
        .insert(default("retry.key_header").trim_matches('"').parse::<http::HeaderName>().unwrap(), 1.into());
    let client = crate::support::Client::failing(&configured(""));
    assert_eq!(runtime.unwrap().block_on(client.send(request)).unwrap().attempts, 4);
}
