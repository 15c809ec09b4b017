//! The headers in which servers ask for a delay. Whatever does not parse is no hint.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use http::HeaderMap;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

/// The headers that ask for a delay outright, the most exact first, each with the unit of a bare number.
const DELAY_HEADERS: [(&str, Duration); 6] = [
    ("retry-after-ms", MILLISECOND),
    ("x-ms-retry-after-ms", MILLISECOND),
    ("x-amz-retry-after", MILLISECOND),
    ("retry-after", SECOND),
    ("x-retry-after", SECOND),
    ("x-ratelimit-retry-after", SECOND),
];

/// The years 2004 to 2286 in epoch seconds. No server means such a number as a delay.
const EPOCH_SECONDS: Range<f64> = 1.1e9..1e10;

/// How long the server asks us to wait. Zero is no hint, so that backoff remains the floor.
pub(crate) fn delay(headers: &HeaderMap) -> Option<Duration> {
    asked_delays(headers).find(|wait| !wait.is_zero()).or_else(|| {
        // Resets come with every response, so here they count only once nothing remains.
        let spent = quotas(headers).into_iter().filter(Quota::is_spent);
        spent.filter_map(|quota| quota.reset).max().filter(|wait| !wait.is_zero())
    })
}

/// The [`delay`] for a response that is known to be a rate limit. If no quota shows as spent, it is the
/// reset of the one that most likely is.
pub(crate) fn rate_limit_delay(headers: &HeaderMap) -> Option<Duration> {
    delay(headers).or_else(|| {
        let quotas = quotas(headers);
        if quotas.iter().any(Quota::is_spent) {
            return None;
        }
        let resets = quotas.iter().filter_map(|quota| Some((quota, quota.reset?)));
        // A wrong guess at a short window costs little. One at a daily window would fail the call.
        let suspects =
            resets.filter(|(quota, reset)| !reset.is_zero() && (*reset <= MINUTE || quota.may_be_spent()));
        // The emptiest; among equals, the last to reset within a minute, or else the first after that.
        let likeliest = suspects
            .min_by_key(|(quota, reset)| (quota.percent_left(), *reset > MINUTE, reset.abs_diff(MINUTE)));
        likeliest.map(|(_, reset)| reset)
    })
}

/// Whether the headers ask for a delay, or say that a quota is spent.
pub(crate) fn signals_rate_limit(headers: &HeaderMap) -> bool {
    asked_delays(headers).next().is_some() || quotas(headers).iter().any(Quota::is_spent)
}

/// Whether the error's type is one by which AWS says that it is throttling.
pub(crate) fn is_aws_throttling(headers: &HeaderMap) -> bool {
    const NAMES: [&str; 5] =
        ["Throttl", "TooManyRequests", "RequestLimitExceeded", "ProvisionedThroughputExceeded", "SlowDown"];
    // The type may have a namespace before it, and a colon and a URL after it.
    let mut types = values(headers, "x-amzn-errortype").filter_map(|text| text.split(':').next());
    types.any(|error| NAMES.iter().any(|name| error.contains(name)))
}

/// The server's own advice on retrying.
pub(crate) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let mut advice = values(headers, "stripe-should-retry").chain(values(headers, "x-should-retry"));
    advice.find_map(|text| text.to_ascii_lowercase().parse().ok())
}

fn asked_delays(headers: &HeaderMap) -> impl Iterator<Item = Duration> {
    let longest = |(name, unit)| {
        values(headers, name).flat_map(items).filter_map(|text| wait(text, unit, headers)).max()
    };
    DELAY_HEADERS.into_iter().filter_map(longest)
}

/// What a response says of one of the server's quotas.
#[derive(Debug, Default)]
struct Quota {
    /// It counts an LLM's tokens, of which one request takes many.
    counts_tokens: bool,
    limit: Option<f64>,
    remaining: Option<f64>,
    /// The time until there is more.
    reset: Option<Duration>,
}

impl Quota {
    fn is_spent(&self) -> bool {
        self.remaining == Some(0.0)
    }

    /// Whether it may have been too low for the request.
    fn may_be_spent(&self) -> bool {
        self.remaining.is_none() || self.counts_tokens && self.percent_left() < 10
    }

    /// With no remainder given it may be empty, and with no limit it may be full.
    fn percent_left(&self) -> u8 {
        match (self.remaining, self.limit) {
            (None, _) => 0,
            (Some(_), None) => 100,
            (Some(remaining), Some(limit)) => (100.0 * remaining / limit) as u8,
        }
    }
}

fn quotas(headers: &HeaderMap) -> Vec<Quota> {
    let mut quotas = quotas_in_separate_headers(headers);
    for text in values(headers, "ratelimit") {
        quotas.extend(quotas_in_list(text, headers));
        quotas.extend(quota_in_dictionary(text, headers));
    }
    quotas
}

