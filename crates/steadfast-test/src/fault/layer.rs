use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::StatusCode;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use tower::Layer;

use super::Fault;
use crate::lock;

/// Injects random faults into an HTTP service, reproducibly.
///
/// The faults of the nth call depend only on the seed and the settings. Calls are counted across all clones
/// and all services made from one layer; build another layer to start again.
///
/// Each fault is drawn independently. Latency can accompany any other. Of the rest, a call gets the first
/// that was drawn of: not sent, status, lost reply, broken body. The errors are the same as a
/// [`Mock`](crate::Mock)'s.
///
/// ```
/// use std::time::Duration;
/// use http::StatusCode;
/// use steadfast_test::{FaultLayer, Mock, Reply};
///
/// let faults = FaultLayer::builder(7)
///     .latency(0.1, Duration::from_millis(300))
///     .status(0.05, StatusCode::SERVICE_UNAVAILABLE)
///     .lost_reply(0.01)
///     .build()?;
/// let flaky = tower::ServiceBuilder::new().layer(faults).service(Mock::new(Reply::ok()));
/// # Ok::<(), steadfast_test::InvalidProbability>(())
/// ```
#[derive(Clone, Debug)]
pub struct FaultLayer {
    settings: FaultBuilder,
    // A named algorithm, because rand's `StdRng` and `SmallRng` may differ by version and platform.
    rng: Arc<Mutex<Xoshiro256PlusPlus>>,
}

/// What goes wrong with one call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Injected {
    NotSent,
    Status(StatusCode),
    LostReply,
    BrokenBody,
}

impl FaultLayer {
    /// Starts from this seed, with every fault off.
    pub fn builder(seed: u64) -> FaultBuilder {
        FaultBuilder {
            seed,
            latency: (0.0, Duration::ZERO),
            not_sent: 0.0,
            status: (0.0, StatusCode::SERVICE_UNAVAILABLE),
            lost_reply: 0.0,
            broken_body: 0.0,
        }
    }

    /// Draws the next call's latency and fault.
    pub(super) fn draw(&self) -> (Option<Duration>, Option<Injected>) {
        let settings = &self.settings;
        let mut rng = lock(&self.rng);
        // Every fault uses up one number, so changing one probability does not reshuffle the others.
        let [slow, not_sent, status, lost_reply, broken_body] =
            settings.probabilities().map(|(_, probability)| rng.random::<f64>() < probability);
        let fault = (not_sent.then_some(Injected::NotSent))
            .or(status.then_some(Injected::Status(settings.status.1)))
            .or(lost_reply.then_some(Injected::LostReply))
            .or(broken_body.then_some(Injected::BrokenBody));
        (slow.then_some(settings.latency.1), fault)
    }
}

impl<S> Layer<S> for FaultLayer {
    type Service = Fault<S>;

    fn layer(&self, inner: S) -> Fault<S> {
        Fault::new(inner, self.clone())
    }
}

/// The settings of a [`FaultLayer`]. Each probability is from 0 to 1.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the layer"]
pub struct FaultBuilder {
    seed: u64,
    latency: (f64, Duration),
    not_sent: f64,
    status: (f64, StatusCode),
    lost_reply: f64,
    broken_body: f64,
}

impl FaultBuilder {
    /// Waits this long before doing anything else with the request.
    pub fn latency(self, probability: f64, delay: Duration) -> Self {
        Self { latency: (probability, delay), ..self }
    }

    /// Fails as if the connection was refused, without calling the service. The error is a
    /// [`steadfast_core::Error::not_sent`], which the layers take as proof.
    pub fn not_sent(self, probability: f64) -> Self {
        Self { not_sent: probability, ..self }
    }

    /// Answers with this status and an empty body, without calling the service.
    pub fn status(self, probability: f64, status: StatusCode) -> Self {
        Self { status: (probability, status), ..self }
    }

    /// Calls the service, waits for its response, and returns a connection reset in its place.
    pub fn lost_reply(self, probability: f64) -> Self {
        Self { lost_reply: probability, ..self }
    }

    /// Calls the service, and breaks off its response body halfway through the first chunk.
    pub fn broken_body(self, probability: f64) -> Self {
        Self { broken_body: probability, ..self }
    }

    /// Makes the layer.
    ///
    /// # Errors
    ///
    /// If a probability is not a number from 0 to 1.
    pub fn build(self) -> Result<FaultLayer, InvalidProbability> {
        for (setting, value) in self.probabilities() {
            if !(0.0..=1.0).contains(&value) {
                return Err(InvalidProbability { setting, value });
            }
        }
        let rng = Arc::new(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(self.seed)));
        Ok(FaultLayer { settings: self, rng })
    }

    fn probabilities(&self) -> [(&'static str, f64); 5] {
        [
            ("latency", self.latency.0),
            ("not_sent", self.not_sent),
            ("status", self.status.0),
            ("lost_reply", self.lost_reply),
            ("broken_body", self.broken_body),
        ]
    }
}

/// A [`FaultBuilder`] was given a probability that is not a number from 0 to 1.
#[derive(Clone, Debug)]
pub struct InvalidProbability {
    setting: &'static str,
    value: f64,
}

impl InvalidProbability {
    /// The name of the builder method that was given it.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

impl fmt::Display for InvalidProbability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the probability of `{}` must be from 0 to 1, not {}", self.setting, self.value)
    }
}

impl std::error::Error for InvalidProbability {}
