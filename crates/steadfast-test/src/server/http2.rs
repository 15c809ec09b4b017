//! One HTTP/2 connection. It uses h2 directly, because hyper hides stream ids.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{
    Reason, RecvStream, SendStream,
    server::{Builder, SendResponse},
};
use http::Response;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tower::BoxError;

use super::go_away::{GoAway, Splice};
use crate::{
    Ledger, ReplyBody, Script,
    exchange::{Exchange, NoResponse},
    reply::Failure,
};

const STREAM_WINDOW: u32 = 1 << 20;
/// Roomy, so that a few streams left unread do not hold up the rest.
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;

/// What a stream asks of its connection.
enum Command {
    Disconnect,
    /// Write out everything queued so far, then drop this sender.
    Flush(oneshot::Sender<()>),
}

pub(super) async fn serve<T>(io: T, script: Script, ledger: Ledger) -> Result<(), BoxError>
where
    T: AsyncRead + AsyncWrite + Unpin,
{
    let go_away = Arc::new(GoAway::default());
    let io = Splice::new(io, go_away.clone());
    // Declared before the connection so as to outlive it: streams dropped first could still send resets.
    let mut streams = JoinSet::new();
    let mut connection = Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // A client that times out or hedges cancels streams in bulk, which h2 would treat as abuse.
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake::<_, Bytes>(io)
        .await?;
    let (commands, mut inbox) = mpsc::unbounded_channel();
    let mut flushes = Vec::new();

    poll_fn(|cx| {
        while let Poll::Ready(Some(command)) = inbox.poll_recv(cx) {
            match command {
                Command::Disconnect => return Poll::Ready(Ok(())),
                Command::Flush(done) => flushes.push(done),
            }
        }
        while streams.try_join_next().is_some() {}
        while let Poll::Ready(next) = connection.poll_accept(cx) {
            let Some((request, respond)) = next.transpose()? else { return Poll::Ready(Ok(())) };
            let admit = || go_away.admit(respond.stream_id().as_u32());
            let exchange = Exchange::begin(&script, &ledger, request.map(RequestBody), admit);
            let stream = Stream { respond, go_away: go_away.clone(), commands: commands.clone() };
            streams.spawn(stream.serve(exchange));
        }
        if go_away.all_written() {
            flushes.clear();
        }
        Poll::Pending
    })
    .await
}

struct Stream {
    respond: SendResponse<Bytes>,
    go_away: Arc<GoAway>,
    commands: mpsc::UnboundedSender<Command>,
}

impl Stream {
    async fn serve(mut self, exchange: Exchange) {
        let id = self.respond.stream_id().as_u32();
        let played = tokio::select! {
            biased;
            played = exchange.play(|| self.go_away.admit(id)) => played,
            _ = poll_fn(|cx| self.respond.poll_reset(cx)) => return,
        };
        match played {
            Ok(response) => {
                // Sending fails only when the client has gone.
                let _ = self.send(response).await;
            }
            Err(NoResponse::Scripted(Failure::GoAway)) if self.go_away.exclude(id) => self.flush().await,
            Err(NoResponse::Scripted(Failure::GoAway | Failure::Refuse)) => {
                self.respond.send_reset(Reason::REFUSED_STREAM);
            }
            Err(NoResponse::Scripted(Failure::Reset(code))) => self.respond.send_reset(code.into()),
            Err(NoResponse::Scripted(Failure::Disconnect)) => {
                let _ = self.commands.send(Command::Disconnect);
                // Hold the stream, or h2 would cancel it before the connection goes.
                self.commands.closed().await;
            }
            Err(NoResponse::RequestBody(_)) => self.respond.send_reset(Reason::CANCEL),
        }
    }

    async fn send(&mut self, response: Response<ReplyBody>) -> Result<(), h2::Error> {
        let (head, mut body) = response.into_parts();
        let mut ended = body.is_end_stream();
        let mut stream = self.respond.send_response(Response::from_parts(head, ()), ended)?;
        while !ended {
            let next = tokio::select! {
                biased;
                next = body.frame() => next,
                _ = poll_fn(|cx| stream.poll_reset(cx)) => break,
            };
            ended = body.is_end_stream();
            match next.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => send_data(&mut stream, data, ended).await?,
                Some(Ok(Err(frame))) => {
                    return stream.send_trailers(frame.into_trailers().unwrap_or_default());
                }
                Some(Err(_)) => {
                    // A reset discards whatever h2 still has queued for the stream, even the head.
                    self.flush().await;
                    stream.send_reset(Reason::INTERNAL_ERROR);
                    break;
                }
                None => return stream.send_data(Bytes::new(), true),
            }
        }
        Ok(())
    }

    async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.commands.send(Command::Flush(done));
        let _ = flushed.await;
    }
}

/// Sends no faster than the client's flow control allows.
async fn send_data(stream: &mut SendStream<Bytes>, mut data: Bytes, last: bool) -> Result<(), h2::Error> {
    loop {
        stream.reserve_capacity(data.len());
        while stream.capacity() == 0 && !data.is_empty() {
            poll_fn(|cx| stream.poll_capacity(cx)).await.ok_or(Reason::CANCEL)??;
        }
        let piece = data.split_to(stream.capacity().min(data.len()));
        stream.send_data(piece, last && data.is_empty())?;
        if data.is_empty() {
            return Ok(());
        }
    }
}

struct RequestBody(RecvStream);

impl Body for RequestBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let stream = &mut self.get_mut().0;
        if let Some(data) = ready!(stream.poll_data(cx)?) {
            stream.flow_control().release_capacity(data.len())?;
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let trailers = ready!(stream.poll_trailers(cx)?);
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
