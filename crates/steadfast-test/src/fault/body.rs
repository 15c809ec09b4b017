use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::BoxError;

use crate::error;

pin_project! {
    /// The response body of a [`Fault`](crate::Fault) service. The default is empty.
    #[derive(Debug)]
    pub struct FaultBody<B> {
        #[pin]
        inner: Option<B>,
        // Whether an error is still to come.
        breaks: bool,
    }
}

impl<B> FaultBody<B> {
    pub(super) fn new(inner: B, breaks: bool) -> Self {
        Self { inner: Some(inner), breaks }
    }
}

impl<B> Default for FaultBody<B> {
    fn default() -> Self {
        Self { inner: None, breaks: false }
    }
}

impl<B> Body for FaultBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut this = self.project();
        let next = match this.inner.as_mut().as_pin_mut() {
            Some(inner) => ready!(inner.poll_frame(cx)).map(|frame| frame.map_err(Into::into)),
            None => None,
        };
        if !*this.breaks {
            return Poll::Ready(next);
        }
        this.inner.set(None);
        if let Some(data) = next.transpose()?.and_then(|frame| frame.into_data().ok()) {
            return Poll::Ready(Some(Ok(Frame::data(data.slice(..data.len() / 2)))));
        }
        *this.breaks = false;
        Poll::Ready(Some(Err(error::broken_body())))
    }

    fn is_end_stream(&self) -> bool {
        !self.breaks && self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            _ if self.breaks => SizeHint::new(),
            Some(inner) => inner.size_hint(),
            None => SizeHint::with_exact(0),
        }
    }
}
