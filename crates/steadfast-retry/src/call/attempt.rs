//! Driving an attempt until it has a result.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use steadfast_core::kit::{CallContext, Instant, Pass, Pause, Witness, earliest};
use steadfast_core::protocol::{Advice, Classify, Deadline, Facts, Resend, Upload, Verdict};
use steadfast_core::{BoxError, Error, Limit, OwnedOrigin, Phase, Scope};
use tower::Service;

use super::Call;
use crate::guard::Guard;

pub(super) enum Stage<F, H> {
    /// Its future is in the call's slot.
    InSlot,
    Boxed(Pin<Box<F>>),
    /// Its body is being read, and this many bytes have come.
    Buffering(Box<H>, usize),
    /// It was refused, or ran out of time.
    Failed(Error),
    Done,
}

/// The terms on which an attempt goes.
#[derive(Default)]
pub(super) struct Terms {
    /// It skipped its backoff, so it must go to an endpoint that has not been tried.
    pub(super) untried_only: bool,
    /// The endpoint whose pause it queues for.
    pub(super) endpoint: Option<OwnedOrigin>,
    /// When a pause ends, the calls that waited go a few at a time. This attempt's result says how many follow.
    pub(super) passes: Vec<Pass<Scope, Pause>>,
    /// The budget paid for it.
    pub(super) is_paid: bool,
}

pub(super) struct Attempt<F, H, A> {
    pub(super) stage: Stage<F, H>,
    pub(super) number: u32,
    /// The guard's state for it, unless it was refused.
    pub(super) guarded: Option<A>,
    /// The progress of its copy of the body.
    pub(super) upload: Option<Upload>,
    pub(super) witness: Option<Witness>,
    /// `None` for a first attempt that went at once.
    pub(super) terms: Option<Box<Terms>>,
}

