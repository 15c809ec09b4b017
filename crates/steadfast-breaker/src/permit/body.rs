//! Following a response's body, which may break off or hold the real status.

use std::time::Duration;

use steadfast_core::protocol::{Health, Locate, Verdict, Watcher};

use super::Permit;
use crate::circuit::{Fault, Ticket};

/// How far a body has got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    /// How long the head took, if the call has yet to be counted.
    uncounted: Option<Duration>,
    /// Bodies have been breaking, so only a whole one is a success.
    needs_whole_body: bool,
    has_spoken: bool,
    is_routed: bool,
}

impl<T: Locate> Permit<T> {
    /// `is_provisional`: the real status comes at the end. `is_routed`: a failover service is below.
    #[inline]
    pub(super) fn follow_body(&mut self, is_provisional: bool, is_routed: bool) {
        let needs_whole_body = !self.all_is_well() && self.doubts_heads();
        let uncounted = (is_provisional || needs_whole_body).then(|| self.sent.elapsed());
        if uncounted.is_none() {
            // The head counts now. The ticket is kept in case the body breaks.
            let ticket = self.ticket.map(|ticket| Ticket { probe: None, ..ticket });
            self.succeed(None);
            self.ticket = ticket;
        }
        self.body = Some(Progress { uncounted, needs_whole_body, has_spoken: !is_provisional, is_routed });
    }

    #[cold]
    fn doubts_heads(&self) -> bool {
        self.shared.step(self.origin(), self.settings(), false, |tree, _| tree.doubts_heads(self.resource()))
            == Some(true)
    }

    /// Any body has ended well, or its reader has lost interest. One that never spoke proves nothing.
    #[inline]
    pub(super) fn stop_following(&mut self) {
        match self.body {
            Some(Progress { uncounted: None, .. }) => self.ticket = None,
            Some(Progress { uncounted, has_spoken: true, .. }) => self.succeed(uncounted),
            _ => {}
        }
    }
}

impl<T: Locate + Send + Sync> Watcher for Permit<T> {
    fn data(&mut self) {
        let Some(body) = &mut self.body else { return };
        body.has_spoken = true;
        let Progress { uncounted, needs_whole_body, .. } = *body;
        // A healthy stream may never end, and everyone else is waiting on the probe.
        if self.is_probe() && !needs_whole_body {
            self.succeed(uncounted);
        }
    }

    fn end(mut self: Box<Self>, verdict: Verdict) {
        let Some(body) = &mut self.body else { return };
        body.has_spoken = true;
        match verdict.health {
            Health::Success => self.stop_following(),
            _ if body.is_routed => self.waive(),
            _ if verdict.code.is_some() => self.count(&verdict, Fault::Other),
            _ => self.count(&verdict, Fault::BrokenBody),
        }
    }
}
