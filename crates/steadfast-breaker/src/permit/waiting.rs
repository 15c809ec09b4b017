//! Waiting for an open breaker, where the settings allow that.

use std::task::Context;

use steadfast_core::Error;
use steadfast_core::kit::{CallContext, Changes, Instant, after};
use steadfast_core::protocol::Locate;

use super::Permit;
use crate::circuit::{Blocked, Caller};

/// One attempt's wait, if it has had to begin one.
#[derive(Debug, Default)]
pub struct Waiting(Option<Box<Wait>>);

#[derive(Debug)]
struct Wait {
    since: Instant,
    changes: Changes,
}

impl Waiting {
    /// Gives `None` once `permit` may pass, or else when to ask again; `cx` is woken if that may be sooner.
    /// It fails as soon as it is clear that the attempt won't get through in time.
    #[inline]
    pub fn acquire<T: Locate>(
        &mut self,
        permit: &mut Permit<T>,
        now: Instant,
        context: &CallContext,
        cx: Option<&mut Context<'_>>,
    ) -> Result<Option<Instant>, Error> {
        if let Some(cx) = cx.filter(|_| !permit.settings().wait.is_zero()) {
            self.begin(now).changes.follow(&permit.shared.state.changed, cx);
        }
        if let Err(blocked) = permit.acquire(Caller::default()) {
            return self.wait_or_fail(permit, blocked, now, context).map(Some);
        }
        if self.0.is_some() {
            self.0 = None;
        }
        Ok(None)
    }

    #[cold]
    fn begin(&mut self, now: Instant) -> &mut Wait {
        self.0.get_or_insert_with(|| Box::new(Wait { since: now, changes: Changes::default() }))
    }

    #[cold]
    fn wait_or_fail<T: Locate>(
        &mut self,
        permit: &Permit<T>,
        blocked: Blocked,
        now: Instant,
        context: &CallContext,
    ) -> Result<Instant, Error> {
        let patience = after(self.0.as_ref().map_or(now, |wait| wait.since), permit.settings().wait);
        let limit = context.due().map_or(patience, |deadline| deadline.at.min(patience));
        let Some(until) = blocked.until.filter(|until| now < limit && (blocked.is_probing || *until < limit))
        else {
            self.0 = None;
            return Err(permit.reject(blocked, now));
        };
        self.begin(now);
        Ok(until.min(limit))
    }
}
