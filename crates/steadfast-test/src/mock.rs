//! A script played in memory.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, Service};

use crate::{
    Ledger, ReplyBody, ResponseFuture, Script, error,
    exchange::{Exchange, NoResponse},
    reply::Failure,
};

/// Plays a [`Script`] as a tower service, with no sockets and no tasks, so tokio's clock can be paused.
///
/// It is always ready. A request arrives when `call` is made. Clones share the script and the [`Ledger`].
///
/// | fault | error |
/// |---|---|
/// | [`refused`](crate::Reply::refused), [`go_away`](crate::Reply::go_away) | `ConnectionRefused` |
/// | [`lost`](crate::Reply::lost), [`hang_up`](crate::Reply::hang_up), [`reset`](crate::Reply::reset) | `ConnectionReset` |
/// | [`break_body`](crate::Reply::break_body) | `UnexpectedEof`, from the response body |
///
/// These are boxed [`std::io::Error`]s. A refusal is wrapped in [`steadfast_core::Error::not_sent`], which
/// the layers take as proof. If the request's own body fails, its error is returned as it is.
///
/// ```
/// use std::time::Duration;
/// use steadfast_test::{Mock, Reply};
/// use tower::ServiceExt;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let mock = Mock::new(Reply::stall());
/// let call = mock.clone().oneshot(http::Request::new(String::new()));
///
/// assert!(tokio::time::timeout(Duration::from_secs(3600), call).await.is_err());
/// assert_eq!(mock.ledger().ran(), 1);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Mock {
    script: Script,
    ledger: Ledger,
}

impl Mock {
    /// Makes a service that plays this script.
    pub fn new(script: impl Into<Script>) -> Self {
        Self { script: script.into(), ledger: Ledger::new() }
    }

    /// What has arrived and run so far.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }
}

impl<B> Service<Request<B>> for Mock
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<ReplyBody>;
    type Error = BoxError;
    type Future = ResponseFuture<ReplyBody>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let exchange = Exchange::begin(&self.script, &self.ledger, request, || true);
        Box::pin(async move {
            exchange.play(|| true).await.map_err(|why| match why {
                NoResponse::Scripted(Failure::Refuse | Failure::GoAway) => error::not_sent(),
                NoResponse::Scripted(Failure::Disconnect | Failure::Reset(_)) => error::no_reply(),
                NoResponse::RequestBody(error) => error,
            })
        })
    }
}
