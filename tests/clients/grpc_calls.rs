//! A generated client around a real channel.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use steadfast::grpc::{self, IdempotentMethods};
use steadfast::{CircuitBreakerLayer, GaveUp, Repeatable, ResilienceLayer, RetryLayer, TimeoutLayer};
use steadfast_test::{ClosedPort, Reply, Server};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Request, Status};
use tonic_types::{ErrorDetails, StatusExt};
use tower::{Layer, ServiceBuilder};

use crate::shop::shop_client::ShopClient;
use crate::shop::{self, Echo, Item, item};
use crate::support::*;

fn outbox() -> (mpsc::UnboundedSender<Item>, UnboundedReceiverStream<Item>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, receiver.into())
}

/// Makes each kind of call, in a spawned task.
macro_rules! all_four_kinds {
    ($client:expr) => {{
        let mut client = $client;
        let calls = async move {
            assert_eq!(client.get(item("a")).await.unwrap().into_inner(), item("a"));
            let upload = client.upload(tokio_stream::iter([item("a"), item("b")])).await;
            assert_eq!(upload.unwrap().into_inner(), item("a,b"));
            // The list never ends, so its first item can only come if nothing collects it.
            let mut list = client.list(item("a,hang")).await.unwrap().into_inner();
            assert_eq!(list.message().await.unwrap(), Some(item("a")));
            // Each message is written only once the last has been answered.
            let (say, said) = outbox();
            let mut heard = client.chat(said).await.unwrap().into_inner();
            for name in ["a", "b", "c"] {
                say.send(item(name)).unwrap();
                assert_eq!(heard.message().await.unwrap(), Some(item(name)));
            }
            drop(say);
            assert_eq!(heard.message().await.unwrap(), None);
        };
        tokio::spawn(calls).await.unwrap()
    }};
}

fn sign(mut request: Request<()>) -> Result<Request<()>, Status> {
    request.metadata_mut().append("signature", "me".parse().unwrap());
    Ok(request)
}

#[tokio::test]
async fn every_kind_of_call_flows_through_the_one_layer() {
    all_four_kinds!(wired(&quick().repeatable("*"), Echo::default().spawn().unwrap()));
}

#[tokio::test]
async fn every_kind_of_call_flows_through_the_four_layers_and_an_interceptor() {
    let stack = ServiceBuilder::new()
        .layer(TimeoutLayer::new(Duration::from_secs(30)))
        .layer(RetryLayer::default())
        .layer(CircuitBreakerLayer::default())
        .layer(TimeoutLayer::new(Duration::from_secs(15)))
        .service(channel(Echo::default().spawn().unwrap()));
    all_four_kinds!(ShopClient::with_interceptor(stack, sign));
}

#[tokio::test]
async fn an_interceptor_runs_once_outside_the_stack_and_for_each_attempt_inside() {
    let server = Server::start([unavailable(), unavailable(), answer("a")]).await;
    let count = std::sync::Arc::new(AtomicU32::new(0));
    let number = move |mut request: Request<()>| {
        request.metadata_mut().append("nonce", count.fetch_add(1, SeqCst).into());
        Ok(request)
    };
    let inner = tonic::service::InterceptorLayer::new(number).layer(channel(server.url("")));
    let stack = quick().repeatable("*").layer(inner);
    let mut client = ShopClient::new(tonic::service::InterceptorLayer::new(sign).layer(stack));
    client.get(item("a")).await.unwrap();
    assert_eq!(sent(server.ledger(), "signature"), ["me"; 3]);
    assert_eq!(sent(server.ledger(), "nonce"), ["0", "1", "2"]);
}

#[tokio::test]
async fn a_repeatable_method_is_retried_with_no_body_code() {
    let calls = AtomicU32::new(0);
    let shop = Echo::with(move |_, _| match calls.fetch_add(1, SeqCst) {
        0 | 1 => Err(Status::unavailable("not yet")),
        _ => Ok(()),
    });
    let mut client = wired(&quick().repeatable("shop.Shop/Get"), shop.spawn().unwrap());
    assert_eq!(client.get(item("tea")).await.unwrap().into_inner(), item("tea"));
}

/// How many attempts Get, Put, Buy and List each make against a server that is always UNAVAILABLE.
async fn attempts(layer: ResilienceLayer) -> [u32; 4] {
    let (mut client, _) = mocked(&layer.without_breaker(), unavailable());
    [
        client.get(item("a")).await.unwrap_err(),
        client.put(item("a")).await.unwrap_err(),
        client.buy(item("a")).await.unwrap_err(),
        client.list(item("a")).await.unwrap_err(),
    ]
    .map(|status| report(&status).attempts)
}

