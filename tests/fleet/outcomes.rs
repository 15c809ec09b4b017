//! Each `Outcome` over HTTP, from a retry layer and from the whole stack.

use steadfast::{
    Control, Error, ErrorKind, GaveUp, Outcome, OutcomeKind, ResilienceLayer, ResponseExt, Ruling, Scope,
};
use steadfast::{IntoOutcome, Tag, redirect::FollowRedirectLayer};
use steadfast_test::{Mock, Reply, Script};
use tokio::time::{Instant, sleep};

use crate::support::*;

pub struct Rig {
    pub client: Client,
    pub control: Control,
    pub mock: Mock,
}

/// Both layers, each over a mock of its own, giving `outcome` to a response with an `x-rule` header.
pub fn rigs(outcome: impl IntoOutcome, script: impl Fn() -> Script) -> [Rig; 2] {
    let ruling: Ruling = outcome.into_ruling();
    [false, true].map(|whole| {
        let (mock, ruling) = (Mock::new(script()), ruling.clone());
        let layer = retry().classify(move |attempt| attempt.header("x-rule").map(|_| ruling.clone()));
        let control = layer.control();
        let client = if whole {
            wrap(ResilienceLayer::default().retry(|_| layer), bare(&mock))
        } else {
            wrap(layer, bare(&mock))
        };
        Rig { client, control, mock }
    })
}

pub fn ruled(reply: Reply) -> Reply {
    reply.header("x-rule", 1)
}

/// The first request gets `status` and is ruled on; `/slow` takes 5 s and `/flaky` fails.
fn first(status: u16) -> impl Fn() -> Script {
    move || {
        let ruled_on = std::sync::atomic::AtomicBool::new(false);
        Script::from_fn(move |request| match request.uri.path() {
            "/slow" => Reply::ok().delay(secs(5)),
            "/flaky" => Reply::status(503),
            _ if ruled_on.swap(true, std::sync::atomic::Ordering::Relaxed) => Reply::ok(),
            _ => ruled(Reply::status(status)),
        })
    }
}

#[test]
fn constructors_are_const_and_kinds_match() {
    const FIXED: [Outcome; 4] =
        [Outcome::retry(), Outcome::retry_after(secs(1)), Outcome::backoff(secs(1)), Outcome::abort()];
    let error = || Error::permanent("no");
    let others = [Outcome::default(), Outcome::Stop, Outcome::Fail(error()), Outcome::Fatal(error())];
    let kinds: Vec<_> = FIXED.iter().chain(&others).map(OutcomeKind::from).collect();
    use OutcomeKind::*;
    assert_eq!(kinds, [Retry, Retry, Backoff, Abort, Continue, Stop, Fail, Fatal]);
}

