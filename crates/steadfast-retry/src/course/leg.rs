//! One attempt in flight.

use std::future::Future;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use steadfast_core::Error;
use steadfast_core::kit::Span;
use steadfast_core::protocol::{Advice, Facts};

use super::{Drives, Inner};
use crate::call::Call;
use crate::control::Pass;

pub(super) enum Stage<F, H> {
    /// The first attempt, which lives in the response future.
    First,
    Sent(Pin<Box<F>>),
    Buffering(H),
    Landed,
}

pub(super) struct Leg<F, H> {
    pub(super) stage: Stage<F, H>,
    pub(super) number: u32,
    /// Its place in the release of a pause, which its result paces.
    pub(super) passes: Vec<Pass>,
}

impl<F, H> Leg<F, H> {
    pub(super) fn first(stage: Stage<F, H>) -> Self {
        Self { stage, number: 1, passes: Vec::new() }
    }

    /// The wait that its head asks for, while its body is still being buffered.
    pub(super) fn hint<S: Inner<Req>, P: Drives<S, Req, Held = H>, Req>(
        &self,
        call: &Call<S, P, Req>,
    ) -> Option<Span> {
        let Stage::Buffering(held) = &self.stage else { return None };
        call.settings().usable_hint(&P::verdict(call.facts, held))
    }

    /// Ready with the response, buffered if the settings ask for that, or the error.
    pub(super) fn poll<S, P, Req>(
        &mut self,
        call: &Call<S, P, Req>,
        mut first: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<H, Error>>
    where
        F: Future<Output = Result<S::Response, S::Error>>,
        S: Inner<Req>,
        P: Drives<S, Req, Held = H>,
    {
        call.hint_attempt_limit();
        let sent = match &mut self.stage {
            Stage::First => {
                let future = first.as_mut().as_pin_mut().expect("the first attempt is in flight");
                let result = ready!(future.poll(cx));
                first.set(None);
                Some(result)
            }
            Stage::Sent(future) => Some(ready!(future.as_mut().poll(cx))),
            Stage::Buffering(_) | Stage::Landed => None,
        };
        if let Some(result) = sent {
            self.stage = Stage::Landed;
            let response = result.map_err(|error| call.facts.error(error))?;
            self.stage = Stage::Buffering(P::hold(call.facts, response));
        }
        let limit = call.settings().buffer_limit;
        let buffered = match &mut self.stage {
            Stage::Buffering(held) if limit > 0 && !P::is_stream(held) => {
                ready!(P::poll_buffer(held, limit, cx))
            }
            _ => Ok(()),
        };
        let Stage::Buffering(held) = mem::replace(&mut self.stage, Stage::Landed) else {
            unreachable!("a leg is not polled after it lands")
        };
        let Err(mut error) = buffered else { return Poll::Ready(Ok(held)) };

        // The body broke off, but what the head asked of us still holds.
        let head = P::verdict(call.facts, &held);
        let report = error.report_mut();
        report.retry_after = head.hint.map(|hint| hint.duration());
        if let Some(below) = P::report(&held) {
            (report.attempts, report.gave_up) = (below.attempts, below.gave_up);
            report.retry_after = report.retry_after.max(below.retry_after);
        }
        Poll::Ready(Err(error.revised(|verdict| {
            (verdict.hint, verdict.rate_limited) = (head.hint, head.rate_limited);
            if head.advice == Advice::Refused {
                verdict.advice = Advice::Refused;
            }
        })))
    }
}
