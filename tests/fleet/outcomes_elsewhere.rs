//! Each `Outcome` over gRPC and closures, judged by one table.

use std::sync::Mutex;

use steadfast::{Error, ErrorKind, Outcome, Plain, ResilienceLayer, grpc};
use steadfast_test::{Reply, Script, grpc::NOT_FOUND};
use tokio::time::{Instant, sleep};

use crate::outcomes::{Rig, rigs, ruled};
use crate::support::*;

/// One call is ruled on at 0 ms, and another begins at 100 ms.
struct Case {
    outcome: Outcome,
    /// When attempts are made, by either call.
    attempts: &'static [u128],
    /// Why the second call is turned away.
    rejection: Option<ErrorKind>,
}

fn cases() -> Vec<Case> {
    let case = |outcome, attempts, rejection| Case { outcome, attempts, rejection };
    vec![
        case(Outcome::Continue, &[0, 100], None),
        case(Outcome::retry(), &[0, 100, 500], None),
        case(Outcome::retry_after(secs(2)), &[0, 100, 2000], None),
        case(Outcome::backoff(secs(2)), &[0, 2000, 2000], None),
        case(Outcome::abort(), &[0], Some(ErrorKind::Aborted)),
        case(Outcome::Stop, &[0], Some(ErrorKind::Stopped)),
        case(Outcome::Fail(Error::transient("again")), &[0, 100, 500], None),
        case(Outcome::Fail(Error::permanent("no")), &[0, 100], None),
        case(Outcome::Fatal(Error::transient("fatal")), &[0], Some(ErrorKind::Stopped)),
    ]
}

#[tokio::test(start_paused = true)]
async fn every_outcome_has_its_effect_on_grpc_calls() {
    let script = || Script::sequence([ruled(Reply::grpc_status(NOT_FOUND)), grpc_ok()]);
    for Case { outcome, attempts, rejection } in cases() {
        for Rig { client, control, mock } in rigs(outcome.clone().not_processed(), script) {
            let began = Instant::now();
            let (first, second) = tokio::join!(unary(&client), async {
                sleep(ms(100)).await;
                unary(&client).await
            });
            assert_eq!(arrivals(&mock, began), attempts, "{outcome:?}");
            assert_eq!(first.is_ok(), attempts.len() == 3, "{outcome:?}");
            let second = second.err().map(|status| (status.code(), grpc::is_ambiguous(&status)));
            assert_eq!(second, rejection.map(|_| (tonic::Code::Unavailable, false)), "{outcome:?}");
            assert_eq!(control.drained().await.is_err(), matches!(outcome, Outcome::Fatal(_)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_alone_does_not_make_a_grpc_method_repeatable() {
    for Rig { client, mock, .. } in rigs(Outcome::retry(), || ruled(Reply::grpc_status(NOT_FOUND)).into()) {
        assert_eq!(unary(&client).await.unwrap_err().code(), tonic::Code::NotFound);
        assert_eq!(mock.ledger().arrived(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn every_outcome_has_its_effect_on_closures() {
    for Case { outcome, attempts, rejection } in cases() {
        for whole in [false, true] {
            let (began, made) = (Instant::now(), Mutex::new(Vec::new()));
            let operation = || async {
                let mut made = made.lock().unwrap();
                made.push(began.elapsed().as_millis());
                Ok::<_, Error>(made.len())
            };
            let protocol = Plain::repeatable()
                .classify(|result: Result<&usize, &Error>| matches!(result, Ok(1)).then(|| outcome.clone()));
            let alone = retry();
            let stack = ResilienceLayer::default().retry(|_| alone.clone());
            let call = async |delay| {
                sleep(delay).await;
                match whole {
                    true => stack.execute_with(protocol, operation).await,
                    false => alone.execute_with(protocol, operation).await,
                }
            };
            let (first, second) = tokio::join!(call(ms(0)), call(ms(100)));

            assert_eq!(*made.lock().unwrap(), attempts, "{outcome:?}");
            let replaced = attempts.len() < 3 && matches!(outcome, Outcome::Fail(_) | Outcome::Fatal(_));
            assert_eq!(first.is_err(), replaced, "{outcome:?}");
            assert_eq!(second.err().map(|error| error.kind()), rejection, "{outcome:?}");
            assert_eq!(alone.control().drained().await.is_err(), matches!(outcome, Outcome::Fatal(_)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_closure_pauses_those_with_its_name() {
    let (layer, began) = (retry(), Instant::now());
    let throttled = || async { Err::<(), _>(Error::rate_limited("slow down").with_retry_after(secs(7))) };
    layer.execute_with(Plain::single_attempt().named("mail"), throttled).await.unwrap_err();
    for (name, waited) in [("search", 0), ("mail", 7)] {
        let protocol = Plain::single_attempt().named(name);
        let sent = layer.execute_with(protocol, || async { Ok::<_, Error>(began.elapsed()) }).await;
        assert_eq!(sent.unwrap(), secs(waited));
    }
}
