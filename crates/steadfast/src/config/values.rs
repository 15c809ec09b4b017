//! Values as people type them.

use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::{Path, Segment};
use steadfast_http::kit::parse_duration;

/// A duration with a unit.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Time(pub(super) Duration);

/// A duration above zero, or `"off"`, which is [`Duration::MAX`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TimeLimit(pub(super) Duration);

struct TimeVisitor {
    is_limit: bool,
}

impl Visitor<'_> for TimeVisitor {
    type Value = Duration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a duration with a unit, such as "500ms", "1.5s" or "2 min""#)?;
        f.write_str(if self.is_limit { r#", or "off""# } else { "" })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
        let text = text.trim();
        if self.is_limit && text.eq_ignore_ascii_case("off") {
            return Ok(Duration::MAX);
        }
        // humantime would take a bare "0", and "5M" may mean minutes or months.
        let misleading =
            text.parse::<f64>().is_ok() || text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
        match parse_duration(&text.to_ascii_lowercase()).filter(|_| !misleading) {
            Some(Duration::ZERO) if self.is_limit => {
                Err(E::custom(r#"a limit of zero would fail every call; "off" removes the limit"#))
            }
            Some(duration) => Ok(duration),
            None => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TimeVisitor { is_limit: false }).map(Self)
    }
}

impl<'de> Deserialize<'de> for TimeLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TimeVisitor { is_limit: true }).map(Self)
    }
}

/// A value that means the same in quotes or out of them. Templates and environment variables quote
/// everything, and some JSON writers give every number a fraction.
pub(super) trait Scalar: Sized {
    /// What an error says that it should have been.
    const EXPECTED: &str;

    fn parse(text: &str) -> Option<Self>;
}

impl Scalar for bool {
    const EXPECTED: &str = "true or false";

    fn parse(text: &str) -> Option<Self> {
        text.to_ascii_lowercase().parse().ok()
    }
}

impl Scalar for f64 {
    const EXPECTED: &str = "a number";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|number: &Self| !number.is_nan())
    }
}

impl Scalar for u32 {
    const EXPECTED: &str = "a whole number from 0 to 4294967295";

    fn parse(text: &str) -> Option<Self> {
        whole(text)
    }
}

impl Scalar for usize {
    const EXPECTED: &str = "a whole number that is not negative";

    fn parse(text: &str) -> Option<Self> {
        whole(text)
    }
}

/// `2`, `2.0` or `2e3`. A float prints with no fraction and no exponent if it is whole.
fn whole<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| text.parse::<f64>().ok()?.to_string().parse().ok())
}

/// Reads a [`Scalar`], for `deserialize_with`.
pub(super) fn required<'de, D: Deserializer<'de>, T: Scalar>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_any(ScalarVisitor(PhantomData))
}

/// Reads a [`Scalar`] or a null, for `deserialize_with`.
pub(super) fn optional<'de, D: Deserializer<'de>, T: Scalar>(deserializer: D) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent, bound = "T: Scalar")]
    struct Present<T>(#[serde(deserialize_with = "required")] T);

    Ok(Option::deserialize(deserializer)?.map(|Present(value)| value))
}

struct ScalarVisitor<T>(PhantomData<T>);

impl<T: Scalar> ScalarVisitor<T> {
    fn read<E: de::Error>(self, value: impl fmt::Display, found: Unexpected<'_>) -> Result<T, E> {
        T::parse(value.to_string().trim()).ok_or_else(|| E::invalid_value(found, &self))
    }
}

