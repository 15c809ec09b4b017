//! [`Http`] as the layers see it.

use std::task::{Context, Poll};

use http::Method;
use steadfast_core::kit::{Moment, Span};
use steadfast_core::protocol::{
    Classify, Facts, Locate, Progress, Protocol, RequestLimit, Resend, Route, SaveOptions, Verdict, Watcher,
};
use steadfast_core::{Error, Report, Ruling};

use crate::attempt::Attempt;
use crate::facts::HttpFacts;
use crate::grpc::wire;
use crate::message::{Held, HttpRequest, HttpResponse, ReplayRequest, Target};
use crate::rules::Http;
use crate::saved::{KeyBound, SavedRequest};

impl Http {
    #[inline(always)]
    fn has_key(&self, request: &impl HttpRequest) -> bool {
        let (headers, name) = (request.headers(), self.key_name());
        // Hashing the name costs as much as looking at a dozen headers.
        !request.method().is_safe()
            && if headers.keys_len() <= 12 {
                headers.keys().any(|key| key == name)
            } else {
                headers.contains_key(name)
            }
    }
}

impl<Req: HttpRequest> Protocol<Req> for Http {
    type Facts = HttpFacts;
    type Target = Target;

    #[inline(always)]
    fn facts(&self, request: &Req) -> HttpFacts {
        HttpFacts { keyed: self.has_key(request), ..self.facts_for_timing(request) }
    }

    #[inline(always)]
    fn facts_for_timing(&self, request: &Req) -> HttpFacts {
        HttpFacts {
            grpc: request.method() == Method::POST && wire::is_grpc(request.headers()),
            keyed: false,
            bodyless: request.is_bodyless(),
            opaque: request.uri().is_none(),
            inbound: self.is_inbound(),
        }
    }

    #[inline(always)]
    fn target(&self, request: &Req) -> Target {
        if !self.is_inbound() {
            return request.target();
        }
        match wire::is_grpc(request.headers()).then(|| wire::method_name(request.path())).flatten() {
            // A route with no placeholder is what the handler is, whatever the client says it speaks.
            Some(method) => match Target::of_route(request.extensions()) {
                #[cfg(feature = "axum")]
                Target::Route(route) if !route.as_str().contains("{*") => Target::Route(route),
                _ => Target::Named(method.into()),
            },
            None => Target::of_route(request.extensions()),
        }
    }

    fn method_and_path<'a>(&self, request: &'a Req) -> (&'a str, &'a str) {
        (request.method().as_str(), request.path())
    }

    fn with_route<R>(&self, request: &Req, read: impl FnOnce(&Route<'_>) -> R) -> R {
        let (target, (method, path)) =
            (self.is_inbound().then(|| self.target(request)), self.method_and_path(request));
        read(&Route {
            origin: target.as_ref().map_or_else(|| request.origin(), Locate::origin),
            method,
            path,
        })
    }

    #[inline]
    fn limit_override(&self, request: &Req) -> Option<Span> {
        request.own_timeout().map(Span::new)
    }

    #[inline(always)]
    fn time_limit(&self, request: &Req, facts: HttpFacts) -> Option<RequestLimit> {
        if !facts.grpc && !facts.inbound {
            return None;
        }
        let callers = wire::callers_timeout(request.headers(), facts.inbound);
        let limit = callers.map(|span| RequestLimit { span, by_caller: true });
        #[cfg(feature = "tonic")]
        if let Some(span) = self.method_config(request).and_then(|config| config.timeout) {
            return limit.filter(|limit| limit.span < span).or(Some(RequestLimit { span, by_caller: false }));
        }
        limit
    }

    fn announce(&self, request: &mut Req, facts: HttpFacts, deadline: Moment) {
        if facts.hears_deadlines() {
            wire::lower_timeout(request.headers_mut(), deadline - Moment::now());
        }
    }

    fn is_key_bound(&self, request: &Req, accompanied: bool) -> bool {
        // A request type with no extensions can't carry the mark, so any key has to count.
        request
            .extensions()
            .map_or_else(|| !accompanied && self.has_key(request), |marks| marks.get::<KeyBound>().is_some())
    }
}

#[cfg(feature = "tonic")]
impl Http {
    pub(crate) fn method_config(
        &self,
        request: &impl HttpRequest,
    ) -> Option<&std::sync::Arc<crate::grpc::MethodConfig>> {
        self.rules.get()?.service_config.as_ref()?.for_path(request.path())
    }
}

impl<Req: HttpRequest, Res: HttpResponse> Classify<Req, Res> for Http {
    type Held = Res::Held;
    type Output = <Res::Held as Held>::Output;

    #[inline(always)]
    fn hold(facts: HttpFacts, response: Res) -> Res::Held {
        response.hold(facts)
    }

    #[inline(always)]
    fn release(held: Res::Held) -> Self::Output {
        held.release()
    }

    #[inline(always)]
    fn is_plain_success(facts: HttpFacts, response: &Res) -> bool {
        facts.is_plain_success(response.head().status)
    }

    #[inline(always)]
    fn verdict(facts: HttpFacts, held: &Res::Held) -> Verdict {
        facts.verdict(held.head())
    }

    fn hint(held: &Res::Held) -> Option<Span> {
        crate::hint::delay(held.head().headers)
    }

    #[inline]
    fn has_classifier(&self) -> bool {
        self.rules.get().is_some_and(|rules| rules.classifier.is_some())
    }

    fn rule(&self, result: Result<&Res::Held, &Error>) -> Ruling {
        let classifier = self.rules.get().and_then(|rules| rules.classifier.as_ref());
        classifier.map_or_else(Ruling::default, |classify| {
            classify(Attempt(result.map(|held| (held.head(), held.whole_body()))))
        })
    }

    fn evidence(held: &Res::Held) -> &dyn std::any::Any {
        held.head().extensions
    }

    fn watch(held: &mut Res::Held, watcher: Box<dyn Watcher>) {
        held.watch(watcher);
    }

    #[inline]
    fn report(held: &Res::Held) -> Option<Report> {
        held.head().extensions.get().copied()
    }

    fn attach(facts: HttpFacts, held: &mut Res::Held, report: Report) {
        #[cfg(feature = "hyper")]
        if let Some(wait) = report.retry_after.filter(|_| held.head().status.is_redirection()) {
            crate::trace::note_wait(wait.into());
        }
        held.attach(facts, report);
    }

    fn poll_buffer(held: &mut Res::Held, limit: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        held.poll_buffer(limit, cx)
    }

    fn is_stream(held: &Res::Held) -> bool {
        let head = held.head();
        head.status.is_informational()
            || wire::is_grpc(head.headers)
            || crate::body::is_event_stream(head.headers)
    }
}

impl<Req: ReplayRequest> Resend<Req> for Http {
    type Saved = SavedRequest<Req>;

    #[inline(always)]
    fn save(&self, request: &mut Req, facts: &mut HttpFacts, options: &SaveOptions) -> Self::Saved {
        SavedRequest::new(self, request, facts, options)
    }

    #[cfg(feature = "tonic")]
    #[inline]
    fn has_plans(&self) -> bool {
        self.rules.get().is_some_and(|rules| rules.service_config.is_some())
    }

    #[inline]
    fn watch_upload(&self, request: &mut Req) -> Option<Progress> {
        crate::replay::watch(request.body_mut()?)
    }
}
