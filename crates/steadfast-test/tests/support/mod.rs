//! A real client, and small conveniences around it.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::Request;
use http_body::Body;
use http_body_util::{BodyExt, Channel, Full, channel::Sender, combinators::BoxBody};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use tower::BoxError;

pub(crate) type TestBody = BoxBody<Bytes, BoxError>;
pub(crate) type Client = legacy::Client<HttpConnector, TestBody>;

/// Long enough to be measured, and for something that should not happen to happen.
pub(crate) const MOMENT: Duration = Duration::from_millis(60);

pub(crate) fn http1() -> Client {
    legacy::Client::builder(TokioExecutor::new()).build_http()
}

pub(crate) fn http2() -> Client {
    legacy::Client::builder(TokioExecutor::new()).http2_only(true).build_http()
}

pub(crate) fn both() -> [Client; 2] {
    [http1(), http2()]
}

pub(crate) fn post(url: impl AsRef<str>, body: impl Into<Bytes>) -> Request<TestBody> {
    let body = Full::new(body.into()).map_err(BoxError::from).boxed();
    Request::post(url.as_ref()).header("te", "trailers").body(body).unwrap()
}

/// A POST whose body stays open until the sender is dropped.
pub(crate) fn streaming(url: impl AsRef<str>) -> (Sender<Bytes, BoxError>, Request<TestBody>) {
    let (sender, body) = Channel::new(4);
    (sender, Request::post(url.as_ref()).header("trailer", "checksum").body(body.boxed()).unwrap())
}

pub(crate) async fn next_chunk<B: Body<Data = Bytes, Error: std::fmt::Debug> + Unpin>(body: &mut B) -> Bytes {
    soon(body.frame()).await.unwrap().unwrap().into_data().unwrap()
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(10), future).await.expect("timed out")
}

pub(crate) async fn hangs(future: impl Future) -> bool {
    tokio::time::timeout(MOMENT, future).await.is_err()
}

pub(crate) fn h2_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a h2::Error> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
}

/// Also checks that a refusal proves that the request was not sent.
pub(crate) fn io_kind(error: BoxError) -> std::io::ErrorKind {
    let Some(proof) = error.downcast_ref::<steadfast_core::Error>() else {
        let kind = error.downcast::<std::io::Error>().unwrap().kind();
        assert_ne!(kind, std::io::ErrorKind::ConnectionRefused, "a refusal must come as proof");
        return kind;
    };
    assert!(!proof.is_ambiguous());
    proof.find_cause::<std::io::Error>().unwrap().kind()
}
