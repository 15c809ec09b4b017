//! A handler may act on a request's head, so a body that was never sent or never understood proves nothing.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use steadfast::{Resilience, grpc};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status, Streaming};

use crate::cases::*;
use crate::shop::shop_client::ShopClient;
use crate::shop::shop_server::{Shop, ShopServer};
use crate::shop::{self, Item, item};
use crate::support::*;

type Handled<T> = Result<tonic::Response<T>, Status>;
type Items = stream::BoxStream<'static, Result<Item, Status>>;

/// A shop whose handlers do their work first. Then they fail with `fails_with`, or read their messages.
#[derive(Clone, Default)]
struct Eager {
    runs: Arc<AtomicUsize>,
    fails_with: Option<Code>,
}

impl Eager {
    fn run(&self) -> Result<(), Status> {
        self.runs.fetch_add(1, SeqCst);
        self.fails_with.map_or(Ok(()), |code| Err(Status::new(code, "after the work")))
    }

    fn serve(&self) -> Resilience<Channel> {
        let (incoming, addr) = shop::listen().unwrap();
        let service = ShopServer::new(self.clone()).max_decoding_message_size(64);
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        channel(format!("http://{addr}"))
    }
}

#[tonic::async_trait]
impl Shop for Eager {
    type ListStream = Items;
    type ChatStream = Items;

    async fn get(&self, request: tonic::Request<Item>) -> Handled<Item> {
        self.buy(request).await
    }

    async fn put(&self, request: tonic::Request<Item>) -> Handled<Item> {
        self.buy(request).await
    }

    async fn buy(&self, request: tonic::Request<Item>) -> Handled<Item> {
        self.run().map(|()| request.into_inner().into())
    }

    async fn list(&self, _: tonic::Request<Item>) -> Handled<Items> {
        self.run().map(|()| stream::empty().boxed().into())
    }

    async fn upload(&self, mut request: tonic::Request<Streaming<Item>>) -> Handled<Item> {
        self.run()?;
        while request.get_mut().message().await?.is_some() {}
        Ok(item("stored").into())
    }

    async fn chat(&self, request: tonic::Request<Streaming<Item>>) -> Handled<Items> {
        self.run().map(|()| request.into_inner().boxed().into())
    }
}

fn channel(url: String) -> Resilience<Channel> {
    resilience().layer(Endpoint::from_shared(url).unwrap().connect_lazy())
}

/// An `Item` whose name need not be text.
#[derive(Clone, PartialEq, prost::Message)]
struct RawItem {
    #[prost(bytes = "vec", tag = "1")]
    name: Vec<u8>,
}

/// Sends one message to any of the shop's methods, and gives the status that the call fails with.
async fn send_raw(channel: Resilience<Channel>, method: &str, name: &[u8]) -> Status {
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await.unwrap();
    let (message, path) = (RawItem { name: name.into() }, format!("/shop.Shop/{method}").parse().unwrap());
    let codec = tonic_prost::ProstCodec::<RawItem, Item>::default();
    client.unary(tonic::Request::new(message), path, codec).await.unwrap_err()
}

#[tokio::test]
async fn a_streaming_handler_that_fails_before_any_message_ran_once_and_is_ambiguous() {
    let mut cases = Cases::default();
    for code in [Code::Unavailable, Code::Cancelled, Code::ResourceExhausted, Code::Aborted, Code::Internal] {
        let shop = Eager { fails_with: Some(code), ..Eager::default() };
        let status = ShopClient::new(shop.serve()).upload(stream::pending()).await.unwrap_err();
        let found = (status.code(), grpc::is_ambiguous(&status), shop.runs.load(SeqCst));
        cases.check(code, found == (code, true, 1), found);
    }
}

#[tokio::test]
async fn a_message_that_a_running_handler_cannot_decode_is_ambiguous() {
    let mut cases = Cases::default();
    for method in ["Upload", "Chat"] {
        for (fault, name) in [("not text", &[0xff; 4][..]), ("too large", &[b'a'; 100])] {
            let shop = Eager::default();
            let status = send_raw(shop.serve(), method, name).await;
            let found = (grpc::is_ambiguous(&status), shop.runs.load(SeqCst));
            cases.check((method, fault), found == (true, 1), (found, status));
        }
    }
}