impl<T: Scalar> Visitor<'_> for ScalarVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        self.read(value, Unexpected::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
        self.read(value, Unexpected::Signed(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        self.read(value, Unexpected::Unsigned(value))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<T, E> {
        self.read(value, Unexpected::Float(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<T, E> {
        self.read(value, Unexpected::Str(value))
    }
}

/// A number of bytes, or a size with a unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Size(bytesize::ByteSize);

impl Scalar for Size {
    const EXPECTED: &str = r#"a number of bytes, or a size such as "64 KiB""#;

    fn parse(text: &str) -> Option<Self> {
        let is_bare = text.parse::<f64>().is_ok();
        if is_bare { whole(text).map(bytesize::ByteSize) } else { text.parse().ok() }.map(Self)
    }
}

impl Size {
    pub(super) fn bytes(self) -> usize {
        self.0.as_u64().try_into().unwrap_or(usize::MAX)
    }
}

/// A gRPC service config's JSON, written as a string or in the file's own format.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ServiceConfigText(pub(super) String);

impl<'de> Deserialize<'de> for ServiceConfigText {
    #[cfg(feature = "tonic")]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = match Deserialize::deserialize(deserializer)? {
            serde_json::Value::String(json) => serde_json::from_str(&json)
                .map_err(|error| de::Error::custom(format_args!("bad JSON ({error})")))?,
            value => value,
        };
        // Printed afresh, so that a change of layout is no change.
        Ok(Self(serde_json::Value::to_string(&value)))
    }

    #[cfg(not(feature = "tonic"))]
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom("this needs steadfast's `tonic` feature"))
    }
}

/// A table's entries, by name. A map would silently keep only the last of two with one name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entries<T>(pub(super) Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntriesVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for EntriesVisitor<T> {
            type Value = Vec<(String, T)>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table of overrides, each under its origin or route")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry().transpose());
                let mut entries = entries.collect::<Result<Self::Value, _>>()?;
                entries.sort_by(|one, other| one.0.cmp(&other.0));
                Ok(entries)
            }
        }

        deserializer.deserialize_map(EntriesVisitor(PhantomData)).map(Self)
    }
}

/// One step of a key, quoted where TOML would quote it. A URL loses its userinfo and query.
pub(super) fn quoted(name: &str) -> String {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        return name.to_owned();
    }
    let name = match name.split_once("://").zip(name.rsplit_once('@')) {
        Some(((scheme, _), (_, host))) => format!("{scheme}://...@{host}"),
        None => name.to_owned(),
    };
    format!("{:?}", name.split_inclusive('?').next().unwrap_or_default())
}

/// The full key at `path`, such as `routes."POST /search".breaker.open_when[0]`.
pub(super) fn dotted(path: &Path) -> String {
    let mut dotted = String::new();
    for segment in path {
        let _infallible = match segment {
            Segment::Seq { index } => write!(dotted, "[{index}]"),
            Segment::Map { key } | Segment::Enum { variant: key } => write!(dotted, ".{}", quoted(key)),
            Segment::Unknown => Ok(()),
        };
    }
    dotted.trim_start_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: Scalar>(text: &str) -> Option<T> {
        required(text.parse::<toml::Value>().unwrap()).ok()
    }

    #[test]
    fn a_count_is_any_spelling_of_a_whole_number_in_range() {
        for text in ["2", "2.0", "'2'", "' +2 '", "'2.0'", "0.2e1"] {
            assert_eq!(read(text), Some(2_u32), "{text}");
        }
        for text in ["2.5", "-1", "'-1'", "4294967296", "'1e99'", "nan", "'inf'", "''", "true", "[2]"] {
            assert_eq!(read::<u32>(text), None, "{text}");
        }
    }

    #[test]
    fn numbers_and_switches_may_be_quoted() {
        assert_eq!(["0.9", "'0.9'", "1", "'nan'"].map(read), [Some(0.9), Some(0.9), Some(1.0), None]);
        assert_eq!(["true", "'False'", "1", "'y'"].map(read), [Some(true), Some(false), None, None]);
    }

    #[test]
    fn a_duration_too_long_to_hold_saturates() {
        assert_eq!(parse_duration("18446744073709551615s 1000ms"), Some(Duration::MAX));
    }
}
