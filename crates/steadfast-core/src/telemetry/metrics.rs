//! Each event as a metric.
//!
//! Keys are cached, and handles are not: a handle would go on counting into a recorder that was
//! swapped out, or into a series that its exporter has expired.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use metrics::{Label, Level, Metadata, Recorder, Unit};

use super::attributes::{self, Text};
use super::series::Series;
use crate::event::{Event, EventKind};
use crate::origin::{Key, Origin};
use crate::sync::Lock;

/// Origins that get labels of their own, in the whole process.
const MAX_ORIGINS: usize = 200;

static METADATA: Metadata<'static> = Metadata::new("steadfast", Level::INFO, None);
static CACHE: LazyLock<Cache> = LazyLock::new(Cache::default);

/// `metrics` does not say whether a recorder is installed. Its stand-in is a static of no size, and a
/// global recorder of no size differs from that by being boxed, which leaves it a dangling address.
#[inline]
pub(super) fn has_recorder() -> bool {
    metrics::with_recorder(|recorder| {
        size_of_val(recorder) != 0 || std::ptr::from_ref(recorder).addr() == align_of_val(recorder)
    })
}

pub(super) fn record(event: &Event<'_>) {
    if !has_recorder() {
        return;
    }
    let (origin, series) = (attributes::origin(event), Series::counting(&event.kind));
    metrics::with_recorder(|recorder| {
        CACHE
            .with_key(recorder, origin, series, |key| recorder.register_counter(key, &METADATA).increment(1));
        if let EventKind::Retry { delay, .. } = event.kind {
            CACHE.with_key(recorder, origin, Series::RetryDelay, |key| {
                recorder.register_histogram(key, &METADATA).record(delay);
            });
        }
    });
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Nowhere,
    Origin(Key),
    /// Any origin that came after the limit was reached.
    Other,
}

#[derive(Default)]
struct Cache {
    keys: papaya::HashMap<(Place, Series), metrics::Key>,
    origins: papaya::HashSet<Key>,
    admitting: Lock<()>,
    full: AtomicBool,
}

impl Cache {
    fn with_key(
        &self,
        recorder: &dyn Recorder,
        origin: Option<Origin<'_>>,
        series: Series,
        record: impl FnOnce(&metrics::Key),
    ) {
        let keys = self.keys.pin();
        let place = origin.map_or(Place::Nowhere, |origin| Place::Origin(origin.key()));
        if let Some(key) = keys.get(&(place, series)) {
            return record(key);
        }
        let place = match place {
            Place::Origin(key) if !self.admits(key) => Place::Other,
            place => place,
        };
        record(keys.get_or_insert_with((place, series), || {
            let (name, help) = series.name_and_help();
            match series {
                Series::RetryDelay => {
                    recorder.describe_histogram(name.into(), Some(Unit::Seconds), help.into())
                }
                _ => recorder.describe_counter(name.into(), None, help.into()),
            }
            // An exporter retains the key at each use, which is free only if it is in that form already.
            metrics::Key::from_parts(name, [origin_labels(place, origin), series.labels()].concat())
                .to_retained()
        }));
    }

    /// Whether `origin` has labels of its own, which it gets if there is room.
    fn admits(&self, origin: Key) -> bool {
        let origins = self.origins.pin();
        if !self.full.load(Ordering::Acquire) {
            let _one_at_a_time = self.admitting.lock();
            if origins.len() < MAX_ORIGINS {
                origins.insert(origin);
            }
            self.full.store(origins.len() >= MAX_ORIGINS, Ordering::Release);
        }
        origins.contains(&origin)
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
