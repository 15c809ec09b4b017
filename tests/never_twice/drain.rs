//! Many callers share HTTP/2 connections that the server keeps draining.
//!
//! There are more callers than streams, so some requests are always waiting for a stream when a GOAWAY
//! comes. Such a request can get its head out and still fail with an error that looks like proof.
//!
//! `DRAIN_CALLS` sets how many calls each test makes. Add `--nocapture` to see how they ended.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use futures_util::future::BoxFuture;
use http::HeaderMap;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use steadfast::grpc;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use crate::cases::*;
use crate::shop::item;
use crate::shop::shop_client::ShopClient;
use crate::support::*;

const DEFAULT_CALLS: usize = 3500;
const CALLERS: usize = 150;
const STREAMS: u32 = 100;
const ANSWERS_PER_CONNECTION: usize = 1000;
const PING_DELAY: Duration = millis(200);
const CALL_ID: &str = "x-call";

/// What the server really did.
struct Truth {
    /// How often each call ran.
    runs: Vec<AtomicU8>,
    drains: AtomicUsize,
}

/// A stock hyper server, whose handler acts on the head and never reads the body.
async fn serve(socket: TcpStream, truth: Arc<Truth>) {
    let (answers, full) = (AtomicUsize::new(0), Arc::new(Notify::new()));
    let handler = hyper::service::service_fn(|request: Request<Incoming>| {
        let id: usize = request.headers()[CALL_ID].to_str().unwrap().parse().unwrap();
        truth.runs[id].fetch_add(1, SeqCst);
        if answers.fetch_add(1, SeqCst) + 1 == ANSWERS_PER_CONNECTION {
            full.notify_one();
        }
        std::future::ready(Ok::<_, Infallible>(success(request.uri().path().starts_with("/shop."))))
    });
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    let connection = builder.max_concurrent_streams(STREAMS).serve_connection(TokioIo::new(socket), handler);
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        () = full.notified() => {}
    }
    truth.drains.fetch_add(1, SeqCst);
    connection.as_mut().graceful_shutdown();
    let _the_client_reports_any_error = connection.await;
}

fn success(is_grpc: bool) -> Response<axum::body::Body> {
    if !is_grpc {
        return Response::default();
    }
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let frames = [Frame::data(steadfast_test::grpc::frame("")), Frame::trailers(status)];
    let body = axum::body::Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))));
    Response::builder().header("content-type", "application/grpc").body(body).unwrap()
}

