//! What is remembered of an HTTP request, and how it colours the result.

use http::{Response, StatusCode};
use steadfast_core::protocol::{BodyLimits, Facts, LimitBody, Verdict};
use steadfast_core::{BoxError, Code, Error, ErrorKind};

use crate::body::TimedBody;
use crate::grpc::report::Stamp;
use crate::message::Head;
use crate::trace::Trace;
use crate::{grpc, status};

#[cfg(feature = "hyper")]
pub(crate) type Reading = (ErrorKind, Verdict);

/// What is remembered of an HTTP request in order to read its result.
#[derive(Clone, Copy, Debug)]
// A whole word, or each move of a future shuffles its bytes.
#[repr(align(8))]
pub struct HttpFacts {
    pub(crate) grpc: bool,
    /// It has an idempotency key.
    pub(crate) keyed: bool,
    #[cfg_attr(not(feature = "hyper"), allow(dead_code))]
    pub(crate) bodyless: bool,
    /// The client may follow redirects out of our sight.
    pub(crate) opaque: bool,
    /// We are the server.
    pub(crate) inbound: bool,
}

impl HttpFacts {
    /// For a request that we never saw, so the worst is assumed.
    pub(crate) const UNKNOWN: Self =
        Self { grpc: false, keyed: true, bodyless: true, opaque: false, inbound: false };

    #[inline(always)]
    pub(crate) fn is_plain_success(self, status: StatusCode) -> bool {
        !self.grpc && status.as_u16() < 400
    }

    #[inline(always)]
    pub(crate) fn verdict(mut self, head: Head<'_>) -> Verdict {
        // Any client can claim to speak gRPC. A server's handler says by its answer whether it does.
        self.grpc = self.grpc && (!self.inbound || grpc::is_grpc(head.headers));
        if self.is_plain_success(head.status) {
            let mut verdict = Verdict::SUCCESS;
            verdict.code = Some(Code::Http(head.status.as_u16()));
            // 303 points at the result of a request that ran, and 304 is the answer itself.
            verdict.diverted = matches!(head.status.as_u16(), 300..=302 | 305..);
            return verdict;
        }
        self.unusual_verdict(head)
    }

    /// Puts a gRPC response's report where tonic will keep it.
    #[inline(always)]
    pub(crate) fn prepare<B>(self, response: &mut Response<B>) -> Stamp {
        if self.grpc { grpc::report::prepare(self, response) } else { Stamp::NONE }
    }

    fn unusual_verdict(self, head: Head<'_>) -> Verdict {
        let mut verdict =
            if self.grpc { grpc::verdict::of_head(head) } else { status::failure(head, self.keyed) };
        if head.extensions.get().map_or(self.opaque, |trace: &Trace| *trace == Trace::Redirected) {
            verdict.doubt();
        }
        verdict
    }
}

impl Facts for HttpFacts {
    #[inline]
    fn hears_deadlines(self) -> bool {
        self.grpc && !self.inbound
    }

    fn read_error(self, error: BoxError) -> Error {
        #[cfg(feature = "reqwest")]
        let error = crate::reqwest::without_url(error);
        #[cfg(feature = "hyper")]
        if let Some((kind, verdict)) = crate::proof::read(&*error, self) {
            return Error::new(kind, verdict, Some(error));
        }
        Error::new(ErrorKind::Other, Verdict::BROKEN, Some(error))
    }

    fn present(self, error: Error) -> Error {
        #[cfg(feature = "tonic")]
        if self.grpc {
            return error.presented_by(grpc::status::present);
        }
        error
    }
}

impl<B> LimitBody<Response<B>> for HttpFacts {
    type Limited = Response<TimedBody<B>>;

    #[inline(always)]
    fn limit_body(self, mut response: Response<B>, limits: impl FnOnce() -> BodyLimits) -> Self::Limited {
        let stamp = self.prepare(&mut response);
        let timing = crate::body::Timing::new(self, Head::of(&response), stamp, limits());
        let (head, body) = response.into_parts();
        Response::from_parts(head, TimedBody::new(body, timing))
    }
}
