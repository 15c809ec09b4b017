//! An endpoint that fails in every way it can, and records what it really did.
//!
//! The test kit's `Mock` will not do here: like a real server, this one works on after the client has
//! gone, may keep pulling a body that it has refused, and honours idempotency keys.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use steadfast::{BoxError, Error};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep};
use tower::Service;

use crate::body::{Boxed, Payload, Step, Steps};
use crate::order::Order;
use crate::spy::{Due, Launched, hint};
use crate::world::{SLACK, STALL, World};

type Answer = Result<Response<Boxed>, BoxError>;

/// The backend's word, for a classifier, that it did not act on a request.
pub const UNPROCESSED: &str = "x-unprocessed";
pub const RECEIPT: &str = "/receipt";
const MESSAGE: &[u8] = b"\0\0\0\0\x04paid";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Refused,
    TooEarly,
    Declined,
    Unprocessed,
    Throttled,
    ServerError,
    Reset,
    Stall,
    Redirect,
    BrokenBody,
    StalledBody,
}

const FAULTS: [(Fault, &str); 11] = [
    (Fault::Refused, "fault: refused"),
    (Fault::TooEarly, "fault: too early"),
    (Fault::Declined, "fault: declined"),
    (Fault::Unprocessed, "fault: unprocessed"),
    (Fault::Throttled, "fault: throttled"),
    (Fault::ServerError, "fault: server error"),
    (Fault::Reset, "fault: reset"),
    (Fault::Stall, "fault: stall"),
    (Fault::Redirect, "fault: redirect"),
    (Fault::BrokenBody, "fault: broken body"),
    (Fault::StalledBody, "fault: stalled body"),
];

/// How one scenario's backend behaves. A few kinds of fault at a time reach deeper than all at once.
#[derive(Debug)]
pub struct Habits {
    faults: Vec<usize>,
    fault_percent: usize,
    unready_percent: usize,
    /// It never does the work of a request that it answers with a 429.
    pub throttles_first: bool,
    pub shares_keys: bool,
    /// Its handlers do their work first, and read the body afterwards or not at all.
    acts_on_head: bool,
    pub healed: AtomicBool,
    /// Held by every response future.
    pub alive: Arc<()>,
}

impl Habits {
    pub fn random(world: &World) -> Self {
        let mut faults: Vec<_> =
            (0..world.pick(&[1, 2, 3, 4, 12])).map(|_| world.below(FAULTS.len())).collect();
        // A redirect whose follow-up is refused takes two faults, which seldom meet by chance.
        if world.chance(10) {
            faults.extend(
                (0..FAULTS.len()).filter(|at| matches!(FAULTS[*at].0, Fault::Redirect | Fault::Refused)),
            );
        }
        Self {
            faults,
            fault_percent: world.pick(&[10, 40, 70, 95]),
            unready_percent: world.pick(&[0, 0, 0, 20]),
            throttles_first: world.chance(50),
            shares_keys: world.chance(25),
            acts_on_head: world.chance(30),
            healed: AtomicBool::new(false),
            alive: Arc::default(),
        }
    }

    pub fn redirects(&self) -> bool {
        self.faults.iter().any(|at| FAULTS[*at].0 == Fault::Redirect)
    }

    /// Whether something goes wrong now, which it does `percent` of the time until the backend is healed.
    pub fn is_sick(&self, world: &World, percent: usize) -> bool {
        !self.healed.load(Ordering::Relaxed) && world.chance(percent)
    }
}

#[derive(Clone)]
pub struct Site {
    pub world: World,
    pub habits: Arc<Habits>,
    pub endpoint: usize,
    /// Whether the stack is one in which every layer that resends can hear of a hint:
    /// for writes, and for requests that only read.
    pub hears_hints: [bool; 2],
}

pub struct Backend {
    site: Site,
    busy: Option<Pin<Box<Sleep>>>,
    ready: bool,
}

impl Backend {
    pub fn new(site: Site) -> Self {
        Self { site, busy: None, ready: false }
    }
}

