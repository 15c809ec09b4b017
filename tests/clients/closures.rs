//! `execute` and its kin.

use std::cell::Cell;
use std::future::{pending, ready};
use std::time::Duration;
use std::{fmt, io};

use steadfast::{
    BoxError, CircuitBreakerLayer, Error, ErrorKind, GaveUp, OperationError, Outcome, Plain, ResilienceLayer,
    RetryLayer, TimeoutLayer,
};
use steadfast_test::{Mock, Reply};
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Db {
    Deadlock,
    Duplicate,
    Busy(Duration),
    LostCommit,
    Corrupt,
}

impl fmt::Display for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Db {}

impl OperationError for Db {
    fn is_retryable(&self) -> bool {
        !matches!(self, Self::Duplicate | Self::Corrupt)
    }

    fn is_ambiguous(&self) -> bool {
        matches!(self, Self::LostCommit | Self::Corrupt)
    }

    fn retry_after(&self) -> Option<Duration> {
        if let Self::Busy(wait) = self { Some(*wait) } else { None }
    }
}

/// Runs an operation that fails with each of `errors` in turn, and then succeeds.
async fn failing<E: OperationError + Clone>(layer: &ResilienceLayer, errors: &[E]) -> Result<(), Error> {
    let mut errors = errors.iter().cloned();
    layer.execute(|| ready(errors.next().map_or(Ok(()), Err))).await
}

