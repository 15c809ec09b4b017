//! seatbelt as tower layers, without telemetry. It has no retry budget.

use seatbelt::breaker::BreakerId;
use steadfast_benches::backend::Backend;
use steadfast_benches::exchange::{Exchange, Fault, Http, Number};
use steadfast_benches::load::Subject;
use steadfast_benches::seatbelt_layers::{Context, breaker, context, origin_id, retry, timeout};
use steadfast_benches::settings::Settings;
use tower::{Layer, ServiceBuilder};

use super::SEATBELT;
use crate::contender::{Contender, Work};

fn all<X: Exchange<Request: Clone, Error = Fault>>(
    backend: Backend<X>,
    settings: &'static Settings,
    breaker_id: Option<fn(&X::Request) -> BreakerId>,
) -> impl Subject<X> {
    let context: Context<X::Request, X::Response> = context();
    let breaker = breaker(&context);
    ServiceBuilder::new()
        .layer(timeout(&context, settings.call_limit))
        .layer(retry(&context, settings))
        .layer(match breaker_id {
            Some(id) => breaker.breaker_id(id),
            None => breaker,
        })
        .layer(timeout(&context, settings.attempt_limit))
        .service(backend)
}

pub fn contenders() -> [Contender; 6] {
    [
        Contender::new::<Number, _>(Work::Timeout, SEATBELT, |backend, settings| {
            timeout(&context(), settings.call_limit).layer(backend)
        }),
        Contender::new::<Number, _>(Work::Breaker, SEATBELT, |backend, _| breaker(&context()).layer(backend)),
        Contender::new::<Number, _>(Work::Retry, SEATBELT, |backend, settings| {
            retry(&context(), settings).layer(backend)
        }),
        Contender::new::<Http, _>(Work::Retry, SEATBELT, |backend, settings| {
            retry(&context(), settings).layer(backend)
        }),
        Contender::new::<Number, _>(Work::All, SEATBELT, |backend, settings| all(backend, settings, None)),
        Contender::new::<Http, _>(Work::All, SEATBELT, |backend, settings| {
            all(backend, settings, Some(origin_id))
        }),
    ]
}