impl Clone for Backend {
    fn clone(&self) -> Self {
        Self::new(self.site.clone())
    }
}

impl Service<Request<Payload>> for Backend {
    type Response = Response<Boxed>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Answer>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let Site { world, habits, .. } = &self.site;
        if !self.ready && self.busy.is_none() && self.site.is_sick(habits.unready_percent) {
            world.count("fault: unready");
            self.busy = Some(Box::pin(sleep(world.pick(&[Duration::from_millis(100), STALL]))));
        }
        if let Some(busy) = &mut self.busy {
            ready!(busy.as_mut().poll(cx));
        }
        (self.busy, self.ready) = (None, true);
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Payload>) -> Self::Future {
        let (site, id) = (self.site.clone(), request.uri().query().unwrap().parse().unwrap());
        site.world.check(std::mem::take(&mut self.ready), "called only when ready", format_args!("#{id}"));
        site.check_arrival(id, &request);

        let (answer, answered) = oneshot::channel();
        tokio::spawn(site.clone().serve(id, request, answer));
        let alive = site.habits.alive.clone();
        Box::pin(async move {
            let (_alive, answer) = (alive, answered.await.expect("the backend always answers"));
            let hint = answer.as_ref().ok().and_then(|response| hint(response.headers()));
            let head = answer.as_ref().map(|response| (response.status(), response.headers()));
            let step = site.world.note(format_args!("#{id} <- {}: {head:?}", site.endpoint));
            site.world.record().calls[id]
                .hints
                .extend(hint.map(|hint| (site.endpoint, Instant::now() + hint, step)));
            answer
        })
    }
}

impl Site {
    fn is_sick(&self, percent: usize) -> bool {
        self.habits.is_sick(&self.world, percent)
    }

    fn check_arrival(&self, id: usize, request: &Request<Payload>) {
        let world = &self.world;
        world.count("attempts");
        world.note(format_args!("#{id} -> {} {}", self.endpoint, request.uri().path()));
        if let Some(Due(due)) = request.extensions().get() {
            world.check(
                Instant::now() < *due + SLACK,
                "nothing is sent after its deadline",
                format_args!("#{id}"),
            );
        }
        let Some(launched) = request.extensions().get::<Launched>() else { return };
        let hints = world.record().calls[id].hints.clone();
        for (endpoint, until, step) in hints {
            if self.hears_hints[usize::from(request.method().is_safe())]
                && endpoint == self.endpoint
                && step < launched.step
                && request.uri().path() != RECEIPT
            {
                world.count("seen: resend after a hint");
                world.check(
                    launched.at >= until,
                    "nothing is resent earlier than asked",
                    format_args!("#{id}"),
                );
            }
        }
    }

