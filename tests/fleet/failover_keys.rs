//! A request that may have run at one endpoint reaches no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use steadfast::{
    Endpoint, EventKind, GaveUp, HedgeLayer, Hedging, Report, ResilienceLayer, ResponseExt, Scope,
};
use steadfast_test::{Mock, Reply, Script};
use tokio::time::sleep;
use tower::{Service, ServiceExt, service_fn};
use tower_http::follow_redirect::FollowRedirectLayer;

use crate::readiness::buffered;
use crate::support::*;

async fn report(client: &Client, request: http::Request<Body>) -> Report {
    send(client, request).await.map_or_else(|error| error.report(), |response| response.report())
}

#[tokio::test(start_paused = true)]
async fn an_ambiguous_post_goes_nowhere_else() {
    let (a, b) = (Mock::new(Reply::lost()), Mock::new(Reply::ok()));
    let report = report(&wrap(retry(), boxed(over(&[&a, &b]).shared_keys())), post("/")).await;
    assert_eq!((report.ambiguous, report.gave_up), (true, Some(GaveUp::NotRepeatable)));
    assert_eq!(arrived([&a, &b]), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_retried_only_where_it_was_seen() {
    let (a, c) = (Mock::new(Reply::refused()), Mock::new(Reply::ok()));
    let b = Mock::new(Script::sequence([Reply::lost(), Reply::refused(), Reply::ok()]));
    send(&wrap(retry(), boxed(over(&[&a, &b, &c]))), keyed("/")).await.unwrap();
    assert_eq!(arrived([&a, &b, &c]), [1, 3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_key_moves_between_endpoints_that_share_keys() {
    let (a, b) = (Mock::new(Reply::lost()), Mock::new(Reply::ok()));
    let client = wrap(retry().generate_keys(true), boxed(over(&[&a, &b]).shared_keys()));
    send(&client, post("/")).await.unwrap();
    let [first, second] = [a, b].map(|mock| mock.ledger().requests()[0].headers["idempotency-key"].clone());
    assert_eq!(first, second);
}

#[tokio::test(start_paused = true)]
async fn a_key_stays_put_whatever_stands_between_the_layers() {
    fn hedge(inner: Client) -> Client {
        wrap(HedgeLayer::after(ms(10)), inner)
    }
    let stacks: [fn(Client) -> Client; 9] = [
        |inner| wrap(ResilienceLayer::default(), inner),
        |inner| wrap(retry(), buffered(inner)),
        |inner| wrap(retry(), wrap(retry(), inner)),
        |inner| wrap(retry().hedge(Hedging::after(ms(10))).unwrap(), inner),
        |inner| wrap(retry(), hedge(inner)),
        |inner| hedge(wrap(retry(), inner)),
        |inner| hedge(buffered(inner)),
        |inner| hedge(buffered(wrap(retry(), inner))),
        |inner| wrap(retry(), buffered(hedge(inner))),
    ];
    for (at, stack) in stacks.into_iter().enumerate() {
        let (a, b) = (Mock::new(Reply::lost().delay(ms(50))), Mock::new(Reply::ok()));
        let report = report(&stack(boxed(over(&[&a, &b]).round_robin())), keyed("/")).await;
        assert!(report.ambiguous && b.ledger().arrived() == 0, "stack {at}: {report:?}");
    }
}

/// A timeout over a busy service makes its call later, out of the retry layer's sight.
#[tokio::test(start_paused = true)]
async fn a_key_stays_put_when_only_one_attempt_is_out_of_sight() {
    let (a, b) = (once(Reply::refused(), Reply::ok()), Mock::new(Reply::lost()));
    let (inner, calls) = (boxed(over(&[&a, &b]).round_robin()), Arc::new(AtomicUsize::new(0)));
    let second_is_late = service_fn(move |request| match calls.fetch_add(1, Ordering::Relaxed) {
        1 => Box::pin(inner.clone().oneshot(request)),
        _ => inner.clone().call(request),
    });
    assert!(report(&wrap(retry(), boxed(second_is_late)), keyed("/")).await.ambiguous);
    assert_eq!((a.ledger().ran(), b.ledger().ran()), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn a_key_goes_nowhere_once_its_endpoint_is_open_or_gone() {
    for removed in [false, true] {
        let (a, b) = (Mock::new(Reply::lost()), Mock::new(Reply::ok()));
        let endpoints = over(&[&a, &b]);
        let (set, handle) = (endpoints.endpoints(), endpoints.handle());
        let call = start(&wrap(retry(), boxed(endpoints)), keyed("/"));
        sleep(ms(100)).await;
        if removed {
            set.replace([Endpoint::new("b", bare(&b))]).unwrap()
        } else {
            handle.force_open("a")
        }
        assert!(call.await.unwrap().unwrap_err().is_ambiguous());
        assert_eq!(arrived([&a, &b]), [1, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_layer_does_not_resend_because_an_inner_layers_retry_was_turned_away() {
    let (a, b) = (Mock::new(Reply::status(429)), Mock::new(Reply::ok()));
    let inner = retry().generate_keys(true);
    let control = inner.control();
    // The abort lifts as soon as it has turned the inner layer's retry away.
    let inner = inner.on_event({
        let control = control.clone();
        move |event| {
            if matches!(event.kind, EventKind::Rejected(_)) {
                control.resume(Scope::All);
            }
        }
    });
    let call = start(&wrap(retry(), wrap(inner, boxed(over(&[&a, &b])))), post("/"));
    sleep(ms(100)).await;
    control.abort(Scope::All);
    assert_eq!(call.await.unwrap().unwrap_err().attempts(), 1);
    assert_eq!(arrived([&a, &b]), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_key_does_not_move_to_where_a_redirects_follow_up_went() {
    let a = Mock::new(Reply::status(303).header("location", "/receipt"));
    let b = Mock::new(Reply::ok().delay(ms(100)));
    let redirected = wrap(FollowRedirectLayer::new(), wrap(retry(), boxed(over(&[&a, &b]))));
    send(&wrap(HedgeLayer::after(ms(10)), redirected), keyed("/")).await.unwrap();
    let methods: Vec<_> = b.ledger().requests().into_iter().map(|seen| seen.method).collect();
    assert_eq!(methods, [http::Method::GET]);
}
