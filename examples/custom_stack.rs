//! The layers one by one, around a service that is not HTTP: a key-value store with two shards.
//!
//! `cargo run --example custom_stack`

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use steadfast::{
    BoxError, CircuitBreakerLayer, Error, ErrorKind, OpenRule, Outcome, Plain, RetryLayer, RetryPolicy,
    TimeoutLayer,
};
use tower::{ServiceBuilder, ServiceExt, service_fn};

#[derive(Clone)]
struct Get {
    key: u32,
}

#[derive(Debug, PartialEq)]
enum Reply {
    Value(u32),
    Busy,
}

/// Shard 0 hangs, is then busy, and then works. Shard 1 is down.
async fn store(get: Get, reads: Arc<AtomicU32>) -> Result<Reply, Error> {
    if get.key % 2 == 1 {
        return Err(Error::not_sent("shard 1 refused the connection"));
    }
    match reads.fetch_add(1, Ordering::Relaxed) {
        0 => std::future::pending().await,
        1 => Ok(Reply::Busy),
        _ => Ok(Reply::Value(get.key * 10)),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Reads are safe to repeat, each shard has its own breaker and budget, and `Busy` is a failure.
    let protocol = Plain::repeatable()
        .keyed(|get: &Get| format!("shard-{}", get.key % 2))
        .classify(|result: Result<&Reply, &Error>| matches!(result, Ok(Reply::Busy)).then(Outcome::retry));

    let (millis, minute) = (Duration::from_millis, Duration::from_secs(60));
    let policy = RetryPolicy { max_retries: 5, base_delay: millis(10), max_delay: millis(100) };
    let breaker =
        CircuitBreakerLayer::default().open_when([OpenRule::Consecutive(3)])?.open_for(minute, minute)?;
    let reads = Arc::new(AtomicU32::new(0));
    let client = ServiceBuilder::new()
        .layer(TimeoutLayer::new(Duration::from_secs(10)).protocol(protocol))
        .layer(RetryLayer::new(policy).protocol(protocol))
        .layer(breaker.protocol(protocol))
        .layer(TimeoutLayer::new(millis(100)).protocol(protocol))
        .concurrency_limit(16)
        .service(service_fn(|get| store(get, reads.clone())));

    let error = client.clone().oneshot(Get { key: 1 }).await.expect_err("shard 1 is down");
    println!("key 1: {error}");
    assert_eq!((error.kind(), error.attempts(), error.is_ambiguous()), (ErrorKind::CircuitOpen, 3, false));

    let reply = client.oneshot(Get { key: 2 }).await?;
    println!("key 2: {reply:?}, after a hang and a busy reply");
    assert_eq!((reply, reads.load(Ordering::Relaxed)), (Reply::Value(20), 3));
    Ok(())
}
