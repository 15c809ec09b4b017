//! The layers keep no hidden state: they work across threads and runtimes, keep one call's deadline and
//! route from another's, and leave nothing behind.

mod backpressure;
mod blocking;
mod deadlines;
mod exit;
mod isolate;
mod leftovers;
mod side_calls;
mod subject;
#[allow(dead_code, unused_imports, reason = "it is written for the tests of the layers")]
#[path = "../layers/support.rs"]
mod support;
