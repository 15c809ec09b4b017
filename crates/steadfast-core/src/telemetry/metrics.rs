//! Each event as a metric.
//!
//! Keys are cached, and handles are not: a handle would go on counting into a recorder that was
//! swapped out, or into a series that its exporter has expired.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Mutex, PoisonError, RwLock};

use metrics::{Key, Label, Level, Metadata, Recorder, Unit};

use super::attributes::{self, Text};
use super::series::Series;
use crate::event::{Event, EventKind};
use crate::origin::Origin;

static METADATA: Metadata<'static> = Metadata::new("steadfast", Level::INFO, None);
/// A recorder serves the whole process, so these bounds on its labels must too.
static ORIGINS: Labelled = Labelled::new();
static ROUTES: Labelled = Labelled::new();

/// The first 200 values of a label. The rest share one.
struct Labelled(Mutex<[Option<u64>; 200]>);

impl Labelled {
    const fn new() -> Self {
        Self(Mutex::new([None; _]))
    }

    fn admits(&self, value: u64) -> bool {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        values.iter_mut().any(|slot| *slot.get_or_insert(value) == value)
    }
}

/// A hash of how `value` prints, made without allocating.
fn hash(value: impl fmt::Display) -> u64 {
    struct Hashing(DefaultHasher);
    impl Write for Hashing {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.write(text.as_bytes());
            Ok(())
        }
    }
    let mut hashing = Hashing(DefaultHasher::new());
    let _infallible = write!(hashing, "{value}");
    hashing.0.finish()
}

/// Which origin a key is labelled with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Nowhere,
    Origin(u64),
    /// Any origin that came after the limit was reached.
    Other,
}

/// The keys that one layer has used.
#[derive(Default)]
pub(super) struct Keys(RwLock<HashMap<(Place, Series), Key>>);

impl Keys {
    pub(super) fn record(&self, event: &Event<'_>) {
        let origin = attributes::origin(event);
        metrics::with_recorder(|recorder| {
            let mut key = self.key(recorder, origin, Series::counting(&event.kind));
            match event.kind {
                EventKind::Retry { delay, .. } => {
                    let key = self.key(recorder, origin, Series::RetryDelay);
                    recorder.register_histogram(&key, &METADATA).record(delay);
                }
                EventKind::Breaker { route: Some(route), .. } => {
                    let name = if ROUTES.admits(hash(route)) { route.to_string() } else { "other".into() };
                    key = key.with_extra_labels(vec![Label::new("steadfast.route", name)]);
                }
                _ => {}
            }
            recorder.register_counter(&key, &METADATA).increment(1);
        });
    }

    fn key(&self, recorder: &dyn Recorder, origin: Option<Origin<'_>>, series: Series) -> Key {
        let cached =
            |place| self.0.read().unwrap_or_else(PoisonError::into_inner).get(&(place, series)).cloned();
        let mut place = origin.map_or(Place::Nowhere, |origin| Place::Origin(hash(origin)));
        if let Some(key) = cached(place) {
            return key;
        }
        if matches!(place, Place::Origin(hash) if !ORIGINS.admits(hash)) {
            place = Place::Other;
        }
        cached(place).unwrap_or_else(|| {
            let (name, help) = series.name_and_help();
            match series {
                Series::RetryDelay => {
                    recorder.describe_histogram(name.into(), Some(Unit::Seconds), help.into())
                }
                _ => recorder.describe_counter(name.into(), None, help.into()),
            }
            // In its retained form, a key is cloned without allocating.
            let key =
                Key::from_parts(name, [origin_labels(place, origin), series.labels()].concat()).to_retained();
            self.0.write().unwrap_or_else(PoisonError::into_inner).insert((place, series), key.clone());
            key
        })
    }
}

fn origin_labels(place: Place, origin: Option<Origin<'_>>) -> Vec<Label> {
    let Some(origin) = origin else { return Vec::new() };
    if place == Place::Other {
        return vec![Label::from_static_parts("steadfast.origin", "other")];
    }
    let mut labels = vec![Label::new("steadfast.origin", Text(origin).to_string())];
    if let Some((host, port)) = origin.host_and_port() {
        labels.push(Label::new("server.address", Text(host).to_string().to_ascii_lowercase()));
        labels.push(Label::new("server.port", port.to_string()));
    }
    labels
}