    async fn serve(self, id: usize, request: Request<Payload>, answer: oneshot::Sender<Answer>) {
        let (world, (head, mut body)) = (&self.world, request.into_parts());
        let order = world.record().calls[id].order.clone();
        let fault = self.is_sick(self.habits.fault_percent).then(|| FAULTS[world.pick(&self.habits.faults)]);
        let fault = fault.inspect(|(_, name)| world.count(name)).map(|(fault, _)| fault);
        let is_receipt = head.uri.path() == RECEIPT;
        let reply = |fault| self.reply(id, fault, order.is_grpc(), is_receipt);

        if matches!(fault, Some(Fault::Refused | Fault::TooEarly | Fault::Declined | Fault::Unprocessed)) {
            let mut upload = Upload::default();
            upload.read(&mut body, world.below(3)).await;
            sleep(world.millis(&[0, 0, 10, 300])).await;
            let _client_may_be_gone = answer.send(reply(fault));
            // An HTTP/2 client pumps a body from a task of its own, which hears of the refusal late.
            if world.chance(50) && !is_receipt {
                sleep(world.millis(&[0, 100, 1000])).await;
                upload.read(&mut body, usize::MAX).await;
                self.check_upload(id, &order, &upload);
            }
            return;
        }

        let on_head = self.habits.acts_on_head && !is_receipt;
        let mut unread = Some(body);
        if let Some(body) = unread.take_if(|_| !on_head)
            && !self.receive(id, &order, body, is_receipt).await
        {
            let _client_may_be_gone = answer.send(Err("the upload broke".into()));
            return;
        }
        let runs = match fault {
            _ if is_receipt => false,
            Some(Fault::Throttled) => !self.habits.throttles_first && world.chance(30),
            Some(Fault::ServerError | Fault::Reset | Fault::Stall) => world.chance(70),
            _ => true,
        };

        let key =
            head.headers.get("idempotency-key").filter(|key| runs && key.len() > 2 && !order.is_forbidden());
        let key = key.map(|key| (if self.habits.shares_keys { 0 } else { self.endpoint }, key.clone()));
        let known = key.as_ref().and_then(|key| world.record().keys.get(key).copied());
        match known {
            Some(false) if !order.is_grpc() => {
                let _client_may_be_gone = answer.send(Ok(response(409, [], [])));
                return;
            }
            Some(_) => world.count("seen: key replayed"),
            None if runs => self.run(id, &order, fault == Some(Fault::Throttled)),
            None => {}
        }
        let key = key.filter(|_| known.is_none());
        world.record().keys.extend(key.clone().map(|key| (key, false)));
        let (mut broke, mut whole) = (false, true);
        if let Some(body) = unread {
            whole = body.is_end_stream();
            if world.chance(70) {
                whole = self.receive(id, &order, body, false).await;
                broke = !whole;
            }
        }
        if runs && known.is_none() && !whole {
            world.count("seen: ran on a head alone");
        }
        let healthy = self.habits.healed.load(Ordering::Relaxed);
        let work = if healthy { Duration::ZERO } else { world.millis(&[0, 0, 10, 10, 100, 300, 2000]) };
        sleep(if fault == Some(Fault::Stall) { STALL } else { work }).await;
        world.record().keys.extend(key.map(|key| (key, true)));
        let _client_may_be_gone =
            answer.send(if broke { Err("the upload broke".into()) } else { reply(fault) });
    }

    /// Reads a request's body, and tells whether it ended cleanly.
    async fn receive(&self, id: usize, order: &Order, mut body: Payload, is_receipt: bool) -> bool {
        let mut upload = Upload { promised: body.size_hint().exact(), ..Upload::default() };
        upload.read(&mut body, usize::MAX).await;
        let whole = upload.ended == Some(true);
        if whole && !is_receipt {
            self.check_upload(id, order, &upload);
        }
        whole
    }

    fn run(&self, id: usize, order: &Order, relayed: bool) {
        self.world.note(format_args!("#{id} RUNS at {}", self.endpoint));
        let effects = {
            let truth = &mut self.world.record().calls[id];
            truth.effects += 1;
            truth.relayed += u32::from(relayed);
            truth.effects
        };
        self.world.check(
            effects == 1 || order.may_run_twice(),
            "nothing unsafe runs twice",
            format_args!("#{id}"),
        );
    }

    fn check_upload(&self, id: usize, order: &Order, upload: &Upload) {
        let whole = upload.data == order.content
            && upload.trailers == order.has_step(|step| matches!(step, Step::Trailers(_)))
            && upload.promised.is_none_or(|size| size == order.content.len() as u64)
            && !order.has_step(|step| matches!(step, Step::Break));
        let holds = if upload.ended == Some(true) { whole } else { order.content.starts_with(&upload.data) };
        self.world.check(holds, "a replayed body is identical", format_args!("#{id} {upload:?}"));
        if upload.ended == Some(true) && order.stream.is_some() {
            self.world.record().calls[id].bodies_read += 1;
            if self.world.record().calls[id].bodies_read > 1 {
                self.world.count("seen: stream replayed");
            }
        }
    }