/// Passes everything on at once, except the server's PING. The server sends its last GOAWAY only when
/// that is answered, so the time in which it still takes new streams grows.
async fn relay(client: TcpStream, server: SocketAddr) -> std::io::Result<()> {
    let server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });

    let (frames, mut due) = mpsc::unbounded_channel::<Vec<u8>>();
    tokio::spawn(async move {
        let mut batch = Vec::new();
        while due.recv_many(&mut batch, 1024).await > 0 {
            to_client.write_all(&std::mem::take(&mut batch).concat()).await?;
        }
        std::io::Result::Ok(())
    });

    let mut from_server = BufReader::new(from_server);
    loop {
        // RFC 9113, section 4.1: three bytes of length, the type, the flags and the stream.
        let mut frame = vec![0; 9];
        from_server.read_exact(&mut frame).await?;
        frame.resize(9 + u32::from_be_bytes([0, frame[0], frame[1], frame[2]]) as usize, 0);
        from_server.read_exact(&mut frame[9..]).await?;
        let is_ping = (frame[3], frame[4]) == (6, 0);
        if is_ping {
            let frames = frames.clone();
            tokio::spawn(sleep(PING_DELAY).map(move |()| frames.send(frame)));
        } else if frames.send(frame).is_err() {
            return Ok(());
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Told {
    Succeeded,
    Failed,
    Ambiguous,
}

impl Told {
    fn of(succeeded: bool, ambiguous: bool) -> Self {
        match (succeeded, ambiguous) {
            (true, _) => Self::Succeeded,
            (false, true) => Self::Ambiguous,
            (false, false) => Self::Failed,
        }
    }
}

type Call = Box<dyn FnMut(usize) -> BoxFuture<'static, Told> + Send>;

/// An open breaker would turn the calls away before they reach the race.
fn layer() -> ResilienceLayer {
    resilience().without_breaker()
}

fn through_hyper(origin: String) -> Call {
    let client = hyper(Wire::Http2).under(layer());
    Box::new(move |id| {
        let request = Request::post(format!("{origin}/pay")).header(CALL_ID, id).body(Full::from("{}"));
        client
            .send(request.unwrap())
            .map(|answer| Told::of(answer.is_ok(), report(&answer).ambiguous))
            .boxed()
    })
}

fn through_reqwest(origin: String) -> Call {
    let client = steadfast::reqwest::Client::new(reqwest_builder().http2_prior_knowledge()).unwrap();
    let service = layer().layer(client.clone());
    Box::new(move |id| {
        let request = client.post(format!("{origin}/pay")).header(CALL_ID, id).body("{}").build().unwrap();
        let told = |result: Result<_, Error>| {
            Told::of(result.is_ok(), result.is_err_and(|error| error.is_ambiguous()))
        };
        service.clone().oneshot(request).map(told).boxed()
    })
}

fn through_tonic(origin: String) -> Call {
    let client = ShopClient::new(
        layer().layer(tonic::transport::Endpoint::from_shared(origin).unwrap().connect_lazy()),
    );
    Box::new(move |id| {
        let (mut client, mut request) = (client.clone(), tonic::Request::new(item("{}")));
        request.metadata_mut().insert(CALL_ID, id.into());
        Box::pin(async move {
            let result = client.buy(request).await;
            Told::of(result.is_ok(), result.is_err_and(|status| grpc::is_ambiguous(&status)))
        })
    })
}

/// Makes `calls` calls from many tasks, and gives what each was told, by its id.
async fn load(call: Call, calls: usize) -> Vec<(usize, Told)> {
    let (work, mut callers) = (Arc::new(Mutex::new((call, 0..calls))), JoinSet::new());
    for _ in 0..CALLERS {
        let work = work.clone();
        let next = move || {
            let (call, ids) = &mut *work.lock().unwrap();
            ids.next().map(|id| (id, call(id)))
        };
        callers.spawn(async move {
            let mut told = Vec::new();
            while let Some((id, call)) = next() {
                told.push((id, call.await));
            }
            told
        });
    }
    callers.join_all().await.concat()
}

async fn drain(name: &str, client: fn(String) -> Call, delays_ping: bool) {
    let calls = std::env::var("DRAIN_CALLS")
        .map_or(DEFAULT_CALLS, |text| text.parse().expect("DRAIN_CALLS must be a number"));
    let truth =
        Arc::new(Truth { runs: (0..calls).map(|_| AtomicU8::new(0)).collect(), drains: AtomicUsize::new(0) });

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (server, record) = (listener.local_addr().unwrap(), truth.clone());
    // Each connection holds a sender, so the channel closes when the last of them has ended.
    let (open, mut all_closed) = mpsc::channel::<()>(1);
    let accepting = tokio::spawn(async move {
        loop {
            let ((socket, _), open) = (listener.accept().await.unwrap(), open.clone());
            socket.set_nodelay(true).unwrap();
            tokio::spawn(serve(socket, record.clone()).map(move |()| drop(open)));
        }
    });
    let relayed = move |socket: TcpStream| {
        socket.set_nodelay(true).unwrap();
        relay(socket, server)
    };
    let addr = if delays_ping { crate::tls::listen(relayed).await } else { server };

    let told = load(client(format!("http://{addr}")), calls).await;
    // A head may still be on its way when its caller has been told, so count once the server is idle.
    accepting.abort();
    tokio::time::timeout(secs(30), all_closed.recv()).await.expect("a connection stayed open");

    let count = |wanted: fn(Told, u8) -> bool| {
        told.iter().filter(|(id, told)| wanted(*told, truth.runs[*id].load(SeqCst))).count()
    };
    let (succeeded, ambiguous) =
        (count(|told, _| told == Told::Succeeded), count(|told, _| told == Told::Ambiguous));
    let drains = truth.drains.load(SeqCst);
    println!(
        "{name}: {calls} calls over {drains} drains: {succeeded} succeeded, {} failed, {ambiguous} ambiguous ({:.3}%, of which {} ran)",
        count(|told, _| told == Told::Failed),
        100.0 * ambiguous as f64 / calls as f64,
        count(|told, runs| told == Told::Ambiguous && runs > 0),
    );

    let twice = count(|_, runs| runs > 1);
    let denied = count(|told, runs| told == Told::Failed && runs > 0);
    let invented = count(|told, runs| told == Told::Succeeded && runs == 0);
    assert!(
        (twice, denied, invented) == (0, 0, 0),
        "{twice} ran twice, {denied} ran and were called failures, {invented} succeeded without running"
    );
    // A client that sent nothing would pass the checks above.
    assert!(succeeded > calls / 2 && drains >= calls / ANSWERS_PER_CONNECTION / 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_runs_twice_through_hyper() {
    drain("hyper", through_hyper, false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_runs_twice_through_hyper_when_the_ping_is_late() {
    drain("hyper, late PING", through_hyper, true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_runs_twice_through_reqwest() {
    drain("reqwest", through_reqwest, false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_runs_twice_through_reqwest_when_the_ping_is_late() {
    drain("reqwest, late PING", through_reqwest, true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_runs_twice_through_tonic() {
    drain("tonic", through_tonic, false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_runs_twice_through_tonic_when_the_ping_is_late() {
    drain("tonic, late PING", through_tonic, true).await;
}