/// Quotas with a header for each field. What they count, if they say, comes after the field or before it:
/// `x-ratelimit-reset`, `x-ratelimit-reset-tokens`, `anthropic-ratelimit-tokens-reset`.
fn quotas_in_separate_headers(headers: &HeaderMap) -> Vec<Quota> {
    let mut quotas = BTreeMap::<&str, Quota>::new();
    for name in headers.keys().map(http::HeaderName::as_str) {
        let Some((field, dimension)) = field_and_dimension(name) else { continue };
        let (dimension, unit) = if dimension == "ms" { ("", MILLISECOND) } else { (dimension, SECOND) };
        let quota = quotas.entry(dimension).or_default();
        quota.counts_tokens = dimension.contains("token");
        // Older drafts list policies after the number: `10, 10;w=1`.
        let counts = values(headers, name).filter_map(|text| number(text.split([',', ';']).next()?));
        let reset =
            || values(headers, name).filter_map(|text| wait(items(text).next()?, unit, headers)).max();
        match field {
            "limit" => quota.limit = counts.chain(quota.limit).reduce(f64::min),
            "remaining" => quota.remaining = counts.chain(quota.remaining).reduce(f64::min),
            // Discord sends both. This one needs no clock, so it wins.
            "reset-after" => quota.reset = reset().or(quota.reset),
            _ => quota.reset = quota.reset.or_else(reset),
        }
    }
    quotas.into_values().collect()
}

fn field_and_dimension(name: &str) -> Option<(&'static str, &str)> {
    let (_, rest) = name.split_once("ratelimit-").or_else(|| name.split_once("rate-limit-"))?;
    ["limit", "remaining", "reset-after", "reset"].into_iter().find_map(|field| {
        let dimension = rest.strip_prefix(field).or_else(|| rest.strip_suffix(field))?;
        Some((field, dimension.trim_matches('-')))
    })
}

/// The current IETF draft: `RateLimit: "burst";r=0;t=30`, with `RateLimit-Policy: "burst";q=100;w=60`.
fn quotas_in_list(text: &str, headers: &HeaderMap) -> Vec<Quota> {
    let members = |text| {
        let list = sfv::Parser::new(text).parse::<sfv::List>().unwrap_or_default();
        list.into_iter()
            .filter_map(|entry| if let sfv::ListEntry::Item(item) = entry { Some(item) } else { None })
    };
    let parameter = |item: &sfv::Item, key| count(item.params.get(sfv::key_ref(key))?);
    let policies: Vec<_> = values(headers, "ratelimit-policy").flat_map(members).collect();
    let quota = |item: sfv::Item| {
        let of_policy =
            |key| parameter(policies.iter().find(|policy| policy.bare_item == item.bare_item)?, key);
        let remaining = parameter(&item, "r")?;
        // A spent quota has more by the end of one window at the latest.
        let reset = parameter(&item, "t").or_else(|| of_policy("w").filter(|_| remaining == 0.0));
        let reset = reset.map(|reset| wait_from_number(reset, SECOND, headers));
        Some(Quota { counts_tokens: false, limit: of_policy("q"), remaining: Some(remaining), reset })
    };
    members(text).filter_map(quota).collect()
}

/// An older draft: `RateLimit: limit=10, remaining=0, reset=20`.
fn quota_in_dictionary(text: &str, headers: &HeaderMap) -> Option<Quota> {
    let dictionary = sfv::Parser::new(text).parse::<sfv::Dictionary>().ok()?;
    let member = |key| match dictionary.get(sfv::key_ref(key))? {
        sfv::ListEntry::Item(item) => count(&item.bare_item),
        sfv::ListEntry::InnerList(_) => None,
    };
    let reset = member("reset").map(|reset| wait_from_number(reset, SECOND, headers));
    Some(Quota { counts_tokens: false, limit: member("limit"), remaining: member("remaining"), reset })
}

fn count(item: &sfv::BareItem) -> Option<f64> {
    Some(i64::from(item.as_integer()?) as f64).filter(|count| *count >= 0.0)
}

fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

/// The numbers in a list, as when a proxy has joined two headers. Any other text is one item.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let is_list = text.split(", ").all(|item| number(item).is_some());
    text.splitn(if is_list { usize::MAX } else { 1 }, ", ")
}

/// A delay, or the time at which it ends. Servers put either in any of these headers.
fn wait(text: &str, unit: Duration, headers: &HeaderMap) -> Option<Duration> {
    if let Some(number) = number(text) {
        return Some(wait_from_number(number, unit, headers));
    }
    http_date(text)
        .or_else(|| rfc3339(text))
        .map(|time| until(time, headers))
        .or_else(|| parse_duration(text))
}

