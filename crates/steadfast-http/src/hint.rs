//! The headers in which servers ask for a delay. Whatever does not parse is no hint.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use steadfast_core::kit::Span;

/// How long the server asks us to wait. Zero is no hint, so that backoff remains the floor.
pub(crate) fn delay(headers: &HeaderMap) -> Option<Span> {
    let millis = |text: &str| Some(seconds(number(text)?.ceil() / 1000.0));
    let whole_seconds = |text: &str| Some(seconds(number(text)?.ceil()));
    let date = |text: &str| Some(until(http_date(text)?, headers));
    longest(headers, "retry-after-ms", millis)
        .or_else(|| longest(headers, "x-ms-retry-after-ms", millis))
        .or_else(|| longest(headers, "retry-after", |text| whole_seconds(text).or_else(|| date(text))))
        .or_else(|| spent_quotas(headers).flatten().max().filter(|wait| *wait > Span::ZERO))
        .or_else(|| {
            // These two come with every response, so they count only once nothing remains.
            nothing_remains(headers).then_some(())?;
            longest(headers, "x-ratelimit-reset-after", whole_seconds)
                .or_else(|| longest(headers, "x-ratelimit-reset", |text| reset(number(text)?, headers)))
        })
}

/// Whether the headers say that no quota remains.
pub(crate) fn quota_is_spent(headers: &HeaderMap) -> bool {
    nothing_remains(headers) || spent_quotas(headers).next().is_some()
}

/// The server's own advice on retrying.
pub(crate) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let mut advice = values(headers, "stripe-should-retry").chain(values(headers, "x-should-retry"));
    advice.find_map(|text| text.to_ascii_lowercase().parse().ok())
}

fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

fn longest(headers: &HeaderMap, name: &str, parse: impl Fn(&str) -> Option<Span>) -> Option<Span> {
    values(headers, name).filter_map(parse).max().filter(|wait| *wait > Span::ZERO)
}

/// Digits with an optional fraction: no sign, exponent, `NaN` or `inf`.
fn number(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

/// Any of the three forms. A leap second is legal in them, though httpdate refuses one.
fn http_date(text: &str) -> Option<SystemTime> {
    let parse = |text: &str| httpdate::parse_http_date(text).ok();
    parse(text).or_else(|| parse(&text.replace(":60 ", ":59 "))?.checked_add(Duration::from_secs(1)))
}

fn seconds(seconds: f64) -> Span {
    Span::millis(1000).scaled(seconds)
}

/// Measured on the server's own clock where it gives one, so that skew does not matter.
fn until(time: SystemTime, headers: &HeaderMap) -> Span {
    let sent = values(headers, "date").find_map(http_date);
    time.duration_since(sent.unwrap_or_else(SystemTime::now)).map_or(Span::ZERO, Span::new)
}

/// APIs give `x-ratelimit-reset` as seconds to wait, epoch seconds or epoch milliseconds. The three
/// ranges are decades apart.
fn reset(value: f64, headers: &HeaderMap) -> Option<Span> {
    if value < 1e9 {
        return Some(seconds(value.ceil()));
    }
    let epoch = if value < 1e12 { value } else { value / 1000.0 };
    let time = Duration::try_from_secs_f64(epoch.ceil()).ok();
    Some(
        time.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time))
            .map_or(Span::FOREVER, |t| until(t, headers)),
    )
}

fn nothing_remains(headers: &HeaderMap) -> bool {
    values(headers, "x-ratelimit-remaining").any(|text| number(text) == Some(0.0))
}

/// For each `RateLimit` policy with nothing remaining, the time until it has more, if given.
fn spent_quotas(headers: &HeaderMap) -> impl Iterator<Item = Option<Span>> {
    let lists =
        values(headers, "ratelimit").filter_map(|text| sfv::Parser::new(text).parse::<sfv::List>().ok());
    lists.flatten().filter_map(|entry| {
        let sfv::ListEntry::Item(item) = entry else { return None };
        let integer = |key| Some(i64::from(item.params.get(sfv::key_ref(key))?.as_integer()?));
        (integer("r")? == 0).then(|| integer("t").map(|wait| seconds(wait as f64)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: (&str, &str) = ("date", "Sun, 06 Nov 1994 08:49:00 GMT");
    const SPENT: (&str, &str) = ("x-ratelimit-remaining", "0");

    fn millis(pairs: &[(&'static str, &str)]) -> Option<u128> {
        let headers =
            pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        delay(&headers).map(|span| span.duration().as_millis())
    }

    #[test]
    fn seconds_round_up_and_junk_is_no_hint() {
        for (text, expected) in [("5", 5000), (" 7 ", 7000), ("0.493", 1000), ("299.997", 300_000)] {
            assert_eq!(millis(&[("retry-after", text)]), Some(expected), "{text}");
        }
        for text in ["", "0", "0.0", "-1", "+5", "1e3", "NaN", "inf", "soon", "1.2.3", "."] {
            assert_eq!(millis(&[("retry-after", text)]), None, "{text}");
        }
        assert_eq!(millis(&[("retry-after", &"9".repeat(400))]), Some(Span::FOREVER.duration().as_millis()));
        assert_eq!(millis(&[("retry-after", "1"), ("retry-after", "3")]), Some(3000));
    }

    #[test]
    fn all_three_date_forms_are_measured_against_the_servers_date() {
        for text in
            ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"]
        {
            assert_eq!(millis(&[NOW, ("retry-after", text)]), Some(37_000), "{text}");
            assert_eq!(millis(&[("retry-after", text)]), None, "{text} is past by our clock");
        }
    }

    #[test]
    fn a_leap_second_is_a_date() {
        let now = ("date", "Sat, 31 Dec 2016 23:59:50 GMT");
        for text in ["Sat, 31 Dec 2016 23:59:60 GMT", "Sat Dec 31 23:59:60 2016"] {
            assert_eq!(millis(&[now, ("retry-after", text)]), Some(10_000), "{text}");
        }
        assert_eq!(millis(&[now, ("retry-after", "Sat, 31 Dec 2016 23:59:61 GMT")]), None);
    }

    #[test]
    fn other_hints_rank_around_retry_after() {
        assert_eq!(millis(&[("retry-after", "2"), ("retry-after-ms", "1500.2")]), Some(1501));
        assert_eq!(millis(&[("x-ms-retry-after-ms", "250")]), Some(250));
        assert_eq!(millis(&[("ratelimit", r#""day";r=9;t=900, "min";r=0;t=30"#)]), Some(30_000));
        assert_eq!(millis(&[("ratelimit", r#""min";r=0;t=30"#), ("retry-after", "2")]), Some(2000));
        assert_eq!(millis(&[("ratelimit", r#""min";r=0;t=-4"#)]), None);
        assert_eq!(millis(&[("ratelimit", "\"unclosed;r=0;t=30")]), None);
    }

    #[test]
    fn a_reset_time_counts_only_with_nothing_remaining() {
        let now = ("date", "Tue, 14 Nov 2023 22:13:20 GMT");
        for reset in ["1700000012", "1700000012000", "12"] {
            assert_eq!(millis(&[now, SPENT, ("x-ratelimit-reset", reset)]), Some(12_000), "{reset}");
            assert_eq!(millis(&[now, ("x-ratelimit-remaining", "3"), ("x-ratelimit-reset", reset)]), None);
        }
        assert!(millis(&[SPENT, ("x-ratelimit-reset", &"9".repeat(40))]).is_some());
    }
}
