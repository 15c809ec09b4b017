use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use shuttle::future::block_on;
use shuttle::sync::Mutex;
use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use shuttle::thread;
use steadfast_breaker::{BreakerHandle, BreakerState, CircuitBreaker, CircuitBreakerLayer, OpenRule, Plain};
use steadfast_core::EventKind;
use tower::{Layer, Service};

use crate::{HOUR, advance, check, race};

/// Counts calls. Each request says whether it is to succeed, which the breaker learns when it is polled.
#[derive(Clone)]
struct Counted(Arc<AtomicUsize>);

impl Service<bool> for Counted {
    type Response = ();
    type Error = &'static str;
    type Future = Ready<Result<(), &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, succeeds: bool) -> Self::Future {
        self.0.fetch_add(1, SeqCst);
        ready(if succeeds { Ok(()) } else { Err("down") })
    }
}

#[derive(Clone)]
struct Fixture {
    service: CircuitBreaker<Counted, Plain>,
    handle: BreakerHandle,
    transitions: Arc<Mutex<Vec<BreakerState>>>,
}

impl Fixture {
    fn new(layer: CircuitBreakerLayer, failures: u32) -> Self {
        let transitions = Arc::new(Mutex::new(Vec::new()));
        let heard = transitions.clone();
        let layer =
            layer.open_when([OpenRule::Consecutive(failures)]).unwrap().seed(1).on_event(move |event| {
                if let EventKind::Breaker { to, .. } = event.kind {
                    heard.lock().unwrap().push(to);
                }
            });
        let handle = layer.handle();
        Self {
            service: layer.protocol(Plain::repeatable()).layer(Counted(Arc::default())),
            handle,
            transitions,
        }
    }

    fn start(&self, succeeds: bool) -> impl Future<Output = Result<(), steadfast_core::Error>> + use<> {
        self.service.clone().call(succeeds)
    }

    /// Opens it, and waits until it is time for a probe.
    fn trip(&self) {
        block_on(self.start(false)).unwrap_err();
        advance(HOUR / 1000);
        self.take_sent();
    }

    fn take_sent(&self) -> usize {
        self.service.get_ref().0.swap(0, SeqCst)
    }

    fn state(&self) -> BreakerState {
        self.handle.state("service-1")
    }
}

fn fixture() -> Fixture {
    Fixture::new(CircuitBreakerLayer::default(), 1)
}

#[test]
fn racing_failures_are_all_counted_and_open_it_once() {
    check(|| {
        let breaker = Fixture::new(CircuitBreakerLayer::default(), 3);
        let shared = breaker.clone();
        race(4, move |_| block_on(shared.start(false)));
        assert_eq!(*breaker.transitions.lock().unwrap(), [BreakerState::Open]);
        assert!(breaker.take_sent() >= 3);
    });
}

#[test]
fn only_one_of_racing_calls_is_the_probe() {
    check(|| {
        let breaker = fixture();
        breaker.trip();
        let shared = breaker.clone();
        let _in_flight = race(3, move |_| shared.start(true));
        assert_eq!(breaker.take_sent(), 1);
    });
}

#[test]
fn a_dropped_probe_frees_exactly_one_slot() {
    check(|| {
        let breaker = fixture();
        breaker.trip();
        let (probe, shared) = (breaker.start(true), breaker.clone());
        let dropping = thread::spawn(move || drop(probe));
        let _racing = race(2, move |_| shared.start(true));
        dropping.join().unwrap();
        let _after = breaker.start(true);
        assert_eq!(breaker.take_sent(), 2);
    });
}

#[test]
fn a_result_from_before_it_opened_does_not_overrule_the_probe() {
    fn probe_decides(succeeds: bool) {
        let breaker = fixture();
        let stale = breaker.start(!succeeds);
        breaker.trip();
        let late = thread::spawn(move || block_on(stale));
        assert_eq!(block_on(breaker.start(succeeds)).is_ok(), succeeds);
        assert_eq!(breaker.take_sent(), 1);
        assert_eq!(late.join().unwrap().is_ok(), !succeeds);
        assert_eq!(breaker.state(), if succeeds { BreakerState::Closed } else { BreakerState::Open });
    }
    check(|| probe_decides(true));
    check(|| probe_decides(false));
}

#[test]
fn calls_that_wait_for_a_probe_are_woken_however_it_ends() {
    fn all_get_through(finishes: bool) {
        let breaker = Fixture::new(CircuitBreakerLayer::default().wait_for_probe(HOUR), 1);
        breaker.trip();
        let (probe, shared) = (breaker.start(true), breaker.clone());
        let probing = thread::spawn(move || finishes.then(|| block_on(probe)));
        assert!(race(2, move |_| block_on(shared.start(true))).iter().all(Result::is_ok));
        probing.join().unwrap();
        assert_eq!(breaker.state(), BreakerState::Closed);
    }
    check(|| all_get_through(true));
    check(|| all_get_through(false));
}
