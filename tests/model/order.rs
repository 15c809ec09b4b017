//! A random request, and what its caller knows about it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use http_body::SizeHint;
use http_body_util::{BodyExt, Full};
use steadfast::{Repeatable, RequestTimeout};

use crate::body::{Payload, Step, Steps};
use crate::world::World;

pub const ORIGIN: &str = "http://bank.test";
/// Routes that every layer which resends is told about.
pub const SAFE_ROUTES: [&str; 2] = ["/search", "/bank.Bank/Read"];
pub const FORBIDDEN_ROUTE: &str = "/wire";
/// The backend never acts on a call that it answers with ABORTED, and `Hedged` is safe to repeat.
pub const SERVICE_CONFIG: &str = r#"{
    "methodConfig": [{
        "name": [{ "service": "bank.Planned" }],
        "retryPolicy": { "maxAttempts": 3, "initialBackoff": "0.1s", "maxBackoff": "1s",
                         "backoffMultiplier": 2, "retryableStatusCodes": ["ABORTED"] }
    }, {
        "name": [{ "service": "bank.Planned", "method": "Hedged" }],
        "hedgingPolicy": { "maxAttempts": 3, "hedgingDelay": "0.1s", "nonFatalStatusCodes": ["UNAVAILABLE"] }
    }],
    "retryThrottling": { "maxTokens": 10, "tokenRatio": 0.5 }
}"#;
pub const HEDGED_METHOD: &str = "/bank.Planned/Hedged";

#[derive(Clone, Debug)]
pub struct Order {
    pub method: Method,
    pub path: &'static str,
    pub key: Option<String>,
    pub mark: Option<bool>,
    pub limit: Option<Duration>,
    pub grpc_timeout: Option<Duration>,
    pub content: Bytes,
    /// `None` for a body in memory.
    pub stream: Option<Vec<Step>>,
}

impl Order {
    pub fn plain() -> Self {
        Self {
            method: Method::GET,
            path: "/pay",
            key: None,
            mark: None,
            limit: None,
            grpc_timeout: None,
            content: Bytes::new(),
            stream: None,
        }
    }

    pub fn random(world: &World, id: usize) -> Self {
        let grpc = world.chance(20);
        let (method, path) = if grpc {
            (
                Method::POST,
                world.pick(&["/bank.Bank/Pay", SAFE_ROUTES[1], "/bank.Planned/Pay", HEDGED_METHOD]),
            )
        } else {
            let methods = [Method::POST, Method::POST, Method::POST, Method::PATCH, Method::PUT, Method::GET];
            (
                world.pick(&methods),
                world.pick(&["/pay", "/pay", "/pay", "/refund", SAFE_ROUTES[0], FORBIDDEN_ROUTE]),
            )
        };
        let length = if method == Method::GET { 0 } else { world.pick(&[0, 8, 60, 200]) };
        let content: Bytes = (0..length).map(|at| (at * 7 + id) as u8).collect();
        Self {
            key: world.chance(40).then(|| if world.chance(5) { "\"\"".into() } else { format!("key-{id}") }),
            mark: world.chance(8).then(|| world.chance(50)),
            limit: world.chance(8).then(|| world.millis(&[0, 100, 2000, 40_000])),
            grpc_timeout: (grpc && world.chance(40)).then(|| world.millis(&[100, 1000, 20_000])),
            stream: (method != Method::GET && world.chance(50)).then(|| stream(world, content.clone())),
            method,
            path,
            content,
        }
    }

    pub fn is_grpc(&self) -> bool {
        self.path.starts_with("/bank.")
    }

    pub fn is_forbidden(&self) -> bool {
        self.mark == Some(false) || self.path == FORBIDDEN_ROUTE
    }

    /// Whether it may take effect twice. A key does not allow that: the backend must get to see it.
    pub fn may_run_twice(&self) -> bool {
        let by_route = SAFE_ROUTES.contains(&self.path) || self.path == HEDGED_METHOD;
        !self.is_forbidden() && (self.mark == Some(true) || self.method.is_idempotent() || by_route)
    }

    pub fn has_step(&self, wanted: fn(&Step) -> bool) -> bool {
        self.stream.iter().flatten().any(wanted)
    }

    pub fn request(&self, world: &World, id: usize, alive: &Arc<()>) -> Request<Payload> {
        let mut request = Request::builder().method(&self.method).uri(format!("{ORIGIN}{}?{id}", self.path));
        if self.is_grpc() {
            request = request.header("content-type", "application/grpc");
        }
        if let Some(key) = &self.key {
            request = request.header("idempotency-key", key);
        }
        if let Some(limit) = self.grpc_timeout {
            request = request.header("grpc-timeout", format!("{}m", limit.as_millis()));
        }
        if let Some(mark) = self.mark {
            request = request.extension(Repeatable(mark));
        }
        if let Some(limit) = self.limit {
            request = request.extension(RequestTimeout(limit));
        }
        let body = self.stream.clone().map_or(Payload::Memory(Full::new(self.content.clone())), |steps| {
            let exact = SizeHint::with_exact(self.content.len() as u64);
            let size = world.pick(&[exact, SizeHint::new()]);
            let (knows_end, _alive) = (world.chance(50), Some(alive.clone()));
            Payload::Stream(
                Steps { steps: steps.into(), size, knows_end, _alive, waiting: None }.boxed_unsync(),
            )
        });
        request.body(body).unwrap()
    }
}

fn stream(world: &World, mut content: Bytes) -> Vec<Step> {
    let mut steps = Vec::new();
    while !content.is_empty() {
        if world.chance(30) {
            steps.push(Step::Wait(world.millis(&[1, 100, 1000])));
        }
        steps.push(Step::Data(content.split_to(world.pick(&[0, 30, 70, 200]).min(content.len()))));
    }
    if world.chance(5) {
        steps.insert(world.below(steps.len() + 1), Step::Break);
    } else if world.chance(20) {
        steps.push(Step::Trailers(HeaderMap::from_iter([(http::header::ETAG, 1.into())])));
    }
    steps
}
