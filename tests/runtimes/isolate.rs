//! Threads and processes of their own, for tests that could hang, abort or be disturbed by others.

use std::fmt::Debug;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{env, thread};

use tokio::runtime::{Builder, Runtime};

use crate::support::*;

/// Far longer than any case takes on a busy machine.
const WATCHDOG: Duration = secs(60);
const IN_CHILD: &str = "STEADFAST_TEST_IN_CHILD";
const CHILD_FINISHED: &str = "the child ran its test";

/// Runs `test` on each case in turn, on a new thread. It fails at the first case that hangs, or else at
/// the end, with a list of those that panicked.
#[track_caller]
pub(crate) fn each<C>(cases: impl IntoIterator<Item = C>, test: impl Fn(C) + Clone + Send + 'static)
where
    C: Debug + Send + 'static,
{
    let (mut count, mut failed) = (0, Vec::new());
    for case in cases {
        let (name, test) = (format!("{case:?}"), test.clone());
        let (running, ended) = mpsc::channel::<()>();
        let thread = thread::Builder::new().name(name.clone()).spawn(move || {
            let _running = running;
            test(case);
        });
        assert!(ended.recv_timeout(WATCHDOG) == Err(RecvTimeoutError::Disconnected), "{name} hangs");
        failed.extend(thread.unwrap().join().is_err().then_some(name));
        count += 1;
    }
    assert!(count > 0, "there are no cases");
    assert!(failed.is_empty(), "{} of {count} cases failed:\n{}", failed.len(), failed.join("\n"));
}

/// Like [`each`], with a runtime on a paused clock for each case.
#[track_caller]
pub(crate) fn each_paused<C>(
    cases: impl IntoIterator<Item = C>,
    test: impl AsyncFn(C) + Clone + Send + 'static,
) where
    C: Debug + Send + 'static,
{
    each(cases, move |case| paused().block_on(test(case)));
}

/// Runs `test` in a child process, which must exit cleanly. `name` is the calling test's, with its module.
#[track_caller]
pub(crate) fn in_own_process(name: &str, test: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        test();
        println!("{CHILD_FINISHED}");
        return;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args([name, "--exact", "--nocapture"]).env(IN_CHILD, "1").output().unwrap();
    assert!(output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains(CHILD_FINISHED), "no test is named {name}");
}

pub(crate) fn paused() -> Runtime {
    Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

/// A runtime on the real clock, whose timers fire only while a thread is blocked on it.
pub(crate) fn single_threaded() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// `block_in_place` needs this kind of runtime, whose clock can't be paused.
pub(crate) fn multi_threaded() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}
