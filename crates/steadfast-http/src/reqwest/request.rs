//! reqwest's request as an [`HttpRequest`].

use std::time::Duration;

use http::{Extensions, HeaderMap, Method, Uri};
use http_body::Body as _;
use reqwest::{Body, Request, Url};
use steadfast_core::Origin;

use crate::marks::RequestTimeout;
use crate::message::{HttpRequest, ReplayRequest, Target};
use crate::replay::{ReplayBody, Tap};

/// A request and the extensions that reqwest-middleware passes beside it.
#[doc(hidden)]
#[derive(Debug)]
pub struct RequestWithExtensions(pub Request, pub Extensions);

/// The two differ only in whether they have extensions.
trait Parts {
    fn parts(&self) -> (&Request, Option<&Extensions>);
    fn parts_mut(&mut self) -> (&mut Request, Option<&mut Extensions>);
    fn with_request(&self, request: Request) -> Self;
}

impl Parts for Request {
    fn parts(&self) -> (&Request, Option<&Extensions>) {
        (self, None)
    }

    fn parts_mut(&mut self) -> (&mut Request, Option<&mut Extensions>) {
        (self, None)
    }

    fn with_request(&self, request: Request) -> Self {
        request
    }
}

impl Parts for RequestWithExtensions {
    fn parts(&self) -> (&Request, Option<&Extensions>) {
        (&self.0, Some(&self.1))
    }

    fn parts_mut(&mut self) -> (&mut Request, Option<&mut Extensions>) {
        (&mut self.0, Some(&mut self.1))
    }

    fn with_request(&self, request: Request) -> Self {
        Self(request, self.1.clone())
    }
}

macro_rules! http_request {
    ($($request:ty),*) => {$(
        impl HttpRequest for $request {
            fn method(&self) -> &Method {
                self.parts().0.method()
            }

            fn headers(&self) -> &HeaderMap {
                self.parts().0.headers()
            }

            fn headers_mut(&mut self) -> &mut HeaderMap {
                self.parts_mut().0.headers_mut()
            }

            fn extensions(&self) -> Option<&Extensions> {
                self.parts().1
            }

            fn extensions_mut(&mut self) -> Option<&mut Extensions> {
                self.parts_mut().1
            }

            fn uri(&self) -> Option<&Uri> {
                None
            }

            fn path(&self) -> &str {
                self.parts().0.url().path()
            }

            fn authority(&self) -> &str {
                self.parts().0.url().authority()
            }

            fn origin(&self) -> Origin<'_> {
                Origin::url(self.parts().0.url().scheme(), self.authority())
            }

            fn target(&self) -> Target {
                target(self.parts().0.url())
            }

            fn is_bodyless(&self) -> bool {
                self.parts().0.body().is_none_or(Body::is_end_stream)
            }

            fn own_timeout(&self) -> Option<Duration> {
                let marked = self.extensions().and_then(Extensions::get::<RequestTimeout>);
                marked.map(|timeout| timeout.0).or_else(|| self.parts().0.timeout().copied())
            }
        }

        impl ReplayRequest for $request {
            type Body = Body;

            fn body_mut(&mut self) -> Option<&mut Body> {
                self.parts_mut().0.body_mut().as_mut()
            }

            fn copy_with(&mut self, body: Option<Body>) -> Self {
                let copy = copy_with(self.parts_mut().0, body);
                self.with_request(copy)
            }
        }
    )*};
}

http_request!(Request, RequestWithExtensions);

fn target(url: &Url) -> Target {
    if !url.has_host() {
        return Target::Service;
    }
    let (scheme, authority) = (url.scheme(), url.authority());
    Target::short(scheme, authority)
        .unwrap_or_else(|| Target::Named(format!("{scheme}://{authority}").into()))
}

fn copy_with(request: &mut Request, body: Option<Body>) -> Request {
    let original = request.body_mut().take();
    let mut copy = request.try_clone().expect("a request with no body can always be cloned");
    (*request.body_mut(), *copy.body_mut()) = (original, body);
    copy
}

impl ReplayBody for Body {
    fn is_in_memory(&self) -> bool {
        self.as_bytes().is_some()
    }

    fn duplicate(&self) -> Option<Self> {
        self.as_bytes().map(|bytes| bytes.to_vec().into())
    }

    /// reqwest lends its bytes only as a slice, but its body gives them up whole when polled.
    fn share(&mut self) -> Option<Self> {
        self.as_bytes()?;
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        let bytes = match std::pin::Pin::new(&mut *self).poll_frame(&mut cx) {
            std::task::Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            _ => bytes::Bytes::new(),
        };
        *self = bytes.clone().into();
        Some(bytes.into())
    }

    fn from_tap(tap: Tap<Self>) -> Self {
        Self::wrap(tap.into_body())
    }
}
