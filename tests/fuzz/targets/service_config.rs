//! A service config is refused, or else calls under it end within five attempts.
#![no_main]

use http::HeaderMap;
use steadfast::ResilienceLayer;
use steadfast::grpc::ServiceConfig;
use steadfast_fuzz::{fill, grpc_failure};

const TEMPLATE: &str = r#"{
    "methodConfig": [{
        "retryPolicy": {
            "maxAttempts": <4>, "initialBackoff": "<0.1>s", "maxBackoff": "<1s>",
            "backoffMultiplier": <2>, "retryableStatusCodes": [<"UNAVAILABLE">]
        },
        "timeout": <"2s">,
        "name": [<{ "service": "a.B" }>]
    }, {
        "hedgingPolicy": { "maxAttempts": <3>, "hedgingDelay": "<0.5>s", "nonFatalStatusCodes": <[14]> },
        "name": [{ "service": "<a.B>", "<method>": "Hedged" }]
    }],
    "retryThrottling": { "maxTokens": <10>, "tokenRatio": <0.1> }
}"#;

libfuzzer_sys::fuzz_target!(|data: &str| {
    let config = match ServiceConfig::from_json(&fill(TEMPLATE, data)) {
        Ok(config) => config,
        Err(error) => return assert!(!data.is_empty(), "the template is refused: {error}"),
    };
    let layer = ResilienceLayer::default().service_config(config);
    for path in ["/a.B/C", "/a.B/Hedged"] {
        assert!(grpc_failure(&layer, path, 14, HeaderMap::new()).attempts.len() <= 5);
        assert!(grpc_failure(&layer, path, 0, HeaderMap::new()).attempts.len() <= 5);
    }
});