/// The server's status is the same as for a streaming call, whose handler has started by then.
#[tokio::test]
async fn a_unary_message_that_cannot_be_decoded_does_not_run_but_proves_nothing() {
    for name in [&[0xff; 4][..], &[b'a'; 100]] {
        let shop = Eager::default();
        let status = send_raw(shop.serve(), "Buy", name).await;
        let attempts = grpc::report(&status).unwrap().attempts;
        assert_eq!(
            (grpc::is_ambiguous(&status), attempts, shop.runs.load(SeqCst)),
            (true, 1, 0),
            "{status:?}"
        );
    }
}

#[tokio::test]
async fn a_call_that_tonic_turns_away_before_its_handler_is_definite() {
    let shop = Eager::default();
    let unknown_method = send_raw(shop.serve(), "Steal", b"tea").await;
    let mut compressed = tonic::Request::new(stream::iter([item("tea")]));
    compressed.metadata_mut().insert("grpc-encoding", "snappy".parse().unwrap());
    let unknown_encoding = ShopClient::new(shop.serve()).upload(compressed).await.unwrap_err();
    for status in [unknown_method, unknown_encoding] {
        assert_eq!((status.code(), grpc::is_ambiguous(&status)), (Code::Unimplemented, false));
    }
    assert_eq!(shop.runs.load(SeqCst), 0);
}

/// Here the client makes the UNIMPLEMENTED itself, after the call has run.
#[tokio::test]
async fn a_reply_in_an_unknown_encoding_is_ambiguous() {
    let server = Server::start(Reply::grpc([""]).header("grpc-encoding", "snappy")).await;
    let status = ShopClient::new(channel(server.url(""))).buy(item("tea")).await.unwrap_err();
    assert_eq!(
        (status.code(), grpc::is_ambiguous(&status), server.ledger().ran()),
        (Code::Unimplemented, true, 1)
    );
}

#[tokio::test]
async fn a_stream_that_is_cut_off_before_its_first_message_is_ambiguous() {
    let mut cases = Cases::default();
    for (name, reply) in [
        ("hung up", Reply::hang_up()),
        ("cancelled", Reply::reset_with(h2::Reason::CANCEL)),
        ("reset with no error", Reply::reset_with(h2::Reason::NO_ERROR)),
    ] {
        let server = Server::start(reply.before_body().run_on_head()).await;
        let status = ShopClient::new(channel(server.url(""))).upload(stream::pending()).await.unwrap_err();
        let found = (grpc::is_ambiguous(&status), server.ledger().ran());
        cases.check(name, found == (true, 1), (found, status));
    }
}

/// A body that another call feeds can fail with that call's proof, which hyper puts in this call's error.
#[tokio::test]
async fn a_body_that_fails_with_a_refusal_after_its_head_ran_is_ambiguous() {
    let mut cases = Cases::default();
    let refusals: [(_, fn() -> BoxError); 2] = [
        ("REFUSED_STREAM", || h2::Error::from(h2::Reason::REFUSED_STREAM).into()),
        ("not sent", || Error::not_sent("refused").into()),
    ];
    for wire in WIRES {
        for (name, refusal) in refusals {
            let server = Server::start(Reply::ok().run_on_head()).await;
            let ledger = server.ledger().clone();
            let body = stream::once(async move {
                ledger.wait_until(|ledger| ledger.ran() > 0).await;
                Err::<Frame<Bytes>, _>(refusal())
            });
            let upload = Request::post(server.url("/pay")).body(Replay::new(StreamBody::new(body))).unwrap();
            let answer = hyper(wire).under(resilience()).send(upload).await;
            cases.ran_and_is_ambiguous((wire, name), Write::Post, server.ledger().ran(), report(&answer));
        }
    }
}
