//! A call reads a handler's deadline once, when it starts. Neither it nor its body adopts the deadline of
//! whoever polls it later.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use steadfast::ServerLayer;

use crate::isolate::each_paused;
use crate::subject::{Subject, assert_served, subjects};
use crate::support::*;

/// Runs `work` as the handler of `request`, under the default `ServerLayer`, and gives the status.
fn handle(request: Text, work: impl Future<Output = ()> + Send + 'static) -> BoxFuture<'static, u16> {
    let work = Arc::new(Mutex::new(Some(work.boxed())));
    let handler = service_fn(move |_: Text| {
        let work = work.lock().unwrap().take().expect("a handler runs once");
        work.map(|()| Ok::<_, Error>(Response::new(axum::body::Body::empty())))
    });
    let response = ServerLayer::default().layer(handler).oneshot(request);
    response.map(|response| response.unwrap().status().as_u16()).boxed()
}

/// A request whose sender will wait 20 ms.
fn impatient() -> Text {
    with_header(get(), "grpc-timeout", "20m")
}

/// Has 50 handlers await one call, which a 51st joins after 100 ms with little time to spare.
async fn share_with_an_impatient_handler(client: Client) {
    let call = client.send(get()).map(|answer| answer.map(|response| response.status())).shared();
    let served = Arc::new(AtomicUsize::new(0));
    let wait = || {
        let served = served.clone();
        call.clone()
            .map(move |status| _ = served.fetch_add(usize::from(status.is_ok_and(|it| it == 200)), Relaxed))
    };
    let patient: Vec<_> = (0..50).map(|_| tokio::spawn(handle(get(), wait()))).collect();

    sleep(millis(100)).await;
    let hasty = handle(impatient(), call.clone().map(drop)).await;
    join_all(patient).await;
    assert_eq!((served.load(Relaxed), hasty), (50, 504));
}

#[test]
fn an_impatient_handler_does_not_fail_a_call_that_others_share() {
    each_paused(subjects(), async |subject| {
        let (inner, ledger) = mock(Reply::ok().delay(secs(1)));
        share_with_an_impatient_handler(subject.around(&restless(inner))).await;
        assert_eq!(ledger.arrived(), 1);
    });
}

#[test]
fn an_impatient_handler_does_not_cost_a_shared_call_its_retry() {
    each_paused(subjects().filter(Subject::has_retry), async |subject| {
        let (inner, ledger) = mock([Reply::status(503).delay(millis(110)), Reply::ok()]);
        share_with_an_impatient_handler(subject.around(&restless(inner))).await;
        assert_eq!(ledger.arrived(), 2);
    });
}

/// Wakes its caller every 5 ms, as a socket might, so that each of those who share a call gets to poll it.
fn restless(inner: Client) -> Client {
    service_fn(move |request| {
        let mut reply = inner.0.clone().oneshot(request).boxed();
        async move {
            loop {
                if let Ok(result) = tokio::time::timeout(millis(5), &mut reply).await {
                    return result;
                }
            }
        }
    })
    .erase()
}

#[test]
fn a_call_that_began_elsewhere_outlasts_a_handler_that_polled_it() {
    each_paused(subjects(), async |subject| {
        let call = subject.around(&mock(Reply::ok().delay(secs(1))).0).send(get());
        let call = call.map(|answer| answer.map(|response| response.status())).shared();
        abandon(millis(100), call.clone()).await;
        let hasty = handle(impatient(), call.clone().map(drop)).await;
        assert_eq!(call.await.unwrap(), 200);
        assert_eq!(hasty, 504);
    });
}

#[test]
fn a_call_outlasts_a_shorter_operation_that_polled_it() {
    each_paused(subjects(), async |subject| {
        let mut call = subject.around(&mock(Reply::ok().delay(secs(3))).0).send(get());
        abandon(millis(100), &mut call).await;
        let waited = timeout(1).execute_once(|| (&mut call).map(Ok::<_, Error>)).await;
        assert_eq!(waited.unwrap_err().kind(), ErrorKind::Timeout);
        assert_served(call.await);
    });
}

#[test]
fn a_call_keeps_the_deadline_of_the_handler_that_began_it() {
    each_paused(subjects(), async |subject| {
        let call = subject.around(&mock(Reply::stall()).0).send(post()).map(Result::err).shared();
        let start = Instant::now();
        assert_eq!(handle(impatient(), abandon(millis(5), call.clone())).await, 200);

        let error = tokio::time::timeout(secs(3600), call).await.expect("the call has no deadline").unwrap();
        assert_eq!((error.kind(), start.elapsed()), (ErrorKind::Timeout, millis(20)));
    });
}

/// The body of a response whose first chunk has been read, and whose others come 3 s apart.
async fn slow_body(subject: Subject) -> AnyBody {
    let (inner, _) = mock(Reply::ok().chunks(["one ", "two ", "three"]).gap(secs(3)));
    let mut body = subject.around(&inner).send(get()).await.unwrap().into_body();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "one ");
    body
}

#[test]
fn a_body_loses_nothing_to_a_shorter_timeout_around_one_read() {
    each_paused(subjects().filter(Subject::is_http), async |subject| {
        let mut body = slow_body(subject).await;
        let read = timeout(1).execute_once(|| body.frame().map(Ok::<_, Error>)).await;
        assert_eq!(text(Response::new(body)).await.unwrap(), "two three");
        assert_eq!(read.unwrap_err().kind(), ErrorKind::Timeout);
    });
}

#[test]
fn a_body_loses_nothing_to_an_impatient_handler_that_read_from_it() {
    each_paused(subjects().filter(Subject::is_http), async |subject| {
        let body = Arc::new(tokio::sync::Mutex::new(slow_body(subject).await));
        let mut borrowed = body.clone().lock_owned().await;
        let status = handle(impatient(), async move { drop(borrowed.frame().await) }).await;
        let body = Arc::into_inner(body).expect("the handler is gone").into_inner();
        assert_eq!(text(Response::new(body)).await.unwrap(), "two three");
        assert_eq!(status, 504);
    });
}
