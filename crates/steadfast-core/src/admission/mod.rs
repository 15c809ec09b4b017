//! Admission: what a call waits for before each attempt.
//!
//! | module | job |
//! |---|---|
//! | [`queue`] | a bounded line of waiting calls |
//! | [`gate`] | a queue for each key, in front of any rule that lets calls through |
//! | [`pause`] | one such rule: a pause, and the paced release that follows it |
//! | [`holds`] | the pauses, aborts and stop that some layers share |

mod gate;
mod holds;
mod pause;
mod queue;

pub use gate::{Gate, Gates, Pass, Turn, Waiter};
pub use holds::{Address, Admission, Holds, Patience, ScopeStatus};
pub use pause::Pause;
