//! What an HTTP status proves.

use steadfast_core::Code;
use steadfast_core::protocol::{Advice, Delivery, Health, Verdict};

use crate::head::Head;
use crate::hint;

/// The verdict on a status that is no failure.
#[inline]
pub(crate) fn success(status: http::StatusCode) -> Verdict {
    let mut verdict = Verdict::SUCCESS;
    verdict.code = Some(Code::Http(status.as_u16()));
    verdict
}

/// The verdict on a status of 400 or above. `keyed`: the request had an idempotency key.
pub(crate) fn failure(head: Head<'_>, keyed: bool) -> Verdict {
    let mut verdict = match head.status.as_u16() {
        // The first request with this key may still be running. APIs differ in how they say so.
        409 | 423 | 425 if keyed => {
            Verdict::new(Delivery::Ambiguous, Health::Neutral, Advice::RetryIfAmbiguous)
        }
        425 => Verdict::new(Delivery::NotProcessed, Health::Neutral, Advice::Retry),
        // Not proof of anything: a handler may relay a 429 after doing its work.
        429 => Verdict::RATE_LIMITED,
        403 if hint::signals_rate_limit(head.headers) => Verdict::RATE_LIMITED,
        400 | 403 if hint::is_aws_throttling(head.headers) => Verdict::RATE_LIMITED,
        // These mean "cut off", perhaps while the handler was running: 444 and 499 come from nginx and from
        // stores, and 460 from AWS's load balancer.
        408 | 444 | 460 | 499 => Verdict::BROKEN,
        400..=499 | 501 | 505 => Verdict::DECLINED,
        _ => Verdict::BROKEN,
    };
    verdict.code = Some(Code::Http(head.status.as_u16()));
    let delay = if verdict.rate_limited { hint::rate_limit_delay } else { hint::delay };
    verdict.hint = delay(head.headers);
    match hint::should_retry(head.headers) {
        Some(true) => verdict.advice = Advice::Retry,
        Some(false) => verdict.advice = Advice::Refused,
        None => {}
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: u16, keyed: bool, headers: &[(&str, &str)]) -> (Delivery, Health, Advice) {
        let head =
            headers.iter().fold(http::Response::builder(), |head, (name, value)| head.header(*name, *value));
        let verdict = failure(Head::of(&head.status(status).body(()).unwrap()), keyed);
        (verdict.delivery, verdict.health, verdict.advice)
    }

    #[test]
    fn the_whole_table() {
        let declined = (Delivery::Failed, Health::Success, Advice::Final);
        let throttled = (Delivery::Failed, Health::Neutral, Advice::Retry);
        for status in 400..=999 {
            let expected = match status {
                425 => (Delivery::NotProcessed, Health::Neutral, Advice::Retry),
                429 => throttled,
                408 | 444 | 460 | 499 | 500 | 502..=504 | 506.. => {
                    (Delivery::Ambiguous, Health::Failure, Advice::Retry)
                }
                _ => declined,
            };
            assert_eq!(read(status, false, &[]), expected, "{status}");
        }
        for status in [409, 423, 425] {
            assert_eq!(
                read(status, true, &[]),
                (Delivery::Ambiguous, Health::Neutral, Advice::RetryIfAmbiguous)
            );
        }
        assert_eq!(read(403, false, &[("x-ratelimit-remaining", "0")]), throttled);
        assert_eq!(read(403, false, &[("x-ratelimit-remaining", "1")]), declined);
    }

    #[test]
    fn headers_can_make_a_refusal_a_rate_limit() {
        for (status, header, expected) in [
            (403, ("retry-after", "60"), Advice::Retry),
            (403, ("retry-after", "0"), Advice::Retry),
            (403, ("retry-after", "never"), Advice::Final),
            (404, ("retry-after", "60"), Advice::Final),
            (400, ("x-amzn-errortype", "ThrottlingException"), Advice::Retry),
            (400, ("x-amzn-errortype", "aws.example#ProvisionedThroughputExceededException"), Advice::Retry),
            (400, ("x-amzn-errortype", "ValidationException:http://aws.example/Throttling"), Advice::Final),
        ] {
            let (delivery, _, advice) = read(status, false, &[header, ("x-ratelimit-remaining", "99")]);
            assert_eq!((delivery, advice), (Delivery::Failed, expected), "{status} with {header:?}");
        }
    }
}
