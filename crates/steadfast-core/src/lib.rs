//! The vocabulary that steadfast's layers share. It knows nothing of HTTP.
//!
//! Most programs want the `steadfast` crate, which re-exports what they need from here. The items
//! at the top level are for every user; [`protocol`] is for teaching the layers a new kind of request.
#![forbid(unsafe_code)]

mod admission;
mod context;
pub mod deadline;
mod error;
mod event;
mod limit;
mod link;
mod listeners;
mod operation;
mod origin;
mod outcome;
mod pattern;
mod plain;
pub mod protocol;
mod report;
mod rng;
mod route;
mod route_index;
mod selector;
mod setting;
mod sync;
mod table;
mod tag;
mod telemetry;
mod time;
mod timer;
mod tried;
mod upload;
mod verdict;

pub use admission::ScopeStatus;
pub use error::{BoxError, Error, ErrorKind};
pub use event::{BreakerState, Event, EventKind};
pub use limit::{DEFAULT_TIMEOUT, Limit, Phase, TimedOut};
pub use operation::OperationError;
pub use origin::{Origin, OwnedOrigin};
pub use outcome::{IntoOutcome, Outcome, OutcomeKind, Ruling};
pub use plain::Plain;
pub use report::{GaveUp, Report};
pub use route::RouteKey;
pub use selector::Selector;
pub use setting::InvalidSetting;
pub use tag::{Scope, Tag};
pub use verdict::Code;

/// Machinery for the layer crates, which are released in step with this one. Other crates should
/// not depend on it: it may change in any release.
#[doc(hidden)]
pub mod kit {
    pub use tokio::time::Instant;
    pub use tower::ServiceExt;

    pub use crate::admission::{Address, Admission, Gate, Gates, Holds, Pass, Patience, Pause, Turn, Waiter};
    pub use crate::context::CallContext;
    pub use crate::link::{EndpointHolds, Link, Routing, Witness};
    pub use crate::listeners::Audience;
    pub use crate::operation::{Operations, once, read_error};
    pub use crate::origin::ServiceIds;
    pub use crate::rng::Rng;
    pub use crate::route_index::RouteIndex;
    pub use crate::sync::{Changes, Lock, Signal, atomic, thread};
    pub use crate::table::{DEFAULT_MAX_KEYS, Entry, Table, Worth};
    pub use crate::time::{FOREVER, after, earliest, finite, scale, spread};
    pub use crate::timer::{BoxedTimer, Timer};
}