#[tokio::test(start_paused = true)]
async fn methods_become_repeatable_by_name_pattern_or_descriptor() {
    let declared =
        || quick().idempotent_methods(IdempotentMethods::from_descriptor_set(shop::DESCRIPTOR_SET).unwrap());
    assert_eq!(attempts(quick()).await, [1, 1, 1, 1]);
    assert_eq!(attempts(quick().repeatable("/shop.Shop/Put")).await, [1, 4, 1, 1]);
    assert_eq!(attempts(quick().repeatable("shop.Shop/*t")).await, [4, 4, 1, 4]);
    assert_eq!(attempts(declared()).await, [4, 4, 1, 4]);
    assert_eq!(attempts(declared().unrepeatable("*/Put")).await, [4, 1, 1, 4]);
    assert_eq!(IdempotentMethods::from_descriptor_set(b"\xff\xff").unwrap_err().setting(), "descriptor_set");
}

#[tokio::test(start_paused = true)]
async fn one_call_can_be_marked_repeatable() {
    let (mut client, _) = mocked(&quick(), [unavailable(), answer("a")]);
    let mut request = Request::new(item("a"));
    request.extensions_mut().insert(Repeatable(true));
    assert_eq!(client.buy(request).await.unwrap().into_inner(), item("a"));
}

#[tokio::test]
async fn every_retry_is_readied_on_the_channel() {
    let script = steadfast_test::Script::from_fn(|request| {
        if request.headers.contains_key("grpc-previous-rpc-attempts") { answer("a") } else { unavailable() }
    });
    let server = Server::start(script).await;
    let endpoint = tonic::transport::Endpoint::from_shared(server.url("")).unwrap();
    let channel = endpoint.buffer_size(1).concurrency_limit(1).connect_lazy();
    let client: Wired = ShopClient::new(quick().repeatable("*").without_breaker().layer(channel));
    let calls = (0..20).map(|_| async { client.clone().get(item("a")).await });
    futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(server.ledger().arrived(), 40);
}

#[tokio::test]
async fn a_hedge_is_readied_on_the_channel() {
    let policy = serde_json::json!({ "hedgingPolicy": { "maxAttempts": 3 } });
    let script = [Reply::stall(), Reply::stall(), answer("third")];
    let (mut client, _server) = scripted(&configured(for_all(policy)), script).await;
    assert_eq!(client.get(item("a")).await.unwrap().into_inner(), item("third"));
}

#[tokio::test]
async fn a_refused_stream_is_replayed_from_its_start_while_it_is_still_being_written() {
    let (mut client, server) = scripted(&quick(), [Reply::refused(), Reply::grpc_echo()]).await;
    let (say, said) = outbox();
    say.send(item("first")).unwrap();
    let mut heard = client.chat(said).await.unwrap().into_inner();
    assert_eq!(heard.message().await.unwrap(), Some(item("first")));
    say.send(item("second")).unwrap();
    drop(say);
    assert_eq!(heard.map(Result::unwrap).collect::<Vec<_>>().await, [item("second")]);
    assert_eq!((server.ledger().arrived(), server.ledger().ran()), (2, 1));
}

#[tokio::test]
async fn a_cancelled_call_is_cancelled_and_not_sent_again() {
    let (mut client, server) = scripted(&quick().repeatable("*"), answer("a")).await;
    let (_say, said) = outbox();
    let mut request = Request::new(said);
    let handle = request.cancellation_handle();
    let call = tokio::spawn(async move { client.upload(request).await });
    server.ledger().wait_until(|ledger| ledger.arrived() == 1).await;
    handle.cancel();
    let status = call.await.unwrap().unwrap_err();
    assert_eq!((status.code(), report(&status).attempts), (Code::Cancelled, 1));
}

#[tokio::test]
async fn a_message_that_cannot_be_encoded_is_not_retried_and_blames_no_server() {
    let layer = touchy().retry_policy(QUICK).repeatable("*");
    let (client, _server) = scripted(&layer, answer("a")).await;
    let mut client = client.max_encoding_message_size(4);
    for _ in 0..4 {
        assert_eq!(report(&client.get(item("far too long")).await.unwrap_err()).attempts, 1);
    }
    client.get(item("a")).await.unwrap();
}

