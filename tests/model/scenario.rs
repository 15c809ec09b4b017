//! One scenario: callers and an operator at work, and then the checks that nothing was left behind.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::try_join_all;
use steadfast::{BreakerState, ErrorKind, Scope};
use tokio::time::{Instant, sleep, timeout};

use crate::backend::Habits;
use crate::caller::{Caller, Told};
use crate::order::{ORIGIN, Order};
use crate::spy::{Controlled, Holds};
use crate::stack::{Part, Stack};
use crate::world::{Record, STALL, Truth, World};

const DAY: Duration = Duration::from_secs(24 * 3600);

pub fn run(seed: u64, logged: bool) -> Record {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, logged);
        play(&world).await;
        std::mem::take(&mut *world.record())
    })
}

async fn play(world: &World) {
    let habits = Arc::new(Habits::random(world));
    let (stack, client) = Stack::random(world, &habits);
    let caller =
        Caller { world: world.clone(), client, parts: stack.parts[..].into(), uploads: Arc::default() };

    let pace = world.pick(&[&[0][..], &[0, 10, 100], &[0, 100, 1000, 5000]]);
    let (operator_percent, cancel_percent) = (world.pick(&[0, 0, 10, 40]), world.pick(&[0, 10, 40]));
    let mut calls = Vec::new();
    for _ in 0..world.pick(&[1, 2, 4, 8, 30]) {
        let (dice, patience) = (world.clone(), world.millis(&[0, 10, 100, 500, 1000, 20_000]));
        let patience = world.chance(cancel_percent).then_some(patience);
        calls.push(tokio::spawn(caller.clone().call(move |id| Order::random(&dice, id), patience)));
        sleep(world.millis(pace)).await;
        while world.chance(operator_percent) {
            operate(world, &stack);
            sleep(world.millis(&[0, 10, 100, 500])).await;
        }
    }
    // tower's buffer keeps the readiness that it got for a call which has since been dropped, until its
    // next call. That may be the only permit below it, so later traffic gives this stall an end too.
    let mut ended = try_join_all(calls);
    if let Ok(told) = timeout(DAY, &mut ended).await {
        told.unwrap();
    } else {
        if stack.buffer_may_hoard() {
            world.count("seen: a buffer hoarded a permit");
            caller.clone().call(|_| Order::plain(), None).await;
        }
        ended.await.unwrap();
    }

    habits.healed.store(true, Ordering::Relaxed);
    // A buffer's worker drops what it holds when it next runs.
    sleep(Duration::from_millis(1)).await;
    check_nothing_is_held(world, &stack, &habits);
    check_probe_slots(world, &stack, &caller).await;

    stack.controls.iter().for_each(resume);
    for breaker in &stack.breakers {
        let forced = breaker.states().into_iter().filter(|(_, state)| *state == BreakerState::ForcedOpen);
        forced.for_each(|(origin, _)| breaker.reset(&origin));
    }
    sleep(STALL * 2).await;
    let told = caller.clone().call(|_| Order::plain(), None).await;
    let stopped = stack.controls.iter().any(|controlled| controlled.control.is_stopped());
    // A classifier may turn any result into an ambiguous one.
    world.check(
        stopped || !matches!(told, Some(Told::Failed(_))),
        "the stack recovers",
        format_args!("{told:?}"),
    );

    let (uploads, has_foreign_part) = (caller.uploads.clone(), stack.has_foreign_part());
    drop((caller, stack));
    sleep(STALL).await;
    world.check(Arc::strong_count(&uploads) == 1, "no request body leaks", format_args!(""));

    // Checked last, since a request can run after its caller has been answered.
    // What a foreign part does with a request that only reads is not watched, since that has no effect.
    let is_watched = |call: &Truth| !has_foreign_part || !call.order.method.is_safe();
    let lied = world
        .record()
        .calls
        .iter()
        .position(|call| call.told_failed && call.effects > call.relayed && is_watched(call));
    world.check(
        lied.is_none(),
        "nothing that ran is a definite failure",
        format_args!("#{}", lied.unwrap_or(0)),
    );
}

