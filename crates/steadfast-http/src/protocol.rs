//! [`Http`] as the layers see it.

use std::any::Any;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Method;
use steadfast_core::kit::Instant;
use steadfast_core::protocol::{
    Classify, Connection, Marker, Protocol, RequestLimit, Resend, Route, Routed, SaveOptions, Upload,
    Verdict, Watcher,
};
use steadfast_core::{Error, Report, Ruling};

use crate::attempt::Attempt;
use crate::facts::{HttpFacts, Requests};
use crate::grpc::wire::{self, Flavor};
use crate::marks::Forwarded;
use crate::request::{HttpRequest, ReplayRequest, Target};
use crate::response::{Held, HttpResponse};
use crate::rules::Http;
use crate::saved::SavedRequest;

impl<Req: HttpRequest> Protocol<Req> for Http {
    type Facts = HttpFacts;
    type Target = Target;

    #[inline]
    fn facts(&self, request: &Req) -> HttpFacts {
        let (method, headers) = (request.method(), request.headers());
        HttpFacts {
            flavor: if method == Method::POST { wire::flavor(headers) } else { Flavor::Http },
            keyed: !method.is_safe() && headers.contains_key(self.key_name()),
            safe: method.is_safe(),
            bodyless: request.is_bodyless(),
            reqwest: request.fingerprint(),
            inbound: self.inbound,
        }
    }

    #[inline]
    fn target(&self, request: &Req) -> Target {
        request.target(self.inbound)
    }

    fn method_and_path<'a>(&self, request: &'a Req) -> (&'a str, &'a str) {
        (request.method().as_str(), request.path())
    }

    fn with_route<R>(&self, request: &Req, read: impl FnOnce(&Route<'_>) -> R) -> R {
        let (method, path) = self.method_and_path(request);
        read(&Route { origin: request.origin(), method, path })
    }

    #[inline]
    fn limit_override(&self, request: &Req) -> Option<Duration> {
        request.own_timeout()
    }

    #[inline]
    fn time_limit(&self, request: &Req, facts: HttpFacts) -> Option<RequestLimit> {
        if facts.is_grpc() || facts.inbound { self.grpc_timeout(request, facts) } else { None }
    }

    fn announce(&self, request: &mut Req, facts: HttpFacts, deadline: Instant) {
        if facts.is_grpc() && !facts.inbound {
            wire::lower_timeout(request.headers_mut(), deadline - Instant::now());
        }
    }

    #[inline]
    fn inbound_upload(&self, request: &Req) -> Option<Upload> {
        request.extensions().filter(|_| self.inbound)?.get::<Forwarded>()?.0.clone()
    }

    fn capture_connection(&self, request: &mut Req) -> Option<Box<dyn Connection>> {
        if self.inbound { None } else { request.capture_connection() }
    }

    fn put_marker(&self, request: &mut Req, marker: Marker) {
        request.insert_extension(marker);
    }

    #[inline]
    fn take_marker(&self, request: &mut Req) -> Option<Marker> {
        request.take_marker(false)
    }

    fn extract_marker(&self, request: &mut Req) -> Option<Marker> {
        request.take_marker(true)
    }
}

impl<Req: HttpRequest, Res: HttpResponse> Classify<Req, Res> for Http {
    type Held = Res::Held;
    type Output = <Res::Held as Held>::Output;

    #[inline]
    fn hold(facts: HttpFacts, response: Res) -> Res::Held {
        response.hold(facts)
    }

    fn release(held: Res::Held) -> Self::Output {
        held.release()
    }

    #[inline]
    fn verdict(facts: HttpFacts, held: &Res::Held) -> Verdict {
        facts.verdict(held.head())
    }

    fn hint(held: &Res::Held) -> Option<Duration> {
        crate::hint::delay(held.head().headers)
    }

    #[inline]
    fn has_classifier(&self) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.classifier.is_some())
    }

    fn rule(&self, result: Result<&Res::Held, &Error>) -> Ruling {
        let Some(classify) = self.rules.as_ref().and_then(|rules| rules.classifier.as_ref()) else {
            return Ruling::default();
        };
        classify(Attempt(result.map(|held| {
            let (body, is_whole) = held.buffered();
            (held.head(), is_whole.then_some(body))
        })))
    }

    fn doubt(facts: HttpFacts, held: &mut Res::Held) {
        let status = held.head().status;
        held.annotate(facts, |extensions| Requests::note_several(status, facts.flavor, extensions));
    }

    #[inline]
    fn end_call(facts: HttpFacts, held: &mut Res::Held) {
        if let Some(ended) = facts.ending(held.head()) {
            held.annotate(facts, |extensions| _ = extensions.insert(ended));
        }
    }

    fn details(held: &Res::Held) -> &dyn Any {
        held.head().extensions
    }

    fn has_body(held: &Res::Held) -> bool {
        held.has_body()
    }

    fn watch(held: &mut Res::Held, watcher: Box<dyn Watcher>) {
        held.watch(watcher);
    }

    #[inline]
    fn report(held: &Res::Held) -> Option<Report> {
        held.head().report()
    }

    fn attach(facts: HttpFacts, held: &mut Res::Held, report: Report) {
        held.annotate(facts, |extensions| _ = extensions.insert(report));
    }

    #[inline]
    fn routed(held: &Res::Held) -> Option<&Routed> {
        held.head().extensions.get()
    }

    fn set_routed(facts: HttpFacts, held: &mut Res::Held, routed: Routed) {
        held.annotate(facts, |extensions| _ = extensions.insert(routed));
    }

    fn poll_buffer(held: &mut Res::Held, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        held.poll_buffer(limit, cx)
    }

    fn buffered(held: &Res::Held) -> usize {
        held.buffered().0.len()
    }

    fn is_stream(held: &Res::Held) -> bool {
        let head = held.head();
        head.status.is_informational() || wire::flavor(head.headers) != Flavor::Http || head.is_event_stream()
    }
}

impl<Req: ReplayRequest> Resend<Req> for Http {
    type Saved = SavedRequest<Req>;

    #[inline]
    fn save(&self, request: &mut Req, facts: &mut HttpFacts, options: &SaveOptions) -> Self::Saved {
        SavedRequest::new(self, request, facts, options)
    }
}

impl Http {
    /// The shorter of the request's `grpc-timeout` and its service config's.
    #[cold]
    fn grpc_timeout(&self, request: &impl HttpRequest, facts: HttpFacts) -> Option<RequestLimit> {
        let callers = wire::callers_timeout(request.headers(), facts.inbound);
        let limit = callers.map(|length| RequestLimit { length, by_caller: true });
        #[cfg(feature = "tonic")]
        if let Some(length) = self.method_config(request).and_then(|config| config.timeout) {
            return limit
                .filter(|limit| limit.length < length)
                .or(Some(RequestLimit { length, by_caller: false }));
        }
        limit
    }
}
