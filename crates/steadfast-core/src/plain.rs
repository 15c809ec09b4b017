//! The protocol for requests that are not HTTP.

use crate::error::{BoxError, Error};
use crate::origin::Origin;
use crate::outcome::{IntoOutcome, Ruling};
use crate::protocol::{
    BodyLimits, Classify, Facts, LimitBody, Locate, Protocol, Repeat, Resend, Resending, SaveOptions, Saved,
    Verdict,
};
use crate::tag::Tag;

/// The protocol for any service whose requests are not HTTP.
///
/// `Ok` is a success. An error is ambiguous and worth retrying, unless it is a steadfast [`Error`]
/// that says otherwise, such as [`Error::not_sent`] or [`Error::permanent`]. Retrying needs a
/// request that is `Clone`.
///
/// ```
/// use steadfast_core::{Error, Outcome, Plain};
///
/// let protocol = Plain::repeatable()
///     .keyed(|shard: &u64| format!("shard-{}", shard % 4))
///     .classify(|result: Result<&String, &Error>| match result {
///         Ok(reply) if reply == "busy" => Some(Outcome::retry()),
///         _ => None,
///     });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Plain<C = Unset, K = Unset> {
    resend: Again,
    classifier: C,
    keys: K,
}

/// No closure was given.
#[derive(Clone, Copy, Debug)]
pub struct Unset;

/// When a request may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Again {
    Never,
    IfUnsent,
    Always,
}

impl Plain {
    /// Every request is safe to run twice.
    pub const fn repeatable() -> Self {
        Self { resend: Again::Always, classifier: Unset, keys: Unset }
    }

    /// No request is safe to run twice, so only those proved unsent are retried.
    pub const fn unrepeatable() -> Self {
        Self { resend: Again::IfUnsent, ..Self::repeatable() }
    }

    /// Every request gets one attempt.
    pub const fn single_attempt() -> Self {
        Self { resend: Again::Never, ..Self::repeatable() }
    }
}

impl<C, K> Plain<C, K> {
    /// Has a closure judge each result. Every layer that is given this protocol asks it.
    pub fn classify<F, Res, O>(self, classifier: F) -> Plain<F, K>
    where
        F: Fn(Result<&Res, &Error>) -> O + Clone,
        O: IntoOutcome,
    {
        Plain { resend: self.resend, classifier, keys: self.keys }
    }

    /// Keeps the breaker, the budget and pauses under `name`, rather than for the wrapped service.
    pub fn named(self, name: impl Into<Tag>) -> Plain<C, Tag> {
        Plain { resend: self.resend, classifier: self.classifier, keys: name.into() }
    }

    /// Keeps the breaker, the budget and pauses under a name taken from each request.
    pub fn keyed<F, Req, T>(self, keys: F) -> Plain<C, F>
    where
        F: Fn(&Req) -> T + Clone,
        T: Into<Tag>,
    {
        Plain { resend: self.resend, classifier: self.classifier, keys }
    }
}

/// A classifier closure, or [`Unset`].
pub trait Classifier<Res>: Clone {
    const IS_SET: bool = true;

    fn rule(&self, result: Result<&Res, &Error>) -> Ruling;
}

impl<Res> Classifier<Res> for Unset {
    const IS_SET: bool = false;

    fn rule(&self, _: Result<&Res, &Error>) -> Ruling {
        Ruling::default()
    }
}

impl<Res, O: IntoOutcome, F: Fn(Result<&Res, &Error>) -> O + Clone> Classifier<Res> for F {
    fn rule(&self, result: Result<&Res, &Error>) -> Ruling {
        self(result).into_ruling()
    }
}

/// A closure that names requests, one name for all of them, or [`Unset`].
pub trait Keys<Req>: Clone {
    type Name: Locate + Send + Sync + 'static;

    fn name(&self, request: &Req) -> Self::Name;
}

impl<Req> Keys<Req> for Unset {
    type Name = Self;

    fn name(&self, _: &Req) -> Self {
        Self
    }
}

impl<Req> Keys<Req> for Tag {
    type Name = Self;

    fn name(&self, _: &Req) -> Self {
        self.clone()
    }
}

impl<Req, T: Into<Tag>, F: Fn(&Req) -> T + Clone> Keys<Req> for F {
    type Name = Tag;

    fn name(&self, request: &Req) -> Tag {
        self(request).into()
    }
}

impl Locate for Unset {
    fn origin(&self) -> Origin<'_> {
        Origin::SERVICE
    }
}

impl Locate for Tag {
    fn origin(&self) -> Origin<'_> {
        self.origin().as_origin()
    }
}

impl Facts for () {
    fn read_error(self, error: BoxError) -> Error {
        Error::ambiguous(error)
    }
}

impl<Res> LimitBody<Res> for () {
    type Limited = Res;

    fn limit_body(self, response: Res, _: impl FnOnce() -> BodyLimits) -> Res {
        response
    }
}

impl<Req, C: Clone, K: Keys<Req>> Protocol<Req> for Plain<C, K> {
    type Facts = ();
    type Target = K::Name;

    fn facts(&self, _: &Req) {}

    fn target(&self, request: &Req) -> K::Name {
        self.keys.name(request)
    }
}

impl<Req, Res, C: Classifier<Res>, K: Keys<Req>> Classify<Req, Res> for Plain<C, K> {
    type Held = Res;
    type Output = Res;

    fn hold((): (), response: Res) -> Res {
        response
    }

    fn release(held: Res) -> Res {
        held
    }

    fn verdict((): (), _: &Res) -> Verdict {
        Verdict::SUCCESS
    }

    fn has_classifier(&self) -> bool {
        C::IS_SET
    }

    fn rule(&self, result: Result<&Res, &Error>) -> Ruling {
        self.classifier.rule(result)
    }
}

/// A clone of a plain request.
#[derive(Debug)]
pub struct Kept<Req, N> {
    request: Option<Req>,
    resend: Again,
    name: N,
}

impl<Req: Clone, C: Clone, K: Keys<Req>> Resend<Req> for Plain<C, K> {
    type Saved = Kept<Req, K::Name>;

    fn save(&self, request: &mut Req, (): &mut (), options: &SaveOptions) -> Self::Saved {
        Kept {
            request: (self.resend != Again::Never && options.may_resend).then(|| request.clone()),
            // A setting may forbid repeating, but only the code knows that it is safe.
            resend: if options.repeatable == Some(false) { Again::IfUnsent } else { self.resend },
            name: self.keys.name(request),
        }
    }
}

impl<Req, N: Locate> Locate for Kept<Req, N> {
    fn origin(&self) -> Origin<'_> {
        self.name.origin()
    }
}

impl<Req: Clone, N: Locate> Saved<Req> for Kept<Req, N> {
    fn repeat(&self) -> Repeat {
        if self.resend == Again::Always { Repeat::Safe } else { Repeat::Unsafe }
    }

    fn is_replayable(&self) -> bool {
        self.request.is_some()
    }

    fn restore(&mut self, _: Resending) -> Option<Req> {
        self.request.clone()
    }
}