fn resume(controlled: &Controlled) {
    controlled.control.resume(Scope::All);
    let mut holds = controlled.holds.lock().unwrap();
    *holds = Holds { stopped: holds.stopped, ..Holds::default() };
}

/// Does one thing that a person at the controls might.
fn operate(world: &World, stack: &Stack) {
    let action = world.below(24);
    if action < 16 && !stack.controls.is_empty() {
        let controlled = world.pick(&stack.controls);
        let scope = world.pick(&[Scope::All, ORIGIN.into()]);
        match action {
            0..8 => {
                let time = world.millis(&[100, 1000, 10_000]);
                controlled.control.pause(scope, time);
                let mut holds = controlled.holds.lock().unwrap();
                holds.all = holds.all.max(Some(Instant::now() + time));
            }
            8..14 => resume(&controlled),
            14 => {
                controlled.control.abort(scope);
                controlled.holds.lock().unwrap().aborted = true;
            }
            _ => {
                controlled.control.stop();
                controlled.holds.lock().unwrap().stopped = true;
            }
        }
    } else if action < 21 && !stack.breakers.is_empty() {
        let (breaker, origin) = (world.pick(&stack.breakers), world.pick(&[ORIGIN, "site-0", "site-1"]));
        if world.chance(50) { breaker.force_open(origin) } else { breaker.reset(origin) }
    } else if let Some((handle, endpoints)) = &stack.endpoints {
        let mut endpoints = endpoints.clone();
        let (turn, keep) = (world.below(endpoints.len()), 1 + world.below(endpoints.len()));
        endpoints.rotate_left(turn);
        handle.replace(endpoints.into_iter().take(keep)).unwrap();
        world.note(format_args!("endpoints are now {handle:?}"));
    }
}

fn check_nothing_is_held(world: &World, stack: &Stack, habits: &Habits) {
    world.check(Arc::strong_count(&habits.alive) == 1, "no attempt outlives its call", format_args!(""));
    for Controlled { control, .. } in &stack.controls {
        let (in_flight, scopes) = (control.in_flight(), control.inspect());
        let clean = in_flight == 0 && scopes.iter().all(|scope| scope.waiting == 0);
        world.check(clean, "no waiter leaks", format_args!("{in_flight} in flight, {scopes:?}"));
    }
    // tower's buffer keeps a permit that it got for a call which has since been dropped.
    if !stack.parts.contains(&Part::Buffer) {
        let clean =
            stack.permits.iter().all(|(semaphore, permits)| semaphore.available_permits() == *permits);
        world.check(clean, "no permit leaks", format_args!(""));
    }
}

/// With no call in flight, a half-open breaker has no probe out, so it must let the next call through.
async fn check_probe_slots(world: &World, stack: &Stack, caller: &Caller) {
    let states: Vec<_> =
        stack.breakers.iter().flat_map(|breaker| breaker.states()).map(|(_, state)| state).collect();
    let passable = |state: &BreakerState| matches!(state, BreakerState::HalfOpen | BreakerState::Closed);
    // A hedge would be a second probe.
    let hedges = stack.parts.iter().any(|part| matches!(part, Part::Hedge | Part::Retry { hedges: true }));
    if states.contains(&BreakerState::HalfOpen) && states.iter().all(passable) && !hedges {
        world.count("seen: free probe slot");
        let transitions = || world.record().counts.get("event: breaker").copied();
        let (before, told) = (transitions(), caller.clone().call(|_| Order::plain(), None).await);
        // A probe that goes and fails opens the breaker against its own retry.
        let refused = told == Some(Told::Failed(Some(ErrorKind::CircuitOpen))) && transitions() == before;
        world.check(!refused, "no probe slot leaks", format_args!(""));
    }
}