#[tokio::test(start_paused = true)]
async fn continue_hands_back_what_would_have_been_retried() {
    for Rig { client, mock, .. } in rigs(Outcome::Continue, first(503)) {
        let response = send(&client, get("/")).await.unwrap();
        assert_eq!((response.status().as_u16(), mock.ledger().arrived()), (503, 1));
        assert!(response.report().ambiguous);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_waits_its_own_delay_or_the_policys() {
    for (outcome, delay) in [(Outcome::retry(), 500), (Outcome::retry_after(secs(3)), 3000)] {
        for Rig { client, mock, .. } in rigs(outcome, first(404)) {
            let began = Instant::now();
            assert_eq!(send(&client, get("/")).await.unwrap().status(), 200);
            assert_eq!(arrivals(&mock, began), [0, delay]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_outcome_goes_earlier_than_the_server_asked() {
    let script = || Script::sequence([ruled(Reply::status(503).header("retry-after", 4)), Reply::ok()]);
    for outcome in [Outcome::retry_after(ms(1)), Outcome::backoff(ms(1))] {
        for Rig { client, mock, .. } in rigs(outcome, script) {
            let began = Instant::now();
            send(&client, get("/")).await.unwrap();
            assert_eq!(arrivals(&mock, began), [0, 4000]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_outcome_resends_a_post_unless_it_says_that_it_did_not_run() {
    for outcome in [Outcome::retry(), Outcome::backoff(secs(1)), Outcome::Fail(Error::not_sent("lie"))] {
        for status in [200, 400, 503] {
            for Rig { client, mock, .. } in rigs(outcome.clone(), first(status)) {
                let report = send(&client, post("/")).await.map_or_else(|e| e.report(), |ok| ok.report());
                assert_eq!((mock.ledger().arrived(), report.gave_up), (1, Some(GaveUp::NotRepeatable)));
            }
        }
        for Rig { client, .. } in rigs(outcome.not_processed(), first(503)) {
            assert_eq!(send(&client, post("/")).await.unwrap().report().attempts, 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn outcomes_that_always_retry_stay_within_the_policy() {
    for outcome in [Outcome::retry_after(ms(0)), Outcome::backoff(ms(0)), Outcome::backoff(secs(1))] {
        for Rig { client, .. } in rigs(outcome, || ruled(Reply::ok()).into()) {
            let report = send(&client, get("/")).await.unwrap().report();
            assert_eq!((report.attempts, report.gave_up), (4, Some(GaveUp::Exhausted)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_holds_its_whole_scope_and_then_tries_again_first() {
    let all = Outcome::Backoff { scope: Scope::All, duration: secs(3) };
    for (outcome, elsewhere_waits) in [(Outcome::backoff(secs(3)), false), (all, true)] {
        for Rig { client, mock, .. } in rigs(outcome, first(400)) {
            let (began, call) = (Instant::now(), start(&client, get("/first")));
            sleep(secs(1)).await;
            let others = [start(&client, get("http://other/elsewhere")), start(&client, get("/second"))];
            all_succeed(others.into_iter().chain([call])).await;
            if elsewhere_waits {
                assert_eq!(paths(&mock), ["/first", "/first", "/elsewhere", "/second"]);
                assert_eq!(arrivals(&mock, began), [0, 3000, 3000, 3000]);
            } else {
                assert_eq!(paths(&mock), ["/first", "/elsewhere", "/first", "/second"]);
                assert_eq!(arrivals(&mock, began), [0, 1000, 3000, 3000]);
            }
        }
    }
}

fn tagged(tag: &str) -> http::Request<Body> {
    let mut request = get("/tagged");
    request.extensions_mut().insert(Tag::new(tag));
    request
}

#[tokio::test(start_paused = true)]
async fn backoff_of_another_tag_holds_that_tag_and_this_call() {
    for Rig { client, mock, .. } in rigs(Outcome::backoff_tag("bulk", secs(3)), first(400)) {
        let (began, call) = (Instant::now(), start(&client, get("/")));
        sleep(secs(1)).await;
        all_succeed([start(&client, tagged("bulk")), start(&client, get("/")), call]).await;
        assert_eq!(arrivals(&mock, began), [0, 1000, 3000, 3000]);
    }
}

#[tokio::test(start_paused = true)]
async fn abort_skips_waiting_and_future_requests_until_resumed() {
    for Rig { client, control, mock } in rigs(Outcome::abort(), first(401)) {
        let (slow, sleeping) = (start(&client, get("/slow")), start(&client, get("/flaky")));
        sleep(ms(100)).await;
        let began = Instant::now();
        assert_eq!(send(&client, get("/")).await.unwrap().status(), 401);

        let woken = sleeping.await.unwrap().unwrap_err();
        assert_eq!((woken.kind(), woken.attempts(), woken.is_ambiguous()), (ErrorKind::Aborted, 1, true));
        let skipped = send(&client, post("/")).await.unwrap_err();
        assert_eq!(
            (skipped.kind(), skipped.attempts(), skipped.is_ambiguous()),
            (ErrorKind::Aborted, 0, false)
        );
        assert_eq!((began.elapsed(), mock.ledger().arrived()), (ms(0), 3));

        all_succeed([slow, start(&client, get("http://other/"))]).await;
        control.resume("http://api");
        all_succeed([start(&client, get("/"))]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn abort_of_a_named_tag_leaves_the_rest() {
    for Rig { client, .. } in rigs(Outcome::abort_tag("bulk"), first(402)) {
        send(&client, get("/")).await.unwrap();
        assert_eq!(send(&client, tagged("bulk")).await.unwrap_err().kind(), ErrorKind::Aborted);
        all_succeed([start(&client, get("/")), start(&client, tagged("urgent"))]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn stop_lets_calls_in_flight_finish_and_starts_nothing() {
    for Rig { client, control, mock } in rigs(Outcome::Stop, first(200)) {
        let (slow, sleeping) = (start(&client, get("/slow")), start(&client, get("/flaky")));
        sleep(ms(100)).await;
        assert_eq!(send(&client, get("/")).await.unwrap().report().gave_up, None);
        assert_eq!(sleeping.await.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
        assert_eq!(send(&client, get("http://other/")).await.unwrap_err().kind(), ErrorKind::Stopped);
        control.stopped().await.unwrap();
        all_succeed([slow]).await;
        assert_eq!(mock.ledger().arrived(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn fail_is_retried_only_if_its_error_is_retryable() {
    for Rig { client, .. } in rigs(Error::transient("stale"), first(200)) {
        assert_eq!(send(&client, get("/")).await.unwrap().report().attempts, 2);
    }
    for Rig { client, control, .. } in rigs(Error::permanent("no credit"), first(200)) {
        let error = send(&client, get("/")).await.unwrap_err();
        assert_eq!((error.attempts(), error.source().unwrap().to_string()), (1, "no credit".into()));
        assert!(!control.is_stopped());
    }
}

#[tokio::test(start_paused = true)]
async fn fail_does_not_hide_that_a_request_may_have_run() {
    for Rig { client, .. } in rigs(Error::permanent("no"), first(503)) {
        assert!(send(&client, post("/")).await.unwrap_err().is_ambiguous());
    }
}

#[tokio::test(start_paused = true)]
async fn fatal_stops_and_reaches_the_handle_once_calls_have_drained() {
    for Rig { client, control, mock } in rigs(Outcome::Fatal(Error::transient("revoked")), first(401)) {
        let (began, slow) = (Instant::now(), start(&client, get("/slow")));
        let waiter = tokio::spawn(async move { (control.stopped().await, Instant::now()) });
        sleep(ms(100)).await;
        assert_eq!(send(&client, get("/")).await.unwrap_err().source().unwrap().to_string(), "revoked");
        assert_eq!(send(&client, get("/")).await.unwrap_err().kind(), ErrorKind::Stopped);

        let (result, when) = waiter.await.unwrap();
        assert_eq!(result.unwrap_err().source().unwrap().to_string(), "revoked");
        assert_eq!((when - began, mock.ledger().arrived()), (secs(5), 2));
        all_succeed([slow]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_cannot_vouch_for_a_post_that_was_redirected() {
    let mock = once(Reply::status(303).header("location", "/receipt"), Reply::status(503));
    let layer = retry().classify(|_| Outcome::retry().not_processed());
    let client = wrap(layer, wrap(FollowRedirectLayer::default(), bare(&mock)));
    let report = send(&client, post("/pay")).await.unwrap().report();
    assert_eq!((report.ambiguous, report.gave_up), (true, Some(GaveUp::NotRepeatable)));
    assert_eq!(paths(&mock), ["/pay", "/receipt"]);
}
