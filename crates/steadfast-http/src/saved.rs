//! An HTTP request, kept for sending again.

use std::task::{Context, Poll};

use http::{HeaderValue, Method};
use http_body::Body;
use steadfast_core::protocol::{Locate, Repeat, Resending, SaveOptions, Saved, Tenant, Upload};
use steadfast_core::{Origin, Tag};

use crate::attempt::RequestHead;
use crate::credentials;
use crate::facts::HttpFacts;
use crate::grpc::wire;
use crate::marks::{Forwarded, KeyHeader, Repeatable};
use crate::replay::{Recording, ReplayBody};
use crate::request::{ReplayRequest, extension};
use crate::rules::{Http, IDEMPOTENCY_KEY};

/// Where the body for another attempt comes from.
enum Kept<B> {
    /// It is in the copy of the request. One that is large takes a while to go out.
    InMemory(Option<Upload>),
    Recording(Recording<B>),
}

/// An HTTP request, kept for sending again.
pub struct SavedRequest<Req: ReplayRequest> {
    copy: Req,
    body: Kept<Req::Body>,
    tag: Option<Box<Tag>>,
    #[cfg(feature = "tonic")]
    config: Option<std::sync::Arc<crate::grpc::MethodConfig>>,
    repeat: Repeat,
    may_resend: bool,
    is_grpc: bool,
}

impl<Req: ReplayRequest> SavedRequest<Req> {
    #[inline]
    pub(crate) fn new(http: &Http, request: &mut Req, facts: &mut HttpFacts, options: &SaveOptions) -> Self {
        let repeat = repeat(http, request, facts, options);
        facts.safe &= repeat != Repeat::Forbidden;
        if repeat == Repeat::Keyed && credentials::may_be_secret(http.key_name().as_str()) {
            request.insert_extension(KeyHeader(http.key_name().clone()));
        }
        let tag = request.extensions().and_then(extension::<Tag>).cloned();
        let tag = tag.or_else(|| http.rules.as_ref()?.tagger.as_ref()?(RequestHead(request))).map(Box::new);

        let may_resend = options.may_resend;
        #[cfg(feature = "tonic")]
        let config = facts.is_grpc().then(|| http.method_config(request).cloned()).flatten();
        #[cfg(feature = "tonic")]
        let may_resend = may_resend || config.as_ref().is_some_and(|config| config.plan.is_some());

        let (shared, body) = match request.body_mut() {
            None => (None, Kept::InMemory(None)),
            Some(body) if body.is_in_memory() => {
                let bytes = body.size_hint().lower();
                let upload = (bytes >= Upload::BYTES_PER_SECOND).then(Upload::default);
                let upload = upload.inspect(|upload| upload.note_moved(bytes));
                (may_resend.then(|| body.share()).flatten(), Kept::InMemory(upload))
            }
            Some(body) => {
                (None, Kept::Recording(Recording::start(body, may_resend.then_some(options.replay_limit))))
            }
        };
        Self {
            copy: request.copy_with(shared),
            body,
            tag,
            #[cfg(feature = "tonic")]
            config,
            repeat,
            may_resend,
            is_grpc: facts.is_grpc(),
        }
    }
}

/// Whether the request may be repeated. This may give it a key, so that it can be.
fn repeat<Req: ReplayRequest>(
    http: &Http,
    request: &mut Req,
    facts: &mut HttpFacts,
    options: &SaveOptions,
) -> Repeat {
    let own = request.extensions().and_then(extension::<Repeatable>).map(|mark| mark.0);
    // `false` is the lesser, so a mark that forbids wins.
    match [own, http.mark(request, facts.is_grpc()), options.repeatable].into_iter().flatten().min() {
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
            let (name, key) = (http.key_name(), uuid::Builder::from_random_bytes(rand::random()).into_uuid());
            // The standard header is a structured-field string. APIs with a header of their own want it bare.
            let key = if name == IDEMPOTENCY_KEY { format!("\"{key}\"") } else { key.to_string() };
            let added = HeaderValue::try_from(key).map(|key| request.headers_mut().try_insert(name, key));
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
        self.copy.origin()
    }

    fn was_diverted(&self, response: &dyn std::any::Any) -> bool {
        self.copy.uri().is_some_and(|uri| crate::response::was_diverted(uri, response))
    }
}

impl<Req: ReplayRequest> Saved<Req> for SavedRequest<Req> {
    fn repeat(&self) -> Repeat {
        self.repeat
    }

    fn is_replayable(&self) -> bool {
        match &self.body {
            Kept::InMemory(_) => self.may_resend,
            Kept::Recording(recording) => recording.is_whole(),
        }
    }

    fn restore(&mut self, resending: Resending) -> Option<Req> {
        let body = match &self.body {
            Kept::InMemory(_) if !self.may_resend => return None,
            Kept::InMemory(_) => self.copy.body_mut().and_then(ReplayBody::share),
            Kept::Recording(recording) => Some(recording.play()?),
        };
        let mut request = self.copy.copy_with(body);
        if self.is_grpc {
            wire::set_previous_attempts(request.headers_mut(), resending.previous_attempts);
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
            Kept::InMemory(_) => Poll::Ready(()),
        }
    }

    fn upload(&self) -> Option<Upload> {
        match &self.body {
            Kept::InMemory(upload) => upload.clone(),
            Kept::Recording(recording) => Some(recording.upload()),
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
        let standard = STANDARD.iter().find(|method| *method == self.copy.method());
        (!self.is_grpc).then(|| standard.map_or("_OTHER", Method::as_str))
    }

    fn path(&self) -> &str {
        self.copy.path()
    }

    fn tag(&self) -> Option<&Tag> {
        self.tag.as_deref()
    }

    fn tenant(&self) -> Tenant {
        credentials::tenant(self.copy.authority(), self.copy.headers())
    }

    #[cfg(feature = "tonic")]
    fn plan(&self) -> Option<&steadfast_core::protocol::Plan> {
        self.config.as_ref()?.plan.as_ref()
    }

    #[cfg(feature = "tonic")]
    fn throttle(&self) -> Option<steadfast_core::protocol::Throttle> {
        self.config.as_ref()?.throttle
    }
}

impl<Req: ReplayRequest> std::fmt::Debug for SavedRequest<Req> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedRequest").field("repeat", &self.repeat).finish_non_exhaustive()
    }
}
