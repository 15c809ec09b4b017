//! How the layers learn what a request and its result mean.
//!
//! A protocol only reports what happened; the layers decide what to do. `Http` (with gRPC) and
//! [`Plain`](crate::Plain) cover nearly every service, so few programs implement these traits.
//!
//! | trait | needed by | says |
//! |---|---|---|
//! | [`Protocol`] | every layer | where a request goes, and what an error proves |
//! | [`LimitBody`] | timeout | how to keep timing a response after its head |
//! | [`Classify`] | breaker, retry | what a response proves |
//! | [`Resend`] | retry | how to send a request again, and whether that is safe |
//!
//! Here only some of a store's commands are safe to repeat:
//!
//! ```
//! use steadfast_core::protocol::*; // or `steadfast::protocol`
//! use steadfast_core::{Error, Origin, Ruling};
//!
//! #[derive(Clone)]
//! enum Command { Get, Increment }
//!
//! #[derive(Clone)]
//! struct Store; // for `layer.protocol(Store)`
//!
//! impl Protocol<Command> for Store {
//!     type Facts = (); // an unknown error is ambiguous, and there is no body to time
//!     type Target = Command;
//!     fn facts(&self, _: &Command) {}
//!     fn target(&self, command: &Command) -> Command { command.clone() }
//! }
//!
//! impl Classify<Command, u64> for Store {
//!     type Held = u64;
//!     type Output = u64;
//!     fn hold((): (), value: u64) -> u64 { value }
//!     fn release(value: u64) -> u64 { value }
//!     fn verdict((): (), _: &u64) -> Verdict { Verdict::SUCCESS }
//!     fn has_classifier(&self) -> bool { false }
//!     fn rule(&self, _: Result<&u64, &Error>) -> Ruling { Ruling::default() }
//! }
//!
//! impl Resend<Command> for Store {
//!     type Saved = Command;
//!     fn save(&self, command: &mut Command, (): &mut (), _: &SaveOptions) -> Command { command.clone() }
//! }
//!
//! impl Locate for Command {
//!     fn origin(&self) -> Origin<'_> { Origin::SERVICE }
//! }
//!
//! impl Saved<Command> for Command {
//!     fn repeat(&self) -> Repeat { if matches!(self, Self::Get) { Repeat::Safe } else { Repeat::Unsafe } }
//!     fn is_replayable(&self) -> bool { true }
//!     fn restore(&mut self, _: Resending) -> Option<Command> { Some(self.clone()) }
//! }
//! ```

mod request;
mod resend;
mod response;

pub use request::{Connection, Facts, Locate, Protocol, RequestLimit};
pub use resend::{Plan, Repeat, Resend, Resending, SaveOptions, Saved, Schedule, Throttle};
pub use response::{BodyLimits, Classify, LimitBody, Watcher};

pub use crate::limit::Deadline;
pub use crate::link::Marker;
pub use crate::listeners::Events;
pub use crate::route::Route;
pub use crate::tag::Tenant;
pub use crate::tried::{Alternative, Choices, Routed, TriedEndpoints, Visited};
pub use crate::upload::Upload;
pub use crate::verdict::{Advice, Delivery, Health, Unsent, Verdict};
