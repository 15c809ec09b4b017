//! What a report, an error or a metric says is what happened.

use metrics_exporter_prometheus::PrometheusBuilder;
use steadfast::reqwest::ErrorExt;
use steadfast::{Endpoint, Failover};

use crate::cases::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_success_carries_no_hint_from_an_endpoint_that_failed() {
    let mut cases = Cases::default();
    for stack in Stack::RETRYING {
        for status in [200, 204, 304] {
            let busy = Mock::new(Reply::status(503).header("retry-after", 30));
            let endpoints = [Endpoint::new("a", busy), Endpoint::new("b", Mock::new(Reply::status(status)))];
            let response =
                stack.around(&Failover::new(endpoints).unwrap().erase()).send(get()).await.unwrap();
            let report = response.report();
            assert_eq!((response.status().as_u16(), report.attempts), (status, 2));
            let silent = report.retry_after.is_none() && !report.to_string().contains("try again");
            cases.check((stack, status), silent, report.to_string());
        }
    }
}

/// The kind of the error that ends a GET or its body, over `http` types.
async fn http_failure(layer: ResilienceLayer, reply: Reply) -> Option<ErrorKind> {
    let read = async { text(mock(reply).0.under(layer).send(get()).await?).await };
    read.await.err().map(|error| error.kind())
}

/// The same over reqwest's types. The backend is in memory, so that the clock can be paused.
async fn reqwest_failure(layer: ResilienceLayer, reply: Reply) -> Option<ErrorKind> {
    let backend = Mock::new(reply).map_request(|_: reqwest::Request| get());
    let backend = backend.map_response(|response| reqwest::Response::from(response.map(reqwest::Body::wrap)));
    match layer.layer(backend).oneshot(reqwest::Request::new(Method::GET, API.parse().unwrap())).await {
        Ok(response) => response.bytes().await.err()?.steadfast().map(Error::kind),
        Err(error) => Some(error.kind()),
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffered_body_that_is_too_slow_is_a_timeout_with_either_kind_of_client() {
    let mut cases = Cases::default();
    let default = ResilienceLayer::default;
    for buffer in [2, 1024] {
        for (name, layer, reply) in [
            ("drips", default().timeout(secs(4)), Reply::ok().chunks(["half"; 9]).gap(secs(5))),
            ("stalls", default(), Reply::ok().body("half").stall_body()),
            ("idle limit", default().idle_timeout(secs(2)), Reply::ok().chunks(["half"; 9]).gap(secs(3))),
            ("attempt limit", default().attempt_timeout(secs(2)), Reply::ok().body("half").stall_body()),
        ] {
            let layer = layer.without_breaker().retry(|retry| retry.buffer_responses(buffer));
            let found =
                (http_failure(layer.clone(), reply.clone()).await, reqwest_failure(layer, reply).await);
            cases.check((name, buffer), found == (Some(ErrorKind::Timeout), Some(ErrorKind::Timeout)), found);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_whole_body_limit_holds_while_a_body_is_being_buffered() {
    let mut cases = Cases::default();
    for buffer in [2, 1024] {
        let layer = resilience()
            .without_breaker()
            .body_timeout(secs(2))
            .retry(|retry| retry.buffer_responses(buffer));
        let reply = Reply::ok().chunks(["half"; 9]).gap(secs(1));
        let found = [http_failure(layer.clone(), reply.clone()).await, reqwest_failure(layer, reply).await];
        cases.check(buffer, found == [Some(ErrorKind::Timeout); 2], found);
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffered_body_that_breaks_off_is_not_called_a_timeout() {
    for buffer in [2, 1024] {
        let layer = resilience().without_breaker().retry(|retry| retry.buffer_responses(buffer));
        let reply = Reply::ok().body("only half of this").break_body();
        assert_eq!(http_failure(layer.clone(), reply.clone()).await, Some(ErrorKind::ResponseBody));
        assert_eq!(reqwest_failure(layer, reply).await, Some(ErrorKind::ResponseBody));
    }
}

/// The time that a timeout states must be how long its call, or its last attempt, really had.
fn check_stated_time(
    cases: &mut Cases,
    case: impl std::fmt::Debug,
    error: &Error,
    took: Duration,
    ledger: &Ledger,
) {
    let timed_out = error.timed_out().unwrap();
    let last_attempt = ledger.requests().last().unwrap().at.elapsed();
    let real = if timed_out.limit == Limit::Attempt { last_attempt } else { took };
    assert!(real > secs(60), "the upload did not stretch the limit: {error}");
    let is_true = timed_out.after.abs_diff(real) < secs(1) && !error.to_string().contains("after 30s");
    cases.check(case, is_true, format_args!("after {real:?}: {error}"));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_a_large_upload_stretched_states_the_true_time() {
    let (mut cases, content) = (Cases::default(), Bytes::from(vec![0; 100 << 20]));
    for method in [Method::PUT, Method::POST] {
        let (backend, ledger) = mock(Reply::stall().before_body());
        let upload = request(method.clone(), API).map(|_| Full::new(content.clone()));
        let (answer, took) = timed(backend.under(ResilienceLayer::default()).send(upload)).await;
        check_stated_time(&mut cases, method, &answer.unwrap_err(), took, &ledger);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_upload_progress_restarted_states_the_true_time() {
    let (backend, ledger) = mock_of(Reply::stall());
    let upload = Request::post(API).body(drip(["x"; 20], secs(10))).unwrap();
    let (answer, took) = timed(backend.under(ResilienceLayer::default()).send(upload)).await;
    check_stated_time(&mut Cases::default(), "streamed", &answer.unwrap_err(), took, &ledger);
}

/// A label for each method that anyone makes up would have no bound.
#[tokio::test(start_paused = true)]
async fn an_unknown_method_is_counted_as_other() {
    let mut cases = Cases::default();
    for (method, label) in [("PURGE", "_OTHER"), ("get", "_OTHER"), ("PATCH", "PATCH")] {
        let recorder = PrometheusBuilder::new().build_recorder();
        let _installed = metrics::set_default_local_recorder(&recorder);
        mock(Reply::ok()).0.under(resilience()).send(request(method.parse().unwrap(), API)).await.unwrap();

        let scrape = recorder.handle().render();
        let attempts = scrape.lines().find(|line| line.starts_with("steadfast_attempts")).unwrap();
        cases.check(method, attempts.contains(&format!("http_request_method=\"{label}\"")), attempts);
    }
}
