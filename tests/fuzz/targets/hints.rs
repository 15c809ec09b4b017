//! Any mix of delay headers is waited out in full, and a plain `Retry-After` means what it says.
#![no_main]

use std::time::Duration;

use steadfast_fuzz::{FOREVER, headers, heeded_hint, lines};

const NAMES: [&str; 14] = [
    "retry-after",
    "retry-after-ms",
    "x-ms-retry-after-ms",
    "x-amz-retry-after",
    "x-ratelimit-limit-tokens",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-tokens",
    "anthropic-ratelimit-requests-reset",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-reset-after",
    "x-should-retry",
    "stripe-should-retry",
    "date",
];
const DATES: [&str; 4] = [
    "Sun, 06 Nov 1994 08:49:37 GMT",
    "Sunday, 06-Nov-94 08:49:39 GMT",
    "Sun Nov  6 08:49:41 1994",
    "1994-11-06T09:49:43+01:00",
];

/// A line is a byte that picks the header, and its value. A high byte lays the value over a date.
fn field(line: &[u8]) -> Option<(&'static str, Vec<u8>)> {
    let (pick, value) = line.split_first()?;
    let date =
        if *pick >= 128 { DATES[usize::from(*pick) / NAMES.len() % DATES.len()].as_bytes() } else { &[] };
    let keep = date.len().saturating_sub(value.len());
    Some((NAMES[usize::from(*pick) % NAMES.len()], [value, &date[date.len() - keep..]].concat()))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((pick, data)) = data.split_first() else { return };
    let fields: Vec<_> = lines(data).filter_map(field).collect();
    let headers = headers(fields.iter().map(|(name, value)| (*name, &value[..])));
    let hint = heeded_hint([429, 403, 503][usize::from(pick % 3)], headers);
    if let [("retry-after", value)] = &fields[..]
        && value.iter().all(u8::is_ascii_digit)
        && let Ok(seconds) = String::from_utf8_lossy(value).parse()
        // A larger number may be a time.
        && seconds < FOREVER.as_secs()
    {
        assert_eq!(hint, (seconds > 0).then(|| Duration::from_secs(seconds)));
    }
});
