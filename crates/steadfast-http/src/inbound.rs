//! Requests that come in through a server.

use std::any::Any;

use http::Request;
use http_body::Body;
use steadfast_core::protocol::Upload;

use crate::marks::Forwarded;
use crate::rules::Http;

/// Has `protocol` read requests as a server does. State is kept by matched route or gRPC method, never by
/// what a client claims the host to be, and any request's `grpc-timeout` is its deadline.
pub fn for_server(mut protocol: Http) -> Http {
    protocol.inbound = true;
    protocol
}

/// Marks `request` as a stranger's, and follows its body, so that a stalled upload is not blamed on the
/// handler.
pub fn receive<B: Body + 'static>(request: &mut Request<B>) {
    let upload = (!request.body().is_end_stream()).then(|| {
        follow(request.body_mut()).unwrap_or_else(|| {
            // A body of a type that we can't put a tap back into may always be what is holding things up.
            let unseen = Upload::default();
            unseen.note_waiting();
            unseen
        })
    });
    if upload.is_some() || !request.method().is_idempotent() {
        request.extensions_mut().insert(Forwarded(upload));
    }
}

fn follow(_body: &mut dyn Any) -> Option<Upload> {
    #[cfg(feature = "axum")]
    if let Some(body) = _body.downcast_mut::<axum::body::Body>() {
        return Some(crate::replay::Recording::start(body, None).upload());
    }
    #[cfg(feature = "tonic")]
    if let Some(body) = _body.downcast_mut::<tonic::body::Body>() {
        return Some(crate::replay::Recording::start(body, None).upload());
    }
    None
}
