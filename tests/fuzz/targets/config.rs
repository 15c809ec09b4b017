//! A config is refused, or else calls under it end, and a POST that it does not mark is sent once.
#![no_main]

use http::{HeaderMap, Request};
use steadfast::{Config, ResilienceLayer};
use steadfast_fuzz::{exchange, fill};

const TEMPLATE: &str = r#"
max_origins = <100>
timeout = { call = "<30s>", attempt = "<5s>", idle = "<off>", body = "<1h>" }
hedge = { enabled = true, <after = "50ms">, max_hedges = <1> }

[retry]
max_retries = <3>
base_delay = "<10ms>"
max_delay = "<1.5s>"
max_hint = "<1 min>"
replay_limit = <"64 KiB">
key_header = "<x-key>"
budget = { tokens = <10>, per_success = <0.5>, per_second = <1.0> }

[breaker]
open_for = "<1s>"
open_for_max = "<5s>"
wait_for_probe = "<2s>"
open_when = [{ consecutive = <3> }, { failure_rate = { rate = <0.5>, min_calls = <4>, window = "<10s>" } }]

[origins."<https://a.example>"]
<timeout.call = "2s">

[routes."<GET /items/{id}>"]
<retry.max_retries = 1>
"#;

libfuzzer_sys::fuzz_target!(|data: &str| {
    let text = fill(TEMPLATE, data);
    let config = toml::from_str::<Config>(&text).ok().or_else(|| serde_json::from_str(&text).ok());
    let Some((Ok(layer), config)) = config.map(|config| (ResilienceLayer::from_config(&config), config))
    else {
        return assert!(!data.is_empty(), "the template is refused");
    };
    let (layer, handle) = layer.reloadable();
    handle.reload(&config).unwrap();

    let send = |method, status| {
        let request = Request::builder().method(method).uri("https://a.example/items/1").body(String::new());
        exchange(&layer, request.unwrap(), status, HeaderMap::new()).attempts.len()
    };
    assert!(send("GET", 200) >= 1);
    assert!(send("POST", 503) == 1 || text.contains("repeatable") || text.contains("generate_keys"));
    assert!(send("GET", 503) >= 1);
});
