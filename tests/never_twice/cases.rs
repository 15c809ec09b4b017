//! The stacks and requests that a rule has to hold for, and a way to check all of them in one test.

use std::fmt::Debug;

use hyper_util::client::legacy::{self, connect::Connection};
use hyper_util::rt::TokioExecutor;
use steadfast::HedgeLayer;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stack {
    FourLayers,
    Resilience,
    Retry,
    Timeout,
    Breaker,
    Hedge,
}

impl Stack {
    pub(crate) const ALL: [Self; 6] =
        [Self::FourLayers, Self::Resilience, Self::Retry, Self::Timeout, Self::Breaker, Self::Hedge];
    pub(crate) const RETRYING: [Self; 3] = [Self::FourLayers, Self::Resilience, Self::Retry];

    pub(crate) fn around(self, inner: &Client) -> Client {
        match self {
            Self::FourLayers => inner
                .under(timeout(15))
                .under(CircuitBreakerLayer::default())
                .under(quick())
                .under(timeout(30)),
            Self::Resilience => inner.under(resilience()),
            Self::Retry => inner.under(quick()),
            Self::Timeout => inner.under(timeout(30)),
            Self::Breaker => inner.under(CircuitBreakerLayer::default()),
            Self::Hedge => inner.under(HedgeLayer::after(secs(3600))),
        }
    }
}

/// The default stack, with delays short enough for the real clock.
pub(crate) fn resilience() -> ResilienceLayer {
    ResilienceLayer::default().retry_policy(policy(3, millis(1), millis(2)))
}

/// A request that changes something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Write {
    Post,
    EmptyPost,
    UnrepeatablePut,
    /// It may run again, but its caller must still hear that it may have run.
    Put,
}

impl Write {
    pub(crate) const ALL: [Self; 4] = [Self::Post, Self::EmptyPost, Self::UnrepeatablePut, Self::Put];

    pub(crate) fn to(self, url: impl AsRef<str>) -> Text {
        match self {
            Self::Post => request(Method::POST, url),
            Self::EmptyPost => request(Method::POST, url).map(|_| Full::default()),
            Self::UnrepeatablePut => marked(request(Method::PUT, url), Repeatable(false)),
            Self::Put => request(Method::PUT, url),
        }
    }
}

/// Each stack with each kind of write.
pub(crate) fn stacks_and_writes() -> impl Iterator<Item = (Stack, Write)> {
    Stack::ALL.into_iter().flat_map(|stack| Write::ALL.map(|write| (stack, write)))
}

/// A client that takes a connector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Via {
    Hyper(Wire),
    Tonic,
}

impl Via {
    pub(crate) const ALL: [Self; 3] = [Self::Hyper(Wire::Http1), Self::Hyper(Wire::Http2), Self::Tonic];

    /// The default stack over this client, for requests to `origin`.
    pub(crate) fn client<C>(self, connector: C, origin: String) -> Client
    where
        C: Service<http::Uri, Future: Unpin + Send, Error: Into<BoxError> + Send>
            + Clone
            + Send
            + Sync
            + 'static,
        C::Response: hyper::rt::Read + hyper::rt::Write + Connection + Unpin + Send + 'static,
        BoxError: From<C::Error>,
    {
        let inner = match self {
            Self::Hyper(wire) => legacy::Client::builder(TokioExecutor::new())
                .http2_only(wire == Wire::Http2)
                .build(connector)
                .erase(),
            Self::Tonic => {
                let endpoint = tonic::transport::Endpoint::from_shared(origin).unwrap();
                let channel = endpoint.connect_with_connector_lazy(connector);
                channel.map_request(|request: Text| request.map(tonic::body::Body::new)).erase()
            }
        };
        inner.under(resilience())
    }
}

pub(crate) fn redirect(status: u16, to: impl std::fmt::Display) -> Reply {
    Reply::status(status).header("location", to)
}

/// How often a request for `/pay` has run.
pub(crate) fn payments(ledger: &Ledger) -> usize {
    ledger.requests().iter().filter(|seen| seen.ran && seen.uri.path() == "/pay").count()
}

pub(crate) fn reqwest_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

/// Fails the test when it is dropped, with every case that went wrong and not just the first.
#[derive(Default)]
pub(crate) struct Cases {
    checked: usize,
    wrong: Vec<String>,
}

impl Cases {
    pub(crate) fn check(&mut self, case: impl Debug, holds: bool, found: impl Debug) {
        self.checked += 1;
        if !holds {
            self.wrong.push(format!("{case:?}: {found:?}"));
        }
    }

    /// The call failed after its request ran: it must have run only once, and the caller must be told.
    pub(crate) fn ran_and_is_ambiguous(
        &mut self,
        case: impl Debug,
        write: Write,
        runs: usize,
        report: Report,
    ) {
        let holds = report.ambiguous && (runs == 1 || runs > 1 && write == Write::Put);
        self.check((case, write), holds, format_args!("{runs} runs, ambiguous: {}", report.ambiguous));
    }

    /// Nothing ran and that could be proved, so every retry was used and the failure is definite.
    pub(crate) fn was_retried_and_is_definite(&mut self, case: impl Debug, report: Report) {
        self.check(case, (report.attempts, report.ambiguous) == (4, false), report);
    }
}

impl Drop for Cases {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let Self { checked, wrong } = self;
            assert!(*checked > 0, "no case was checked");
            assert!(wrong.is_empty(), "{} of {checked} cases are wrong:\n{}", wrong.len(), wrong.join("\n"));
        }
    }
}