    fn reply(&self, id: usize, fault: Option<Fault>, grpc: bool, is_receipt: bool) -> Answer {
        let world = &self.world;
        let data = |bytes| Step::Data(Bytes::from_static(bytes));
        let bad_body = |end| [data(&MESSAGE[..world.pick(&[0, 3, 7])]), end];
        let failure = |status, codes: &[u16], mark: Option<(&'static str, String)>| {
            let trailers_only = grpc && !codes.is_empty();
            let hint = (!is_receipt && world.chance(60)).then(|| match trailers_only {
                true => ("grpc-retry-pushback-ms", world.pick(&["50", "1000", "90000"]).to_owned()),
                false if world.chance(50) => ("retry-after-ms", world.pick(&["50", "300"]).to_owned()),
                false => ("retry-after", world.pick(&["1", "1", "5", "50", "4000"]).to_owned()),
            });
            let headers = hint.into_iter().chain(mark);
            if trailers_only {
                return response(
                    200,
                    headers.chain([grpc_type(), ("grpc-status", world.pick(codes).to_string())]),
                    [],
                );
            }
            let last = world.pick(&[data(b"!"), data(b"!"), data(b"!"), Step::Break, Step::Wait(STALL)]);
            response(status, headers, [data(b""), last])
        };
        let ending = |code: u16| {
            let status = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), code.into())]);
            [data(MESSAGE)].into_iter().chain(grpc.then_some(Step::Trailers(status)))
        };
        let kind = grpc.then(grpc_type);
        Ok(match fault {
            Some(Fault::Refused) => return Err(Error::not_sent("refused").into()),
            Some(Fault::Reset | Fault::Stall) => return Err("reset".into()),
            Some(Fault::TooEarly) => failure(425, &[10], None),
            Some(Fault::Declined) if grpc && world.chance(50) => response(200, kind, ending(9)),
            Some(Fault::Declined) => failure(world.pick(&[400, 404, 501]), &[3, 5], None),
            Some(Fault::Unprocessed) => failure(503, &[14], Some((UNPROCESSED, "1".into()))),
            Some(Fault::Throttled) => failure(429, &[8], None),
            Some(Fault::ServerError) if grpc && world.chance(30) => response(200, kind, ending(14)),
            Some(Fault::ServerError) => {
                let advice = world.chance(10).then(|| ("x-should-retry", world.chance(50).to_string()));
                failure(
                    world.pick(&[408, 500, 502, 503, 504]),
                    world.pick(&[&[][..], &[1, 2, 4, 13, 14, 14]]),
                    advice,
                )
            }
            Some(Fault::Redirect) if !grpc => response(303, [("location", format!("{RECEIPT}?{id}"))], []),
            Some(Fault::BrokenBody) => response(200, kind, bad_body(Step::Break)),
            Some(Fault::StalledBody) => response(200, kind, bad_body(Step::Wait(STALL))),
            Some(Fault::Redirect) | None => response(200, kind, ending(0)),
        })
    }
}

fn grpc_type() -> (&'static str, String) {
    ("content-type", "application/grpc".into())
}

fn response(
    status: u16,
    headers: impl IntoIterator<Item = (&'static str, String)>,
    body: impl IntoIterator<Item = Step>,
) -> Response<Boxed> {
    let head = headers.into_iter().fold(Response::builder(), |head, (name, value)| head.header(name, value));
    head.status(status)
        .body(Steps { steps: body.into_iter().collect(), ..Steps::default() }.boxed_unsync())
        .unwrap()
}

#[derive(Debug, Default)]
struct Upload {
    data: Vec<u8>,
    trailers: bool,
    promised: Option<u64>,
    /// Whether the end, once it came, was clean.
    ended: Option<bool>,
}

impl Upload {
    async fn read(&mut self, body: &mut Payload, frames: usize) {
        for _ in 0..frames {
            if self.ended.is_some() {
                return;
            }
            // Clients stop polling at `is_end_stream`, so a body that says so early is cut short.
            match if body.is_end_stream() { None } else { body.frame().await } {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => self.data.extend(data),
                    Err(_) => self.trailers = true,
                },
                end => self.ended = Some(end.is_none()),
            }
        }
    }
}
