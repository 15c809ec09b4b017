//! HTTP/1.1 servers that read a request and answer with a fixed body. They do as little as they can,
//! since their time counts on both sides and would hide ours.

use std::convert::Infallible;

use axum::Router;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

/// Reads `body` to its end, and checks that all of it came.
pub async fn drain(body: impl Body<Data = Bytes, Error: std::fmt::Debug>, expected: usize) {
    let (mut body, mut length) = (std::pin::pin!(body), 0);
    while let Some(frame) = body.frame().await {
        length += frame.expect("a whole body").data_ref().map_or(0, Bytes::len);
    }
    assert_eq!(length, expected);
}

fn listen() -> (TcpListener, Uri) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    listener.set_nonblocking(true).expect("a socket");
    let uri = format!("http://{}/items/1", listener.local_addr().expect("an address"));
    (TcpListener::from_std(listener).expect("a runtime"), uri.parse().expect("a URI"))
}

/// Expects a body as long as its own.
pub fn hyper(body: Bytes) -> Uri {
    hyper_answering(body.len(), body)
}

pub fn hyper_answering(expected: usize, body: Bytes) -> Uri {
    let (listener, uri) = listen();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let body = body.clone();
        async move {
            drain(request.into_body(), expected).await;
            Ok::<_, Infallible>(Response::new(Full::new(body)))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).expect("a socket");
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    uri
}

pub fn axum(body: Bytes, wrap: impl FnOnce(Router) -> Router) -> Uri {
    let (listener, uri) = listen();
    let handler = async move |request: axum::body::Body| {
        drain(request, body.len()).await;
        body
    };
    let app = wrap(Router::new().route("/items/{id}", axum::routing::any(handler)));
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("a socket"));
    tokio::spawn(axum::serve(listener, app).into_future());
    uri
}
