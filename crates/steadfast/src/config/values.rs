//! Values as people type them.

use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::{Path, Segment};
use steadfast_core::kit::Span;

/// A duration with a unit.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Time(pub(super) Duration);

/// A duration above zero, or `"off"`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TimeLimit(pub(super) Span);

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
        match humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|_| !misleading) {
            Some(Duration::ZERO) if self.is_limit => {
                Err(E::custom(r#"a limit of zero would fail every call; "off" removes the limit"#))
            }
            Some(duration) => Ok(duration),
            None => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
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
        deserializer.deserialize_str(TimeVisitor { is_limit: true }).map(|limit| Self(limit.into()))
    }
}

/// A number of bytes, or a size with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Size(bytesize::ByteSize);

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
