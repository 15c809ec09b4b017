//! The gRPC service of `shop.proto`: its generated client and server, and a server to run.
//!
//! `generated.rs` and `shop.bin` are checked in, so that nothing needs `protoc`. To remake them, give
//! `protox::compile`'s descriptor set to `tonic_prost_build::configure().compile_fds`, and save the
//! set, without its source info, as `shop.bin`.
#![allow(dead_code, missing_docs, unreachable_pub, reason = "each user takes a different part")]

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

include!("generated.rs");

/// The encoded descriptor set of `shop.proto`.
pub const DESCRIPTOR_SET: &[u8] = include_bytes!("shop.bin");

pub fn item(name: impl Into<String>) -> Item {
    Item { name: name.into() }
}

/// Listens on a free loopback port.
pub fn listen() -> std::io::Result<(TcpIncoming, SocketAddr)> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    incoming.local_addr().map(|addr| (incoming, addr))
}

type Answer<T> = Result<Response<T>, Status>;
type Items = Pin<Box<dyn Stream<Item = Result<Item, Status>> + Send>>;
type Hook = dyn Fn(&'static str, &Item) -> Result<(), Status> + Send + Sync;

/// A shop that hands back what it is given.
///
/// `Upload` joins the names with commas, and `List` splits a name at them. An item named "hang" is
/// never answered.
#[derive(Clone, Default)]
pub struct Echo(Option<Arc<Hook>>);

impl Echo {
    /// Shows `hook` each item and its method's name first. An error ends the call.
    pub fn with(hook: impl Fn(&'static str, &Item) -> Result<(), Status> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(hook)))
    }

    pub fn into_service(self) -> shop_server::ShopServer<Self> {
        shop_server::ShopServer::new(self)
    }

    /// Serves on a free loopback port until the runtime ends, and gives the URL.
    pub fn spawn(self) -> std::io::Result<String> {
        let (incoming, addr) = listen()?;
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(self.into_service(), incoming));
        Ok(format!("http://{addr}"))
    }

    async fn handle(self, method: &'static str, item: Result<Item, Status>) -> Result<Item, Status> {
        let item = item?;
        self.0.map_or(Ok(()), |hook| hook(method, &item))?;
        if item.name == "hang" {
            std::future::pending::<()>().await;
        }
        Ok(item)
    }

    fn each(
        &self,
        method: &'static str,
        items: impl Stream<Item = Result<Item, Status>> + Send + 'static,
    ) -> Items {
        let shop = self.clone();
        Box::pin(items.then(move |item| shop.clone().handle(method, item)))
    }
}

#[tonic::async_trait]
impl shop_server::Shop for Echo {
    type ListStream = Items;
    type ChatStream = Items;

    async fn get(&self, request: Request<Item>) -> Answer<Item> {
        self.clone().handle("Get", Ok(request.into_inner())).await.map(Response::new)
    }

    async fn put(&self, request: Request<Item>) -> Answer<Item> {
        self.clone().handle("Put", Ok(request.into_inner())).await.map(Response::new)
    }

    async fn buy(&self, request: Request<Item>) -> Answer<Item> {
        self.clone().handle("Buy", Ok(request.into_inner())).await.map(Response::new)
    }

    async fn upload(&self, request: Request<Streaming<Item>>) -> Answer<Item> {
        let names = self.each("Upload", request.into_inner()).map(|item| item.map(|item| item.name));
        Ok(Response::new(item(names.collect::<Result<Vec<_>, _>>().await?.join(","))))
    }

    async fn list(&self, request: Request<Item>) -> Answer<Items> {
        let items: Vec<_> = request.get_ref().name.split(',').map(item).collect();
        Ok(Response::new(self.each("List", tokio_stream::iter(items).map(Ok))))
    }

    async fn chat(&self, request: Request<Streaming<Item>>) -> Answer<Items> {
        Ok(Response::new(self.each("Chat", request.into_inner())))
    }
}