#[tokio::test(start_paused = true)]
async fn the_error_says_whether_to_retry_and_whether_it_may_have_run() {
    for (errors, attempts, ambiguous) in [
        (&[Db::Deadlock; 4][..], 4, false),
        (&[Db::LostCommit; 4], 4, true),
        (&[Db::Duplicate], 1, false),
        (&[Db::Corrupt], 1, true),
        (&[Db::LostCommit, Db::Duplicate], 2, true),
    ] {
        let error = failing(&quick(), errors).await.unwrap_err();
        assert_eq!((error.attempts(), error.is_ambiguous()), (attempts, ambiguous), "{errors:?}");
        assert_eq!(error.find_cause::<Db>(), errors.last());
        assert_eq!(error.is_retryable(), errors.last().unwrap().is_retryable());
    }
    failing(&quick(), &[Db::LostCommit, Db::Deadlock]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_the_error_asks_for_is_waited_in_full_or_not_at_all() {
    let start = Instant::now();
    failing(&exact(), &[Db::Busy(ms(7000))]).await.unwrap();
    failing(&exact(), &[Error::transient("busy").with_retry_after(ms(3000))]).await.unwrap();
    for wait in [HOUR, Duration::MAX] {
        let error = failing(&exact(), &[Db::Busy(wait)]).await.unwrap_err();
        assert_eq!((error.retry_after(), error.report().gave_up), (Some(wait), Some(GaveUp::HintTooLong)));
    }
    assert_eq!(start.elapsed(), ms(10_000));
}

#[tokio::test(start_paused = true)]
async fn a_closure_may_borrow_and_need_not_be_send() {
    let (calls, text) = (Cell::new(0), String::from("borrowed"));
    let operation = || async {
        calls.set(calls.get() + 1);
        if calls.get() < 3 { Err(io::Error::other("not yet")) } else { Ok(&text[..6]) }
    };
    assert_eq!((quick().execute(operation).await.unwrap(), calls.get()), ("borrow", 3));
}

#[tokio::test(start_paused = true)]
async fn execute_once_consumes_its_closure_and_never_tries_again() {
    for (cause, ambiguous) in [(Error::ambiguous("lost"), true), (Error::not_sent("refused"), false)] {
        let call = async { quick().execute_once(|| async { Err::<(), _>(cause) }).await };
        let error = tokio::spawn(call).await.unwrap().unwrap_err();
        assert_eq!((error.attempts(), error.is_ambiguous()), (1, ambiguous));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_operation_is_cut_short_and_ambiguous() {
    let (layer, start) = (quick(), Instant::now());
    let error = layer.execute(pending::<Result<(), Db>>).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), error.is_ambiguous()), (ErrorKind::Timeout, 2, true));
    // The one attempt of an unrepeatable operation gets the whole call's time.
    let error = layer.execute_once(pending::<Result<(), Db>>).await.unwrap_err();
    assert_eq!((error.is_ambiguous(), start.elapsed()), (true, steadfast::DEFAULT_TIMEOUT * 2));
}

#[tokio::test(start_paused = true)]
async fn calls_share_the_layers_breaker_unless_they_are_named_apart() {
    let layer = touchy();
    for error in [Db::Duplicate, Db::Duplicate, Db::Duplicate, Db::Deadlock, Db::Deadlock, Db::LostCommit] {
        assert_eq!(failing(&layer.clone(), &[error]).await.unwrap_err().kind(), ErrorKind::Other);
    }
    let ran = Cell::new(false);
    let operation = || ready(Ok::<_, Db>(ran.replace(true)));
    let error = layer.execute_once(operation).await.unwrap_err();
    assert_eq!((error.kind(), error.is_ambiguous(), ran.get()), (ErrorKind::CircuitOpen, false, false));
    layer.execute_with(Plain::repeatable().named("replica"), operation).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_unrepeatable_operation_is_retried_only_when_proved_unsent() {
    let mut errors = [Error::not_sent("refused"), Error::transient("failed")].into_iter();
    let operation = || ready(errors.next().map_or(Ok(()), Err));
    let report = quick().execute_with(Plain::unrepeatable(), operation).await.unwrap_err().report();
    assert_eq!((report.attempts, report.gave_up), (2, Some(GaveUp::NotRepeatable)));
}

#[tokio::test(start_paused = true)]
async fn a_classifier_can_retry_a_value_but_not_past_the_gate() {
    let classify = |result: Result<&u32, &Error>| result.is_ok_and(|polls| *polls < 3).then(Outcome::retry);
    for (plain, expected) in
        [(Plain::repeatable(), 3), (Plain::unrepeatable(), 1), (Plain::single_attempt(), 1)]
    {
        let mut polls = 1..;
        let operation = || ready(Ok::<_, Db>(polls.next().unwrap()));
        assert_eq!(quick().execute_with(plain.classify(classify), operation).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn single_layers_nest_without_multiplying_attempts_or_wrapping_errors() {
    let (timeout, retry) = (TimeoutLayer::new(ms(500)), RetryLayer::new(QUICK));
    let (breaker, calls) = (CircuitBreakerLayer::default(), Cell::new(0));
    let operation = || {
        calls.set(calls.get() + 1);
        ready(Err::<(), _>(Db::Deadlock))
    };
    let inner = || retry.execute(|| breaker.execute(operation));
    let error = timeout.execute(|| retry.execute(inner)).await.unwrap_err();
    assert_eq!((calls.get(), error.attempts()), (4, 4));
    assert!(error.source().unwrap().is::<Db>());
}

/// Fails in each way that proves, of that one call, that it took no effect.
async fn second_step(way: u32) -> Result<(), Error> {
    let (timeout, mut refusal) = (TimeoutLayer::new(HOUR), || ready(Err(Error::not_sent("refused"))));
    let post = || http::Request::post("http://receipts.test/").body(String::new()).unwrap();
    match way {
        0 => timeout.layer(Mock::new(Reply::refused())).oneshot(post()).await.map(drop),
        1 => timeout.execute(refusal).await,
        2 => quick().execute(refusal).await,
        3 => failing(&quick(), &[Db::Duplicate]).await,
        4 => {
            let fail = Plain::repeatable().classify(|_: Result<&(), &Error>| Error::permanent("declined"));
            RetryLayer::new(QUICK).execute_with(fail, || ready(Ok::<_, Db>(()))).await
        }
        _ => {
            let layer = touchy();
            for _ in 0..3 {
                layer.execute(&mut refusal).await.unwrap_err();
            }
            layer.execute(refusal).await
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_steps_refusal_does_not_hide_that_an_earlier_step_ran() {
    for way in 0..6 {
        let alone = second_step(way).await.unwrap_err();
        assert!(!alone.is_ambiguous(), "{way}: {alone}");
        for plain in [Plain::single_attempt(), Plain::unrepeatable()] {
            let charges = Cell::new(0);
            let pay = || async {
                charges.set(charges.get() + 1);
                Ok::<_, BoxError>(second_step(way).await?)
            };
            let error = quick().execute_with(plain, pay).await.unwrap_err();
            assert_eq!((charges.get(), error.is_ambiguous()), (1, true), "{way}: {error}");
            assert_eq!((error.kind(), error.attempts()), (alone.kind(), alone.attempts().max(1)), "{way}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_calls_proof_counts_if_it_is_declared_to_cover_the_operation() {
    let only_step = || async { second_step(0).await.map_err(Error::for_whole_operation) };
    let error = quick().execute_with(Plain::unrepeatable(), only_step).await.unwrap_err();
    assert_eq!((error.attempts(), error.is_ambiguous()), (4, false));
    // That word covers one operation, and not another around it.
    let layer = quick();
    assert!(layer.execute_once(|| layer.execute_once(only_step)).await.unwrap_err().is_ambiguous());
}
