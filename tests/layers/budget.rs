//! The bound on retries.

use tower::retry::budget::TpsBudget;

use crate::support::*;

fn small(per_success: f64, per_second: f64) -> RetryLayer {
    quick().budget(RetryBudget { tokens: 2, per_success, per_second }).unwrap()
}

async fn retries(client: &Client, url: &str) -> u32 {
    report(&client.send(request(Method::GET, format!("{url}/503"))).await).attempts - 1
}

#[tokio::test(start_paused = true)]
async fn an_outage_over_many_clones_stays_within_the_budget_and_retries_resume() {
    let (inner, ledger) = mock(by_path());
    let layer = RetryLayer::default();
    let calls = (0..1000).map(|_| tokio::spawn(inner.under(layer.clone()).send(get_at("/503"))));
    let (answers, took) = timed(join_all(calls)).await;
    let allowed = 1100..=1100 + took.as_secs() as usize;
    assert!(allowed.contains(&ledger.arrived()), "{ledger:?}");
    let stopped =
        answers.into_iter().filter(|answer| report(answer.as_ref().unwrap()).gave_up == Some(GaveUp::Budget));
    assert!(stopped.count() > 990);

    let client = inner.under(layer);
    client.get_times(15).await;
    assert_eq!(retries(&client, API).await, 3);
}

#[tokio::test(start_paused = true)]
async fn successes_and_time_each_refill_it() {
    let client = mock(by_path()).0.under(small(0.2, 0.0));
    assert_eq!(retries(&client, API).await, 2);
    client.get_times(4).await;
    assert_eq!(retries(&client, API).await, 0);
    client.get_times(1).await;
    assert_eq!(retries(&client, API).await, 1);

    let client = mock(by_path()).0.under(small(0.0, 1.0));
    assert_eq!(retries(&client, API).await, 2);
    sleep(secs(1)).await;
    assert_eq!(retries(&client, API).await, 1);
    sleep(secs(1000)).await;
    assert_eq!(retries(&client, API).await, 2);
}

#[tokio::test(start_paused = true)]
async fn each_origin_has_its_own() {
    let client = mock(by_path()).0.under(small(0.2, 0.0));
    for origin in [API, "https://api.test", "http://api.test:81", "http://other.test"] {
        assert_eq!(retries(&client, origin).await, 2, "{origin}");
    }
    for same in ["http://API.test", "http://api.test:80", "http://user:pass@api.test"] {
        assert_eq!(retries(&client, same).await, 0, "{same}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_rate_limit_pause_is_free() {
    let client = mock(Reply::status(429).header("retry-after", 1)).0.under(small(0.2, 0.0));
    assert_eq!(retries(&client, API).await, 3);
    let client = mock(Reply::status(429)).0.under(small(0.2, 0.0));
    assert_eq!(retries(&client, API).await, 2);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_returns_at_once_and_spends_nothing() {
    let breaker = CircuitBreakerLayer::default();
    let client = mock(by_path()).0.under(breaker.clone()).under(small(0.2, 0.0));
    breaker.handle().force_open(API);
    for _ in 0..10 {
        let (answer, took) = timed(client.send(get())).await;
        assert_eq!((answer.unwrap_err().kind(), took), (ErrorKind::CircuitOpen, Duration::ZERO));
    }
    breaker.handle().reset(API);
    assert_eq!(retries(&client, API).await, 2);
}

#[tokio::test(start_paused = true)]
async fn towers_budget_can_stand_in_for_all_origins() {
    let budget = Arc::new(TpsBudget::new(secs(10), 0, 0.5));
    let client = mock(by_path()).0.under(quick().custom_budget(budget));
    assert_eq!(retries(&client, API).await, 0);
    client.get_times(4).await;
    assert_eq!(retries(&client, "http://other.test").await, 2);
    assert_eq!(retries(&client, API).await, 0);
}
