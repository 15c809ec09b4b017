//! The gRPC rows: a generated client against a tonic server. Both sides share one connection.

use std::sync::Arc;

use bytes::Bytes;
use steadfast::ResilienceLayer;
use tonic::transport::Endpoint;
use tower::Layer;

use crate::paired::{Pair, Side};
use crate::shop::shop_client::ShopClient;
use crate::shop::{Echo, Item, item};

/// How many messages go each way in one streaming call.
const MESSAGES: usize = 4;

/// A macro, so that one closure serves both types of client.
macro_rules! pair {
    ($body:expr, $call:expr) => {{
        let message = Arc::new(item(str::from_utf8(&$body).expect("text")));
        let url = Echo::default().spawn().expect("a loopback port");
        let channel = Endpoint::from_shared(url).expect("a URL").connect_lazy();
        let ours = ResilienceLayer::default().repeatable("shop.Shop/*").layer(channel.clone());
        Pair {
            bare: Side::new((ShopClient::new(channel), message.clone()), $call),
            ours: Side::new((ShopClient::new(ours), message), $call),
        }
    }};
}

pub fn unary(body: Bytes) -> Pair {
    pair!(body, |(mut client, message)| async move {
        let reply = client.put(Item::clone(&message)).await.expect("a reply");
        assert_eq!(reply.get_ref().name.len(), message.name.len());
    })
}

pub fn streaming(body: Bytes) -> Pair {
    pair!(body, |(mut client, message)| async move {
        let messages = tokio_stream::iter(vec![Item::clone(&message); MESSAGES]);
        let (mut replies, mut count) = (client.chat(messages).await.expect("a stream").into_inner(), 0);
        while let Some(reply) = replies.message().await.expect("a whole stream") {
            count += usize::from(reply.name.len() == message.name.len());
        }
        assert_eq!(count, MESSAGES);
    })
}