/// A number of `unit`s, or epoch seconds or milliseconds. It is rounded up, so as never to be early.
fn wait_from_number(number: f64, unit: Duration, headers: &HeaderMap) -> Duration {
    if let Some(epoch) = [number, number / 1000.0].into_iter().find(|epoch| EPOCH_SECONDS.contains(epoch)) {
        return until(SystemTime::UNIX_EPOCH + Duration::from_secs(epoch.ceil() as u64), headers);
    }
    let nanos = unit.as_nanos().saturating_mul(number.ceil() as u128);
    Duration::from_nanos_u128(nanos.min(Duration::MAX.as_nanos()))
}

/// Digits with an optional fraction: no sign, exponent, `NaN` or `inf`.
fn number(text: &str) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

/// A duration with units, such as `6m0s`. humantime gets a term at a time, since its own sum can panic.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let terms =
        text.as_bytes().chunk_by(|one, next| !one.is_ascii_alphabetic() || next.is_ascii_alphabetic());
    let terms = terms.map(|term| humantime::parse_duration(str::from_utf8(term).ok()?).ok());
    terms.reduce(|sum, term| Some(sum?.saturating_add(term?)))?
}

/// Any of the three forms, with other names for GMT too. A leap second is legal, though httpdate refuses one.
fn http_date(text: &str) -> Option<SystemTime> {
    let parse =
        |text: &str| httpdate::parse_http_date(&text.replace("UTC", "GMT").replace("+0000", "GMT")).ok();
    parse(text).or_else(|| parse(&text.replace(":60 ", ":59 "))?.checked_add(SECOND))
}

/// humantime reads only UTC, so an offset such as `+01:00` is applied here.
fn rfc3339(text: &str) -> Option<SystemTime> {
    let parse = |text: &str| humantime::parse_rfc3339_weak(&text.to_ascii_uppercase()).ok();
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let Some((hours, minutes)) = offset.strip_prefix(['+', '-']).and_then(|rest| rest.split_once(':')) else {
        return parse(text);
    };
    let shift = Duration::from_hours(hours.parse().ok()?) + Duration::from_mins(minutes.parse().ok()?);
    if offset.starts_with('+') { parse(local)?.checked_sub(shift) } else { parse(local)?.checked_add(shift) }
}

