//! The delays between attempts.

use crate::support::*;

async fn delays(layer: RetryLayer) -> Vec<Duration> {
    let (inner, ledger) = mock(Reply::status(503));
    inner.under(layer.without_budget()).send(get()).await.unwrap();
    gaps(&ledger)
}

#[test]
fn the_nominal_delay_doubles_and_saturates() {
    assert_eq!(RetryPolicy::default(), policy(3, millis(500), secs(8)));
    let delays = [0, 1, 4, 5, 64, u32::MAX].map(|retry| RetryPolicy::default().delay_for(retry).as_millis());
    assert_eq!(delays, [500, 1000, 8000, 8000, 8000, 8000]);
    assert_eq!(policy(1, Duration::from_nanos(1), Duration::MAX).delay_for(u32::MAX), Duration::MAX);
    assert_eq!(policy(1, Duration::ZERO, Duration::MAX).delay_for(u32::MAX), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn without_jitter_the_delays_are_the_policys() {
    assert_eq!(delays(exact()).await, [millis(500), secs(1), secs(2)]);
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_retries_stay_at_the_cap() {
    let delays = delays(exact().policy(policy(10_000, millis(1), millis(8)))).await;
    assert_eq!(delays.len(), 10_000);
    assert!(delays[3..].iter().all(|delay| *delay == millis(8)));
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_the_first_and_the_capped_delays_over_their_range() {
    for (jitter, least) in [(Jitter::default(), 0.5), (Jitter::Full, 0.0)] {
        let layer = RetryLayer::new(policy(3, secs(1), secs(2))).jitter(jitter).seed(7);
        let calls = join_all((0..1000).map(|_| delays(layer.clone()))).await;
        for (retry, nominal) in [(0, secs(1)), (2, secs(2))] {
            let mut quarters = [0; 4];
            for call in &calls {
                let share = call[retry].div_duration_f64(nominal);
                assert!((least..=1.0).contains(&share), "{jitter:?}: {share}");
                quarters[(((share - least) / (1.0 - least) * 4.0) as usize).min(3)] += 1;
            }
            assert!(quarters.iter().all(|count| (190..310).contains(count)), "{jitter:?}: {quarters:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_repeats_the_jitter() {
    let seeded = |seed| delays(RetryLayer::default().seed(seed));
    assert_eq!(seeded(1).await, seeded(1).await);
    assert_ne!(seeded(1).await, seeded(2).await);
}

#[tokio::test(start_paused = true)]
async fn a_closure_can_choose_each_delay() {
    let layer = RetryLayer::default().backoff(|retry, nominal| nominal + secs(10) * retry);
    assert_eq!(delays(layer).await, [millis(500), secs(11), secs(22)]);
}

#[tokio::test(start_paused = true)]
async fn retries_with_no_delay_let_other_tasks_run() {
    let (inner, ledger) = mock(Reply::refused());
    let layer = RetryLayer::new(policy(5000, Duration::ZERO, Duration::ZERO)).without_budget();
    let call = tokio::spawn(inner.under(layer).send(get()));
    let bystander = tokio::spawn(async move { ledger.arrived() });
    assert!(bystander.await.unwrap() < 5000);
    assert_eq!(call.await.unwrap().unwrap_err().attempts(), 5001);
}
