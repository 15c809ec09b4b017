//! Random stacks against a backend that keeps the truth, on the paused clock.
//!
//! Each seed makes one scenario: a stack, a backend's habits, some callers and an operator.
//! `MODEL_CALLS` sets how many calls to simulate, and `MODEL_SEED` the first seed. A failure prints
//! the shortest scenario that broke each rule; `MODEL_SEED=n MODEL_CALLS=1` runs that one again.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

mod backend;
mod body;
mod caller;
mod foreign;
mod order;
mod scenario;
mod spy;
mod stack;
mod world;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn the_promises_hold_for_random_stacks_and_faults() {
    let (wanted, first_seed) = (setting("MODEL_CALLS", 20_000), setting("MODEL_SEED", 0));
    let (mut counts, mut broken) = (BTreeMap::<&str, u64>::new(), BTreeMap::new());
    let (mut seed, mut calls) = (first_seed, 0);
    while calls < wanted {
        let run =
            catch_unwind(|| scenario::run(seed, false)).unwrap_or_else(|_| panic!("seed {seed} panicked"));
        calls += run.calls.len() as u64;
        run.counts.iter().for_each(|(what, count)| *counts.entry(what).or_default() += count);
        for rule in run.broken {
            let shortest: &mut (u64, u64) = broken.entry(rule).or_insert((u64::MAX, seed));
            *shortest = (*shortest).min((run.steps, seed));
        }
        seed += 1;
    }

    println!("{calls} calls in {} scenarios: {counts:#?}", seed - first_seed);
    for (rule, (_, seed)) in &broken {
        println!("\n== {rule}: MODEL_SEED={seed}\n{}", scenario::run(*seed, true).log.unwrap_or_default());
    }
    assert!(broken.is_empty(), "broken, with (steps, seed): {broken:?}");

    // The rules hold vacuously if the scenarios stop reaching the cases that they are about.
    if wanted >= 20_000 {
        for what in [
            "call: succeeded",
            "call: failed",
            "call: ambiguous",
            "call: cancelled",
            "event: retry",
            "event: hedge",
            "event: failover",
            "event: pause",
            "event: breaker",
            "event: timeout",
            "seen: key replayed",
            "seen: stream replayed",
            "seen: resend after a hint",
            "seen: free probe slot",
            "seen: ran on a head alone",
            "seen: foreign follow-up refused",
            "seen: nested call refused",
        ] {
            assert!(counts.contains_key(what), "no scenario reached \"{what}\"");
        }
    }
}
