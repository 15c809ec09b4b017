//! A wake-up timer that stays off the timer driver's lock.
//!
//! Registering and dropping a tokio `Sleep` each take the driver's one mutex. Nearly every timeout
//! is dropped unfired, so finished calls leave theirs registered in a per-thread pool. The next call
//! takes one as it is, provided it fires no later than needed: an early wake-up only costs a poll,
//! since owners decide by the clock.

use std::cell::RefCell;
use std::future::Future;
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
pub(crate) struct WakerId(usize, usize);

impl WakerId {
    pub(crate) const NONE: Self = Self(0, 0);

    #[inline]
    pub(crate) fn of(waker: &Waker) -> Self {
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
    }
}

struct Pool {
    runtime: Option<runtime::Id>,
    /// A task known to be on `runtime`. Asking for the runtime itself writes to a shared counter.
    task: Option<task::Id>,
    spare: Vec<Pin<Box<Timer>>>,
}

thread_local! {
    static POOL: RefCell<Pool> = const { RefCell::new(Pool { runtime: None, task: None, spare: Vec::new() }) };
}

/// Wakes a task at or before a given moment. It costs nothing until first used.
#[derive(Debug, Default)]
pub struct Alarm(Option<Pin<Box<Timer>>>);

impl Alarm {
    /// Makes sure that the task is woken no later than `at`.
    ///
    /// # Panics
    /// Outside a tokio runtime with its timer enabled, as `tokio::time::sleep` does.
    #[inline]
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
    #[inline]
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

#[inline]
fn take_timer() -> Pin<Box<Timer>> {
    let task = task::try_id();
    let same_task = |pool: &RefCell<Pool>| {
        let mut pool = pool.borrow_mut();
        if task.is_some() && pool.task == task { pool.spare.pop() } else { None }
    };
    POOL.try_with(same_task).ok().flatten().unwrap_or_else(|| take_timer_checked(task))
}

fn take_timer_checked(task: Option<task::Id>) -> Pin<Box<Timer>> {
    let runtime = Handle::current().id();
    // Dropping a timer drops a waker, which may run any code, so not while the pool is borrowed.
    let mut foreign = Vec::new();
    let spare = POOL.try_with(|pool| {
        let mut pool = pool.borrow_mut();
        if pool.runtime.replace(runtime) != Some(runtime) {
            foreign = std::mem::take(&mut pool.spare);
        }
        pool.task = task;
        pool.spare.pop()
    });
    spare.ok().flatten().unwrap_or_else(|| {
        let sleep = tokio::time::sleep_until(Instant::now());
        Box::pin(Timer { sleep, due: Moment::NEVER, waker: WakerId::NONE, runtime })
    })
}

fn give_back(timer: Pin<Box<Timer>>) {
    let _not_kept = POOL.try_with(|pool| {
        let mut pool = pool.borrow_mut();
        if pool.runtime != Some(timer.runtime) || pool.spare.len() >= MAX_SPARE {
            return Some(timer);
        }
        pool.spare.push(timer);
        None
    });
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
        poll_fn(|cx| Poll::Ready(Alarm::default().wake_at(Moment::now() + Span::millis(millis), cx))).await;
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
