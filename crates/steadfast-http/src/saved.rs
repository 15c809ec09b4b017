//! An HTTP request, kept for sending again.

use std::any::Any;
use std::task::{Context, Poll};

use http::{Extensions, HeaderName, HeaderValue, Method};
use steadfast_core::kit::{Key, Rare};
use steadfast_core::protocol::{Locate, Repeat, Resending, SaveOptions, Saved, Verdict};
use steadfast_core::{Error, Origin, Tag};

use crate::attempt::RequestHead;
use crate::facts::HttpFacts;
use crate::flat::FlatHead;
use crate::grpc::wire;
use crate::marks::{Forwarded, Repeatable};
use crate::message::{HttpRequest, ReplayRequest, origin_of};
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
    /// `None` for a request with no body at all.
    InMemory(Option<B>),
    Recording(Recording<B>),
    Nothing,
}

enum Head<Req> {
    Flat(FlatHead),
    /// A request with no body, of a type whose insides we can't reach.
    Whole(Box<Req>),
}

/// An HTTP request, kept for sending again.
pub struct SavedRequest<Req: ReplayRequest> {
    head: Head<Req>,
    body: Kept<Req::Body>,
    tag: Rare<Box<Tag>>,
    #[cfg(feature = "tonic")]
    config: Option<std::sync::Arc<crate::grpc::MethodConfig>>,
    repeat: Repeat,
    grpc: bool,
}

impl<Req: ReplayRequest> SavedRequest<Req> {
    #[inline(always)]
    pub(crate) fn new(http: &Http, request: &mut Req, facts: &mut HttpFacts, options: &SaveOptions) -> Self {
        let marked =
            http.rules.get().is_some() || request.extensions().is_some_and(|marks| !marks.is_empty());
        let (mark, tag) = if marked { read_marks(http, request, facts.grpc) } else { (None, None) };
        let repeat = repeat(http, request, facts, options, mark);
        #[cfg(feature = "tonic")]
        let config = facts.grpc.then(|| http.method_config(request).cloned()).flatten();
        let may_resend = options.may_resend;
        #[cfg(feature = "tonic")]
        let may_resend = may_resend || config.as_ref().is_some_and(|config| config.plan.is_some());
        let head =
            request.flatten().map_or_else(|| Head::Whole(Box::new(request.copy_with(None))), Head::Flat);
        let body = match request.body_mut() {
            _ if !may_resend => Kept::Nothing,
            None => Kept::InMemory(None),
            Some(body) => match body.share() {
                Some(copy) => Kept::InMemory(Some(copy)),
                None => Kept::Recording(Recording::start(body, options.replay_limit)),
            },
        };
        Self {
            head,
            body,
            tag: tag.into(),
            #[cfg(feature = "tonic")]
            config,
            repeat,
            grpc: facts.grpc,
        }
    }
}

/// Of two marks, one that forbids repeating wins.
#[inline(always)]
fn stricter(one: Option<bool>, other: Option<bool>) -> Option<bool> {
    if other == Some(false) { other } else { one.or(other) }
}

/// What the request's extensions and the rules say of repeating it, and the tag that they give it.
#[inline(never)]
fn read_marks(http: &Http, request: &impl HttpRequest, grpc: bool) -> (Option<bool>, Option<Box<Tag>>) {
    let own = request.extensions().and_then(Extensions::get::<Repeatable>).map(|mark| mark.0);
    let tag = request.extensions().and_then(Extensions::get::<Tag>).cloned();
    let tag = tag.or_else(|| http.rules.get()?.tagger.as_ref()?(RequestHead(request)));
    (stricter(own, http.mark(request, grpc)), tag.map(Box::new))
}

/// Whether the request may be repeated. This may give it a key, so that it can be.
#[inline(always)]
fn repeat<Req: ReplayRequest>(
    http: &Http,
    request: &mut Req,
    facts: &mut HttpFacts,
    options: &SaveOptions,
    mark: Option<bool>,
) -> Repeat {
    match stricter(mark, options.repeatable) {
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
        match &self.head {
            Head::Flat(head) => origin_of(head.uri_parts().0, head.uri_parts().1, head.extensions()),
            Head::Whole(request) => request.origin(),
        }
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
            Kept::InMemory(_) => true,
            Kept::Recording(recording) => recording.is_whole(),
            Kept::Nothing => false,
        }
    }

    fn restore(&mut self, resending: Resending) -> Option<Req> {
        let body = match &mut self.body {
            Kept::InMemory(body) => body.as_mut().and_then(ReplayBody::share),
            Kept::Recording(recording) => Some(recording.play()?),
            Kept::Nothing => return None,
        };
        let mut request = match &mut self.head {
            Head::Flat(head) => Req::unflatten(head, body)?,
            Head::Whole(request) => request.copy_with(body),
        };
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
        if let (Ok(Some(extensions)), Head::Flat(head)) = (_extensions, &self.head) {
            review_foreign_redirect(head, extensions, verdict);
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
        let own = match &self.head {
            Head::Flat(head) => head.method(),
            Head::Whole(request) => request.method(),
        };
        STANDARD.iter().find(|method| *method == own && !self.grpc).map(Method::as_str)
    }

    fn path(&self) -> &str {
        match &self.head {
            Head::Flat(head) => head.uri_parts().2.split('?').next().unwrap_or(""),
            Head::Whole(request) => request.path(),
        }
    }

    fn tag(&self) -> Option<&Tag> {
        self.tag.as_deref()
    }

    fn tenant(&self) -> Key {
        match &self.head {
            Head::Flat(head) => {
                tenant(head.uri_parts().1, head.headers().map(|(name, value, _)| (name, value)))
            }
            Head::Whole(request) => tenant(
                request.authority(),
                request.headers().iter().map(|(name, value)| (name, value.as_bytes())),
            ),
        }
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
fn review_foreign_redirect(head: &FlatHead, extensions: &Extensions, verdict: &mut Verdict) {
    use steadfast_core::protocol::Delivery;
    let last = extensions.get::<tower_http::follow_redirect::RequestUri>();
    let Some(last) = last.filter(|_| extensions.get::<crate::trace::Trace>().is_none()) else { return };
    if head.uri().as_ref() != Some(&last.0) {
        verdict.doubt();
    } else if verdict.delivery == Delivery::NotProcessed {
        // A redirect back to the same URI leaves no trace, so this is too weak to resend a POST on.
        verdict.delivery = Delivery::Failed;
    }
}

/// A hash of the userinfo and the credential headers, in whatever order those come.
fn tenant<'a>(authority: &str, headers: impl Iterator<Item = (&'a HeaderName, &'a [u8])>) -> Key {
    let userinfo = Key::of(authority.rsplit_once('@').map(|(userinfo, _)| userinfo));
    let credentials = headers.filter(|(name, _)| CREDENTIALS.contains(&name.as_str()));
    credentials.fold(userinfo, |all, credential| all.and(Key::of(credential)))
}

impl<Req: ReplayRequest> std::fmt::Debug for SavedRequest<Req> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedRequest").field("repeat", &self.repeat).finish_non_exhaustive()
    }
}
