//! What is remembered of an HTTP request, and what its response proves in that light.

use http::Extensions;
use steadfast_core::protocol::{Delivery, Facts, Verdict};
use steadfast_core::{BoxError, Error, ErrorKind, Report};

use crate::grpc::verdict as grpc;
use crate::grpc::wire::{self, Flavor};
use crate::head::Head;
use crate::status;

/// What is remembered of an HTTP request in order to read its result.
#[derive(Clone, Copy, Debug)]
pub struct HttpFacts {
    pub(crate) flavor: Flavor,
    /// It has an idempotency key.
    pub(crate) keyed: bool,
    /// Its method only reads, and no mark says otherwise.
    pub(crate) safe: bool,
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))]
    pub(crate) bodyless: bool,
    /// For reqwest's request, which has no room for a marker: a hash of its method and URL.
    pub(crate) reqwest: Option<u64>,
    /// We are the server.
    pub(crate) inbound: bool,
}

/// Left on a response by whoever knows how many requests its attempt became.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Requests {
    One,
    Several,
}

impl Requests {
    /// Notes that a response does not answer its attempt's first request.
    pub(crate) fn note_several(status: http::StatusCode, flavor: Flavor, extensions: &mut Extensions) {
        if status.is_success() && flavor == Flavor::Http {
            return;
        }
        extensions.insert(Self::Several);
        // A retry layer below has reported on the last request alone.
        if let Some(report) = extensions.get_mut::<Report>() {
            report.ambiguous = true;
        }
    }
}

/// Left on a failed response as it leaves the outermost layer, with the request's fingerprint if it has one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EndedCall(Option<u64>);

impl HttpFacts {
    /// For a request that we never saw, so the worst is assumed.
    pub(crate) const UNKNOWN: Self = Self {
        flavor: Flavor::Http,
        keyed: true,
        safe: false,
        bodyless: true,
        reqwest: None,
        inbound: false,
    };

    /// What to leave on a response that ends its call. A success needs nothing.
    #[inline]
    pub(crate) fn ending(self, head: Head<'_>) -> Option<EndedCall> {
        let has_failed = !head.status.is_success() || self.is_grpc() && wire::status(head.headers).is_some();
        (has_failed && !self.inbound).then_some(EndedCall(self.reqwest))
    }

    pub(crate) fn is_grpc(self) -> bool {
        self.flavor != Flavor::Http
    }

    #[inline]
    pub(crate) fn verdict(self, head: Head<'_>) -> Verdict {
        if head.status.is_success() && !self.is_grpc() {
            status::success(head.status)
        } else {
            self.read(head)
        }
    }

    /// The verdict where a 2xx status is not the whole of it.
    #[cold]
    fn read(self, head: Head<'_>) -> Verdict {
        // Any client can claim to speak gRPC. A server's handler says by its answer whether it does.
        let is_grpc = self.is_grpc() && (!self.inbound || wire::flavor(head.headers) != Flavor::Http);
        let mut verdict = match head.status.as_u16() {
            _ if is_grpc => grpc::of_head(head),
            400.. => status::failure(head, self.keyed),
            status => {
                let mut verdict = status::success(head.status);
                // 303 points at the result of a request that ran, and 304 is the answer itself. Other
                // redirects do not say whether the handler acted first.
                verdict.diverted = matches!(status, 300..=302 | 305..);
                if !verdict.diverted || self.safe {
                    return verdict;
                }
                verdict.delivery = Delivery::Ambiguous;
                verdict
            }
        };
        // reqwest follows redirects without a word, unless it is our own client.
        let unless_told = if self.reqwest.is_some() { Requests::Several } else { Requests::One };
        if *head.extensions.get().unwrap_or(&unless_told) == Requests::Several {
            verdict.doubt();
        }
        verdict
    }

    /// The report left on a response, or else what its status says of a single attempt.
    pub(crate) fn report(self, head: Head<'_>) -> Report {
        head.extensions.get().copied().unwrap_or_else(|| {
            let verdict = self.verdict(head);
            let mut report = Report::of(&verdict);
            report.ambiguous |= verdict.doubted && !verdict.settles();
            report
        })
    }

    /// What a client's error proves. `direct`: no redirect was followed on the way to it.
    pub(crate) fn read_client_error(self, error: BoxError, _direct: bool) -> Error {
        #[cfg(feature = "reqwest")]
        let error = crate::proof::without_url(error);
        #[cfg(feature = "hyper")]
        if let Some((kind, verdict)) = crate::proof::read(&*error, self.bodyless, _direct) {
            return Error::new(kind, verdict, Some(error));
        }
        Error::new(ErrorKind::Other, Verdict::BROKEN, Some(error))
    }
}

impl Facts for HttpFacts {
    fn read_error(self, error: BoxError) -> Error {
        self.read_client_error(error, false)
    }

    fn may_take_effect(self) -> bool {
        !self.safe && !self.inbound
    }

    fn carries_marker(self) -> bool {
        self.reqwest.is_none() && !self.inbound
    }

    fn fingerprint(self) -> Option<u64> {
        self.reqwest
    }

    #[inline]
    fn ended_another_call(self, response: &dyn std::any::Any) -> bool {
        let ended = response.downcast_ref().and_then(Extensions::get::<EndedCall>);
        ended.is_some_and(|EndedCall(sent)| sent.is_none() || *sent != self.reqwest)
    }

    fn is_inbound(self) -> bool {
        self.inbound
    }

    #[cfg(feature = "tonic")]
    fn code_of(self, error: &Error) -> Option<steadfast_core::Code> {
        self.is_grpc().then(|| steadfast_core::Code::Grpc(grpc::code_of(error)))
    }

    #[cfg(feature = "tonic")]
    fn present(self, error: Error) -> Error {
        if self.is_grpc() { error.presented_by(crate::grpc::status::present) } else { error }
    }
}
