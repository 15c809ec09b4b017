//! A wake-up timer that stays off the timer driver's lock.
//!
//! Registering and dropping a tokio `Sleep` each take the driver's one mutex. Nearly every timeout
//! is dropped unfired, so finished calls leave theirs registered in a per-thread pool. The next call
//! takes one as it is, provided it fires no later than needed: an early wake-up only costs a poll,
//! since owners decide by the clock.

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::mem::ManuallyDrop;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use pin_project_lite::pin_project;
use tokio::runtime::{self, Handle};
use tokio::task;
use tokio::time::{Instant, Sleep};

use crate::moment::Moment;

/// About 2 MiB a thread at most, and only after that many calls were in flight at once.
const MAX_SPARE: usize = 16_384;

/// A waker's address, which identifies it for as long as someone keeps it alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct WakerId(usize, usize);

impl WakerId {
    const NONE: Self = Self(0, 0);

    #[inline]
    fn of(waker: &Waker) -> Self {
        Self(waker.data() as usize, std::ptr::from_ref(waker.vtable()) as usize)
    }
}

pin_project! {
    #[derive(Debug)]
    struct Timer {
        #[pin]
        sleep: Sleep,
        due: Moment,
        waker: WakerId,
        runtime: runtime::Id,
        // A task known to be on `runtime`. Asking for the runtime itself writes to a shared counter.
        task: Option<task::Id>,
    }
}

struct Pool {
    /// The timer given back last, which is all that one call after another needs.
    latest: Cell<Option<Pin<Box<Timer>>>>,
    spare: RefCell<Vec<Pin<Box<Timer>>>>,
}

thread_local! {
    static POOL: Pool = const { Pool { latest: Cell::new(None), spare: RefCell::new(Vec::new()) } };
}

/// Wakes a task at or before a given moment. It costs nothing until first used.
#[derive(Debug, Default)]
pub struct Alarm(ManuallyDrop<Option<Pin<Box<Timer>>>>);

impl Alarm {
    /// Makes sure that the task is woken no later than `at`.
    ///
    /// # Panics
    /// Outside a tokio runtime with its timer enabled, as `tokio::time::sleep` does.
    #[inline(always)]
    pub fn wake_at(&mut self, at: Moment, cx: &mut Context<'_>) {
        if at == Moment::NEVER {
            return;
        }
        let timer = self.0.get_or_insert_with(take_timer);
        if timer.due > at || timer.waker != WakerId::of(cx.waker()) || timer.sleep.is_elapsed() {
            arm(timer.as_mut(), at, cx);
        }
    }
}

impl Drop for Alarm {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(timer) = self.0.take() {
            give_back(timer);
        }
    }
}

fn arm(timer: Pin<&mut Timer>, at: Moment, cx: &mut Context<'_>) {
    let mut timer = timer.project();
    if *timer.due > at || timer.sleep.is_elapsed() {
        let Some(instant) = at.instant() else { return };
        timer.sleep.as_mut().reset(instant);
        *timer.due = at;
    }
    // Unconstrained, or an inner future that used up the task's budget would leave this unarmed.
    if pin!(task::unconstrained(timer.sleep)).poll(cx).is_ready() {
        cx.waker().wake_by_ref();
    }
    // The address only stays this waker's if the clone that the timer holds keeps it alive.
    let kept_alive = cx.waker().clone().data() == cx.waker().data();
    *timer.waker = if kept_alive { WakerId::of(cx.waker()) } else { WakerId::NONE };
}

#[inline(always)]
fn take_timer() -> Pin<Box<Timer>> {
    let task = task::try_id();
    match POOL.try_with(|pool| pool.latest.take()).ok().flatten() {
        Some(timer) if task.is_some() && timer.task == task => timer,
        other => find_timer(other, task),
    }
}

#[inline(never)]
fn find_timer(mut latest: Option<Pin<Box<Timer>>>, task: Option<task::Id>) -> Pin<Box<Timer>> {
    let mut runtime = None;
    let mut runtime = || *runtime.get_or_insert_with(|| Handle::current().id());
    let spare = || POOL.try_with(|pool| pool.spare.borrow_mut().pop()).ok().flatten();
    // Those of another runtime are dropped on the way.
    while let Some(mut timer) = latest.take().or_else(spare) {
        if task.is_some() && timer.task == task || timer.runtime == runtime() {
            *timer.as_mut().project().task = task;
            return timer;
        }
    }
    let sleep = tokio::time::sleep_until(Instant::now());
    Box::pin(Timer { sleep, due: Moment::NEVER, waker: WakerId::NONE, runtime: runtime(), task })
}

#[inline]
fn give_back(timer: Pin<Box<Timer>>) {
    #[inline(never)]
    fn keep_spare(pool: &Pool, timer: Pin<Box<Timer>>) {
        // Dropping a timer drops a waker, which may run any code, so not while the pool is borrowed.
        if pool.spare.borrow().len() < MAX_SPARE {
            pool.spare.borrow_mut().push(timer);
        }
    }
    let _thread_is_ending =
        POOL.try_with(|pool| pool.latest.replace(Some(timer)).map(|old| keep_spare(pool, old)));
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;
    use std::time::Duration;

    use super::*;
    use crate::moment::Span;

    /// Sleeps on an alarm and says how long that took. A lost wake-up shows as an hour.
    async fn sleep(millis: u64) -> Span {
        let (start, mut alarm) = (Moment::now(), Alarm::default());
        let at = start + Span::millis(millis);
        let rung = poll_fn(|cx| {
            if Moment::now() >= at {
                return Poll::Ready(());
            }
            alarm.wake_at(at, cx);
            Poll::Pending
        });
        tokio::time::timeout(Duration::from_secs(3600), rung).await.unwrap();
        Moment::now() - start
    }

    async fn leave_in_pool(millis: u64) {
        poll_fn(|cx| {
            Alarm::default().wake_at(Moment::now() + Span::millis(millis), cx);
            Poll::Ready(())
        })
        .await;
    }

    fn paused() -> runtime::Runtime {
        runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_reused_timer_is_on_time_whether_it_was_set_earlier_or_later() {
        for left in [10, 500, 90_000] {
            leave_in_pool(left).await;
            assert_eq!(sleep(500).await, Span::millis(500));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reused_timer_wakes_its_new_task() {
        tokio::spawn(leave_in_pool(100)).await.unwrap();
        assert_eq!(tokio::spawn(sleep(500)).await.unwrap(), Span::millis(500));
    }

    #[test]
    fn a_timer_never_crosses_to_another_runtime() {
        let (idle, closed, used) = (paused(), paused(), paused());
        idle.block_on(leave_in_pool(100));
        assert_eq!(used.block_on(sleep(500)), Span::millis(500));
        closed.block_on(closed.spawn(leave_in_pool(100))).unwrap();
        drop(closed);
        assert_eq!(used.block_on(used.spawn(sleep(500))).unwrap(), Span::millis(500));
    }

    #[tokio::test(start_paused = true)]
    async fn arms_although_the_task_has_no_budget_left() {
        let task = tokio::spawn(async {
            while task::coop::has_budget_remaining() {
                task::coop::consume_budget().await;
            }
            sleep(500).await
        });
        assert_eq!(task.await.unwrap(), Span::millis(500));
    }
}