impl<S, P, Req, G> Call<S, P, Req, G>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    P: Resend<Req> + Classify<Req, G::Response>,
    G: Guard<P, Req, S::Response>,
{
    /// When an attempt must end, for its own limit or the call's.
    #[inline]
    pub(super) fn deadline_of(&self, guarded: Option<&G::Attempt>) -> Option<Deadline> {
        self.context.due_within(guarded.map_or(&None, G::deadline))
    }

    /// Polls every attempt in flight. Ready with the call's result, once one of them ends it.
    #[inline]
    pub(crate) fn poll_attempts(
        &mut self,
        mut slot: Pin<&mut Option<S::Future>>,
        wake_at: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, Error>> {
        let mut index = 0;
        while let Some(attempt) = self.in_flight.get(index) {
            let awaits_head = matches!(attempt.stage, Stage::InSlot | Stage::Boxed(_));
            let deadline = self.deadline_of(attempt.guarded.as_ref());
            let polled = match awaits_head {
                true => self.poll_response(index, &deadline, slot.as_mut(), cx),
                false => self.poll_rest(index, wake_at, cx),
            };
            let Poll::Ready(mut result) = polled else {
                // The layers below count on a wake-up at this deadline, even if the poll has put it off.
                (*wake_at, index) = (earliest(*wake_at, deadline.map(|deadline| deadline.at)), index + 1);
                continue;
            };
            if awaits_head && result.as_mut().is_ok_and(|held| self.read_head(index, held)) {
                result.into_iter().for_each(|held| self.begin_buffering(index, held));
            } else if self.on_result(index, &mut result) {
                slot.set(None);
                return Poll::Ready(result.map(P::release));
            } else {
                self.discard(result);
            }
        }
        Poll::Pending
    }

    /// Ready with the response's head, or the error.
    #[inline]
    fn poll_response(
        &mut self,
        index: usize,
        deadline: &Option<Deadline>,
        mut slot: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Held, Error>> {
        let Self { in_flight, context, facts, guard, history, .. } = self;
        let Attempt { stage, guarded, upload, witness, .. } = &mut in_flight[index];
        let future =
            if let Stage::Boxed(future) = stage { Some(future.as_mut()) } else { slot.as_mut().as_pin_mut() };
        let (future, guarded) = future.zip(guarded.as_mut()).expect("the attempt was sent");
        let result = {
            let _entered = G::enter(guarded);
            ready!(context.poll(future, deadline, cx))
        };
        let response = result
            .map_err(|error| read_error(context, *facts, error.into(), upload.as_ref(), witness.as_ref()));
        if let Stage::InSlot = mem::replace(stage, Stage::Done) {
            slot.set(None);
        }
        Poll::Ready(Ok(P::hold(
            *facts,
            guard.receive(guarded, response?, (*facts, context), history.attempts + 1),
        )))
    }

    /// Takes in the head of a response. Says whether the settings ask for its body to be buffered.
    #[inline]
    fn read_head(&self, index: usize, held: &mut P::Held) -> bool {
        let witness = self.in_flight[index].witness.as_ref();
        self.context.read_response::<P, Req, G::Response>(self.facts, &self.account.saved, witness, held);
        self.account.settings().buffer_limit > 0 && !P::is_stream(held)
    }

    #[cold]
    fn begin_buffering(&mut self, index: usize, held: P::Held) {
        // A layer above may cut the call short before the body has come.
        let endpoint = P::routed(&held).and_then(|routed| routed.endpoint.as_ref());
        self.share_hint(P::verdict(self.facts, &held).hint, endpoint, Instant::now());
        let Attempt { stage, guarded, .. } = &mut self.in_flight[index];
        guarded.iter_mut().for_each(|guarded| self.guard.note_buffering(guarded));
        *stage = Stage::Buffering(Box::new(held), 0);
    }

    /// Ready with the result of an attempt that is being buffered or has failed.
    #[cold]
    fn poll_rest(
        &mut self,
        index: usize,
        wake_at: &mut Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Held, Error>> {
        let Attempt { stage, guarded, .. } = &mut self.in_flight[index];
        let mut buffered = Ok(());
        if let (Stage::Buffering(held, seen), Some(guarded)) = (&mut *stage, guarded) {
            let poll = P::poll_buffer(held, self.account.settings().buffer_limit, cx);
            if mem::replace(seen, P::buffered(held)) < *seen {
                self.guard.note_buffering(guarded);
            }
            let Poll::Ready(result) = poll else {
                // A gap in the body may have a limit that comes before the deadline that the attempt had.
                let deadline = self.context.due_within(G::deadline(guarded));
                *wake_at = earliest(*wake_at, deadline.map(|deadline| deadline.at));
                return Poll::Pending;
            };
            buffered = result;
        }
        Poll::Ready(match (mem::replace(stage, Stage::Done), buffered) {
            (Stage::Buffering(held, _), Ok(())) => Ok(*held),
            (Stage::Buffering(held, _), Err(error)) => Err(Self::with_head(error, self.facts, &held)),
            (Stage::Failed(error), _) => Err(error),
            _ => panic!("polled after completion"),
        })
    }

    /// Fails the attempts whose time is up.
    #[cold]
    pub(crate) fn expire_attempts(&mut self, mut slot: Pin<&mut Option<S::Future>>) {
        let now = Instant::now();
        for index in 0..self.in_flight.len() {
            let deadline = self.deadline_of(self.in_flight[index].guarded.as_ref());
            let Some(deadline) = deadline.filter(|deadline| now >= deadline.at) else { continue };
            let error = Error::expired(
                deadline,
                if deadline.limit == Limit::BodyIdle { Phase::Body } else { Phase::Response },
            );
            let stage = &mut self.in_flight[index].stage;
            *stage = Stage::Failed(match mem::replace(stage, Stage::Done) {
                Stage::Buffering(held, _) => Self::with_head(error, self.facts, &held),
                Stage::InSlot => {
                    slot.set(None);
                    error
                }
                _ => error,
            });
        }
    }

    /// The body failed with `error`, but what its head asked of us still holds.
    fn with_head(mut error: Error, facts: P::Facts, held: &P::Held) -> Error {
        let (head, below, report) = (P::verdict(facts, held), P::report(held), error.report_mut());
        (report.attempts, report.gave_up) = below.map_or((1, None), |below| (below.attempts, below.gave_up));
        report.retry_after = head.hint.max(below.and_then(|below| below.retry_after));
        P::routed(held).into_iter().for_each(|routed| error.set_routed(routed.clone()));
        error.revised(|verdict| {
            (verdict.hint, verdict.rate_limited) = (head.hint, head.rate_limited);
            if head.advice == Advice::Refused {
                verdict.advice = Advice::Refused;
            }
        })
    }

    /// The longest wait that a head has asked for, among the responses that are still being buffered.
    pub(super) fn hint_in_flight(&self) -> Option<std::time::Duration> {
        let hints = self.in_flight.iter().filter_map(|attempt| match &attempt.stage {
            Stage::Buffering(held, _) => P::verdict(self.facts, held).hint,
            _ => None,
        });
        self.account.settings().usable(hints.max())
    }
}

#[cold]
fn read_error(
    context: &CallContext,
    facts: impl Facts,
    error: BoxError,
    upload: Option<&Upload>,
    witness: Option<&Witness>,
) -> Error {
    let error = context.read_error(facts, error, upload, witness);
    // It may be the error of whatever fed the body, which proves nothing of this request.
    if upload.is_some_and(Upload::has_failed) { error.revised(Verdict::doubt) } else { error }
}
