//! steadfast with its defaults, and two controls that each lack one of its mechanisms.

use std::sync::Arc;

use http::Response;
use steadfast::{
    CircuitBreakerLayer, Endpoint, Error, ErrorKind, Failover, Hedging, ResilienceLayer, ResponseExt,
    RetryLayer, RetryPolicy, TimeoutLayer,
};
use tower::{Layer, Service, ServiceExt};

use super::lab::{Client, Ending, Request, Setup, Shape};

fn client<S, B>(service: S) -> Client
where
    S: Service<Request, Response = Response<B>, Error = Error, Future: Send> + Clone + Send + Sync + 'static,
{
    Arc::new(move |request| {
        let call = service.clone().oneshot(request);
        Box::pin(async move {
            let ambiguous = match call.await {
                Ok(response) if response.status().is_success() => return Ending::Succeeded,
                Ok(response) => response.report().ambiguous,
                Err(error) if error.kind() == ErrorKind::CircuitOpen => return Ending::Shed,
                Err(error) => error.is_ambiguous(),
            };
            if ambiguous { Ending::Unknown } else { Ending::Failed }
        })
    })
}

fn whole(setup: &Setup) -> ResilienceLayer {
    setup
        .attempt_limit
        .into_iter()
        .fold(ResilienceLayer::default().seed(setup.seed), ResilienceLayer::attempt_timeout)
}

pub fn defaults(setup: &Setup) -> Option<Client> {
    let (server, breaker) = (setup.servers[0].clone(), CircuitBreakerLayer::default().seed(setup.seed));
    let timeout = setup.attempt_limit.map(TimeoutLayer::new);
    Some(match setup.shape {
        Shape::Whole => client(whole(setup).layer(server)),
        Shape::RetryAlone => client(RetryLayer::default().seed(setup.seed).layer(server)),
        Shape::TimeoutInsideBreaker => client((breaker, timeout?).layer(server)),
        Shape::TimeoutOutsideBreaker => client((timeout?, breaker).layer(server)),
        Shape::Failover | Shape::Standby => {
            let endpoints = setup
                .servers
                .iter()
                .enumerate()
                .map(|(at, server)| Endpoint::new(at.to_string(), server.clone()));
            let failover = Failover::new(endpoints).unwrap().breaker(breaker);
            let failover = if setup.shape == Shape::Failover { failover.round_robin() } else { failover };
            client(whole(setup).layer(failover))
        }
        Shape::Hedged => {
            client(whole(setup).try_retry(|retry| retry.hedge(Hedging::default())).unwrap().layer(server))
        }
    })
}

/// Plain retries: no budget and no breaker.
pub fn unbudgeted(setup: &Setup) -> Option<Client> {
    Some(client(
        whole(setup).without_breaker().retry(RetryLayer::without_budget).layer(setup.servers[0].clone()),
    ))
}

/// Each call waits out its own `Retry-After`, as often as it takes, and tells no other.
pub fn unshared(setup: &Setup) -> Option<Client> {
    let policy = RetryPolicy { max_retries: u32::MAX, ..RetryPolicy::default() };
    let layer = RetryLayer::new(policy).without_budget().pause_on_rate_limit(false);
    Some(client(layer.layer(setup.servers[0].clone())))
}
