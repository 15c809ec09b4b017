//! A `grpc-timeout` in the grammar ends the call on time and is passed on no longer. Any other is ignored.
#![no_main]

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use http::{Request, Response};
use steadfast::{Error, TimeoutLayer};
use steadfast_fuzz::{grpc_request, headers, run};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

const LIMIT: Duration = Duration::from_secs(86_400);

fn by_the_grammar(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last().filter(|(_, digits)| (1..=8).contains(&digits.len()))?;
    let count =
        digits.iter().try_fold(0, |count, digit| Some(count * 10 + char::from(*digit).to_digit(10)?))?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut request = grpc_request("/a.B/C");
    request.headers_mut().extend(headers([("grpc-timeout", data)]));
    let passed_on = Cell::new(None);
    let silent = service_fn(|request: Request<String>| {
        passed_on
            .set(request.headers().get("grpc-timeout").and_then(|value| by_the_grammar(value.as_bytes())));
        pending::<Result<Response<String>, Error>>()
    });
    let took = run(async {
        let start = Instant::now();
        TimeoutLayer::new(LIMIT).layer(silent).oneshot(request).await.unwrap_err();
        start.elapsed()
    });

    let asked = by_the_grammar(data);
    let due = asked.unwrap_or(LIMIT).min(LIMIT);
    assert!((due..due + Duration::from_millis(2)).contains(&took), "{took:?} for {asked:?}");
    assert!(passed_on.get() <= asked);
    assert_eq!(passed_on.get().is_some(), asked > Some(Duration::ZERO));
});
