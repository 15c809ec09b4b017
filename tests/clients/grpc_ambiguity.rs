//! The code and `grpc::is_ambiguous`, for every way that a call can end.

use h2::Reason;
use steadfast::{GaveUp, ResilienceLayer, RetryLayer, grpc};
use steadfast_test::{ClosedPort, Reply, Script, Server};
use tonic::Code::{self, *};
use tonic::Status;
use tower::Layer;

use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;

const FORGED: (&str, &str) = ("steadfast-report", "attempts=9,ambiguous=0");

fn read(status: &Status) -> (Code, bool) {
    (status.code(), grpc::is_ambiguous(status))
}

async fn buy(layer: &ResilienceLayer, script: impl Into<Script>) -> (Status, usize) {
    let (mut client, server) = scripted(layer, script).await;
    (client.buy(item("a")).await.unwrap_err(), server.ledger().arrived())
}

#[tokio::test(start_paused = true)]
async fn each_code_reads_the_same_wherever_the_status_comes() {
    for code in (1..=16).map(Code::from) {
        let ambiguous = matches!(code, Unavailable | Internal | Unknown | DeadlineExceeded | DataLoss)
            || matches!(code, ResourceExhausted | Aborted | Cancelled | OutOfRange);
        for reply in [Reply::grpc_status(code), in_trailers(code), answer("a").grpc_trailer_status(code)] {
            let (mut client, _) = mocked(&quick(), reply);
            assert_eq!(read(&client.buy(item("a")).await.unwrap_err()), (code, ambiguous));
        }
    }
}

#[tokio::test]
async fn a_fault_after_sending_is_ambiguous_and_sent_once() {
    for (name, reply, code) in [
        ("lost", Reply::lost(), Unavailable),
        ("hung up", Reply::hang_up(), Unavailable),
        ("reset", Reply::reset_with(Reason::INTERNAL_ERROR), Internal),
        ("cancelled", Reply::reset_with(Reason::CANCEL), Cancelled),
        ("calm", Reply::reset_with(Reason::ENHANCE_YOUR_CALM), ResourceExhausted),
        ("insecure", Reply::reset_with(Reason::INADEQUATE_SECURITY), PermissionDenied),
        ("broken body", answer("a long name").break_body(), Internal),
        ("undecodable", Reply::grpc([b"\xff\xff"]), Internal),
        ("no message", Reply::grpc_status(Ok), Internal),
        ("no such code", Reply::grpc_status(99), Unknown),
        ("a proxy's 502", Reply::status(502), Unavailable),
        ("a proxy's 500", Reply::status(500), Unknown),
    ] {
        let (status, arrived) = buy(&quick(), reply).await;
        assert_eq!((read(&status), arrived), ((code, true), 1), "{name}: {status:?}");
    }
}

#[tokio::test]
async fn a_proxys_refusal_is_definite() {
    for (http, code) in [(401, Unauthenticated), (403, PermissionDenied), (404, Unimplemented)] {
        assert_eq!(read(&buy(&quick(), Reply::status(http)).await.0), (code, false), "{http}");
    }
}

#[tokio::test]
async fn a_call_that_never_ran_is_retried_and_ends_unavailable_and_definite() {
    for reply in [Reply::refused(), Reply::go_away()] {
        let (status, _) = buy(&quick(), reply).await;
        assert_eq!((read(&status), report(&status).attempts), ((Unavailable, false), 4), "{status:?}");
    }
    let closed = ClosedPort::reserve();
    let status = wired(&quick(), closed.url("")).buy(item("a")).await.unwrap_err();
    assert_eq!((read(&status), report(&status).attempts), ((Unavailable, false), 4));
    let mut causes =
        std::iter::successors(Some(&status as &dyn std::error::Error), |error| (*error).source());
    assert!(causes.any(|cause| cause.is::<tonic::ConnectError>()));
}

