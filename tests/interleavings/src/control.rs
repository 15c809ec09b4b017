use std::future::{poll_fn, ready};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use shuttle::future::{block_on, yield_now};
use shuttle::sync::atomic::{AtomicBool, Ordering::SeqCst};
use shuttle::thread;
use steadfast_retry::{Control, Error, ErrorKind, RetryLayer, Scope};

use crate::{HOUR, check, race};

fn paused() -> (RetryLayer, Control) {
    let layer = RetryLayer::default();
    layer.control().pause(Scope::All, HOUR);
    (layer.clone(), layer.control())
}

fn assert_empty(control: &Control) {
    assert_eq!(control.in_flight(), 0);
    assert!(control.inspect().iter().all(|scope| scope.waiting == 0));
}

#[test]
fn a_resume_releases_every_waiter_although_one_leaves() {
    check(|| {
        let ((layer, control), resumed) = (paused(), Arc::new(AtomicBool::new(false)));
        let (handle, flag) = (control.clone(), resumed.clone());
        let resuming = thread::spawn(move || {
            flag.store(true, SeqCst);
            handle.resume(Scope::All);
        });
        race(3, move |thread| {
            let mut call = pin!(layer.execute(|| {
                assert!(resumed.load(SeqCst), "sent during the pause");
                ready(Ok::<_, Error>(()))
            }));
            if thread == 0 {
                let _perhaps_ready = block_on(poll_fn(|cx| Poll::Ready(call.as_mut().poll(cx))));
            } else {
                block_on(call).unwrap();
            }
        });
        resuming.join().unwrap();
        assert_empty(&control);
    });
}

#[test]
fn a_stop_or_an_abort_fails_every_waiter_unsent() {
    fn ends_with(kind: ErrorKind, end: fn(&Control)) {
        let (layer, control) = paused();
        let handle = control.clone();
        let ending = thread::spawn(move || {
            end(&handle);
            block_on(handle.drained()).unwrap();
        });
        for result in race(2, move |_| block_on(layer.execute(|| ready(Ok::<_, Error>(()))))) {
            let error = result.unwrap_err();
            assert_eq!((error.kind(), error.attempts()), (kind, 0));
        }
        ending.join().unwrap();
        assert_empty(&control);
    }
    check(|| ends_with(ErrorKind::Stopped, Control::stop));
    check(|| ends_with(ErrorKind::Aborted, |control| control.abort(Scope::All)));
}

#[test]
fn nothing_runs_once_a_stopped_client_has_drained() {
    check(|| {
        let (layer, drained) = (RetryLayer::default(), Arc::new(AtomicBool::new(false)));
        let (control, flag) = (layer.control(), drained.clone());
        let draining = thread::spawn(move || {
            block_on(control.stopped()).unwrap();
            flag.store(true, SeqCst);
        });
        race(3, move |thread| {
            if thread == 0 {
                return layer.control().stop();
            }
            let _perhaps_stopped = block_on(layer.execute(|| async {
                yield_now().await;
                assert!(!drained.load(SeqCst), "still running after the drain");
                Ok::<_, Error>(())
            }));
        });
        draining.join().unwrap();
    });
}