/// Measured on the server's own clock where it gives one, so that skew does not matter.
fn until(time: SystemTime, headers: &HeaderMap) -> Duration {
    let sent = values(headers, "date").find_map(http_date);
    time.duration_since(sent.unwrap_or_else(SystemTime::now)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: (&str, &str) = ("date", "Sun, 06 Nov 1994 08:49:00 GMT");
    const SPENT: (&str, &str) = ("x-ratelimit-remaining", "0");

    /// 1700000000 in epoch seconds.
    const LATER: (&str, &str) = ("date", "Tue, 14 Nov 2023 22:13:20 GMT");

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn millis(pairs: &[(&str, &str)]) -> Option<u128> {
        delay(&headers(pairs)).map(|wait| wait.as_millis())
    }

    /// The wait after a 429 that gives the limit, remainder and reset of two quotas. Empty ones are left out.
    fn throttled(requests: [&str; 3], tokens: [&str; 3]) -> Option<u128> {
        let mut headers = HeaderMap::new();
        for (quota, values) in [("requests", requests), ("tokens", tokens)] {
            for (field, value) in ["limit", "remaining", "reset"].into_iter().zip(values) {
                let name: http::HeaderName = format!("x-ratelimit-{field}-{quota}").parse().unwrap();
                headers.extend((!value.is_empty()).then(|| (name, value.parse().unwrap())));
            }
        }
        rate_limit_delay(&headers).map(|wait| wait.as_millis())
    }

    #[test]
    fn seconds_round_up_and_junk_is_no_hint() {
        for (text, expected) in [("5", 5000), (" 7 ", 7000), ("0.493", 1000), ("299.997", 300_000)] {
            assert_eq!(millis(&[("retry-after", text)]), Some(expected), "{text}");
        }
        for text in ["", "0", "0.0", "-1", "+5", "1e3", "NaN", "inf", "soon", "1.2.3", "."] {
            assert_eq!(millis(&[("retry-after", text)]), None, "{text}");
        }
        assert_eq!(millis(&[("retry-after", &"9".repeat(400))]), Some(Duration::MAX.as_millis()));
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
    fn looser_spellings_are_read_as_they_are_meant() {
        for header in [
            ("retry-after", "1, 10"),
            ("x-retry-after", "10"),
            ("x-ratelimit-retry-after", "10"),
            ("retry-after", "Tue, 14 Nov 2023 22:13:30 UTC"),
            ("retry-after", "Tue, 14 Nov 2023 22:13:30 +0000"),
            ("x-ratelimit-reset-ms", "10000"),
            ("x-ratelimit-reset", "10, 1419704"),
        ] {
            assert_eq!(millis(&[LATER, SPENT, header]), Some(10_000), "{header:?}");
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
        for reset in ["1700000012", "1700000012000", "12"] {
            assert_eq!(millis(&[LATER, SPENT, ("x-ratelimit-reset", reset)]), Some(12_000), "{reset}");
            assert_eq!(millis(&[LATER, ("x-ratelimit-remaining", "3"), ("x-ratelimit-reset", reset)]), None);
        }
        assert!(millis(&[SPENT, ("x-ratelimit-reset", &"9".repeat(40))]).is_some());
    }

    #[test]
    fn a_time_may_stand_where_a_delay_belongs() {
        for name in DELAY_HEADERS.map(|(name, _)| name) {
            for text in [
                "1700000020",
                "1700000020000",
                "2023-11-14T22:13:40Z",
                "2023-11-14t22:13:40.000z",
                "2023-11-14T23:43:40+01:30",
                "2023-11-14T17:13:40-05:00",
                "Tue, 14 Nov 2023 22:13:40 GMT",
                "20s",
            ] {
                assert_eq!(millis(&[LATER, (name, text)]), Some(20_000), "{name}: {text}");
            }
            assert_eq!(millis(&[LATER, (name, "1699999999")]), None);
        }
        assert_eq!(millis(&[LATER, ("retry-after", "1000000000")]), Some(1_000_000_000_000));
    }

    #[test]
    fn a_reset_may_be_a_duration_with_units() {
        let reset =
            |text| millis(&[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", text)]);
        for (text, expected) in [("6m0s", 360_000), ("20ms", 20), ("1.5s", 1500), ("1h2m3.5s", 3_723_500)] {
            assert_eq!(reset(text), Some(expected), "{text}");
        }
        for text in ["0s", "s", "-1s", "1x", "1970-01-01T00:00:00+23:59"] {
            assert_eq!(reset(text), None, "{text}");
        }
        assert_eq!(reset("18446744073709551615s1000ms"), Some(Duration::MAX.as_millis()));
    }

    #[test]
    fn each_family_of_quota_headers_is_read() {
        for pairs in [
            &[("x-rate-limit-remaining", "0"), ("x-rate-limit-reset", "1700000020")][..],
            &[("ratelimit-remaining", "0"), ("ratelimit-reset", "20")],
            &[("ratelimit", "limit=10, remaining=0, reset=20")],
            &[("ratelimit", r#""min";r=0"#), ("ratelimit-policy", r#""day";q=99;w=86400, "min";q=9;w=20"#)],
            &[SPENT, ("x-ratelimit-reset", "1700000900"), ("x-ratelimit-reset-after", "19.2")],
            &[
                ("anthropic-ratelimit-input-tokens-remaining", "0"),
                ("anthropic-ratelimit-input-tokens-reset", "2023-11-14T22:13:40Z"),
                ("anthropic-ratelimit-tokens-remaining", "8000"),
                ("anthropic-ratelimit-tokens-reset", "2023-11-14T22:14:00Z"),
            ],
        ] {
            let pairs = [pairs, &[LATER]].concat();
            assert_eq!(millis(&pairs), Some(20_000), "{pairs:?}");
            assert!(signals_rate_limit(&headers(&pairs)), "{pairs:?}");
        }
    }

    #[test]
    fn a_rate_limit_waits_for_the_quota_that_caused_it() {
        for (requests, tokens, expected) in [
            (["100", "0", "2s"], ["9000", "0", "7s"], Some(7000)),
            (["100", "0", "9h"], ["9000", "50", "7s"], Some(32_400_000)),
            (["100", "0", ""], ["9000", "8000", "7s"], None),
            // The request cost more tokens than were left.
            (["100", "99", "20ms"], ["9000", "50", "6m0s"], Some(360_000)),
            (["10000", "5", "9h"], ["9000", "4000", "7s"], Some(7000)),
            (["100", "90", "9h"], ["9000", "8000", "9h"], None),
            // Nothing says which it was.
            (["", "", "1s"], ["", "", "7s"], Some(7000)),
            (["", "", "9h"], ["", "", "7s"], Some(7000)),
            (["", "", "9h"], ["", "", "6m0s"], Some(360_000)),
            (["", "3", "7s"], ["", "", ""], Some(7000)),
        ] {
            assert_eq!(throttled(requests, tokens), expected, "{requests:?} and {tokens:?}");
        }
    }
}
