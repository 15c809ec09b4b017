//! Request bodies that can be sent again.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{BodyExt, Empty, Full};
use steadfast_core::BoxError;

mod chunks;
mod recording;
mod tap;

pub(crate) use recording::Recording;
pub use tap::Tap;

/// A request body type that the retry layer can send again.
///
/// It is implemented for `Full<Bytes>`, `Empty<Bytes>`, `String`, the boxed bodies of
/// `http-body-util`, and axum's, tonic's and reqwest's bodies. [`Replay`] covers any other.
///
/// A body in memory is shared between attempts, whatever its size. A stream is recorded while it is
/// sent, up to the layer's replay limit; past that, the request goes once.
#[diagnostic::on_unimplemented(
    message = "steadfast can't send a body of type `{Self}` again",
    note = "wrap it: `request.map(steadfast::Replay::new)`, and give the client `Replay` as its body type",
    note = "axum's, tonic's and reqwest's bodies need steadfast's cargo feature of that name"
)]
pub trait ReplayBody: Body<Data = Bytes> + Default + Unpin {
    /// Whether its content is in memory, so that it needs no recording.
    fn is_in_memory(&self) -> bool {
        self.is_end_stream()
    }

    /// A copy, if it [is in memory](Self::is_in_memory).
    fn duplicate(&self) -> Option<Self> {
        self.is_end_stream().then(Self::default)
    }

    /// The same as [`duplicate`](Self::duplicate), for a type that shares more cheaply through `&mut`.
    fn share(&mut self) -> Option<Self> {
        self.duplicate()
    }

    /// Puts a tapped stream back into this type. It is only asked of a body that is not in memory.
    fn from_tap(tap: Tap<Self>) -> Self;

    /// Whether a tap can fail with this type's error, to cut off an attempt that was given up on.
    /// If not, that attempt's body stalls, and a retry waits for it to be dropped.
    fn can_interrupt() -> bool {
        true
    }

    /// Whether it came in through a server.
    fn is_forwarded(&self) -> bool {
        false
    }
}

macro_rules! in_memory {
    ($($body:ty),*) => {$(
        impl ReplayBody for $body {
            fn is_in_memory(&self) -> bool {
                true
            }

            fn duplicate(&self) -> Option<Self> {
                Some(self.clone())
            }

            fn from_tap(_: Tap<Self>) -> Self {
                unreachable!("a body in memory is never tapped")
            }
        }
    )*};
}

in_memory!(Full<Bytes>, Empty<Bytes>, String);

/// The error that cuts off a superseded attempt, if it can be made as an `E`.
fn interruption<E: 'static>() -> Option<E> {
    fn cast<T: 'static, E: 'static>(make: impl FnOnce(io::Error) -> T) -> Option<E> {
        let mut slot = None::<E>;
        *(&mut slot as &mut dyn Any).downcast_mut()? = Some(make(tap::interrupted()));
        slot
    }
    let error = cast(BoxError::from).or_else(|| cast(|error| error));
    #[cfg(feature = "axum")]
    let error = error.or_else(|| cast(axum::Error::new));
    #[cfg(feature = "tonic")]
    let error = error.or_else(|| cast(tonic::Status::from));
    error
}

macro_rules! boxed {
    ($($body:ident),*) => {$(
        impl<E: 'static> ReplayBody for $body<Bytes, E> {
            fn from_tap(tap: Tap<Self>) -> Self {
                Self::new(tap.with_errors(|error| error.or_else(interruption)))
            }

            fn can_interrupt() -> bool {
                interruption::<E>().is_some()
            }
        }
    )*};
}

boxed!(BoxBody, UnsyncBoxBody);

#[cfg(feature = "axum")]
impl ReplayBody for axum::body::Body {
    fn from_tap(tap: Tap<Self>) -> Self {
        // axum looks only so deep for the cause of a body's error, so it must not gain a wrapper.
        Self::new(tap.with_errors(|error| error.map(axum::Error::into_inner).or_else(interruption)))
    }
}

#[cfg(feature = "tonic")]
impl ReplayBody for tonic::body::Body {
    fn from_tap(tap: Tap<Self>) -> Self {
        Self::new(tap.into_body())
    }
}

/// Makes any body a [`ReplayBody`], such as the `hyper::body::Incoming` that a proxy forwards.
///
/// ```
/// # use steadfast_http::Replay;
/// # let request = http::Request::new(http_body_util::Full::new(&b"any body"[..]));
/// let request: http::Request<Replay> = request.map(Replay::new);
/// ```
#[derive(Default)]
pub struct Replay {
    body: UnsyncBoxBody<Bytes, BoxError>,
    forwarded: bool,
}

impl Replay {
    /// Wraps `body`.
    pub fn new<B: Body<Error: Into<BoxError>> + Send + 'static>(body: B) -> Self {
        #[cfg(feature = "hyper")]
        let forwarded = (&body as &dyn Any).is::<hyper::body::Incoming>();
        #[cfg(not(feature = "hyper"))]
        let forwarded = false;
        Self { body: UnsyncBoxBody::new(IntoBytes { body }), forwarded }
    }
}

pin_project_lite::pin_project! {
    /// Unlike `map_frame`, this keeps the size hint, which becomes `Content-Length`.
    struct IntoBytes<B> {
        #[pin]
        body: B,
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for IntoBytes<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = self.project().body.poll_frame(cx).map_err(Into::into);
        frame.map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl ReplayBody for Replay {
    fn from_tap(tap: Tap<Self>) -> Self {
        Self { forwarded: tap.forwarded, body: tap.into_body().boxed_unsync() }
    }

    fn is_forwarded(&self) -> bool {
        self.forwarded
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").finish_non_exhaustive()
    }
}
