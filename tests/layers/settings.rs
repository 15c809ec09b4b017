//! Settings and headers that are wrong, or merely extreme.

use steadfast::InvalidSetting;

use crate::support::*;

#[track_caller]
fn refused<T>(result: Result<T, InvalidSetting>) -> String {
    result.err().expect("the setting was accepted").setting().to_owned()
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    assert_eq!(refused(TimeoutLayer::try_new(Duration::ZERO)), "limit");
    let backwards = RetryLayer::try_new(policy(1, secs(2), secs(1)));
    assert_eq!(backwards.unwrap_err().to_string(), "`max_delay` must be at least `base_delay`");

    let budget =
        |tokens, per_success, per_second| quick().budget(RetryBudget { tokens, per_success, per_second });
    assert_eq!(refused(budget(0, 1.0, 1.0)), "budget.tokens");
    assert_eq!(refused(budget(1, 0.0, 0.0)), "budget.per_second");
    for bad in [-1.0, f64::NAN, f64::INFINITY] {
        assert_eq!(refused(budget(1, bad, 1.0)), "budget.per_success");
        assert_eq!(refused(budget(1, 1.0, bad)), "budget.per_second");
    }
}

#[test]
fn a_breaker_that_could_never_or_would_always_open_is_refused() {
    let breaker = CircuitBreakerLayer::default;
    let rate =
        |rate, min_calls, window| breaker().open_when([OpenRule::FailureRate { rate, min_calls, window }]);
    assert_eq!(refused(breaker().open_when([])), "open_when");
    assert!(refused(breaker().open_when([OpenRule::Consecutive(0)])).ends_with("consecutive"));
    for bad in [0.0, 50.0, f64::NAN] {
        assert!(refused(rate(bad, 1, secs(1))).ends_with("rate"));
    }
    assert!(refused(rate(0.5, 0, secs(1))).ends_with("min_calls"));
    assert!(refused(rate(0.5, 1, secs(0))).ends_with("window"));
    assert_eq!(refused(breaker().open_for(secs(0), secs(1))), "open_for");
    assert_eq!(refused(breaker().open_for(secs(2), secs(1))), "open_for_max");
}

/// Whatever the settings, calls either end or go on waiting, and a POST that may have run goes once.
async fn survives(layer: ResilienceLayer, prepare: impl Fn(Text) -> Text) {
    let throttled = Reply::status(429).header("retry-after", "9".repeat(30));
    for reply in [Reply::ok().chunks(["a", "b"]).gap(secs(1)), Reply::lost(), Reply::stall(), throttled] {
        let (inner, ledger) = mock(reply);
        let client = inner.under(layer.clone());
        for request in [post(), get(), get()] {
            let call = async { text(client.send(prepare(request)).await?).await };
            if let Ok(Err(error)) = tokio::time::timeout(secs(600), call).await {
                assert!(error.to_string().contains("attempt"), "{error}");
            }
        }
        assert!(ledger.requests().iter().filter(|seen| seen.method == Method::POST).count() <= 1);
        layer.breaker_handle().reset_all();
    }
}

#[tokio::test(start_paused = true)]
async fn no_duration_in_any_setting_panics() {
    type Set = fn(ResilienceLayer, Duration) -> Result<ResilienceLayer, InvalidSetting>;
    let settings: [Set; 12] = [
        |layer, time| Ok(layer.timeout(time)),
        |layer, time| Ok(layer.attempt_timeout(time)),
        |layer, time| Ok(layer.idle_timeout(time)),
        |layer, time| Ok(layer.body_timeout(time)),
        |layer, time| Ok(layer.retry_policy(policy(3, time, time))),
        |layer, time| Ok(layer.retry(|it| it.max_hint(time))),
        |layer, time| Ok(layer.retry(|it| it.backoff(move |_, _| time))),
        |layer, time| Ok(layer.retry(|it| it.classify(move |_| Outcome::retry_after(time)))),
        |layer, time| Ok(layer.retry(|it| it.classify(move |_| Outcome::backoff(time)))),
        |layer, time| Ok(layer.breaker(|_| opens_after(1).wait_for_probe(time))),
        |layer, time| layer.try_breaker(|_| opens_after(1).open_for(time, time)),
        |layer, time| {
            let slow = OpenRule::SlowCalls { slower_than: time, rate: 1.0, min_calls: 1, window: time };
            layer.try_breaker(|it| it.open_when([slow]))
        },
    ];
    for time in [Duration::ZERO, Duration::from_nanos(1), Duration::from_nanos(u64::MAX - 1), Duration::MAX] {
        for set in settings {
            for base in [ResilienceLayer::default(), ResilienceLayer::default().without_timeout()] {
                match set(base, time) {
                    Ok(layer) => survives(layer, |request| request).await,
                    Err(refusal) => assert!(time.is_zero(), "{refusal}"),
                }
            }
        }
        survives(ResilienceLayer::default(), |request| marked(request, RequestTimeout(time))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_count_in_any_setting_panics() {
    for count in [0, 1, usize::MAX] {
        let layer = ResilienceLayer::default()
            .retry(|it| it.replay_limit(count).buffer_responses(count).max_origins(count))
            .retry_policy(policy(count as u32, secs(1), secs(1)))
            .try_retry(|it| {
                it.budget(RetryBudget { tokens: u32::MAX, per_success: f64::MAX, per_second: f64::MAX })
            });
        survives(layer.unwrap().breaker(|it| it.max_origins(count)), |request| request).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_hint_holds_a_call_past_a_minute() {
    let huge = "9".repeat(400);
    let values =
        [&huge, "18446744073709551616", "Fri, 31 Dec 9999 23:59:59 GMT", "a;r=0;t=999999999999999", "."];
    for name in ["retry-after", "retry-after-ms", "ratelimit", "x-ratelimit-reset", "x-ratelimit-reset-after"]
    {
        for value in values {
            let reply = Reply::status(429).header(name, value).header("x-ratelimit-remaining", 0);
            let client = mock(reply).0.under(exact());
            for _ in 0..2 {
                assert!(timed(client.send(get())).await.1 <= secs(60), "{name}: {value}");
            }
        }
    }
}
