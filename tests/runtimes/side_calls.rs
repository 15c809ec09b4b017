//! A call that a layer makes on the side, such as for a token, is no part of the call around it.

use crate::isolate::each_paused;
use crate::subject::{Stack, Subject, Via, assert_served, failover, subjects};
use crate::support::*;

/// Starts a call to `tokens` inside `call` itself, and sends the request to `api` once that has ended.
fn with_token(api: Client, mut tokens: Client) -> Client {
    service_fn(move |outer: Text| {
        let ready = tokens.0.ready().now_or_never().expect("a mock is always ready").unwrap();
        let (token, api) = (ready.call(request(Method::GET, "http://tokens.test/")), api.clone());
        token.then(move |token| {
            assert_eq!(token.unwrap().status(), 200);
            api.0.oneshot(outer)
        })
    })
    .erase()
}

/// Each subject, with a side call that has layers of its own, and with one that has none.
fn cases(keep: fn(&Subject) -> bool) -> impl Iterator<Item = (Subject, Option<Subject>)> {
    let sides = [None, Some(Subject::new(Stack::Resilience, Via::Http))];
    subjects().filter(keep).flat_map(move |subject| sides.map(|side| (subject, side)))
}

/// Makes 1,000 calls, 10 ms apart, to an API that always gives 500. Counts the requests that reach it, and
/// the calls that the breaker turns away.
async fn outage(subject: Subject, below: impl FnOnce(Client) -> Client) -> (usize, usize) {
    let (api, ledger) = mock(Reply::status(500));
    let (client, mut rejected) = (subject.around(&below(api)), 0);
    for _ in 0..1000 {
        let error = client.send(get()).await.err();
        rejected += usize::from(error.is_some_and(|error| error.kind() == ErrorKind::CircuitOpen));
        sleep(millis(10)).await;
    }
    (ledger.arrived(), rejected)
}

#[test]
fn a_side_call_to_a_failover_leaves_the_breaker_on() {
    each_paused(cases(Subject::has_breaker), async |(subject, side)| {
        let (tokens, _) = failover(Reply::ok(), Reply::ok());
        let tokens = side.map_or(tokens.clone(), |side| side.around(&tokens));

        let (requests, rejected) = outage(subject, |api| api).await;
        assert!(rejected > 0, "the breaker never opened");
        assert_eq!(outage(subject, |api| with_token(api, tokens)).await, (requests, rejected));
    });
}

#[test]
fn a_side_call_to_a_failover_neither_hurries_a_retry_nor_is_moved_by_it() {
    each_paused(cases(Subject::has_retry), async |(subject, side)| {
        let script = || [Reply::status(503), Reply::status(503), Reply::ok()];
        let (api, alone) = mock(script());
        assert_served(subject.around(&api).send(get()).await);

        let (tokens, [primary, standby]) = failover(Reply::ok(), Reply::ok());
        let tokens = side.map_or(tokens.clone(), |side| side.around(&tokens));
        let (api, beside) = mock(script());
        assert_served(subject.around(&with_token(api, tokens)).send(get()).await);

        assert_eq!((gaps(&beside), primary.arrived(), standby.arrived()), (gaps(&alone), 3, 0));
    });
}
