//! steadfast's contenders. The report knows them by names that start with `steadfast`.

use steadfast::{CircuitBreakerLayer, Plain, ResilienceLayer, RetryLayer, RetryPolicy, TimeoutLayer};
use steadfast_benches::exchange::{Http, Number};
use steadfast_benches::settings::{MAX_RETRIES, Settings};
use tower::{Layer, ServiceBuilder};

use crate::contender::{Contender, Work};

/// With [`Settings::DEFAULT`], this is `RetryLayer::default()`.
fn retry(settings: &Settings) -> RetryLayer {
    let Settings { base_delay, max_delay, .. } = *settings;
    RetryLayer::new(RetryPolicy { max_retries: MAX_RETRIES, base_delay, max_delay })
}

/// With [`Settings::DEFAULT`], this is `ResilienceLayer::default()`, whose limits are gentle.
fn resilience(settings: &Settings) -> ResilienceLayer {
    let layer = ResilienceLayer::default().retry(|_| retry(settings));
    if *settings == Settings::DEFAULT {
        return layer;
    }
    layer.timeout(settings.call_limit).attempt_timeout(settings.attempt_limit)
}

/// The rows that both kinds of request have. A macro, because the protocol changes each layer's type.
macro_rules! retrying_contenders {
    ($exchange:ty $(, $protocol:expr)?) => {
        [
            Contender::new::<$exchange, _>(Work::Retry, "steadfast", |backend, settings| {
                retry(settings)$(.protocol($protocol))?.layer(backend)
            })
            .budgeted(),
            Contender::new::<$exchange, _>(Work::Retry, "steadfast-control", |backend, settings| {
                let layer = retry(settings)$(.protocol($protocol))?;
                // While a handle lives, the layer counts the calls in flight.
                std::mem::forget(layer.control());
                layer.layer(backend)
            })
            .budgeted(),
            Contender::new::<$exchange, _>(Work::All, "steadfast-stack", |backend, settings| {
                ServiceBuilder::new()
                    .layer(TimeoutLayer::new(settings.call_limit)$(.protocol($protocol))?)
                    .layer(retry(settings)$(.protocol($protocol))?)
                    .layer(CircuitBreakerLayer::default()$(.protocol($protocol))?)
                    .layer(TimeoutLayer::new(settings.attempt_limit)$(.protocol($protocol))?)
                    .service(backend)
            }),
            Contender::new::<$exchange, _>(Work::All, "steadfast", |backend, settings| {
                resilience(settings)$(.protocol($protocol))?.layer(backend)
            }),
        ]
    };
}

pub fn contenders() -> Vec<Contender> {
    let mut contenders = vec![
        Contender::new::<Number, _>(Work::Timeout, "steadfast", |backend, settings| {
            TimeoutLayer::new(settings.call_limit).protocol(Plain::repeatable()).layer(backend)
        }),
        Contender::new::<Number, _>(Work::Breaker, "steadfast", |backend, _| {
            CircuitBreakerLayer::default().protocol(Plain::repeatable()).layer(backend)
        }),
    ];
    contenders.extend(retrying_contenders!(Number, Plain::repeatable()));
    contenders.extend(retrying_contenders!(Http));
    contenders
}
