//! An HTTP request, kept for sending again.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::task::{Context, Poll};

use http::{Extensions, HeaderValue, Method};
use steadfast_core::kit::Key;
use steadfast_core::protocol::{Locate, Repeat, Resending, SaveOptions, Saved, Verdict};
use steadfast_core::{Error, Origin, Tag};

use crate::attempt::RequestHead;
use crate::facts::HttpFacts;
use crate::grpc::wire;
use crate::marks::{Forwarded, Repeatable};
use crate::message::{HttpRequest, ReplayRequest};
use crate::replay::{Recording, ReplayBody};
use crate::rules::Http;

/// The headers that tell one tenant from another.
const CREDENTIALS: [&str; 8] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "x-auth-token",
    "private-token",
];

/// Marks a resend that is only safe at the endpoint that saw its key.
#[derive(Clone, Copy)]
pub(crate) struct KeyBound;

enum Kept<B> {
    /// In the saved request.
    InMemory,
    Recording(Recording<B>),
    Nothing,
}

/// An HTTP request, kept for sending again.
pub struct SavedRequest<Req: ReplayRequest> {
    request: Req,
    body: Kept<Req::Body>,
    repeat: Repeat,
    grpc: bool,
    tag: Option<Box<Tag>>,
    #[cfg(feature = "tonic")]
    config: Option<std::sync::Arc<crate::grpc::MethodConfig>>,
}

impl<Req: ReplayRequest> SavedRequest<Req> {
    #[inline]
    pub(crate) fn new(http: &Http, request: &mut Req, facts: &mut HttpFacts, options: &SaveOptions) -> Self {
        let repeat = repeat(http, request, facts, options);
        #[cfg(feature = "tonic")]
        let config = facts.grpc.then(|| http.method_config(request).cloned()).flatten();
        let may_resend = options.may_resend;
        #[cfg(feature = "tonic")]
        let may_resend = may_resend || config.as_ref().is_some_and(|config| config.plan.is_some());
        let (body, copy) = match request.body_mut() {
            _ if !may_resend => (Kept::Nothing, None),
            None => (Kept::InMemory, None),
            Some(body) => match body.share() {
                Some(copy) => (Kept::InMemory, Some(copy)),
                None => (Kept::Recording(Recording::start(body, options.replay_limit)), None),
            },
        };
        let own_tag = request.extensions().and_then(Extensions::get::<Tag>).cloned();
        let tag = own_tag.or_else(|| http.rules.as_ref()?.tagger.as_ref()?(RequestHead(request)));
        Self {
            body,
            repeat,
            grpc: facts.grpc,
            tag: tag.map(Box::new),
            #[cfg(feature = "tonic")]
            config,
            request: request.copy_with(copy),
        }
    }
}

/// Whether the request may be repeated. This may give it a key, so that it can be.
#[inline]
fn repeat<Req: ReplayRequest>(
    http: &Http,
    request: &mut Req,
    facts: &mut HttpFacts,
    options: &SaveOptions,
) -> Repeat {
    let own = request.extensions().and_then(Extensions::get::<Repeatable>).map(|mark| mark.0);
    match [own, options.repeatable, http.mark(request, facts.grpc)].into_iter().flatten().min() {
        Some(false) => Repeat::Forbidden,
        Some(true) => Repeat::Safe,
        None if request.method().is_idempotent() => Repeat::Safe,
        None if facts.keyed => {
            let blank = |key: &HeaderValue| key.as_bytes().iter().all(|byte| b" \t\"".contains(byte));
            let usable = !request.headers().get_all(http.key_name()).iter().any(blank);
            if usable && (options.trust_forwarded_key || !is_forwarded(request)) {
                Repeat::Keyed
            } else {
                Repeat::Unsafe
            }
        }
        None if options.generate_key => {
            // Quoted, since the header is a structured-field string.
            let key = format!("\"{}\"", uuid::Builder::from_random_bytes(rand::random()).into_uuid());
            let added =
                HeaderValue::try_from(key).map(|key| request.headers_mut().try_insert(http.key_name(), key));
            facts.keyed = matches!(added, Ok(Ok(_)));
            if facts.keyed { Repeat::Keyed } else { Repeat::Unsafe }
        }
        None => Repeat::Unsafe,
    }
}

fn is_forwarded(request: &mut impl ReplayRequest) -> bool {
    let marked = request.extensions().is_some_and(|extensions| {
        #[cfg(feature = "axum")]
        if extensions.get::<axum::extract::OriginalUri>().is_some()
            || extensions.get::<axum::extract::MatchedPath>().is_some()
        {
            return true;
        }
        extensions.get::<Forwarded>().is_some()
    });
    marked || request.body_mut().is_some_and(|body| body.is_forwarded())
}

