//! hyper and reqwest under the default layer, and the load that they make.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, stream};
use http::{Method, Request, StatusCode, Version};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use steadfast::{BoxError, Error, Replay, Report, ResilienceLayer, ResponseExt};
use tower::{Layer, ServiceExt};

use crate::books::{Books, Order, Told};
use crate::nginx::Nginx;

type Answer = Result<(StatusCode, Version, Report), Error>;

#[derive(Clone)]
pub struct Caller {
    name: &'static str,
    base: String,
    version: Version,
    send: Arc<dyn Fn(Request<Bytes>) -> BoxFuture<'static, Answer> + Send + Sync>,
}

/// Each client over HTTP/1.1 and HTTP/2, with and without TLS.
pub fn all(nginx: &Nginx, layer: impl Fn() -> ResilienceLayer) -> Result<Vec<Caller>, BoxError> {
    let mut callers = Vec::new();
    for (names, base, version) in [
        (["hyper HTTP/1.1", "reqwest HTTP/1.1"], format!("http://{}", nginx.http1), Version::HTTP_11),
        (["hyper HTTP/2", "reqwest HTTP/2"], format!("http://{}", nginx.http2), Version::HTTP_2),
        (["hyper HTTP/1.1 TLS", "reqwest HTTP/1.1 TLS"], format!("https://{}", nginx.tls), Version::HTTP_11),
        (["hyper HTTP/2 TLS", "reqwest HTTP/2 TLS"], format!("https://{}", nginx.tls), Version::HTTP_2),
    ] {
        let http2 = version == Version::HTTP_2;
        let send = Arc::new(hyper(nginx.trust.clone(), http2, layer()));
        callers.push(Caller { name: names[0], base: base.clone(), version, send });
        let send = Arc::new(reqwest(nginx.trust.clone(), http2, layer())?);
        callers.push(Caller { name: names[1], base, version, send });
    }
    Ok(callers)
}

fn hyper(
    trust: rustls::ClientConfig,
    http2: bool,
    layer: ResilienceLayer,
) -> impl Fn(Request<Bytes>) -> BoxFuture<'static, Answer> {
    let tls = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(trust).https_or_http();
    let connector = if http2 { tls.enable_http2().build() } else { tls.enable_http1().build() };
    let client = layer.layer(Client::builder(TokioExecutor::new()).http2_only(http2).build(connector));
    move |request| {
        // A large body goes as a stream, so that resending it needs the recording.
        let request = request.map(|body| {
            let frames =
                body.chunks(4096).map(|chunk| Ok::<_, Infallible>(Frame::data(body.slice_ref(chunk))));
            match body.len() {
                ..=4096 => Replay::new(Full::new(body.clone())),
                _ => Replay::new(StreamBody::new(stream::iter(frames.collect::<Vec<_>>()))),
            }
        });
        let call = client.clone().oneshot(request);
        Box::pin(async {
            let response = call.await?;
            let answer = (response.status(), response.version(), response.report());
            response.collect().await.map(|_| answer)
        })
    }
}

fn reqwest(
    mut trust: rustls::ClientConfig,
    http2: bool,
    layer: ResilienceLayer,
) -> Result<impl Fn(Request<Bytes>) -> BoxFuture<'static, Answer> + use<>, BoxError> {
    trust.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
    let builder = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(trust);
    let builder = if http2 { builder.http2_prior_knowledge() } else { builder.http1_only() };
    let client = layer.layer(steadfast::reqwest::Client::new(builder)?);
    Ok(move |request: Request<Bytes>| {
        let call = client.clone().oneshot(reqwest::Request::try_from(request).expect("the URL is ours"));
        async {
            let response = call.await?;
            let answer = (response.status(), response.version(), response.report());
            response.bytes().await.map(|_| answer).map_err(Error::ambiguous)
        }
        .boxed()
    })
}

impl Caller {
    /// Makes calls until `end`, resting for `pace` on average between one burst and the next.
    pub async fn work(self, seed: u64, pace: Duration, end: Instant, books: Arc<Mutex<Books>>) {
        let mut dice = SmallRng::seed_from_u64(seed);
        while Instant::now() < end {
            // A burst runs past the end of an HTTP/2 connection, so that its GOAWAY turns some away.
            let burst = if dice.random_bool(0.15) { 8 } else { 1 };
            join_all((0..burst).map(|_| self.call(SmallRng::from_rng(&mut dice), &books))).await;
            tokio::time::sleep(pace.mul_f64(dice.random_range(0.0..2.0))).await;
        }
    }

    async fn call(&self, mut dice: SmallRng, books: &Mutex<Books>) {
        let method = [Method::GET, Method::PUT, Method::POST, Method::POST][dice.random_range(0..4)].clone();
        let size = if method == Method::GET { 0 } else { [0, 100, 100, 20_000][dice.random_range(0..4)] };
        let keyed = method == Method::POST && dice.random_bool(0.25);
        let order = books.lock().unwrap().enter(Order { id: 0, client: self.name, method, keyed, size });

        let path = if dice.random_bool(0.02) { "limited" } else { "work" };
        let uri = format!("{}/{path}?{}", self.base, order.id);
        let mut head = Request::builder().method(&order.method).uri(uri);
        if keyed {
            head = head.header("idempotency-key", order.id);
        }
        let (succeeded, report) = match (self.send)(head.body(order.body()).expect("the URL is ours")).await {
            Ok((status, version, report)) => {
                assert_eq!(version, self.version, "{}", self.name);
                (status.is_success(), report)
            }
            Err(error) => (false, error.report()),
        };
        let told = match (succeeded, report.ambiguous) {
            (true, _) => Told::Succeeded,
            (false, true) => Told::Ambiguous,
            (false, false) => Told::Failed,
        };
        books.lock().unwrap().tell(order.id, told, report.attempts);
    }
}
