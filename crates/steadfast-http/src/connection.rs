//! Reaching the connection that hyper-util gives a request.

use http::Request;
use hyper_util::client::legacy::connect::{CaptureConnection, Connected, capture_connection};
use steadfast_core::protocol::Connection;

/// Says that the capture in a request's extensions is a steadfast layer's.
#[derive(Clone)]
struct Ours;

struct Captured(CaptureConnection);

/// `None` if the user is capturing the connection, since a request has room for only one capture.
pub(crate) fn capture<B>(request: &mut Request<B>) -> Option<Box<dyn Connection>> {
    // The extension's type is private, so the only sign of theirs is that ours takes its place.
    let before = request.extensions().clone();
    let captured = capture_connection(request);
    if request.extensions().len() == before.len() && before.get::<Ours>().is_none() {
        *request.extensions_mut() = before;
        return None;
    }
    request.extensions_mut().insert(Ours);
    Some(Box::new(Captured(captured)))
}

impl Connection for Captured {
    fn is_assigned(&self) -> bool {
        self.0.connection_metadata().is_some()
    }

    fn retire(&self) {
        self.0.connection_metadata().iter().for_each(Connected::poison);
    }
}
