//! Delays, in the headers that real APIs send.

use crate::support::*;

const BACKOFF: Duration = millis(500);

fn reply(status: u16, headers: &[(&'static str, &str)]) -> Reply {
    // 1700000000 in epoch seconds.
    let reply = Reply::status(status).header("date", "Tue, 14 Nov 2023 22:13:20 GMT");
    headers.iter().fold(reply, |reply, (name, value)| reply.header(name, value))
}

/// The time until the retry.
async fn wait(status: u16, headers: &[(&'static str, &str)]) -> Duration {
    let (inner, ledger) = mock([reply(status, headers), Reply::ok()]);
    assert_eq!(inner.under(exact()).send(get()).await.unwrap().status(), 200, "{headers:?}");
    gaps(&ledger)[0]
}

#[tokio::test(start_paused = true)]
async fn a_429_obeys_a_reset_header_that_is_its_only_hint() {
    for header in [
        ("x-ratelimit-reset-requests", "20s"),
        ("x-ratelimit-reset-tokens", "0m20s"),
        ("anthropic-ratelimit-requests-reset", "2023-11-14T22:13:40Z"),
        ("anthropic-ratelimit-output-tokens-reset", "2023-11-14T22:13:40Z"),
        ("x-rate-limit-reset", "1700000020"),
        ("x-ratelimit-reset", "1700000020"),
        ("ratelimit-reset", "20"),
        ("ratelimit", "limit=10, remaining=0, reset=20"),
        ("x-amz-retry-after", "20000"),
    ] {
        assert_eq!(wait(429, &[header]).await, secs(20), "{header:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_quota_that_is_spent_sets_the_wait() {
    let headers = [
        ("x-ratelimit-remaining-requests", "9000"),
        ("x-ratelimit-reset-requests", "14h2m0s"),
        ("x-ratelimit-remaining-tokens", "0"),
        ("x-ratelimit-reset-tokens", "1.5s"),
    ];
    assert_eq!(wait(429, &headers).await, millis(1500));
}

#[tokio::test(start_paused = true)]
async fn a_reset_with_quota_to_spare_is_no_reason_to_wait() {
    let spare = [("x-ratelimit-remaining", "4999"), ("x-ratelimit-reset", "1700003600")];
    assert_eq!(wait(429, &spare).await, BACKOFF);
    assert_eq!(wait(503, &[("x-ratelimit-reset", "1700000020")]).await, BACKOFF);
}

#[tokio::test(start_paused = true)]
async fn a_time_may_stand_where_a_delay_belongs() {
    for time in ["1700000020", "1700000020000", "2023-11-14T22:13:40Z", "2023-11-14T23:13:40+01:00"] {
        assert_eq!(wait(503, &[("retry-after", time)]).await, secs(20), "{time}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_403_with_retry_after_is_a_rate_limit_whatever_remains() {
    let headers = [("retry-after", "20"), ("x-ratelimit-remaining", "4999")];
    assert_eq!(wait(403, &headers).await, secs(20));

    let client = mock([reply(403, &headers), Reply::ok()]).0.under(exact());
    client.send(post()).await.unwrap();
    assert_eq!(timed(client.send(get())).await.1, secs(20), "it holds other calls too");
}

#[tokio::test(start_paused = true)]
async fn a_400_that_names_a_throttling_exception_is_a_rate_limit() {
    let throttled = ("x-amzn-errortype", "ThrottlingException:http://internal.example/");
    assert_eq!(wait(400, &[throttled]).await, BACKOFF);
    assert_eq!(wait(400, &[throttled, ("x-amz-retry-after", "1500")]).await, millis(1500));

    let invalid = mock(reply(400, &[("x-amzn-errortype", "ValidationException")])).0.under(exact());
    assert_eq!(report(&invalid.send(get()).await).attempts, 1);
}
