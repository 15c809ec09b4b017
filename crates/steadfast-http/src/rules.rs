//! The HTTP protocol's settings.

use std::fmt;
use std::sync::Arc;

use http::{HeaderName, Response};
use steadfast_core::kit::{Linger, MaybeLease};
use steadfast_core::protocol::Route;
use steadfast_core::{IntoOutcome, Outcome, Ruling, Selector, Tag};
use tower_http::classify::{ClassifiedResponse, ClassifyResponse};

use crate::attempt::{Attempt, RequestHead};
use crate::message::HttpRequest;

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// The default protocol of every layer: HTTP, with gRPC recognised by its content type.
///
/// The retry, hedge and resilience layers have these methods too, so it is rarely named. Build one
/// to give several layers the same rules through their `protocol` method.
#[derive(Clone, Default)]
pub struct Http {
    /// `None` until something is set, which makes the default free to clone.
    pub(crate) rules: MaybeLease<Rules>,
}

type Classifier = dyn Fn(Attempt<'_>) -> Ruling + Send + Sync;
type Tagger = dyn Fn(RequestHead<'_>) -> Option<Tag> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Rules {
    inbound: bool,
    marks: Vec<(Selector, bool)>,
    key_header: Option<HeaderName>,
    pub(crate) classifier: Option<Arc<Classifier>>,
    pub(crate) tagger: Option<Arc<Tagger>>,
    #[cfg(feature = "tonic")]
    idempotent: crate::grpc::IdempotentMethods,
    #[cfg(feature = "tonic")]
    pub(crate) service_config: Option<crate::grpc::ServiceConfig>,
}

impl Linger for Rules {
    steadfast_core::shelf!(with_shelf, Rules);

    fn may_linger(&self) -> bool {
        self.classifier.is_none() && self.tagger.is_none()
    }
}

impl Http {
    /// Reads requests as a server does. State is kept by matched route or gRPC method, never by what a
    /// client claims the host to be, and any request's `grpc-timeout` is its deadline.
    #[doc(hidden)]
    #[must_use]
    pub fn inbound(self) -> Self {
        self.with(|rules| rules.inbound = true)
    }

    #[inline]
    pub(crate) fn is_inbound(&self) -> bool {
        self.rules.get().is_some_and(|rules| rules.inbound)
    }

    fn with(mut self, change: impl FnOnce(&mut Rules)) -> Self {
        self.rules.edit(change);
        self
    }

    /// Marks a route or gRPC method as safe to run twice: `"POST /search"`, `"shop.Catalog/Get*"`.
    #[must_use]
    pub fn repeatable(self, route: impl Into<Selector>) -> Self {
        self.with(|rules| rules.marks.push((route.into(), true)))
    }

    /// Marks a route as unsafe to run twice, whatever its method, key or other marks.
    #[must_use]
    pub fn unrepeatable(self, route: impl Into<Selector>) -> Self {
        self.with(|rules| rules.marks.push((route.into(), false)))
    }

    /// Names the header that holds an idempotency key, where it is not `Idempotency-Key`.
    #[must_use]
    pub fn key_header(self, name: HeaderName) -> Self {
        self.with(|rules| rules.key_header = Some(name))
    }

    /// Has a closure judge each attempt. Returning `None` keeps the built-in rules.
    ///
    /// ```
    /// # use steadfast_core::Outcome;
    /// steadfast_http::Http::default().classify(|attempt| match attempt.status()?.as_u16() {
    ///     423 => Some(Outcome::retry()),
    ///     401 => Some(Outcome::abort()),
    ///     _ => None,
    /// });
    /// ```
    #[must_use]
    pub fn classify<O: IntoOutcome>(
        self,
        classifier: impl Fn(Attempt<'_>) -> O + Send + Sync + 'static,
    ) -> Self {
        self.with(|rules| rules.classifier = Some(Arc::new(move |attempt| classifier(attempt).into_ruling())))
    }

    /// Has one of tower-http's classifiers judge each response head: what it calls a failure is
    /// worth a retry, and the rest is final. Errors and trailers keep the built-in rules.
    #[must_use]
    pub fn classify_with(self, classifier: impl ClassifyResponse + Clone + Send + Sync + 'static) -> Self {
        self.classify(move |attempt| {
            let mut head = Response::new(());
            *head.status_mut() = attempt.status()?;
            *head.headers_mut() = attempt.headers()?.clone();
            match classifier.clone().classify_response(&head) {
                ClassifiedResponse::Ready(Ok(())) => Some(Outcome::Continue),
                ClassifiedResponse::Ready(Err(_)) => Some(Outcome::retry()),
                ClassifiedResponse::RequiresEos(_) => None,
            }
        })
    }

    /// Has a closure pick each request's [`Tag`]. Returning `None` keeps the default; a tag in the
    /// request's extensions wins over both.
    #[must_use]
    pub fn tag_with(self, tagger: impl Fn(RequestHead<'_>) -> Option<Tag> + Send + Sync + 'static) -> Self {
        self.with(|rules| rules.tagger = Some(Arc::new(tagger)))
    }

    /// Marks as repeatable the gRPC methods that a descriptor set declares idempotent.
    #[cfg(feature = "tonic")]
    #[must_use]
    pub fn idempotent_methods(self, methods: crate::grpc::IdempotentMethods) -> Self {
        self.with(|rules| rules.idempotent.extend(methods))
    }

    /// Follows a gRPC service config for the methods that it names.
    #[cfg(feature = "tonic")]
    #[must_use]
    pub fn service_config(self, config: crate::grpc::ServiceConfig) -> Self {
        self.with(|rules| rules.service_config = Some(config))
    }

    #[inline]
    pub(crate) fn key_name(&self) -> &HeaderName {
        self.rules.get().and_then(|rules| rules.key_header.as_ref()).unwrap_or(&IDEMPOTENCY_KEY)
    }

    /// What the route's marks say about repeating. One that forbids wins.
    pub(crate) fn mark(&self, request: &impl HttpRequest, _grpc: bool) -> Option<bool> {
        let rules = self.rules.get()?;
        let route =
            Route { origin: request.origin(), method: request.method().as_str(), path: request.path() };
        let mark = rules.marks.iter().filter(|(when, _)| when.matches(&route)).map(|(_, safe)| *safe).min();
        #[cfg(feature = "tonic")]
        let mark = mark.or_else(|| (_grpc && rules.idempotent.contains(route.path)).then_some(true));
        mark
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").field("inbound", &self.is_inbound()).finish_non_exhaustive()
    }
}

/// Gives a layer the methods of [`Http`]. The layer supplies `fn map_http(self, change)`.
#[doc(hidden)]
#[macro_export]
macro_rules! http_methods {
    () => {
        /// Marks a route or gRPC method as safe to run twice: `"POST /search"`, `"shop.Catalog/Get*"`.
        #[must_use]
        pub fn repeatable(self, route: impl Into<steadfast_core::Selector>) -> Self {
            self.map_http(|http| http.repeatable(route))
        }

        /// Marks a route as unsafe to run twice, whatever its method, key or other marks.
        #[must_use]
        pub fn unrepeatable(self, route: impl Into<steadfast_core::Selector>) -> Self {
            self.map_http(|http| http.unrepeatable(route))
        }

        /// Names the header that holds an idempotency key, where it is not `Idempotency-Key`.
        #[must_use]
        pub fn key_header(self, name: $crate::HeaderName) -> Self {
            self.map_http(|http| http.key_header(name))
        }

        /// Has a closure judge each attempt for retrying. Returning `None` keeps the built-in rules.
        #[must_use]
        pub fn classify<O: steadfast_core::IntoOutcome>(
            self,
            classifier: impl Fn($crate::Attempt<'_>) -> O + Send + Sync + 'static,
        ) -> Self {
            self.map_http(|http| http.classify(classifier))
        }

        /// Has one of tower-http's classifiers judge each response head for retrying.
        #[must_use]
        pub fn classify_with(
            self,
            classifier: impl $crate::ClassifyResponse + Clone + Send + Sync + 'static,
        ) -> Self {
            self.map_http(|http| http.classify_with(classifier))
        }

        /// Has a closure pick each request's tag. Returning `None` keeps the default.
        #[must_use]
        pub fn tag_with(
            self,
            tagger: impl Fn($crate::RequestHead<'_>) -> Option<steadfast_core::Tag> + Send + Sync + 'static,
        ) -> Self {
            self.map_http(|http| http.tag_with(tagger))
        }

        /// Marks as repeatable the gRPC methods that a descriptor set declares idempotent.
        #[cfg(feature = "tonic")]
        #[must_use]
        pub fn idempotent_methods(self, methods: $crate::grpc::IdempotentMethods) -> Self {
            self.map_http(|http| http.idempotent_methods(methods))
        }

        /// Follows a gRPC service config for the methods that it names.
        #[cfg(feature = "tonic")]
        #[must_use]
        pub fn service_config(self, config: $crate::grpc::ServiceConfig) -> Self {
            self.map_http(|http| http.service_config(config))
        }
    };
}
