//! What an HTTP status proves.

use steadfast_core::Code;
use steadfast_core::protocol::{Advice, Delivery, Health, Verdict};

use crate::hint;
use crate::message::Head;

/// The verdict on a status of 400 or above. `keyed`: the request had an idempotency key.
pub(crate) fn failure(head: Head<'_>, keyed: bool) -> Verdict {
    let mut verdict = match head.status.as_u16() {
        425 => Verdict::new(Delivery::NotProcessed, Health::Neutral, Advice::Retry),
        // Not proof of anything: a handler may relay a 429 after doing its work.
        429 => Verdict::RATE_LIMITED,
        403 if hint::quota_is_spent(head.headers) => Verdict::RATE_LIMITED,
        // The first request with this key may still be running.
        409 if keyed => Verdict::new(Delivery::Ambiguous, Health::Neutral, Advice::RetryIfAmbiguous),
        // Some servers send 408 while the handler is still running.
        408 => Verdict::BROKEN,
        400..=499 | 501 | 505 => Verdict::DECLINED,
        _ => Verdict::BROKEN,
    };
    verdict.code = Some(Code::Http(head.status.as_u16()));
    verdict.hint = hint::delay(head.headers);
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
                408 | 500 | 502..=504 | 506.. => (Delivery::Ambiguous, Health::Failure, Advice::Retry),
                _ => declined,
            };
            assert_eq!(read(status, false, &[]), expected, "{status}");
        }
        assert_eq!(read(409, true, &[]), (Delivery::Ambiguous, Health::Neutral, Advice::RetryIfAmbiguous));
        assert_eq!(read(403, false, &[("x-ratelimit-remaining", "0")]), throttled);
        assert_eq!(read(403, false, &[("x-ratelimit-remaining", "1")]), declined);
    }
}
