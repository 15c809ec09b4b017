//! One call, made and read as a program would.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use steadfast::{BoxError, Error, ErrorKind, ResponseExt, grpc};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::body::Boxed;
use crate::order::Order;
use crate::spy::Client;
use crate::stack::Part;
use crate::world::{SLACK, STALL, Truth, World};

/// Longer than every stall and wait of a scenario, one after another.
const FOR_EVER: Duration = Duration::from_secs(100 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told {
    Succeeded,
    Failed(Option<ErrorKind>),
    Ambiguous,
}

impl Told {
    fn failure(ambiguous: bool, kind: Option<ErrorKind>) -> Self {
        if ambiguous { Self::Ambiguous } else { Self::Failed(kind) }
    }
}

#[derive(Clone)]
pub struct Caller {
    pub world: World,
    pub client: Client,
    pub parts: Arc<[Part]>,
    /// Held by every streamed request body.
    pub uploads: Arc<()>,
}

impl Caller {
    /// Gives `None` if the caller lost `patience` and dropped the call.
    pub async fn call(self, order: impl FnOnce(usize) -> Order, patience: Option<Duration>) -> Option<Told> {
        let world = &self.world;
        let id = world.record().calls.len();
        let order = order(id);
        world.note(format_args!(
            "#{id} {} {} key={:?} mark={:?} limit={:?} grpc_timeout={:?} stream={:?}",
            order.method,
            order.path,
            order.key,
            order.mark,
            order.limit,
            order.grpc_timeout,
            order.stream.as_ref().map(Vec::len),
        ));
        let hints = Vec::new();
        let truth =
            Truth { order: order.clone(), effects: 0, relayed: 0, bodies_read: 0, hints, told_failed: false };
        world.record().calls.push(truth);

        // The timer goes first, or its waking would hide a wake-up that was lost.
        let told = tokio::select! {
            biased;
            () = sleep(patience.unwrap_or(FOR_EVER)) => None,
            told = self.exchange(id, &order) => Some(told),
        };
        world.note(format_args!("#{id} is told {told:?}"));
        world.check(told.is_some() || patience.is_some(), "every call ends", format_args!("#{id}"));
        let ran = world.record().calls[id].effects > 0;
        world.check(told != Some(Told::Succeeded) || ran, "a success ran", format_args!("#{id}"));
        world.record().calls[id].told_failed = matches!(told, Some(Told::Failed(_)));
        world.count(match told {
            Some(Told::Succeeded) => "call: succeeded",
            Some(Told::Failed(_)) => "call: failed",
            Some(Told::Ambiguous) => "call: ambiguous",
            None => "call: cancelled",
        });
        told
    }

    async fn exchange(&self, id: usize, order: &Order) -> Told {
        let (world, start) = (&self.world, Instant::now());
        let result = self.client.clone().oneshot(order.request(world, id, &self.uploads)).await;
        if let (Part::Timeout(limit), None, None) = (self.parts[0], order.limit, order.grpc_timeout) {
            world.check(
                start.elapsed() < limit + SLACK,
                "a timeout covers readiness too",
                format_args!("#{id}"),
            );
        }
        let response = match result {
            Ok(response) => response,
            Err(error) => return told_by_error(error, order),
        };

        let (start, told) = (Instant::now(), told_by_head(&response, order));
        let body = response.into_body().collect().await;
        if self.parts.iter().any(|part| matches!(part, Part::Timeout(_) | Part::Resilience)) {
            world.check(start.elapsed() < STALL / 4, "a stalled body ends", format_args!("#{id}"));
        }
        told.unwrap_or_else(|| match body {
            Ok(body) => body.trailers().and_then(told_by_status).unwrap_or(Told::Ambiguous),
            Err(error) => told_by_error(error, order),
        })
    }
}

/// `None` if the status is still to come.
fn told_by_head(response: &Response<Boxed>, order: &Order) -> Option<Told> {
    match response.status().as_u16() {
        200 if order.is_grpc() => told_by_status(response.headers()),
        ..400 => Some(Told::Succeeded),
        _ => Some(Told::failure(response.report().ambiguous, None)),
    }
}

fn told_by_status(metadata: &HeaderMap) -> Option<Told> {
    let status = Status::from_header_map(metadata)?;
    Some(if status.code() == Code::Ok {
        Told::Succeeded
    } else {
        Told::failure(grpc::is_ambiguous(&status), None)
    })
}

fn told_by_error(error: BoxError, order: &Order) -> Told {
    let ours = error.downcast_ref::<Error>().map(|ours| (ours.is_ambiguous(), ours.kind()));
    match ours {
        _ if order.is_grpc() => Told::failure(grpc::is_ambiguous(&Status::from_error(error)), None),
        Some((ambiguous, kind)) => Told::failure(ambiguous, Some(kind)),
        None => Told::Ambiguous,
    }
}
