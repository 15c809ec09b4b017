//! Long runs of calls, to one origin or each to a new one.

use std::pin::pin;

use http::StatusCode;
use steadfast::{Hedging, ResilienceLayer, ResponseExt};
use steadfast_benches::allocations::Tally;
use steadfast_benches::exchange::{Exchange, Http};
use steadfast_benches::local::call;
use steadfast_benches::scripted::Scripted;
use steadfast_benches::settings::AT_ONCE;
use steadfast_benches::wake::finish;
use tower::Layer;

const MILLION: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Server {
    Healthy,
    /// Every tenth call fails once.
    Flaky,
    /// Answers 503.
    Failing,
    /// Answers 429 with a hint, which pauses the origin.
    Throttling,
}

pub struct Load {
    pub name: &'static str,
    calls: usize,
    /// Whether each call goes to an origin of its own.
    spread: bool,
    server: Server,
    hedged: bool,
}

const fn one_origin(name: &'static str, server: Server) -> Load {
    Load { name, calls: 10 * MILLION, spread: false, server, hedged: false }
}

const fn new_origins(name: &'static str, server: Server) -> Load {
    Load { name, calls: MILLION, spread: true, server, hedged: false }
}

pub const LOADS: [Load; 6] = [
    one_origin("10 million calls, healthy", Server::Healthy),
    one_origin("10 million calls, one in 10 fails once", Server::Flaky),
    new_origins("1 million origins, healthy", Server::Healthy),
    Load { hedged: true, ..new_origins("1 million origins, healthy, hedging on", Server::Healthy) },
    new_origins("1 million origins, failing", Server::Failing),
    new_origins("1 million origins, throttled", Server::Throttling),
];

/// The most live bytes in each half of a run.
pub struct Peaks {
    pub early: i64,
    pub late: i64,
}

impl Load {
    pub async fn run(&self) -> Peaks {
        let status = match self.server {
            Server::Healthy | Server::Flaky => StatusCode::OK,
            Server::Failing => StatusCode::SERVICE_UNAVAILABLE,
            Server::Throttling => StatusCode::TOO_MANY_REQUESTS,
        };
        let flaky = self.server == Server::Flaky;
        let backend = if flaky { Scripted::failing_one_in(11) } else { Scripted::always(status) };
        let usual = Http::template(0);

        let tally = Tally::start();
        let mut layer = ResilienceLayer::default().retry_policy(AT_ONCE);
        if self.hedged {
            layer = layer.try_retry(|retry| retry.hedge(Hedging::default())).expect("the default is valid");
        }
        let mut service = layer.layer(backend);
        let mut peaks = [0; 2];
        for made in 0..self.calls {
            let request = if self.spread { Http::template(made) } else { usual.clone() };
            let response = finish(pin!(call(&mut service, request))).await.expect("there is a response");
            assert_eq!(response.status(), status);
            let retried = self.server == Server::Failing || flaky && made % 10 == 0;
            assert_eq!(response.report().attempts > 1, retried);
            if made % 1000 == 999 {
                let half = &mut peaks[made * 2 / self.calls];
                *half = tally.take_peak().max(*half);
                tokio::task::yield_now().await;
            }
        }
        // Flat memory would mean little if the layer had remembered nothing.
        match self.server {
            Server::Failing => assert!(layer.breaker_handle().states().len() > 1000),
            Server::Throttling => assert!(layer.control().inspect().len() > 1000),
            Server::Healthy | Server::Flaky => {}
        }
        Peaks { early: peaks[0], late: peaks[1] }
    }
}
