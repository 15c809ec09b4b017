//! A `Config` with many overrides: loading it, and finding a call's settings in it.

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::Full;
use serde_json::{Map, json};
use steadfast::{BoxError, Config, ResilienceLayer};
use steadfast_benches::exchange::{Exchange, Http};
use tower::Layer;

use crate::calls::{Backend, status};
use crate::measure::{Meter, runtime};

const CALLS: u32 = 2_000;
/// Calls go round this many overrides at either size, so that both fit the processor's caches alike.
const TARGETS: usize = 50;

/// One of the config's tables of overrides.
pub trait Table {
    const NAME: &str;

    fn key(index: usize) -> String;

    /// A URL that only the override with this index matches.
    fn url(index: usize) -> String;
}

pub struct Routes;

impl Table for Routes {
    const NAME: &str = "routes";

    fn key(index: usize) -> String {
        format!("/v1/things-{index:06}/{{id}}")
    }

    fn url(index: usize) -> String {
        format!("https://api.example.com/v1/things-{index:06}/42")
    }
}

pub struct Origins;

impl Table for Origins {
    const NAME: &str = "origins";

    fn key(index: usize) -> String {
        format!("https://shard-{index:06}.example.com")
    }

    fn url(index: usize) -> String {
        format!("{}/v1/things/42", Self::key(index))
    }
}

/// A config as JSON. Its overrides turn off retries, by which a call can be seen to match one.
fn text<T: Table>(count: usize) -> String {
    let section = json!({ "timeout": { "call": "10s" }, "retry": { "max_retries": 0 } });
    let overrides: Map<_, _> = (0..count).map(|index| (T::key(index), section.clone())).collect();
    json!({ T::NAME: overrides }).to_string()
}

fn layer(text: &str) -> Result<ResilienceLayer, BoxError> {
    Ok(ResilienceLayer::from_config(&serde_json::from_str::<Config>(text)?)?)
}

fn request<T: Table>(index: usize) -> Request<Full<Bytes>> {
    let mut request = Http::template(0);
    *request.uri_mut() = T::url(index).parse().expect("the URL is well formed");
    request
}

pub fn load<T: Table>(count: usize, meter: &mut Meter) -> Result<(), BoxError> {
    let text = text::<T>(count);
    let layer = meter.run(async { layer(&text) })?;
    // A failure is retried only where no override applies.
    for (index, expected) in [(count - 1, StatusCode::SERVICE_UNAVAILABLE), (count, StatusCode::OK)] {
        let client = layer.layer(Backend::failing(1, StatusCode::SERVICE_UNAVAILABLE));
        assert_eq!(runtime().block_on(status(client, request::<T>(index))), expected);
    }
    Ok(())
}

pub fn call_matching<T: Table>(count: usize, meter: &mut Meter) -> Result<(), BoxError> {
    call::<T>(count, |target| target * count / TARGETS, meter)
}

pub fn call_unmatched<T: Table>(count: usize, meter: &mut Meter) -> Result<(), BoxError> {
    call::<T>(count, |target| count + target, meter)
}

fn call<T: Table>(count: usize, index: impl Fn(usize) -> usize, meter: &mut Meter) -> Result<(), BoxError> {
    let client = layer(&text::<T>(count))?.layer(Backend::default());
    let requests: Vec<_> = (0..TARGETS).map(|target| request::<T>(index(target))).collect();
    meter.run_repeats(CALLS, async {
        for request in requests.iter().cycle().take(CALLS as usize) {
            assert_eq!(status(client.clone(), request.clone()).await, StatusCode::OK);
        }
    });
    Ok(())
}
