//! What a gRPC status proves.

use http::{HeaderMap, StatusCode};
use steadfast_core::Code;
use steadfast_core::protocol::{Advice, Delivery, Health, Verdict};

use super::wire::{self, code};
use crate::head::Head;

pub(crate) fn of_head(head: Head<'_>) -> Verdict {
    if let Some(code) = wire::status(head.headers) {
        return of_code(code, head.headers);
    }
    if head.status == StatusCode::OK {
        let mut verdict = of_code(code::OK, head.headers);
        verdict.provisional = true;
        return verdict;
    }
    // Something on the way answered in plain HTTP. Its status says more than the code it maps to.
    let code = match head.status.as_u16() {
        400 => code::INTERNAL,
        401 => code::UNAUTHENTICATED,
        403 => code::PERMISSION_DENIED,
        404 => code::UNIMPLEMENTED,
        429 | 502..=504 => code::UNAVAILABLE,
        _ => code::UNKNOWN,
    };
    let mut verdict = crate::status::failure(head, false);
    if verdict.advice == Advice::Retry
        && code != code::UNAVAILABLE
        && verdict.delivery != Delivery::NotProcessed
    {
        verdict.advice = Advice::Later;
    }
    verdict.code = Some(Code::Grpc(code));
    verdict
}

pub(crate) fn of_trailers(trailers: &HeaderMap) -> Verdict {
    of_code(wire::status(trailers).unwrap_or(code::UNKNOWN), trailers)
}

fn of_code(code: u8, metadata: &HeaderMap) -> Verdict {
    let ambiguous = |health, advice| Verdict::new(Delivery::Ambiguous, health, advice);
    let mut verdict = match code {
        code::OK => Verdict::SUCCESS,
        // Also what a connection that breaks mid-call becomes, at any hop.
        code::UNAVAILABLE => Verdict::BROKEN,
        code::INTERNAL | code::UNKNOWN | code::DEADLINE_EXCEEDED | code::DATA_LOSS => {
            ambiguous(Health::Failure, Advice::Later)
        }
        // The first and last are also the codes for a reply that was too large, after the call ran.
        code::RESOURCE_EXHAUSTED | code::ABORTED | code::CANCELLED | code::OUT_OF_RANGE => {
            ambiguous(Health::Neutral, Advice::Later)
        }
        _ => Verdict::DECLINED,
    };
    verdict.code = Some(Code::Grpc(code));
    if code == code::OK {
        return verdict;
    }
    verdict.out_of_time = code == code::DEADLINE_EXCEEDED;
    verdict.rate_limited = code == code::RESOURCE_EXHAUSTED;
    match wire::pushback(metadata) {
        Some(None) => verdict.advice = Advice::Refused,
        Some(wait) => verdict.hint = wait,
        #[cfg(feature = "tonic")]
        None => verdict.hint = super::retry_info::delay(metadata),
        #[cfg(not(feature = "tonic"))]
        None => {}
    }
    verdict
}

/// The code that a gRPC caller gets for a call that ended without a response.
#[cfg(feature = "tonic")]
pub(crate) fn code_of(error: &steadfast_core::Error) -> u8 {
    use h2::Reason;
    if error.kind() == steadfast_core::ErrorKind::Timeout {
        return code::DEADLINE_EXCEEDED;
    }
    if error.verdict().delivery == Delivery::NotProcessed {
        return code::UNAVAILABLE;
    }
    match error.find_cause::<h2::Error>().filter(|h2| h2.is_reset()).and_then(h2::Error::reason) {
        Some(Reason::CANCEL) => code::CANCELLED,
        Some(Reason::ENHANCE_YOUR_CALM) => code::RESOURCE_EXHAUSTED,
        Some(Reason::INADEQUATE_SECURITY) => code::PERMISSION_DENIED,
        Some(Reason::REFUSED_STREAM) | None => code::UNAVAILABLE,
        Some(_) => code::INTERNAL,
    }
}

#[cfg(test)]
mod tests {
    use http::Response;

    use super::*;

    #[test]
    fn each_code_proves_the_same_in_a_head_and_in_trailers() {
        for (code, name) in (0..).zip(Code::GRPC_NAMES) {
            let expected = match name {
                "OK" => (Delivery::Succeeded, Health::Success, Advice::Final),
                "UNAVAILABLE" => (Delivery::Ambiguous, Health::Failure, Advice::Retry),
                "INTERNAL" | "UNKNOWN" | "DEADLINE_EXCEEDED" | "DATA_LOSS" => {
                    (Delivery::Ambiguous, Health::Failure, Advice::Later)
                }
                "RESOURCE_EXHAUSTED" | "ABORTED" | "CANCELLED" | "OUT_OF_RANGE" => {
                    (Delivery::Ambiguous, Health::Neutral, Advice::Later)
                }
                _ => (Delivery::Failed, Health::Success, Advice::Final),
            };
            let response = Response::builder().header("grpc-status", u16::from(code)).body(()).unwrap();
            let verdict = of_head(Head::of(&response));
            assert_eq!((verdict.delivery, verdict.health, verdict.advice), expected, "{name}");
            assert_eq!((verdict.code, verdict.provisional), (Some(Code::Grpc(code)), false));
            assert_eq!(verdict.out_of_time, name == "DEADLINE_EXCEEDED");
            assert_eq!(verdict.rate_limited, name == "RESOURCE_EXHAUSTED");
            assert_eq!(of_trailers(response.headers()), verdict);
        }
    }

    #[test]
    fn a_head_with_no_code_is_read_by_its_http_status() {
        for (status, name, delivery, advice) in [
            (200, "OK", Delivery::Succeeded, Advice::Final),
            (400, "INTERNAL", Delivery::Failed, Advice::Final),
            (401, "UNAUTHENTICATED", Delivery::Failed, Advice::Final),
            (403, "PERMISSION_DENIED", Delivery::Failed, Advice::Final),
            (404, "UNIMPLEMENTED", Delivery::Failed, Advice::Final),
            (425, "UNKNOWN", Delivery::NotProcessed, Advice::Retry),
            (429, "UNAVAILABLE", Delivery::Failed, Advice::Retry),
            (500, "UNKNOWN", Delivery::Ambiguous, Advice::Later),
            (503, "UNAVAILABLE", Delivery::Ambiguous, Advice::Retry),
        ] {
            let verdict = of_head(Head::of(&Response::builder().status(status).body(()).unwrap()));
            assert_eq!(verdict.code.unwrap().to_string(), name, "{status}");
            assert_eq!((verdict.delivery, verdict.advice), (delivery, advice), "{status}");
            assert_eq!(verdict.provisional, status == 200);
        }
    }

    #[cfg(feature = "tonic")]
    #[test]
    fn an_error_gets_the_code_that_the_protocol_gives_its_cause() {
        use steadfast_core::{Error, ErrorKind};
        for (error, expected) in [
            (Error::new(ErrorKind::Timeout, Verdict::BROKEN, None), code::DEADLINE_EXCEEDED),
            (Error::not_sent("refused"), code::UNAVAILABLE),
            (Error::ambiguous("reset"), code::UNAVAILABLE),
        ] {
            assert_eq!(code_of(&error), expected, "{error}");
        }
    }
}
