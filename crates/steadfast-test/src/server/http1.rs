//! One HTTP/1.1 connection.

use std::pin::Pin;

use http::{HeaderValue, Response, header::TRAILER};
use hyper::{server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::BoxError;

use crate::{Ledger, ReplyBody, Script, error, exchange::Exchange};

pub(super) async fn serve<T>(mut io: T, script: Script, ledger: Ledger) -> Result<(), BoxError>
where
    T: AsyncRead + AsyncWrite + Unpin + Send,
{
    let service = service_fn(move |request| {
        let exchange = Exchange::begin(&script, &ledger, request, || true);
        // hyper closes the connection when a service fails, and HTTP/1.1 has no other way to not answer.
        async move { exchange.play(|| true).await.map(declare_trailers).map_err(|_| error::no_reply()) }
    });
    // Boxed because rustc cannot prove a future `Send` across an await when its bounds mention `BoxError`.
    let connection: Pin<Box<dyn Future<Output = hyper::Result<()>> + Send + '_>> =
        Box::pin(Builder::new().auto_date_header(false).serve_connection(TokioIo::new(&mut io), service));
    connection.await?;

    // After an early answer the client may still be uploading. Closing now would reset the connection, and
    // the reset could overtake the answer.
    tokio::io::copy(&mut io, &mut tokio::io::sink()).await?;
    Ok(())
}

/// hyper sends only the trailers that the head has announced.
fn declare_trailers(response: Response<ReplyBody>) -> Response<ReplyBody> {
    let (mut head, body) = response.into_parts();
    for name in body.trailers().into_iter().flat_map(|trailers| trailers.keys()) {
        head.headers.append(TRAILER, HeaderValue::from_name(name.clone()));
    }
    Response::from_parts(head, body)
}
