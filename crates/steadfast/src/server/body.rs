//! The bodies that a server answers with.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use pin_project_lite::pin_project;
use steadfast_core::{BoxError, Error, ErrorKind};

/// A boxed response body, which [`ServerLayer`](super::ServerLayer) can put its own answers and limits back into.
#[diagnostic::on_unimplemented(
    message = "`ServerLayer` can't answer with a `{Self}`",
    note = "axum's and tonic's bodies need steadfast's cargo feature of that name; box any other as `UnsyncBoxBody<Bytes, BoxError>`",
    note = "a layer that changes the body's type, such as `TraceLayer` or an interceptor, goes outside `ServerLayer`"
)]
pub trait ServerBody: Body<Data = Bytes> + Default {
    /// Boxes `body`.
    fn erase(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self;
}

impl ServerBody for UnsyncBoxBody<Bytes, BoxError> {
    fn erase(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        body.map_err(Into::into).boxed_unsync()
    }
}

#[cfg(feature = "axum")]
impl ServerBody for axum::body::Body {
    fn erase(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self::new(body)
    }
}

#[cfg(feature = "tonic")]
impl ServerBody for tonic::body::Body {
    fn erase(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self::new(body)
    }
}

pin_project! {
    /// A gRPC body that ends in a status when it times out. An error would reset the stream, which
    /// the client reads as INTERNAL.
    pub(super) struct EndWithStatus<B> {
        #[pin]
        inner: Option<B>,
    }
}

impl<B> EndWithStatus<B> {
    pub(super) fn new(inner: B) -> Self {
        Self { inner: Some(inner) }
    }
}

impl<B: Body<Data = Bytes, Error = Error>> Body for EndWithStatus<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let mut slot = self.project().inner;
        let Some(inner) = slot.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        Poll::Ready(match ready!(inner.poll_frame(cx)) {
            Some(Err(error)) if error.kind() == ErrorKind::Timeout => {
                slot.set(None);
                Some(Ok(Frame::trailers(super::answer::grpc_status(&error))))
            }
            frame => frame,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or_else(|| SizeHint::with_exact(0), Body::size_hint)
    }
}
