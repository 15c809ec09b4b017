//! reqwest's request as an [`HttpRequest`].

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::time::Duration;

use http::{Extensions, HeaderMap, Method, Uri};
use http_body::Body as _;
use reqwest::{Body, Request};
use steadfast_core::Origin;
use steadfast_core::protocol::Marker;

use crate::marks::RequestTimeout;
use crate::replay::{ReplayBody, Tap};
use crate::request::{Address, HttpRequest, ReplayRequest, Target};

/// A request and the extensions that reqwest-middleware passes beside it.
#[derive(Debug)]
pub struct RequestWithExtensions(pub Request, pub Extensions);

/// The two differ only in whether they have extensions.
trait Parts {
    fn parts(&self) -> (&Request, Option<&Extensions>);
    fn request_mut(&mut self) -> &mut Request;
    fn with_request(&self, request: Request) -> Self;
}

impl Parts for Request {
    fn parts(&self) -> (&Request, Option<&Extensions>) {
        (self, None)
    }

    fn request_mut(&mut self) -> &mut Request {
        self
    }

    fn with_request(&self, request: Request) -> Self {
        request
    }
}

impl Parts for RequestWithExtensions {
    fn parts(&self) -> (&Request, Option<&Extensions>) {
        (&self.0, Some(&self.1))
    }

    fn request_mut(&mut self) -> &mut Request {
        &mut self.0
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
                self.request_mut().headers_mut()
            }

            fn extensions(&self) -> Option<&Extensions> {
                self.parts().1
            }

            fn insert_extension(&mut self, value: impl Clone + Send + Sync + 'static) {
                with_own_extensions(self.request_mut(), |extensions| extensions.insert(value));
            }

            fn take_marker(&mut self, at_any_cost: bool) -> Option<Marker> {
                at_any_cost.then(|| with_own_extensions(self.request_mut(), Extensions::remove))?
            }

            fn fingerprint(&self) -> Option<u64> {
                let mut hasher = DefaultHasher::new();
                if !self.method().is_safe() {
                    (self.method(), self.authority(), self.path()).hash(&mut hasher);
                }
                Some(hasher.finish())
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

            fn target(&self, _: bool) -> Target {
                Target { method: self.method().clone(), address: Address::Url(self.parts().0.url().clone()) }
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
                self.request_mut().body_mut().as_mut()
            }

            fn copy_with(&mut self, body: Option<Body>) -> Self {
                let copy = copy_with(self.request_mut(), body);
                self.with_request(copy)
            }
        }
    )*};
}

http_request!(Request, RequestWithExtensions);

/// Reaches the extensions that reqwest keeps private. They survive a trip through `http::Request`.
pub(super) fn with_own_extensions<T>(
    request: &mut Request,
    reach: impl FnOnce(&mut Extensions) -> Option<T>,
) -> Option<T> {
    // A conversion that fails takes the request with it, so it is made on a copy, which has no body.
    let mut converted = http::Request::<Body>::try_from(copy_with(request, None)).ok()?;
    let found = reach(converted.extensions_mut());
    *converted.uri_mut() = Uri::from_static("http://placeholder");
    let mut changed = Request::try_from(converted).ok()?;
    mem::swap(changed.url_mut(), request.url_mut());
    *changed.body_mut() = request.body_mut().take();
    *request = changed;
    found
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
