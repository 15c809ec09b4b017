//! gRPC status codes and message framing.
//!
//! Messages are raw bytes: encode and decode them with whatever the client under test uses.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::{Reply, reply::Action};

macro_rules! codes {
    ($($name:ident = $code:literal),*) => {$(
        #[doc = concat!("gRPC status code ", $code, ".")]
        pub const $name: i32 = $code;
    )*};
}

codes! {
    OK = 0, CANCELLED = 1, UNKNOWN = 2, INVALID_ARGUMENT = 3, DEADLINE_EXCEEDED = 4, NOT_FOUND = 5,
    ALREADY_EXISTS = 6, PERMISSION_DENIED = 7, RESOURCE_EXHAUSTED = 8, FAILED_PRECONDITION = 9, ABORTED = 10,
    OUT_OF_RANGE = 11, UNIMPLEMENTED = 12, INTERNAL = 13, UNAVAILABLE = 14, DATA_LOSS = 15, UNAUTHENTICATED = 16
}

/// The compression flag and the message length.
const PREFIX: usize = 5;

/// Frames one uncompressed message.
///
/// # Panics
///
/// If the message is 4 GiB or longer, which gRPC cannot express.
pub fn frame(message: impl AsRef<[u8]>) -> Bytes {
    let message = message.as_ref();
    let length = u32::try_from(message.len()).expect("a gRPC message is shorter than 4 GiB");
    let mut framed = BytesMut::with_capacity(PREFIX + message.len());
    framed.put_u8(0);
    framed.put_u32(length);
    framed.put_slice(message);
    framed.freeze()
}

/// Splits a body into its messages, without decompressing them. An unfinished last message is left out.
///
/// ```
/// use steadfast_test::grpc;
///
/// assert_eq!(grpc::messages(&grpc::frame("ping")), ["ping"]);
/// ```
pub fn messages(body: &Bytes) -> Vec<Bytes> {
    let mut rest = body.clone();
    let mut messages = Vec::new();
    while rest.len() >= PREFIX {
        rest.advance(1);
        let length = rest.get_u32() as usize;
        if rest.len() < length {
            break;
        }
        messages.push(rest.split_to(length));
    }
    messages
}

/// gRPC replies. A code is a constant from [`grpc`](crate::grpc), a number or a `tonic::Code`. Add metadata
/// with [`header`](Self::header) and [`trailer`](Self::trailer).
impl Reply {
    /// Sends headers, these messages, and `OK` in the trailers. A [`gap`](Self::gap) spaces the messages.
    pub fn grpc(messages: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self::grpc_head(Action::Respond).chunks(messages.into_iter().map(frame)).grpc_trailer_status(OK)
    }

    /// Sends a Trailers-Only response: the status is in the headers and there is no body.
    ///
    /// `INVALID_ARGUMENT`, `NOT_FOUND`, `ALREADY_EXISTS`, `PERMISSION_DENIED`, `FAILED_PRECONDITION`,
    /// `UNIMPLEMENTED` and `UNAUTHENTICATED` reject the call, so it does not count as run.
    pub fn grpc_status(code: impl Into<i32>) -> Self {
        let code = code.into();
        let mut reply = Self::grpc_head(Action::Respond).header("grpc-status", code);
        reply.declines = matches!(
            code,
            INVALID_ARGUMENT
                | NOT_FOUND
                | ALREADY_EXISTS
                | PERMISSION_DENIED
                | FAILED_PRECONDITION
                | UNIMPLEMENTED
                | UNAUTHENTICATED
        );
        reply
    }

    /// Sends headers at once, each request message back as it arrives, and `OK` when the request ends.
    ///
    /// The call counts as run from the start.
    pub fn grpc_echo() -> Self {
        Self::grpc_head(Action::Echo).grpc_trailer_status(OK)
    }

    /// Replaces the status that [`grpc`](Self::grpc) and [`grpc_echo`](Self::grpc_echo) end with.
    pub fn grpc_trailer_status(mut self, code: impl Into<i32>) -> Self {
        self.content.trailers.insert("grpc-status", code.into().into());
        self
    }

    fn grpc_head(action: Action) -> Self {
        Self::new(action).header("content-type", "application/grpc")
    }
}
