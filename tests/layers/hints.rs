//! Servers' requests for a delay.

use std::time::SystemTime;

use crate::support::*;

const BACKOFF: Duration = millis(500);

fn asking(status: u16, wait: impl std::fmt::Display) -> Reply {
    Reply::status(status).header("retry-after", wait)
}

async fn wait_under(layer: RetryLayer, reply: Reply) -> Duration {
    let (inner, ledger) = mock([reply, Reply::ok()]);
    assert_eq!(inner.under(layer).send(get()).await.unwrap().status(), 200);
    gaps(&ledger)[0]
}

async fn wait(reply: Reply) -> Duration {
    wait_under(exact(), reply).await
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_waited_in_full_in_place_of_backoff() {
    for status in [429, 503] {
        assert!((secs(20)..=secs(21)).contains(&wait_under(RetryLayer::default(), asking(status, 20)).await));
        assert_eq!(wait(asking(status, 60)).await, secs(60));
        assert_eq!(wait(Reply::status(status).header("retry-after-ms", 20)).await, millis(20));
    }
}

#[tokio::test(start_paused = true)]
async fn decimals_round_up() {
    assert_eq!(wait(asking(429, "0.493")).await, secs(1));
    assert_eq!(wait_under(exact().max_hint(secs(300)), asking(429, "299.997")).await, secs(300));
}

#[tokio::test(start_paused = true)]
async fn zero_past_and_junk_fall_back_to_backoff() {
    for text in ["-1", "0", "Sun, 06 Nov 1994 08:49:37 GMT", "NaN", "inf", "1e9", "soon", "", "\u{e9}"] {
        assert_eq!(wait(asking(429, text)).await, BACKOFF, "{text}");
        assert_eq!(wait(Reply::status(503).header("retry-after-ms", text)).await, BACKOFF, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_date_is_measured_on_the_servers_clock() {
    for now in [SystemTime::now() + secs(600), SystemTime::now() - secs(600)] {
        let reply =
            asking(503, httpdate::fmt_http_date(now + secs(7))).header("date", httpdate::fmt_http_date(now));
        assert_eq!(wait(reply).await, secs(7));
    }
}

#[tokio::test(start_paused = true)]
async fn other_headers_ask_for_a_delay_too() {
    let throttled = || Reply::status(429);
    assert_eq!(wait(throttled().header("x-ms-retry-after-ms", 1500)).await, millis(1500));
    assert_eq!(wait(throttled().header("ratelimit", "\"minute\";r=0;t=30")).await, secs(30));
    let github = |status, remaining| {
        let reply = Reply::status(status).header("date", "Tue, 14 Nov 2023 22:13:20 GMT");
        reply.header("x-ratelimit-reset", 1_700_000_012).header("x-ratelimit-remaining", remaining)
    };
    assert_eq!(wait(github(403, 0)).await, secs(12));
    assert_eq!(wait(github(503, 9)).await, BACKOFF);
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_is_too_long_returns_at_once_and_can_be_read() {
    for (layer, asked) in [(exact(), 3600), (exact(), 61), (exact().max_hint(secs(120)), 171)] {
        let (answer, took) = timed(mock(asking(429, asked)).0.under(layer).send(get())).await;
        let report = report(&answer);
        assert_eq!((answer.unwrap().status().as_u16(), took), (429, Duration::ZERO));
        assert_eq!((report.retry_after, report.gave_up), (Some(secs(asked)), Some(GaveUp::HintTooLong)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_past_the_deadline_returns_at_once() {
    let client = mock(asking(429, 10)).0.under(exact()).under(timeout(2));
    let (answer, took) = timed(client.send(get())).await;
    let report = answer.unwrap().report();
    assert_eq!((report.retry_after, report.gave_up, took), (Some(secs(10)), Some(GaveUp::Deadline), secs(0)));
}

#[tokio::test(start_paused = true)]
async fn with_no_deadline_hints_hold_a_call_for_a_minute_in_all() {
    for status in [429, 503] {
        let (answer, took) = timed(mock(asking(status, 25)).0.under(exact()).send(get())).await;
        assert_eq!((report(&answer).gave_up, took), (Some(GaveUp::HintTooLong), secs(50)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_can_be_capped_at_the_longest_delay() {
    assert_eq!(wait_under(exact().cap_hints(true), asking(429, 3600)).await, secs(8));
    assert_eq!(wait_under(exact().cap_hints(true), asking(429, 3)).await, secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_servers_advice_steers_but_never_opens_the_gate() {
    for header in ["x-should-retry", "stripe-should-retry"] {
        let under = |status, advice| mock(Reply::status(status).header(header, advice)).0.under(exact());
        assert_eq!(report(&under(400, true).send(get()).await).attempts, 4);
        assert_eq!(report(&under(400, true).send(post()).await).attempts, 1);
        assert_eq!(report(&under(500, true).send(post()).await).attempts, 1);
        let refused = report(&under(500, false).send(get()).await);
        assert_eq!(
            (refused.attempts, refused.ambiguous, refused.gave_up),
            (1, true, Some(GaveUp::ServerRefused))
        );
    }
}

/// How long a call to `path` is held after another call's `/busy` got `reply`.
async fn bystander(layer: RetryLayer, reply: Reply, path: &str) -> Duration {
    let client = mock([reply, Reply::ok()]).0.under(layer);
    client.send(request(Method::POST, format!("{API}/busy"))).await.unwrap();
    let (answer, took) = timed(client.send(get_at(path))).await;
    assert_eq!(answer.unwrap().status(), 200);
    took
}

#[tokio::test(start_paused = true)]
async fn only_a_rate_limit_with_a_hint_holds_other_calls_and_only_on_its_path() {
    assert_eq!(bystander(exact(), asking(429, 5), "/busy").await, secs(5));
    assert_eq!(bystander(exact(), asking(429, 3600), "/busy").await, secs(60));
    assert_eq!(bystander(exact(), asking(429, 5), "/other").await, secs(0));
    assert_eq!(bystander(exact(), Reply::status(429), "/busy").await, secs(0));
    assert_eq!(bystander(exact(), asking(503, 5), "/busy").await, secs(0));
    assert_eq!(bystander(exact().pause_on_rate_limit(false), asking(429, 5), "/busy").await, secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_cut_short_behind_a_buffer_still_waits_out_the_hint_that_it_got() {
    let waiting_out = (exact(), asking(503, 20));
    let buffering = (exact().buffer_responses(1024), asking(503, 20).body("busy").stall_body());
    for (lower, reply) in [waiting_out, buffering] {
        let (inner, ledger) = mock([reply, Reply::ok()]);
        let client =
            inner.under(lower).under(tower::buffer::BufferLayer::new(1)).under(ResilienceLayer::default());
        assert_eq!(client.send(request(Method::PUT, API)).await.unwrap().status(), 200);
        assert!(gaps(&ledger)[0] >= secs(20), "{:?}", gaps(&ledger));
    }
}
