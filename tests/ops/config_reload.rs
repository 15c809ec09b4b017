//! Changing the config while calls run.

use std::sync::Arc;

use http_body_util::BodyExt;
use steadfast::{BreakerState, Config, ErrorKind, ResilienceLayer, RetryPolicy};
use steadfast_test::{Mock, Reply};
use tower::{Layer, ServiceExt};

use crate::support::{Client, config, configured, request, secs};

#[tokio::test(start_paused = true)]
async fn a_removed_key_goes_back_to_the_code_or_the_default() {
    let (layer, handle) = configured("retry.max_retries = 0\ntimeout.call = '1s'").reloadable();
    let layer =
        layer.retry_policy(RetryPolicy { max_retries: 2, ..RetryPolicy::default() }).without_breaker();
    let (failing, stalled) = (Client::failing(&layer), Client::new(&layer, Reply::stall()));
    drop(layer);
    assert_eq!(
        (failing.attempts("GET http://a/").await, stalled.time_taken("POST http://a/").await),
        (1, secs(1))
    );

    handle.reload(&Config::default()).unwrap();
    assert_eq!(
        (failing.attempts("GET http://a/").await, stalled.time_taken("POST http://a/").await),
        (3, secs(30))
    );
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_keep_their_limit_and_their_retries() {
    let (layer, handle) = configured("retry.max_retries = 2\ntimeout.call = '20s'").reloadable();
    let client = Client::new(&layer, Reply::status(503).delay(secs(2)));
    let reload = async {
        tokio::time::sleep(secs(1)).await;
        handle.reload(&config("retry.enabled = false\ntimeout.call = '1s'")).unwrap();
    };
    let (report, ()) = tokio::join!(client.call("GET http://a/"), reload);
    assert_eq!(report.unwrap().attempts, 3);
    assert_eq!(client.call("GET http://a/").await.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test(start_paused = true)]
async fn breakers_budgets_and_pauses_outlive_a_reload() {
    let text = "retry.budget = { tokens = 1, per_second = 0 }
        breaker = { open_when = [{ consecutive = 2 }], open_for = '1h', open_for_max = '1h' }";
    let (layer, handle) = configured(text).reloadable();
    let client = Client::failing(&layer);
    assert_eq!(client.attempts("GET http://a/").await, 2);
    layer.control().pause("http://b", secs(600));

    handle.reload(&config("retry.budget = { tokens = 1, per_second = 0 }")).unwrap();
    assert_eq!(layer.breaker_handle().state("http://a"), BreakerState::Open);
    assert_eq!(client.call("GET http://a/").await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(client.call("GET http://b/").await.unwrap_err().kind(), ErrorKind::Paused);
    layer.breaker_handle().reset("http://a");
    assert_eq!(client.attempts("GET http://a/").await, 1, "the token is still spent");
}

#[tokio::test(start_paused = true)]
async fn a_refused_config_changes_nothing() {
    let (layer, handle) = configured("retry.max_retries = 1\nbreaker.enabled = false").reloadable();
    let client = Client::failing(&layer);
    for (bad, key) in [
        ("breaker.open_for = '0s'", "breaker.open_for"),
        ("max_origins = 5", "max_origins"),
        ("retry.key_header = 'x-key'", "retry.key_header"),
        ("grpc.service_config = '{}'", "grpc.service_config"),
    ] {
        let error = handle.reload(&config(&format!("retry.max_retries = 5\n{bad}"))).unwrap_err();
        assert_eq!((error.setting(), client.attempts("GET http://a/").await), (key, 2));
    }
}

#[test]
fn fixed_keys_may_stay_in_a_reloaded_file() {
    let (_, handle) = configured("max_origins = 5\ngrpc.service_config = '{ }'").reloadable();
    handle.reload(&config("max_origins = 5\ngrpc.service_config = {}\nretry.max_retries = 1")).unwrap();
    assert_eq!(handle.reload(&config("grpc.service_config = {}")).unwrap_err().setting(), "max_origins");
}

#[test]
fn the_handle_keeps_no_part_of_the_layer_alive() {
    let witness = Arc::new(());
    let (control, held) = (steadfast::Control::new(), witness.clone());
    let layer = ResilienceLayer::default().with_control(control.clone());
    let (layer, handle) = layer.on_event(move |_| drop((held.clone(), control.in_flight()))).reloadable();
    drop(layer);
    assert_eq!(Arc::strong_count(&witness), 1);
    handle.reload(&config("retry.max_retries = 1")).unwrap();
}

#[tokio::test(start_paused = true)]
async fn reloads_that_race_with_calls_give_each_call_one_whole_policy() {
    let texts =
        [1, 3].map(|n| format!("retry = {{ max_retries = {n}, base_delay = '0s', budget.enabled = false }}"));
    let (layer, handle) = configured(&texts[0]).without_breaker().reloadable();
    let client = Client::failing(&layer);
    let reloads = std::thread::spawn(move || {
        texts.iter().cycle().take(2000).for_each(|text| handle.reload(&config(text)).unwrap());
    });
    while !reloads.is_finished() {
        assert!([2, 4].contains(&client.attempts("GET http://a/").await));
    }
    reloads.join().unwrap();
    assert_eq!(client.attempts("GET http://a/").await, 4);
}

#[tokio::test(start_paused = true)]
async fn switching_an_open_breaker_off_lets_calls_through_at_once() {
    let text = "retry.enabled = false
        breaker = { open_when = [{ consecutive = 1 }], open_for = '1h', open_for_max = '1h' }";
    let (layer, handle) = configured(text).reloadable();
    let client = Client::failing(&layer);
    assert_eq!((client.attempts("GET http://a/").await, client.attempts("GET http://a/").await), (1, 0));
    handle.reload(&config("retry.enabled = false\nbreaker.enabled = false")).unwrap();
    assert_eq!((client.attempts("GET http://a/").await, client.attempts("GET http://a/").await), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_config_that_was_constant_leaves_nothing_behind() {
    let constant = configured("retry.max_retries = 1").without_breaker().timeout(secs(60));
    let (layer, handle) = constant.clone().reloadable();
    let (again, other_handle) = layer.clone().reloadable();
    let attempts = async |layer: &ResilienceLayer| Client::failing(layer).attempts("GET http://a/").await;
    assert_eq!(attempts(&layer).await, 2);

    handle.reload(&Config::default()).unwrap();
    assert_eq!((attempts(&layer).await, attempts(&again).await), (4, 4));
    other_handle.reload(&config("retry.max_retries = 2")).unwrap();
    assert_eq!((attempts(&layer).await, attempts(&constant.clone().timeout(secs(50))).await), (3, 2));
    assert_eq!(attempts(&constant.with_config(&Config::default()).unwrap()).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_call_keeps_the_body_limits_that_it_began_with() {
    let (layer, handle) = configured("timeout.idle = '20s'").reloadable();
    let server = Mock::new([Reply::status(503).delay(secs(2)), Reply::ok().body("half").stall_body()]);
    let call = tokio::spawn(layer.layer(server).oneshot(request("GET http://a/")));
    tokio::time::sleep(secs(1)).await;
    handle.reload(&config("timeout.idle = '2s'")).unwrap();
    let error = call.await.unwrap().unwrap().into_body().collect().await.unwrap_err();
    assert_eq!(error.timed_out().unwrap().after, secs(20));
}
