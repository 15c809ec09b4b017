//! reqwest's response as an [`HttpResponse`].

use std::any::Any;
use std::mem;
use std::task::{Context, Poll};

use http::Extensions;
use reqwest::{Body, Response, ResponseBuilderExt};
use steadfast_core::protocol::{BodyLimits, LimitBody, Watcher};
use steadfast_core::{Error, Report};

use crate::body::ResponseBody;
use crate::facts::{HttpFacts, Requests};
use crate::grpc::wire::Flavor;
use crate::head::Head;
use crate::response::{Held, HttpResponse, ResponseExt};

/// The response with its body in reach, and its URL kept for the way back.
fn open(mut response: Response) -> http::Response<Body> {
    // Only a builder can add the URL. Lending it the response's own map saves making a second.
    let url = response.url().clone();
    let mut swap = |mut builder: http::response::Builder| {
        builder.extensions_mut().into_iter().for_each(|lent| mem::swap(lent, response.extensions_mut()));
        builder
    };
    let builder = swap(http::Response::builder()).url(url);
    swap(builder);
    response.into()
}

fn head(response: &Response) -> Head<'_> {
    Head { status: response.status(), headers: response.headers(), extensions: response.extensions() }
}

impl LimitBody<Response> for HttpFacts {
    type Limited = Response;

    fn limit_body(self, response: Response, limits: impl FnOnce() -> BodyLimits) -> Response {
        let limits = limits();
        let unlimited = limits.idle.is_none() && limits.end.is_none();
        if unlimited || response.content_length() == Some(0) {
            return response;
        }
        self.limit_body(open(response), || limits).map(Body::wrap).into()
    }

    fn doubt(self, response: &mut Response) {
        Requests::note_several(response.status(), self.flavor, response.extensions_mut());
    }

    fn end_call(self, response: &mut Response) {
        if let Some(ended) = self.ending(head(response)) {
            response.extensions_mut().insert(ended);
        }
    }

    fn details(response: &Response) -> &dyn Any {
        response.extensions()
    }
}

/// Opening a response costs allocations, so it waits until the body is wanted.
#[derive(Debug)]
pub enum HeldResponse {
    Closed(Response),
    Open(http::Response<ResponseBody<Body>>),
}

impl HttpResponse for Response {
    type Held = HeldResponse;

    fn hold(self, _: HttpFacts) -> HeldResponse {
        HeldResponse::Closed(self)
    }
}

impl Held for HeldResponse {
    type Output = Response;

    fn release(self) -> Response {
        match self {
            Self::Closed(response) => response,
            Self::Open(response) => response.map(Body::wrap).into(),
        }
    }

    fn head(&self) -> Head<'_> {
        match self {
            Self::Closed(response) => head(response),
            Self::Open(response) => Head::of(response),
        }
    }

    fn annotate(&mut self, _: HttpFacts, change: impl FnOnce(&mut Extensions)) {
        change(match self {
            Self::Closed(response) => response.extensions_mut(),
            Self::Open(response) => response.extensions_mut(),
        });
    }

    fn has_body(&self) -> bool {
        match self {
            Self::Closed(response) => response.content_length() != Some(0),
            Self::Open(response) => response.has_body(),
        }
    }

    fn watch(&mut self, watcher: Box<dyn Watcher>) {
        self.opened(|response| response.watch(watcher));
    }

    fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.opened(|response| response.poll_buffer(limit, cx))
    }

    fn buffered(&self) -> (&[u8], bool) {
        match self {
            Self::Closed(_) => (&[], false),
            Self::Open(response) => response.buffered(),
        }
    }
}

impl HeldResponse {
    fn opened<T>(&mut self, reach: impl FnOnce(&mut http::Response<ResponseBody<Body>>) -> T) -> T {
        let mut response = match mem::replace(self, Self::Open(http::Response::default())) {
            Self::Closed(response) => open(response).map(|body| ResponseBody::new(body, Flavor::Http, None)),
            Self::Open(response) => response,
        };
        let result = reach(&mut response);
        *self = Self::Open(response);
        result
    }
}

impl ResponseExt for Response {
    fn report(&self) -> Report {
        HttpFacts { reqwest: Some(0), ..HttpFacts::UNKNOWN }.report(head(self))
    }
}
