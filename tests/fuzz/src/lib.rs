//! What the fuzz targets share. They reach each parser through the public API, as a peer or a setting would.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Mutex;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use steadfast::{Error, Report, ResilienceLayer, ResponseExt};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

/// The longest time that the library tells apart from for ever.
pub const FOREVER: Duration = Duration::from_secs(1_000_000_000);

/// Runs `future` on a paused clock.
pub fn run<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(future)
}

/// The pairs that make valid headers.
pub fn headers<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> HeaderMap {
    let parse = |(name, value): (&str, _)| {
        Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value).ok()?))
    };
    pairs.into_iter().filter_map(parse).collect()
}

pub fn lines(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    data.split(|byte| *byte == b'\n')
}

/// Puts each line of `data` that is not empty in place of the next `<default>` of `template`, since a
/// fuzzer would take days to find a valid document. After a leading space, `data` is the whole document.
pub fn fill(template: &str, data: &str) -> String {
    if data.starts_with(' ') {
        return data.to_owned();
    }
    let mut lines = data.lines();
    let parts = template.split(['<', '>']).enumerate();
    parts
        .map(|(at, part)| {
            (at % 2 == 1).then(|| lines.next()).flatten().filter(|line| !line.is_empty()).unwrap_or(part)
        })
        .collect()
}

pub fn grpc_request(path: &str) -> Request<String> {
    Request::post(path).header("content-type", "application/grpc").body(String::new()).unwrap()
}

/// What became of a call.
pub struct Exchange {
    /// When each attempt arrived.
    pub attempts: Vec<Duration>,
    pub result: Result<(Report, HeaderMap), Error>,
}

impl Exchange {
    pub fn hint(&self) -> Option<Duration> {
        self.result.as_ref().expect("the server answers").0.retry_after
    }
}

/// Sends `request` through `layer` to a server that gives the same answer 20 times. Then it recovers,
/// since a config may ask for billions of retries.
pub fn exchange(
    layer: &ResilienceLayer,
    request: Request<String>,
    status: u16,
    headers: HeaderMap,
) -> Exchange {
    run(async {
        let (start, arrivals) = (Instant::now(), Mutex::new(Vec::new()));
        let server = service_fn(|_| {
            let (mut arrivals, mut response) = (arrivals.lock().unwrap(), Response::new(String::new()));
            arrivals.push(start.elapsed());
            if arrivals.len() <= 20 {
                (*response.status_mut(), *response.headers_mut()) =
                    (status.try_into().unwrap(), headers.clone());
            }
            ready(Ok::<_, Infallible>(response))
        });
        let result = layer.layer(server).oneshot(request).await;
        let attempts = std::mem::take(&mut *arrivals.lock().unwrap());
        Exchange {
            attempts,
            result: result.map(|response| (response.report(), response.into_parts().0.headers)),
        }
    })
}

/// A gRPC call that fails with `code` and `metadata`.
pub fn grpc_failure(layer: &ResilienceLayer, path: &str, code: u16, mut metadata: HeaderMap) -> Exchange {
    metadata.insert("grpc-status", code.into());
    exchange(layer, grpc_request(path), 200, metadata)
}

/// The delay that `headers` ask for, having checked that a retry keeps to it.
pub fn heeded_hint(status: u16, headers: HeaderMap) -> Option<Duration> {
    let exchange = exchange(&ResilienceLayer::default(), Request::default(), status, headers);
    for pair in exchange.attempts.windows(2) {
        let gap = pair[1] - pair[0];
        assert!(!gap.is_zero() && Some(gap) >= exchange.hint(), "resent after {gap:?}");
    }
    assert!(exchange.attempts.len() <= 4 && exchange.attempts.last() <= Some(&steadfast::DEFAULT_TIMEOUT));
    exchange.hint()
}
