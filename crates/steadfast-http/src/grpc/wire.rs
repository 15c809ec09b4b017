//! gRPC's headers. They are parsed here because tonic's own parser panics on bad input.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use steadfast_core::kit::FOREVER;

static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");

const CLOSE_ENOUGH: Duration = Duration::from_micros(100);

const UNITS: [(u8, u64); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];

pub(crate) mod code {
    pub(crate) const OK: u8 = 0;
    pub(crate) const CANCELLED: u8 = 1;
    pub(crate) const UNKNOWN: u8 = 2;
    pub(crate) const DEADLINE_EXCEEDED: u8 = 4;
    pub(crate) const PERMISSION_DENIED: u8 = 7;
    pub(crate) const RESOURCE_EXHAUSTED: u8 = 8;
    pub(crate) const ABORTED: u8 = 10;
    pub(crate) const OUT_OF_RANGE: u8 = 11;
    pub(crate) const UNIMPLEMENTED: u8 = 12;
    pub(crate) const INTERNAL: u8 = 13;
    pub(crate) const UNAVAILABLE: u8 = 14;
    pub(crate) const DATA_LOSS: u8 = 15;
    pub(crate) const UNAUTHENTICATED: u8 = 16;
}

/// Which protocol a message's content type names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    Http,
    Grpc,
    /// A status that is not in the head is inside the body, where we do not read it.
    GrpcWeb,
    /// The same, in base64.
    GrpcWebText,
}

pub(crate) fn flavor(headers: &HeaderMap) -> Flavor {
    let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    match after_prefix(content_type, b"application/grpc") {
        Some([] | [b'+' | b';', ..]) => Flavor::Grpc,
        Some(rest) if after_prefix(rest, b"-web-text").is_some() => Flavor::GrpcWebText,
        Some(rest) if after_prefix(rest, b"-web").is_some() => Flavor::GrpcWeb,
        _ => Flavor::Http,
    }
}

/// `HeaderMap::get`. gRPC's names are long and its heads and trailers are short, so comparing names there costs
/// less than hashing one.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    if headers.len() > 6 {
        return headers.get(name);
    }
    headers.iter().find_map(|(key, value)| (key == name).then_some(value))
}

/// What follows `prefix` in `text`, whatever the case.
fn after_prefix<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Whether the content type is gRPC's, and not gRPC-Web's.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    flavor(headers) == Flavor::Grpc
}

/// The `grpc-status`, if there is one. A value that is no code is UNKNOWN, as tonic has it.
pub(crate) fn status(headers: &HeaderMap) -> Option<u8> {
    Some(match *header(headers, &STATUS)?.as_bytes() {
        [digit @ b'0'..=b'9'] => digit - b'0',
        [b'1', digit @ b'0'..=b'6'] => 10 + digit - b'0',
        _ => code::UNKNOWN,
    })
}

/// `package.Service/Method` from a path that may have a prefix, if it has that shape.
pub(crate) fn method_name(path: &str) -> Option<&str> {
    let (service, _) = path.rsplit_once('/')?;
    let name = &path[service.rfind('/')? + 1..];
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_./".contains(&byte);
    (name.len() <= 256 && name.bytes().all(plain)).then_some(name)
}

fn parse_timeout(value: &HeaderValue) -> Option<Duration> {
    let (unit, digits) = value.as_bytes().split_last()?;
    let (_, nanos) = UNITS.iter().find(|(letter, _)| letter == unit)?;
    if digits.len() > 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let count: u64 = std::str::from_utf8(digits).ok()?.parse().ok()?;
    Some(Duration::from_nanos(count.saturating_mul(*nanos)).min(FOREVER))
}

/// The `grpc-timeout`, unless a layer of ours added it: that deadline is already being kept.
pub(crate) fn callers_timeout(headers: &HeaderMap, inbound: bool) -> Option<Duration> {
    header(headers, &TIMEOUT).filter(|value| inbound || !value.is_sensitive()).and_then(parse_timeout)
}

/// Makes the `grpc-timeout` no longer than `left`, to within [`CLOSE_ENOUGH`].
pub(crate) fn lower_timeout(headers: &mut HeaderMap, left: Duration) {
    let old = header(headers, &TIMEOUT);
    // Several layers ask, microseconds apart.
    if old.and_then(parse_timeout).is_some_and(|old| old <= left + CLOSE_ENOUGH) {
        return;
    }
    let nanos = left.min(FOREVER).as_nanos().max(1) as u64;
    // Rounded up, so that our own timer fires first and the error says what happened.
    let counts = UNITS.iter().map(|&(letter, unit)| (nanos.div_ceil(unit), char::from(letter)));
    let text =
        counts.filter(|(count, _)| *count <= 99_999_999).map(|(count, unit)| format!("{count}{unit}")).next();
    let Some(mut value) = text.and_then(|text| HeaderValue::try_from(text).ok()) else { return };
    // "Sensitive" keeps a value that never recurs out of HPACK's table, and tells ours from a caller's.
    value.set_sensitive(old.is_none_or(HeaderValue::is_sensitive));
    let _full_map_goes_without = headers.try_insert(&TIMEOUT, value);
}

pub(crate) fn set_previous_attempts(headers: &mut HeaderMap, attempts: u32) {
    if attempts > 0 {
        let _full_map_goes_without = headers.try_insert(&PREVIOUS_ATTEMPTS, attempts.into());
    }
}

/// `grpc-retry-pushback-ms`: `Some(None)` means "do not retry", as does anything unparseable.
pub(crate) fn pushback(headers: &HeaderMap) -> Option<Option<Duration>> {
    let mut values = headers.get_all("grpc-retry-pushback-ms").iter();
    let millis = values.next()?.to_str().ok().and_then(|text| text.parse::<i32>().ok());
    Some(
        millis
            .filter(|_| values.next().is_none())
            .and_then(|millis| u64::try_from(millis).ok())
            .map(Duration::from_millis),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_timeout(text: &str) -> HeaderMap {
        HeaderMap::from_iter([(TIMEOUT.clone(), text.parse().unwrap())])
    }

    #[test]
    fn timeouts_parse_by_the_grammar() {
        assert_eq!(callers_timeout(&with_timeout("250m"), false), Some(Duration::from_millis(250)));
        assert_eq!(callers_timeout(&with_timeout("99999999H"), false), Some(FOREVER));
        for junk in ["", "S", "5", "5s", "+5S", "-5S", "1.5S", "123456789n"] {
            assert_eq!(callers_timeout(&with_timeout(junk), false), None, "{junk}");
        }
    }

    #[test]
    fn a_written_timeout_fits_eight_digits_and_never_grows() {
        for (old, left, new) in [
            ("99999999H", FOREVER - Duration::from_millis(1), "16666667M"),
            ("2S", Duration::from_millis(1500), "1500000u"),
            ("2S", Duration::from_millis(9000), "2S"),
            ("2S", Duration::ZERO, "1n"),
        ] {
            let mut headers = with_timeout(old);
            lower_timeout(&mut headers, left);
            assert_eq!(headers[&TIMEOUT], new);
            assert!(callers_timeout(&headers, false).is_some());
        }
    }

    #[test]
    fn a_timeout_that_we_added_is_not_taken_for_the_callers() {
        let mut headers = HeaderMap::new();
        lower_timeout(&mut headers, Duration::from_millis(10));
        assert_eq!(callers_timeout(&headers, false), None);
        assert_eq!(callers_timeout(&headers, true), Some(Duration::from_millis(10)));
    }
}