#[tokio::test]
async fn an_ambiguous_attempt_outlives_any_later_refusal() {
    for (last, code) in [
        (Reply::grpc_status(NotFound), NotFound),
        (in_trailers(AlreadyExists), AlreadyExists),
        (answer("a").grpc_trailer_status(FailedPrecondition), FailedPrecondition),
        (Reply::status(404), Unimplemented),
        (Reply::refused(), Unavailable),
    ] {
        for first in [Reply::lost(), unavailable()] {
            let (status, _) = buy(&quick().repeatable("*"), [first, last.clone()]).await;
            assert_eq!(read(&status), (code, true), "{status:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_ambiguous_attempt_outlives_the_breaker_that_it_opened() {
    let (mut client, _) = mocked(&touchy().retry_policy(QUICK).repeatable("*"), unavailable());
    let status = client.buy(item("a")).await.unwrap_err();
    assert_eq!((read(&status), report(&status).gave_up), ((Unavailable, true), Some(GaveUp::Rejected)));
    assert_eq!(read(&client.buy(item("a")).await.unwrap_err()), (Unavailable, false));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_late_remembers_an_earlier_attempt() {
    for (first, ambiguous) in [(Reply::refused(), false), (Reply::lost(), true)] {
        let script = [first, answer("a").grpc_trailer_status(NotFound)];
        let (mut client, _) = mocked(&quick().repeatable("*"), script);
        let mut list = client.list(item("a")).await.unwrap().into_inner();
        list.message().await.unwrap();
        let status = list.message().await.unwrap_err();
        assert_eq!((read(&status), report(&status).attempts), ((NotFound, ambiguous), 2));
    }
}

#[tokio::test]
async fn every_timer_ends_the_call_as_deadline_exceeded() {
    let server = Server::start(Reply::stall()).await;
    let endpoint = tonic::transport::Endpoint::from_shared(server.url("")).unwrap();
    let mut by_channel: Wired = ShopClient::new(quick().layer(endpoint.timeout(ms(20)).connect_lazy()));
    for status in [
        by_channel.buy(item("a")).await.unwrap_err(),
        wired(&quick(), server.url("")).buy(within("a", ms(300))).await.unwrap_err(),
        buy(&quick().timeout(ms(300)), Reply::stall()).await.0,
        buy(&quick().attempt_timeout(ms(300)), Reply::stall()).await.0,
        buy(&quick().idle_timeout(ms(20)), answer("a").stall_body()).await.0,
    ] {
        assert_eq!(read(&status), (DeadlineExceeded, true), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_we_hold_back_is_definite() {
    let layer = quick();
    let (mut client, ledger) = mocked(&layer, answer("a"));
    assert_eq!(read(&client.buy(within("a", ms(0))).await.unwrap_err()), (DeadlineExceeded, false));
    layer.breaker_handle().force_open_all();
    assert_eq!(read(&client.buy(item("a")).await.unwrap_err()), (Unavailable, false));
    layer.breaker_handle().reset_all();
    layer.control().stop();
    assert_eq!(read(&client.buy(item("a")).await.unwrap_err()), (Unavailable, false));
    assert_eq!(ledger.arrived(), 0);
}

#[tokio::test]
async fn a_reply_that_is_too_large_is_ambiguous() {
    let (client, _server) = scripted(&quick(), answer("far too long")).await;
    let status = client.max_decoding_message_size(4).buy(item("a")).await.unwrap_err();
    assert_eq!(read(&status), (OutOfRange, true));
}

fn forgeries() -> [Reply; 5] {
    let (name, value) = FORGED;
    [
        unavailable().header(name, value).header(name, value),
        in_trailers(Internal).trailer(name, value),
        in_trailers(Internal).header(name, value),
        Reply::grpc([b"\xff\xff"]).header(name, value).trailer(name, value),
        Reply::status(502).header(name, value),
    ]
}

#[tokio::test]
async fn a_report_that_the_server_sent_is_never_believed() {
    for reply in forgeries() {
        let server = Server::start(reply).await;
        let retry_alone = RetryLayer::new(QUICK).layer(channel(server.url("")));
        for status in [
            wired(&quick(), server.url("")).buy(item("a")).await.unwrap_err(),
            ShopClient::new(retry_alone).buy(item("a")).await.unwrap_err(),
        ] {
            assert!(grpc::is_ambiguous(&status), "{status:?}");
            assert!(grpc::report(&status).is_none_or(|report| report.attempts == 1));
        }
    }
}

/// A gateway that returns a backend's status passes its own report on with it.
#[tokio::test]
async fn a_report_from_the_wire_is_not_believed_without_a_stack_either() {
    for reply in forgeries() {
        let server = Server::start(reply).await;
        let status = ShopClient::new(channel(server.url(""))).buy(item("a")).await.unwrap_err();
        assert_eq!((grpc::is_ambiguous(&status), grpc::report(&status)), (true, None));
    }
}

#[tokio::test]
async fn the_servers_message_and_metadata_arrive_untouched() {
    let reply = unavailable().header("grpc-message", "come%20back").header("region", "north");
    let (status, arrived) = buy(&quick().repeatable("*"), reply).await;
    assert_eq!((status.message(), arrived), ("come back", 4));
    assert_eq!(status.metadata().get("region").unwrap(), "north");
    assert_eq!(report(&status).gave_up, Some(GaveUp::Exhausted));
}

#[tokio::test]
async fn a_url_that_can_never_work_gets_one_attempt() {
    let status = wired(&quick(), "/no/host".into()).buy(item("a")).await.unwrap_err();
    assert_eq!((read(&status), report(&status).attempts), ((Unavailable, false), 1), "{status:?}");
}

#[tokio::test]
async fn a_channel_whose_worker_is_gone_proves_nothing() {
    use std::sync::{Arc, Mutex};

    /// Holds the channel's tasks without running them.
    #[derive(Clone, Default)]
    struct Shelf(Arc<Mutex<Vec<Box<dyn Send>>>>);

    impl<F: Send + 'static> hyper::rt::Executor<F> for Shelf {
        fn execute(&self, task: F) {
            self.0.lock().unwrap().push(Box::new(task));
        }
    }

    let (shelf, port) = (Shelf::default(), ClosedPort::reserve());
    let endpoint = tonic::transport::Endpoint::from_shared(port.url("")).unwrap().executor(shelf.clone());
    let mut client: Wired = ShopClient::new(quick().layer(endpoint.connect_lazy()));
    let (result, ()) = tokio::join!(biased; client.buy(item("a")), async { shelf.0.lock().unwrap().clear() });
    assert_eq!(read(&result.unwrap_err()), (Unavailable, true));
}
