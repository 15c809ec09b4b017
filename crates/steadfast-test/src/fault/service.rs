use std::task::{Context, Poll};

use http::{Request, Response};
use tower::{BoxError, Service};

use super::{FaultBody, FaultLayer, layer::Injected};
use crate::{ResponseFuture, error};

/// A service with faults injected by a [`FaultLayer`].
#[derive(Clone, Debug)]
pub struct Fault<S> {
    inner: S,
    faults: FaultLayer,
}

impl<S> Fault<S> {
    pub(super) fn new(inner: S, faults: FaultLayer) -> Self {
        Self { inner, faults }
    }

    /// The wrapped service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Unwraps the service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for Fault<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    ReqBody: Send + 'static,
{
    type Response = Response<FaultBody<ResBody>>;
    type Error = BoxError;
    type Future = ResponseFuture<FaultBody<ResBody>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (latency, fault) = self.faults.draw();
        // The instance that was readied goes with the call, so what it reserved is freed even if unused.
        let fresh = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, fresh);
        Box::pin(async move {
            if let Some(latency) = latency {
                tokio::time::sleep(latency).await;
            }
            if fault == Some(Injected::NotSent) {
                return Err(error::not_sent());
            }
            if let Some(Injected::Status(status)) = fault {
                let mut response = Response::new(FaultBody::default());
                *response.status_mut() = status;
                return Ok(response);
            }
            let response = inner.call(request).await.map_err(Into::into)?;
            if fault == Some(Injected::LostReply) {
                return Err(error::no_reply());
            }
            Ok(response.map(|body| FaultBody::new(body, fault == Some(Injected::BrokenBody))))
        })
    }
}
