//! A streamed body, and reading one to its end.

use std::fmt::Debug;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use steadfast::BoxError;
use tower::{Service, service_fn};

use crate::exchange::{Exchange, Fault, Http};
use crate::wake::wake_self;

static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

/// A body of equal frames and unknown length, which is pending once before each frame.
#[derive(Clone, Copy, Debug)]
pub struct Frames {
    left: usize,
    size: usize,
    buffer: Option<usize>,
    waited: bool,
}

impl Frames {
    /// `count` frames of `size` bytes, up to 1 MiB. They allocate nothing.
    pub fn new(count: usize, size: usize) -> Self {
        Self { left: count, size, buffer: None, waited: false }
    }

    /// Makes each frame a slice of a new buffer of `bytes`, as a read from a socket is.
    #[must_use]
    pub fn in_buffers_of(self, bytes: usize) -> Self {
        Self { buffer: Some(bytes), ..self }
    }

    /// The bytes still to come.
    pub fn bytes(&self) -> usize {
        self.left * self.size
    }
}

impl Body for Frames {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.left == 0 {
            return Poll::Ready(None);
        }
        self.waited = !self.waited;
        if self.waited {
            wake_self();
            return Poll::Pending;
        }
        self.left -= 1;
        let data = match self.buffer {
            None => Bytes::from_static(&ZEROS[..self.size]),
            Some(bytes) => {
                let mut buffer = Vec::with_capacity(bytes);
                buffer.resize(self.size, 0);
                buffer.into()
            }
        };
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}

/// Reads `body` to its end, dropping each frame, and gives its length. Panics if the body fails.
pub async fn drain(body: impl Body<Data = Bytes, Error: Debug>) -> usize {
    let (mut body, mut bytes) = (pin!(body), 0);
    while let Some(frame) = body.frame().await {
        bytes += black_box(frame.expect("the body is whole")).data_ref().map_or(0, Bytes::len);
    }
    bytes
}

/// A request with a streamed body.
pub type Upload = Request<UnsyncBoxBody<Bytes, BoxError>>;

/// A service that reads all of a request body, which must have `bytes`, and answers `status`.
pub fn sink(
    bytes: usize,
    status: StatusCode,
) -> impl Service<Upload, Response = <Http as Exchange>::Response, Error = Fault> + Clone {
    service_fn(move |request: Upload| async move {
        assert_eq!(drain(request.into_body()).await, bytes);
        let mut response = Http::success();
        *response.status_mut() = status;
        Ok(response)
    })
}
