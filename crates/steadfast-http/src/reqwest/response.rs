//! reqwest's response as an [`HttpResponse`].

use std::mem;
use std::task::{Context, Poll};

use http::Extensions;
use reqwest::{Body, Response, ResponseBuilderExt};
use steadfast_core::kit::{Moment, Span};
use steadfast_core::protocol::{BodyLimits, LimitBody};
use steadfast_core::{Error, Report};

use crate::body::ResponseBody;
use crate::facts::HttpFacts;
use crate::grpc::report::Stamp;
use crate::message::{Head, Held, HttpResponse, ResponseExt};
use crate::trace::Marked;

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
        let unlimited = limits.idle == Span::FOREVER && limits.end.at == Moment::NEVER;
        if unlimited || response.content_length() == Some(0) {
            return response;
        }
        self.limit_body(open(response), || limits).map(Body::wrap).into()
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

    fn head(&self) -> Head<'_> {
        head(self)
    }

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

    fn whole_body(&self) -> Option<&[u8]> {
        match self {
            Self::Closed(_) => None,
            Self::Open(response) => response.whole_body(),
        }
    }

    fn attach(&mut self, _: HttpFacts, report: Report) {
        match self {
            Self::Closed(response) => response.extensions_mut().insert(report),
            Self::Open(response) => response.extensions_mut().insert(report),
        };
    }

    fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut response = match mem::replace(self, Self::Open(http::Response::default())) {
            Self::Closed(response) => open(response).map(|body| ResponseBody::new(body, Stamp::NONE)),
            Self::Open(response) => response,
        };
        let poll = response.poll_buffer(limit, cx);
        *self = Self::Open(response);
        poll
    }
}

impl Marked for Response {
    fn parts(&mut self) -> (http::StatusCode, &mut Extensions) {
        (self.status(), self.extensions_mut())
    }
}

impl ResponseExt for Response {
    fn report(&self) -> Report {
        head(self).report(HttpFacts { opaque: true, ..HttpFacts::UNKNOWN })
    }
}
