//! The vocabulary that steadfast's layers share. It knows nothing of HTTP.
//!
//! Most programs want the `steadfast` crate, which re-exports what they need from here. The items
//! at the top level are for every user; [`protocol`] is for teaching the layers a new kind of request.
#![forbid(unsafe_code)]

mod alarm;
pub mod deadline;
mod dice;
mod error;
mod event;
mod itinerary;
mod lease;
mod limit;
mod local;
mod moment;
mod operation;
mod origin;
mod outcome;
mod pattern;
mod plain;
pub mod protocol;
mod rare;
mod report;
mod selector;
mod setting;
mod sync;
mod table;
mod telemetry;
mod verdict;

pub use error::{BoxError, Error, ErrorKind};
pub use event::{BreakerState, Event, EventKind};
pub use limit::{DEFAULT_TIMEOUT, Limit, Phase, TimedOut};
pub use operation::OperationError;
pub use origin::{Origin, Tag};
pub use outcome::{IntoOutcome, Outcome, OutcomeKind, Ruling, Scope};
pub use plain::Plain;
pub use report::{GaveUp, Report};
pub use selector::Selector;
pub use setting::InvalidSetting;
pub use verdict::Code;

/// Machinery for the layer crates, which are released in step with this one. Other crates should
/// not depend on it: it may change in any release.
#[doc(hidden)]
pub mod kit {
    pub use crate::alarm::Alarm;
    pub use crate::deadline::ambient;
    pub use crate::dice::Dice;
    pub use crate::event::{Audience, Events};
    pub use crate::itinerary::{Alternative, Itinerary};
    pub use crate::lease::{Lease, Linger, MaybeLease, Shelf, Tunable};
    pub use crate::limit::Deadline;
    pub use crate::moment::{AtomicMoment, Moment, Span};
    pub use crate::operation::{Operations, once, read_error};
    pub use crate::origin::{Key, ServiceIds};
    pub use crate::rare::{Rare, aside};
    pub use crate::selector::{Live, LiveWriter};
    pub use crate::sync::{Changes, Lock, Signal, atomic};
    pub use crate::table::{DEFAULT_MAX_KEYS, Entry, Table, Worth};
    pub use tower::ServiceExt;
}
