//! Every way to put the layers around a client, so that one test covers them all.

use steadfast::{DEFAULT_TIMEOUT, Endpoint, Failover, Hedging, Plain};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stack {
    Resilience,
    FourLayers,
    LoneTimeout,
    LoneRetry,
    LoneBreaker,
}

/// How the call reaches the layers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Via {
    Http,
    /// A service with the `Plain` protocol, to which the request and the response are opaque.
    Plain,
    Execute,
}

#[derive(Clone, Copy)]
pub(crate) struct Subject {
    pub(crate) stack: Stack,
    pub(crate) via: Via,
    limit: Option<Duration>,
    hedge_after: Option<Duration>,
}

pub(crate) fn subjects() -> impl Iterator<Item = Subject> + Clone {
    use Stack::*;
    [Resilience, FourLayers, LoneTimeout, LoneRetry, LoneBreaker]
        .into_iter()
        .flat_map(|stack| [Via::Http, Via::Plain, Via::Execute].map(|via| Subject::new(stack, via)))
        // `execute` is a method of one layer.
        .filter(|subject| (subject.stack, subject.via) != (FourLayers, Via::Execute))
}

impl Subject {
    pub(crate) const fn new(stack: Stack, via: Via) -> Self {
        Self { stack, via, limit: None, hedge_after: None }
    }

    pub(crate) fn is_http(&self) -> bool {
        self.via == Via::Http
    }

    pub(crate) fn has_timeout(&self) -> bool {
        matches!(self.stack, Stack::Resilience | Stack::FourLayers | Stack::LoneTimeout)
    }

    pub(crate) fn has_retry(&self) -> bool {
        matches!(self.stack, Stack::Resilience | Stack::FourLayers | Stack::LoneRetry)
    }

    pub(crate) fn has_breaker(&self) -> bool {
        matches!(self.stack, Stack::Resilience | Stack::FourLayers | Stack::LoneBreaker)
    }

    /// Replaces the default limit on the whole call.
    pub(crate) fn limit(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub(crate) fn hedge_after(self, delay: Duration) -> Self {
        Self { hedge_after: Some(delay), ..self }
    }

    /// Makes new, seeded layers, and puts them around `inner`.
    pub(crate) fn around(self, inner: &Client) -> Client {
        let hedged = |retry: RetryLayer| match self.hedge_after {
            Some(delay) => retry.hedge(Hedging::after(delay)).unwrap(),
            None => retry,
        };
        let whole = ResilienceLayer::default().seed(1).retry(hedged);
        let whole = self.limit.into_iter().fold(whole, ResilienceLayer::timeout);
        let (call, attempt) = (TimeoutLayer::new(self.limit.unwrap_or(DEFAULT_TIMEOUT)), timeout(15));
        let (retry, breaker) =
            (hedged(RetryLayer::default().seed(1)), CircuitBreakerLayer::default().seed(1));

        // Macros, because the layers share these methods and no trait.
        macro_rules! under {
            ($layer:expr, $inner:expr) => {
                match self.via {
                    Via::Http => $inner.under($layer),
                    Via::Plain => $inner.under($layer.protocol(Plain::repeatable())),
                    Via::Execute => execute!($layer, $inner.clone()),
                }
            };
        }
        macro_rules! execute {
            ($layer:expr, $inner:expr) => {{
                let (layer, inner) = ($layer, $inner);
                service_fn(move |request: Text| {
                    let (layer, inner) = (layer.clone(), inner.clone());
                    async move { layer.execute(move || inner.send(request.clone())).await }
                })
                .erase()
            }};
        }

        let inner = if self.is_http() { inner.clone() } else { failing_with_errors(inner) };
        match self.stack {
            Stack::Resilience => under!(whole, inner),
            Stack::FourLayers => under!(call, under!(retry, under!(breaker, under!(attempt, inner)))),
            Stack::LoneTimeout => under!(call, inner),
            Stack::LoneRetry => under!(retry, inner),
            Stack::LoneBreaker => under!(breaker, inner),
        }
    }
}

impl std::fmt::Debug for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} via {:?}", self.stack, self.via)
    }
}

/// Turns a failing status into the error that means the same, for layers that can't read a response.
fn failing_with_errors(inner: &Client) -> Client {
    let judge = |result: Result<Response<AnyBody>, BoxError>| {
        let response = result.map_err(Error::ambiguous)?;
        match response.status().as_u16() {
            429 => {
                let hint = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
                Err(Error::rate_limited("too many requests").with_retry_after(secs(hint)))
            }
            500.. => Err(Error::transient("the server failed")),
            _ => Ok(response),
        }
    };
    inner.0.clone().map_result(move |result| judge(result).map_err(BoxError::from)).erase()
}

/// A `Failover` over two mocks, and their ledgers.
pub(crate) fn failover(primary: Reply, standby: Reply) -> (Client, [Ledger; 2]) {
    let [primary, standby] = [primary, standby].map(Mock::new);
    let ledgers = [primary.ledger().clone(), standby.ledger().clone()];
    let endpoints = [Endpoint::new("primary", primary), Endpoint::new("standby", standby)];
    (Failover::new(endpoints).unwrap().erase(), ledgers)
}

pub(crate) fn throttled(seconds: u64) -> Reply {
    Reply::status(429).header("retry-after", seconds)
}

/// A healthy reply that is not ready at once, so that the layers have to set their timers.
pub(crate) fn soon() -> Reply {
    Reply::ok().delay(millis(10))
}

#[track_caller]
pub(crate) fn assert_served(answer: Answer) {
    assert_eq!(answer.unwrap().status(), 200);
}