#[tokio::test]
async fn the_breaker_counts_a_status_in_either_place() {
    for reply in
        [unavailable(), in_trailers(Code::Unavailable), answer("a").grpc_trailer_status(Code::Internal)]
    {
        let (mut client, server) = scripted(&touchy(), reply).await;
        for _ in 0..3 {
            client.get(item("a")).await.unwrap_err();
        }
        let status = client.get(item("a")).await.unwrap_err();
        assert_eq!((status.code(), server.ledger().arrived()), (Code::Unavailable, 3));
        assert!(!grpc::is_ambiguous(&status) && report(&status).retry_after.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_codes_that_mean_trouble_open_the_breaker() {
    use Code::*;
    for code in (1..=16).map(Code::from) {
        for reply in [Reply::grpc_status(code), in_trailers(code)] {
            let (mut client, ledger) = mocked(&touchy(), reply);
            for _ in 0..5 {
                client.get(item("a")).await.unwrap_err();
            }
            let opens = matches!(code, Unavailable | Internal | Unknown | DeadlineExceeded | DataLoss);
            assert_eq!(ledger.arrived(), if opens { 3 } else { 5 }, "{code:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_config_only_trailers_only_unavailable_is_retried() {
    for code in (1..=16).map(Code::from) {
        let retried = if code == Code::Unavailable { 4 } else { 1 };
        for (reply, expected) in [(Reply::grpc_status(code), retried), (in_trailers(code), 1)] {
            let (mut client, ledger) = mocked(&quick().repeatable("*"), reply);
            assert_eq!(client.get(item("a")).await.unwrap_err().code(), code);
            assert_eq!(ledger.arrived(), expected, "{code:?}");
        }
    }
}

#[tokio::test]
async fn one_layer_keeps_two_channels_apart() {
    let (layer, closed) = (touchy(), ClosedPort::reserve());
    let (mut dead, mut alive) =
        (wired(&layer, closed.url("")), wired(&layer, Echo::default().spawn().unwrap()));
    for _ in 0..3 {
        dead.get(item("a")).await.unwrap_err();
    }
    assert_eq!(report(&dead.get(item("a")).await.unwrap_err()).gave_up, Some(GaveUp::Rejected));
    alive.get(item("a")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_callers_timeout_covers_the_call_and_shrinks_with_each_attempt() {
    let (mut client, ledger) = mocked(&exact().repeatable("*"), pushback("700"));
    let start = Instant::now();
    let status = client.get(within("a", ms(2000))).await.unwrap_err();
    assert_eq!(timeouts(&ledger), [ms(2000), ms(1300), ms(600)]);
    assert_eq!((status.code(), report(&status).gave_up), (Code::Unavailable, Some(GaveUp::Deadline)));
    assert_eq!(start.elapsed(), ms(1400));
}

#[tokio::test(start_paused = true)]
async fn a_default_limit_is_not_sent_and_lets_a_stream_go_quiet() {
    let (mut client, ledger) = mocked(&quick(), answer("a").stall_body());
    let mut list = client.list(item("a")).await.unwrap().into_inner();
    list.message().await.unwrap();
    assert!(tokio::time::timeout(HOUR, list.message()).await.is_err());
    assert_eq!(sent(&ledger, "grpc-timeout"), ["-"]);
}

#[tokio::test(start_paused = true)]
async fn the_callers_timeout_replaces_the_default_limits_and_ends_a_stream() {
    let (mut client, _) = mocked(&quick().repeatable("*"), answer("a").delay(ms(100_000)).stall_body());
    let start = Instant::now();
    let mut list = client.list(within("a", HOUR)).await.unwrap().into_inner();
    list.message().await.unwrap();
    assert_eq!((list.message().await.unwrap_err().code(), start.elapsed()), (Code::DeadlineExceeded, HOUR));
}

#[tokio::test]
async fn an_enormous_timeout_is_rewritten_within_eight_digits() {
    let layer = quick().repeatable("*").timeout(Duration::MAX).attempt_timeout(Duration::MAX);
    let (mut client, server) = scripted(&layer, [unavailable(), answer("a")]).await;
    let mut request = Request::new(item("a"));
    request.metadata_mut().insert("grpc-timeout", "99999999H".parse().unwrap());
    client.get(request).await.unwrap();
    assert_eq!(timeouts(server.ledger()).iter().filter(|sent| **sent > HOUR * 24 * 365).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn retry_info_sets_the_delay_and_junk_details_do_not() {
    let details = ErrorDetails::with_retry_info(Some(ms(2500)));
    let mut headers = http::HeaderMap::new();
    Status::with_error_details(Code::Unavailable, "", details).add_header(&mut headers).unwrap();
    let encoded = headers["grpc-status-details-bin"].to_str().unwrap();
    let padded = format!("{encoded}{}", "=".repeat(encoded.len().wrapping_neg() % 4));
    for (value, expected) in [(encoded, 2500..=2500), (&padded, 2500..=2500), ("!!", 0..=2), ("AAAA", 0..=2)]
    {
        let script = [unavailable().header("grpc-status-details-bin", value), answer("a")];
        let (mut client, ledger) = mocked(&exact().repeatable("*"), script);
        client.get(item("a")).await.unwrap();
        assert!(expected.contains(&gaps(&ledger)[0].as_millis()), "{value}: {:?}", gaps(&ledger));
    }
}
