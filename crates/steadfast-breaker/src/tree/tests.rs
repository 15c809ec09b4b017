use steadfast_core::BreakerState::{Closed, Open};
use steadfast_core::kit::Rng;
use steadfast_core::kit::atomic::AtomicU64;

use super::*;
use crate::settings::BreakerSettings;

/// How many failures in a row open a circuit under the default rule.
const RUN: usize = 20;

/// A tree under the default settings. Its clock stands still, so no probe is ever due.
struct Rig {
    tree: Tree,
    epochs: AtomicU64,
    now: Instant,
    caller: Caller,
}

impl Rig {
    fn new() -> Self {
        let now = Instant::now();
        Self { tree: Tree::new(now), epochs: AtomicU64::default(), now, caller: Caller::default() }
    }

    /// Makes a GET that ends in `fault` or else succeeds, and says whether it was let through.
    fn call(&mut self, path: &str, fault: Option<Fault>) -> bool {
        let (settings, rng, epochs) = (&BreakerSettings::default(), &Rng::seeded(1), &self.epochs);
        let step =
            &mut Step { now: self.now, settings, rng, epochs, transitions: Vec::new(), freed_probe: false };
        let (resource, took) = (Some(("GET", path, None)), Duration::ZERO);
        let Ok(ticket) = self.tree.admit(resource, self.caller, step) else { return false };
        match fault {
            Some(fault) => self.tree.fail(resource, ticket, Failure { fault, took, hint: None }, step),
            None => self.tree.succeed(resource, ticket, took, step),
        }
        true
    }

    fn succeed(&mut self, path: &str) -> bool {
        self.call(path, None)
    }

    fn fail(&mut self, path: &str) -> bool {
        self.call(path, Some(Fault::Other))
    }

    fn fail_a_run(&mut self, path: &str) {
        assert!((0..RUN).all(|_| self.fail(path)), "{path}");
    }

    /// The origin's state, and the patterns of the open routes.
    fn open(&self) -> (BreakerState, Vec<&str>) {
        (self.tree.state(self.now), self.tree.open_routes(self.now).map(|(key, _)| key.pattern()).collect())
    }
}

#[test]
fn a_failure_is_blamed_no_higher_than_where_siblings_succeed() {
    for (healthy, culprit) in [
        ("/users/8/report", "GET /users/7/report"),
        ("/users/7/name", "GET /users/{}/report"),
        ("/health", "GET /users/{}/*"),
    ] {
        let mut rig = Rig::new();
        assert!(rig.fail("/users/7/report") && rig.succeed(healthy));
        assert!((1..RUN).all(|_| rig.fail("/users/7/report")));
        assert_eq!(rig.open(), (Closed, vec![culprit]));
        assert!(!rig.fail("/users/7/report") && rig.succeed(healthy), "{healthy}");
    }
}

#[test]
fn a_success_from_before_the_failures_began_excuses_nothing() {
    let mut rig = Rig::new();
    assert!(rig.succeed("/health"));
    assert!((0..=RUN).any(|_| !rig.fail("/users/7")));
    assert_eq!(rig.open(), (Open, vec![]));
}

#[test]
fn of_the_circuits_that_would_open_only_the_widest_does() {
    let mut rig = Rig::new();
    rig.fail_a_run("/users/7/report");
    assert_eq!(rig.open(), (Open, vec![]));
    assert!(!rig.succeed("/users/7/report"));
}

#[test]
fn a_success_at_an_unexplored_part_closes_it_and_the_culprit_is_then_found() {
    let mut rig = Rig::new();
    rig.fail_a_run("/users/7");
    assert!(rig.succeed("/users/8"));
    assert_eq!(rig.open(), (Closed, vec![]));
    assert!(rig.fail("/users/7"));
    assert_eq!(rig.open(), (Closed, vec!["GET /users/7"]));
}

#[test]
fn an_open_circuit_stops_exploring_once_failures_have_spread() {
    for prefix in ["/route-", "/users/"] {
        let mut rig = Rig::new();
        rig.fail_a_run(&format!("{prefix}0"));
        for part in 1..SPREAD {
            let path = format!("{prefix}{part}");
            assert_eq!([rig.fail(&path), rig.fail(&path)], [true, false], "{path}");
        }
        assert!(!rig.succeed(&format!("{prefix}{SPREAD}")));
        assert_eq!(rig.open(), (Open, vec![]));
    }
}

#[test]
fn nothing_is_explored_when_the_transport_fails_or_another_endpoint_could_serve() {
    for (fault, has_alternative) in [(Fault::Unreachable, false), (Fault::Other, true)] {
        let mut rig = Rig::new();
        rig.caller.has_alternative = has_alternative;
        assert!((0..RUN).all(|_| rig.call("/users/7", Some(fault))));
        assert!(!rig.succeed("/health"), "{fault:?}");
        assert_eq!(rig.tree.routes.is_empty(), fault == Fault::Unreachable);
    }
}

#[test]
fn it_keeps_at_most_64_routes_and_forgets_closed_ones_first() {
    let mut rig = Rig::new();
    assert!(rig.fail("/broken") && rig.succeed("/health"));
    assert!((1..RUN).all(|_| rig.fail("/broken")));
    for item in 0..500 {
        assert!(rig.fail(&format!("/users/{item}")) && (0..2).all(|_| rig.succeed("/users/999")));
        assert!(rig.tree.routes.len() <= 64);
    }
    assert_eq!((rig.tree.routes.len(), rig.open()), (64, (Closed, vec!["GET /broken"])));
}

#[test]
fn the_bound_holds_when_every_route_is_open() {
    let mut rig = Rig::new();
    for route in 0..99 {
        let path = format!("/route-{route}");
        assert!((0..RUN).all(|_| rig.fail(&path) && (0..2).all(|_| rig.succeed("/health"))));
        assert!(!rig.succeed(&path));
    }
    assert_eq!((rig.tree.routes.len(), rig.open().0, rig.open().1.len()), (64, Closed, 64));
}
