//! The HTTP protocol's settings.

use std::fmt;
use std::sync::Arc;

use http::{HeaderName, Response};
use steadfast_core::kit::RouteIndex;
use steadfast_core::{IntoOutcome, Outcome, Ruling, Selector, Tag};
use tower_http::classify::{ClassifiedResponse, ClassifyResponse};

use crate::attempt::{Attempt, RequestHead};
use crate::request::HttpRequest;

pub(crate) static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// The default protocol of every layer: HTTP, with gRPC recognised by its content type.
///
/// The retry, hedge and resilience layers have these methods too, so it is rarely named. Build one
/// to give several layers the same rules through their `protocol` method.
#[derive(Clone, Default)]
pub struct Http {
    /// `None` until something is set, which makes the default free to clone.
    pub(crate) rules: Option<Arc<Rules>>,
    pub(crate) inbound: bool,
}

type Classifier = dyn Fn(Attempt<'_>) -> Ruling + Send + Sync;
type Tagger = dyn Fn(RequestHead<'_>) -> Option<Tag> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Rules {
    marks: RouteIndex<bool>,
    key_header: Option<HeaderName>,
    pub(crate) classifier: Option<Arc<Classifier>>,
    pub(crate) tagger: Option<Arc<Tagger>>,
    #[cfg(feature = "tonic")]
    idempotent: crate::grpc::IdempotentMethods,
    #[cfg(feature = "tonic")]
    pub(crate) service_config: Option<crate::grpc::ServiceConfig>,
}

impl Http {
    fn with(mut self, change: impl FnOnce(&mut Rules)) -> Self {
        change(Arc::make_mut(self.rules.get_or_insert_default()));
        self
    }

    /// Marks a route or gRPC method as safe to run twice: `"POST /search"`, `"shop.Catalog/Get*"`.
    #[must_use]
    pub fn repeatable(self, route: impl Into<Selector>) -> Self {
        self.with(|rules| {
            route.into().narrowed().into_iter().for_each(|route| rules.marks.insert(route, true))
        })
    }

    /// Marks a route as unsafe to run twice, whatever its method, key or other marks.
    #[must_use]
    pub fn unrepeatable(self, route: impl Into<Selector>) -> Self {
        self.with(|rules| {
            route.into().widened().into_iter().for_each(|route| rules.marks.insert(route, false))
        })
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

    pub(crate) fn key_name(&self) -> &HeaderName {
        self.rules.as_deref().and_then(|rules| rules.key_header.as_ref()).unwrap_or(&IDEMPOTENCY_KEY)
    }

    #[cfg(feature = "tonic")]
    pub(crate) fn method_config(
        &self,
        request: &impl HttpRequest,
    ) -> Option<&Arc<crate::grpc::MethodConfig>> {
        self.rules.as_ref()?.service_config.as_ref()?.for_path(request.path())
    }

    /// What the route's marks say about repeating. One that forbids wins.
    #[inline]
    pub(crate) fn mark(&self, request: &impl HttpRequest, grpc: bool) -> Option<bool> {
        self.rules.as_deref()?.mark(request, grpc)
    }
}

impl Rules {
    #[inline(never)]
    fn mark(&self, request: &impl HttpRequest, _grpc: bool) -> Option<bool> {
        let mark =
            self.marks.matches(request.origin(), request.method().as_str(), request.path()).copied().min();
        #[cfg(feature = "tonic")]
        let mark = mark.or_else(|| (_grpc && self.idempotent.contains(request.path())).then_some(true));
        mark
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").field("inbound", &self.inbound).finish_non_exhaustive()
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
        pub fn key_header(self, name: $crate::kit::HeaderName) -> Self {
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
            classifier: impl $crate::kit::ClassifyResponse + Clone + Send + Sync + 'static,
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
