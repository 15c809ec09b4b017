//! Plays the script for one request, the same way for every transport.

use std::{
    future::{pending, poll_fn},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Method, Request, Response, header::CONTENT_LENGTH};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use tower::BoxError;

use crate::{
    Ledger, Reply, ReplyBody, Script,
    ledger::Recorder,
    reply::{Action, Failure},
    script::{Choose, Rule},
};

/// Why a request gets no response.
pub(crate) enum NoResponse {
    Scripted(Failure),
    RequestBody(BoxError),
}

/// A request that has arrived and has not been dealt with yet.
pub(crate) struct Exchange {
    choice: Choice,
    upload: Upload,
    head_only: bool,
    ran_on_head: bool,
}

enum Choice {
    Made(Reply),
    AfterBody(Choose),
}

impl Exchange {
    /// Enters the request in the ledger. This is not async, so the order of calls is the order of arrival.
    ///
    /// A request that runs on its head runs here, since the connection may end before [`play`](Self::play)
    /// starts. `admit` is as it is there.
    pub(crate) fn begin<B>(
        script: &Script,
        ledger: &Ledger,
        request: Request<B>,
        admit: impl FnOnce() -> bool,
    ) -> Self
    where
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let (head, body) = request.into_parts();
        let head_only = head.method == Method::HEAD;
        let mut recorder = ledger.enter(head, !matches!(script.0, Rule::Sequence(_)));
        let ended = body.is_end_stream();
        if ended {
            recorder.complete();
        }
        let body = (!ended).then(|| body.map_err(Into::into).boxed_unsync());
        let choice = match &script.0 {
            Rule::Sequence(replies) => Choice::Made(replies[recorder.index.min(replies.len() - 1)].clone()),
            Rule::OnHead(choose) => Choice::Made(choose(&recorder.show())),
            Rule::OnRequest(choose) => Choice::AfterBody(choose.clone()),
        };
        let ran_on_head = match &choice {
            Choice::Made(reply) => reply.on_head && reply.counts_as_run() && !reply.is_refusal() && admit(),
            Choice::AfterBody(_) => false,
        };
        if ran_on_head {
            recorder.ran();
        }
        Self { choice, upload: Upload { body, recorder }, head_only, ran_on_head }
    }

    /// Carries out the reply as far as the response head.
    ///
    /// `admit` is asked just before the request is served, and says no if the transport has already told the
    /// client that it never will be.
    pub(crate) async fn play(self, admit: impl FnOnce() -> bool) -> Result<Response<ReplyBody>, NoResponse> {
        let Self { choice, mut upload, head_only, ran_on_head } = self;
        let reply = match choice {
            Choice::Made(reply) => reply,
            Choice::AfterBody(choose) => {
                upload.read_to_end().await?;
                choose(&upload.recorder.show())
            }
        };
        if !reply.before_body && reply.action != Action::Echo {
            upload.read_to_end().await?;
        }

        if !reply.is_refusal() && !admit() {
            return Err(NoResponse::Scripted(Failure::GoAway));
        }
        if reply.counts_as_run() && !ran_on_head {
            upload.recorder.ran();
        }
        if !reply.delay.is_zero() {
            tokio::time::sleep(reply.delay).await;
        }

        match reply.action {
            Action::Respond => Ok(response(reply, None, head_only)),
            Action::Echo => Ok(response(reply, Some(upload), head_only)),
            Action::Stall => pending().await,
            Action::Fail(failure) => Err(NoResponse::Scripted(failure)),
        }
    }
}

fn response(reply: Reply, echo: Option<Upload>, head_only: bool) -> Response<ReplyBody> {
    let Reply { status, mut headers, content, .. } = reply;
    let body = ReplyBody::new(content, echo);
    if let Some(length @ 1..) = body.size_hint().exact() {
        headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    let mut response = Response::new(if head_only { ReplyBody::default() } else { body });
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

/// A request body that writes itself to the ledger as it is read.
pub(crate) struct Upload {
    /// `None` once it has ended.
    body: Option<UnsyncBoxBody<Bytes, BoxError>>,
    recorder: Recorder,
}

impl Upload {
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let next = ready!(Pin::new(body).poll_frame(cx));
        match &next {
            Some(Ok(frame)) => self.recorder.frame(frame),
            Some(Err(_)) => self.body = None,
            None => {
                self.body = None;
                self.recorder.complete();
            }
        }
        Poll::Ready(next)
    }

    async fn read_to_end(&mut self) -> Result<(), NoResponse> {
        while let Some(frame) = poll_fn(|cx| self.poll_frame(cx)).await {
            frame.map_err(NoResponse::RequestBody)?;
            // An in-memory body may always be ready, and must not starve the rest of the test.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}
