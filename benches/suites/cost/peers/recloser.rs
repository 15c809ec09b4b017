//! recloser, a breaker that is not a layer, as a reference for how cheap one can be.

use recloser::{AsyncRecloser, Recloser};
use steadfast_benches::exchange::Number;
use tower::{ServiceExt, service_fn};

use super::RECLOSER;
use crate::contender::{Contender, Work};

pub fn contender() -> Contender {
    Contender::new::<Number, _>(Work::Breaker, RECLOSER, |backend, _| {
        let breaker = AsyncRecloser::from(Recloser::default());
        // `oneshot` is lazy, so a rejected call never reaches the backend.
        service_fn(move |request: u64| breaker.call(backend.oneshot(request)))
    })
}
