//! The deadline that the layers share.

use steadfast::deadline;
use tower::buffer::BufferLayer;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn retry_gives_up_with_the_real_cause_rather_than_sleep_past_the_deadline() {
    for reply in [Reply::status(503), Reply::refused()] {
        let (inner, ledger) = mock(reply);
        let client = inner.under(exact().policy(policy(5, millis(500), secs(8)))).under(timeout(2));
        let (answer, took) = timed(client.send(get())).await;
        assert_eq!((report(&answer).gave_up, took), (Some(GaveUp::Deadline), millis(1500)));
        assert!(answer.err().is_none_or(|error| error.kind() == ErrorKind::Connect));
        sleep(secs(60)).await;
        assert_eq!(ledger.arrived(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_outer_limit_cuts_the_last_attempt_short_and_keeps_the_count() {
    let (answer, took) =
        timed(mock(Reply::stall()).0.under(timeout(4)).under(exact()).under(timeout(10)).send(get())).await;
    let error = answer.unwrap_err();
    assert_eq!((error.timed_out().unwrap().after, took), (secs(10), secs(10)));
    assert_eq!(
        (error.attempts(), error.is_ambiguous(), error.report().gave_up),
        (3, true, Some(GaveUp::Deadline))
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_passes_while_a_retry_waits_for_readiness_is_a_definite_failure() {
    let (inner, _) = mock([Reply::refused(), Reply::stall()]);
    let limited = inner.under(tower::limit::ConcurrencyLimitLayer::new(1));
    let call = tokio::spawn(limited.under(exact()).under(timeout(5)).send(post()));
    sleep(millis(1)).await;
    let _hog = limited.0.clone().ready().await.unwrap().call(get());
    let error = call.await.unwrap().unwrap_err();
    assert_eq!((fired(&error).1, error.is_ambiguous(), error.attempts()), (Phase::Sending, false, 1));
}

#[tokio::test(start_paused = true)]
async fn calls_nested_in_a_handler_get_what_is_left() {
    let (backend, ledger) = mock(Reply::status(503));
    let backend = backend.under(exact());
    let handler = service_fn(move |request| {
        let call = backend.send(request);
        async {
            sleep(secs(4)).await;
            assert_eq!(deadline::remaining(), Some(secs(1)));
            assert_eq!(deadline::detach(async { deadline::remaining() }).await, None);
            assert_eq!(tokio::spawn(async { deadline::remaining() }).await.unwrap(), None);
            tokio::spawn(deadline::carry(call)).await.unwrap()
        }
    });
    let (answer, took) = timed(handler.erase().under(timeout(5)).send(get())).await;
    assert_eq!((answer.unwrap().report().gave_up, took), (Some(GaveUp::Deadline), millis(4500)));
    assert_eq!((ledger.arrived(), deadline::remaining()), (2, None));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_does_not_leak_to_a_neighbour_in_the_same_task() {
    let (inner, _) = mock(by_path());
    let calls = [1, 10].map(|limit| inner.under(exact()).under(timeout(limit)).send(get_at("/slow/200")));
    assert_eq!(join_all(calls).await.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_nested_calls_refusal_does_not_make_the_call_around_it_repeatable() {
    let (payments, ledger) = mock(Reply::ok());
    let (receipts, _) = mock(Reply::refused());
    let receipts = receipts.under(ResilienceLayer::default());
    let pay_then_notify = service_fn(move |request| {
        let (pay, notify) = (payments.send(request), receipts.send(get()));
        async { pay.await.and(notify.await).map_err(std::io::Error::other) }
    });
    let error = pay_then_notify.erase().under(ResilienceLayer::default()).send(post()).await.unwrap_err();
    assert_eq!((error.is_ambiguous(), ledger.ran()), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn layers_stay_safe_where_a_spawn_hides_the_deadline() {
    let (inner, ledger) = mock(Reply::stall());
    let hidden = inner.under(exact()).under(BufferLayer::new(4));
    let spawning = service_fn(move |request| tokio::spawn(hidden.send(request)).map(Result::unwrap));
    let (answer, took) = timed(spawning.erase().under(exact()).under(timeout(5)).send(post())).await;
    assert_eq!((answer.unwrap_err().is_ambiguous(), took, ledger.arrived()), (true, secs(5), 1));
}