impl<Req: ReplayRequest> Locate for SavedRequest<Req> {
    fn origin(&self) -> Origin<'_> {
        self.request.origin()
    }
}

impl<Req: ReplayRequest> Saved<Req> for SavedRequest<Req> {
    #[inline]
    fn repeat(&self) -> Repeat {
        self.repeat
    }

    #[inline]
    fn is_replayable(&self) -> bool {
        match &self.body {
            Kept::InMemory => true,
            Kept::Recording(recording) => recording.is_whole(),
            Kept::Nothing => false,
        }
    }

    fn restore(&mut self, resending: Resending) -> Option<Req> {
        let body = match &self.body {
            Kept::InMemory => self.request.body_mut().and_then(|body| body.share()),
            Kept::Recording(recording) => Some(recording.play()?),
            Kept::Nothing => return None,
        };
        let mut request = self.request.copy_with(body);
        if self.grpc {
            wire::set_previous_attempts(request.headers_mut(), resending.previous_attempts);
        }
        if let Some(extensions) = request.extensions_mut().filter(|_| resending.key_bound) {
            extensions.insert(KeyBound);
        }
        Some(request)
    }

    fn supersede(&mut self) {
        if let Kept::Recording(recording) = &self.body {
            recording.supersede();
        }
    }

    fn poll_released(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &self.body {
            Kept::Recording(recording) => recording.poll_released(cx),
            _ => Poll::Ready(()),
        }
    }

    fn review(&self, result: Result<&dyn Any, &Error>, verdict: &mut Verdict) {
        let _extensions = result.map(|evidence| evidence.downcast_ref::<Extensions>());
        #[cfg(feature = "hyper")]
        if let Ok(Some(extensions)) = _extensions {
            review_foreign_redirect(&self.request, extensions, verdict);
        }
        #[cfg(feature = "tonic")]
        if let Some(config) = &self.config {
            config.review(result.err(), verdict);
        }
        if result.is_err() && matches!(&self.body, Kept::Recording(recording) if recording.has_failed()) {
            verdict.doubt();
            verdict.advice = steadfast_core::protocol::Advice::Final;
        }
    }

    fn method(&self) -> Option<&'static str> {
        static STANDARD: [Method; 10] = {
            use Method as M;
            [
                M::GET,
                M::POST,
                M::PUT,
                M::DELETE,
                M::PATCH,
                M::HEAD,
                M::OPTIONS,
                M::TRACE,
                M::CONNECT,
                M::QUERY,
            ]
        };
        STANDARD.iter().find(|method| *method == self.request.method() && !self.grpc).map(Method::as_str)
    }

    fn path(&self) -> &str {
        self.request.path()
    }

    fn tag(&self) -> Option<&Tag> {
        self.tag.as_deref()
    }

    fn tenant(&self) -> Key {
        Key::of(Credentials(&self.request))
    }

    #[cfg(feature = "tonic")]
    #[inline]
    fn plan(&self) -> Option<&steadfast_core::protocol::Plan> {
        self.config.as_ref()?.plan.as_ref()
    }

    #[cfg(feature = "tonic")]
    #[inline]
    fn throttle(&self) -> Option<steadfast_core::protocol::Throttle> {
        self.config.as_ref()?.throttle
    }
}

/// tower-http's own redirect layer leaves the final URI on the response.
#[cfg(feature = "hyper")]
fn review_foreign_redirect(request: &impl HttpRequest, extensions: &Extensions, verdict: &mut Verdict) {
    use steadfast_core::protocol::Delivery;
    let last = extensions.get::<tower_http::follow_redirect::RequestUri>();
    let Some(last) = last.filter(|_| extensions.get::<crate::trace::Trace>().is_none()) else { return };
    if request.uri() != Some(&last.0) {
        verdict.doubt();
    } else if verdict.delivery == Delivery::NotProcessed {
        // A redirect back to the same URI leaves no trace, so this is too weak to resend a POST on.
        verdict.delivery = Delivery::Failed;
    }
}

struct Credentials<'a, Req>(&'a Req);

impl<Req: HttpRequest> Hash for Credentials<'_, Req> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.authority().rsplit_once('@').map(|(userinfo, _)| userinfo).hash(state);
        for (index, name) in CREDENTIALS.into_iter().enumerate() {
            self.0.headers().get_all(name).iter().for_each(|value| (index, value.as_bytes()).hash(state));
        }
    }
}

impl<Req: ReplayRequest> std::fmt::Debug for SavedRequest<Req> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedRequest").field("repeat", &self.repeat).finish_non_exhaustive()
    }
}
