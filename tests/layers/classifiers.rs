//! Users' own rules for judging an attempt.

use tower_http::classify::{ServerErrorsAsFailures, StatusInRangeAsFailures};

use crate::support::*;

async fn attempts(layer: &RetryLayer, path: &str) -> u32 {
    report(&mock(by_path()).0.under(layer.clone()).send(get_at(path)).await).attempts
}

#[tokio::test(start_paused = true)]
async fn a_closure_overrides_some_results_and_leaves_the_rest() {
    let layer = quick().classify(|attempt| match attempt.status()?.as_u16() {
        423 => Some(Outcome::retry()),
        500 => Some(Outcome::Continue),
        _ => None,
    });
    for (path, expected) in [("/423", 4), ("/500", 1), ("/503", 4), ("/404", 1), ("/", 1)] {
        assert_eq!(attempts(&layer, path).await, expected, "{path}");
    }
    assert!(report(&mock(by_path()).0.under(layer).send(get_at("/500")).await).ambiguous);
}

#[tokio::test(start_paused = true)]
async fn a_closure_can_poll_a_success_at_its_own_pace() {
    let (inner, ledger) = mock([Reply::status(202), Reply::status(202), Reply::ok()]);
    let layer =
        quick().classify(|attempt| (attempt.status()? == 202).then_some(Outcome::retry_after(secs(4))));
    assert_eq!(inner.under(layer).send(get()).await.unwrap().status(), 200);
    assert_eq!(gaps(&ledger), [secs(4); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_closures_delay_never_undercuts_the_servers() {
    let (inner, ledger) = mock([Reply::status(503).header("retry-after", 9), Reply::ok()]);
    let layer =
        exact().classify(|attempt| (attempt.status()? == 503).then_some(Outcome::retry_after(secs(1))));
    inner.under(layer).send(get()).await.unwrap();
    assert_eq!(gaps(&ledger), [secs(9)]);
}

#[tokio::test(start_paused = true)]
async fn no_outcome_resends_a_post_that_may_have_run() {
    let outcomes: [fn() -> Outcome; 5] = [
        Outcome::retry,
        || Outcome::retry_after(secs(1)),
        || Outcome::backoff(secs(1)),
        || Outcome::Fail(Error::transient("busy")),
        || Outcome::Fail(Error::not_sent("only the attempt can prove that")),
    ];
    for outcome in outcomes {
        for reply in [Reply::ok(), Reply::status(400), Reply::status(429), Reply::status(503), Reply::lost()]
        {
            let (inner, ledger) = mock(reply.clone());
            drop(inner.under(quick().classify(move |_| outcome())).send(post()).await);
            assert_eq!(ledger.arrived(), 1, "{:?} on {reply:?}", outcome());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_can_state_that_the_request_did_not_run() {
    let layer =
        quick().classify(|attempt| attempt.header("x-shed").map(|_| Outcome::retry().not_processed()));
    let report = report(&mock(Reply::status(503).header("x-shed", 1)).0.under(layer).send(post()).await);
    assert_eq!((report.attempts, report.ambiguous), (4, false));
}

#[tokio::test(start_paused = true)]
async fn a_closure_can_turn_a_response_into_an_error_but_not_hide_its_ambiguity() {
    let layer = quick().classify(|_| Error::permanent("out of credit"));
    for (path, ambiguous) in [("/402", false), ("/500", true)] {
        let error = mock(by_path()).0.under(layer.clone()).send(get_at(path)).await.unwrap_err();
        assert_eq!((error.attempts(), error.is_retryable(), error.is_ambiguous()), (1, false, ambiguous));
        assert_eq!(error.source().unwrap().to_string(), "out of credit");
    }
}

#[tokio::test(start_paused = true)]
async fn tower_https_classifiers_choose_what_is_retried() {
    let range = quick().classify_with(StatusInRangeAsFailures::new(404..=404));
    assert_eq!([attempts(&range, "/404").await, attempts(&range, "/503").await], [4, 1]);
    let servers = quick().classify_with(ServerErrorsAsFailures::new());
    assert_eq!([attempts(&servers, "/501").await, attempts(&servers, "/408").await], [4, 1]);

    let client = mock([Reply::refused(), Reply::status(503)]).0.under(servers);
    assert_eq!(report(&client.send(post()).await).attempts, 2);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_takes_both_kinds_of_classifier() {
    let closure = opens_after(2).classify(|attempt| match attempt.status()?.as_u16() {
        404 => Some(Outcome::retry()),
        _ => Some(Outcome::Continue),
    });
    for breaker in [closure, opens_after(2).classify_with(StatusInRangeAsFailures::new(404..=404))] {
        let client = mock(by_path()).0.under(breaker.clone());
        for (path, state) in [("/503", BreakerState::Closed), ("/404", BreakerState::Open)] {
            join_all([(); 2].map(|()| client.send(get_at(path)))).await;
            assert_eq!(breaker.handle().state(API), state);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_that_a_closure_retries_is_not_sent_earlier_than_it_asked() {
    let throttled = || Outcome::Fail(Error::rate_limited("the body says so"));
    let outcomes: [fn() -> Outcome; 3] = [Outcome::retry, || Outcome::retry_after(secs(1)), throttled];
    for outcome in outcomes {
        let (inner, ledger) = mock([Reply::status(202).header("retry-after", 20), Reply::ok()]);
        let layer = exact().classify(move |attempt| (attempt.status()? == 202).then(outcome));
        assert_eq!(inner.under(layer).send(get()).await.unwrap().status(), 200);
        assert_eq!(gaps(&ledger), [secs(20)], "{:?}", outcome());
    }
}
