//! A response body that breaks off, goes silent or crawls is the server's failure.

use std::iter::repeat_n;

use crate::harness::*;

const DAY: Duration = secs(86_400);

fn events(count: usize) -> Reply {
    reply(200).header("content-type", "text/event-stream").chunks(repeat_n("data: tick\n\n", count))
}

/// A body of declared length that comes `chunk` bytes at a time.
fn download(length: usize, chunk: usize, gap: Duration) -> Reply {
    Reply::ok().header("content-length", length).chunks(repeat_n(vec![b'x'; chunk], length / chunk)).gap(gap)
}

async fn the_breaker_opens_on(broken: Reply) {
    on_each_stack(async |stack| {
        let client = stack.around(&mock(broken.clone()).0);
        let calls = every(millis(100), 300, |_| client.fetch(get())).await;
        assert_eq!(calls[0].ending, Ending::Error(ErrorKind::ResponseBody));
        assert!(calls.iter().any(|call| call.ending == SHED), "none of 300 calls was shed");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn event_streams_that_all_break_after_their_200_open_the_breaker() {
    the_breaker_opens_on(events(4).gap(millis(50)).break_body()).await;
}

#[tokio::test(start_paused = true)]
async fn downloads_that_all_break_after_their_200_open_the_breaker() {
    the_breaker_opens_on(download(4000, 1000, millis(50)).break_body()).await;
}

#[tokio::test(start_paused = true)]
async fn readers_that_leave_their_streams_early_do_not_open_the_breaker() {
    on_each_stack(async |stack| {
        let client = stack.around(&mock(events(1).stall_body()).0);
        for _ in 0..100 {
            let mut body = client.send(get()).await.unwrap().into_body();
            assert!(body.frame().await.unwrap().is_ok());
            abandon(secs(20), body.frame()).await;
        }
        assert_eq!(stack.breakers().state(API), BreakerState::Closed);
    })
    .await;
}

/// How reading the whole of `reply` ends, and when.
async fn read(stack: &Stack, reply: Reply) -> (Ending, Duration) {
    let call = stack.around(&mock(reply).0).fetch(get());
    tokio::time::timeout(DAY, timed(call)).await.expect("the body is still open after a day")
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_that_goes_silent_fails_after_five_minutes() {
    on_each_stack(async |stack| {
        let (ending, took) = read(&stack, events(1).stall_body()).await;
        assert_eq!(ending, Ending::Error(ErrorKind::Timeout));
        assert!((secs(300)..secs(310)).contains(&took), "after {took:?}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_may_be_quiet_for_minutes_at_a_time() {
    on_each_stack(async |stack| assert_eq!(read(&stack, events(10).gap(secs(290))).await.0, SERVED)).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_of_declared_length_that_crawls_fails() {
    on_each_stack(async |stack| {
        let (ending, took) = read(&stack, download(10_000, 1, secs(10))).await;
        assert_eq!(ending, Ending::Error(ErrorKind::Timeout));
        assert!(took <= secs(60), "after {took:?}, which is more than two idle periods");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_that_keeps_up_twenty_bytes_a_second_is_read_to_its_end() {
    on_each_stack(async |stack| assert_eq!(read(&stack, download(10_000, 20, secs(1))).await.0, SERVED))
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_the_whole_body_does_not_change_the_pace_that_is_asked_of_it() {
    for whole_body in [Duration::MAX, DAY] {
        // The first chunk comes with the head, before any period has begun, so the second is not enough.
        let client = mock(download(600, 200, secs(20))).0.under(timeout(30).whole_body(whole_body));
        assert_eq!(client.fetch(get()).await, Ending::Error(ErrorKind::Timeout), "{whole_body:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_web_stream_that_stalls_within_a_message_fails() {
    for content_type in ["application/grpc-web+proto", "Application/GRPC-Web"] {
        let half =
            Reply::ok().header("content-type", content_type).chunks([&b"\0\0\0\0\x09ab"[..]]).stall_body();
        let call = mock(half).0.under(whole()).fetch(with_header(post(), "content-type", content_type));
        assert_eq!(
            tokio::time::timeout(DAY, call).await,
            Ok(Ending::Error(ErrorKind::Timeout)),
            "{content_type}"
        );
    }
}
