//! One library doing one kind of work, with its types erased everywhere but in the timed loop.

use std::fmt;
use std::sync::Once;

use steadfast_benches::backend::Backend;
use steadfast_benches::exchange::Exchange;
use steadfast_benches::load::{self, Load, Shape, Subject};
use steadfast_benches::settings::Settings;

use crate::verify::{self, Check};

/// The layers around the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// None: the floor that the harness, the request and the backend cost.
    Bare,
    Timeout,
    Retry,
    Breaker,
    /// Timeout, retry, timeout.
    Three,
    /// Timeout, retry, breaker, timeout.
    All,
}

impl Work {
    fn checks(self) -> &'static [Check] {
        use Check::{Opens, Retries, TimesOutAttempt, TimesOutCall};
        match self {
            Self::Bare => &[],
            Self::Timeout => &[TimesOutCall],
            Self::Retry => &[Retries],
            Self::Breaker => &[Opens],
            Self::Three => &[TimesOutCall, TimesOutAttempt, Retries],
            Self::All => &[TimesOutCall, TimesOutAttempt, Retries, Opens],
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct Contender {
    pub work: Work,
    pub name: &'static str,
    /// The [`Exchange::NAME`] of its types, which is also the name of its floor.
    pub exchange: &'static str,
    pub future_size: usize,
    /// What it must be seen to do before it is timed.
    pub checks: Vec<Check>,
    is_http: bool,
    verified: Once,
    passes: Box<dyn Fn(Check) -> bool>,
    prepare: Box<dyn Fn(Shape) -> Load>,
}

impl Contender {
    /// `build` makes the service both for the checks and for timing, and runs inside a runtime.
    pub fn new<X: Exchange, S: Subject<X>>(
        work: Work,
        name: &'static str,
        build: fn(Backend<X>, &'static Settings) -> S,
    ) -> Self {
        Self {
            work,
            name,
            exchange: X::NAME,
            future_size: size_of::<S::Future>(),
            checks: work.checks().to_vec(),
            is_http: X::IS_HTTP,
            verified: Once::new(),
            passes: Box::new(move |check| verify::passes(check, build)),
            prepare: Box::new(move |shape| {
                load::prepare(shape, |backend| build(backend, &Settings::DEFAULT))
            }),
        }
    }

    /// The backend of `X` with nothing around it.
    pub fn bare<X: Exchange>() -> Self {
        Self::new::<X, _>(Work::Bare, X::NAME, |backend, _| backend)
    }

    /// Also requires that its retries run out.
    pub fn budgeted(mut self) -> Self {
        self.checks.push(Check::KeepsBudget);
        self
    }

    pub fn is_ours(&self) -> bool {
        self.name.starts_with("steadfast")
    }

    pub fn is_floor_of(&self, other: &Self) -> bool {
        self.work == Work::Bare && self.exchange == other.exchange
    }

    pub fn runs_in(&self, shape: Shape) -> bool {
        self.is_http == shape.origins.is_some()
    }

    /// A fresh service to time. Panics if the contender does not do its job.
    pub fn prepare(&self, shape: Shape) -> Load {
        self.verified.call_once(|| {
            for &check in &self.checks {
                assert!((self.passes)(check), "{self} with {} requests fails {check:?}", self.exchange);
            }
        });
        (self.prepare)(shape)
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.work, self.name)
    }
}
