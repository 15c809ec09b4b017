//! The time that four layers add to one hyper call: ours, and seatbelt's.
//!
//! Every stack uses the same client, and so the same connection, with one call in flight. Each is paired
//! with the bare client in turn, many times a second. The task that drives seatbelt's clock runs during
//! all turns alike, so its cost is charged to nobody, and the runtime always has a timer due, as a real
//! program's does.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::Full;
use steadfast::ResilienceLayer;
use steadfast_benches::exchange::{Fault, http_request};
use steadfast_benches::filter::Filter;
use steadfast_benches::seatbelt_layers::{backoff, breaker, context, origin_id, recovery, timeout};
use steadfast_benches::settings::Settings;
use steadfast_benches::table;
use tower::{Layer, ServiceBuilder};

use crate::paired::{self, Added, Sample};
use crate::web::{HyperClient, HyperLike, four_layers, hyper_client, repeating};
use crate::{SETUPS, run, servers};

const PER_SETUP: Duration = Duration::from_millis(700);
const STACKS: [&str; 4] = ["control", "seatbelt", "ResilienceLayer", "four layers"];

#[derive(Clone)]
struct Row {
    name: &'static str,
    method: Method,
    /// Four usual headers, which a layer has to copy if it may send the request again.
    headers: bool,
    /// The length of the response's body.
    reply: usize,
    /// How many times as much as ours seatbelt should add.
    target: f64,
}

const ROWS: [Row; 5] = [
    Row { name: "added/GET", method: Method::GET, headers: false, reply: 0, target: 3.0 },
    Row { name: "added/POST", method: Method::POST, headers: false, reply: 16, target: 2.0 },
    Row { name: "added/headers/GET", method: Method::GET, headers: true, reply: 0, target: 3.0 },
    Row { name: "added/headers/POST", method: Method::POST, headers: true, reply: 16, target: 2.0 },
    Row { name: "added/1KiB/GET", method: Method::GET, headers: true, reply: 1024, target: 3.0 },
];

const LEGEND: &str = "
\"added ns\" is the median, over pairs of adjacent rounds, of the stack's time for a call less the bare client's,
and \"95% interval\" is where that median lies. The control is the bare client against itself: its distance from
zero is this run's error. A POST has a small body and no idempotency key.";

/// seatbelt's timeout, retry, breaker and timeout. It can't tell that a request was never sent, so it must
/// not repeat a POST, and is spared the copy of one.
fn seatbelt(client: HyperClient) -> impl HyperLike {
    let (context, settings) = (context::<Request<Full<Bytes>>, _>(), &Settings::DEFAULT);
    let retry = backoff(&context, settings)
        .clone_input_with(|request, _| request.method().is_idempotent().then(|| request.clone()))
        .recovery_with(|result, _| recovery(result));
    ServiceBuilder::new()
        .layer(timeout(&context, settings.call_limit))
        .layer(retry)
        .layer(breaker(&context).breaker_id(origin_id))
        .layer(timeout(&context, settings.attempt_limit))
        .map_err(|_| Fault)
        .service(client)
}

impl Row {
    /// Starts a server, and gives the request to send it.
    fn request(&self) -> Request<Bytes> {
        let mut request = http_request(0);
        *request.method_mut() = self.method.clone();
        if self.method == Method::GET {
            *request.body_mut() = Bytes::new();
        }
        if !self.headers {
            *request.headers_mut() = http::HeaderMap::new();
        }
        *request.uri_mut() = servers::hyper_answering(request.body().len(), vec![b'x'; self.reply].into());
        request
    }

    /// Samples each of [`STACKS`] on one new connection.
    async fn sample(self) -> [Vec<Sample>; 4] {
        let (client, request) = (hyper_client(), self.request());
        let stacks = [
            repeating(client.clone(), request.clone(), self.reply),
            repeating(seatbelt(client.clone()), request.clone(), self.reply),
            repeating(ResilienceLayer::default().layer(client.clone()), request.clone(), self.reply),
            repeating(four_layers(client.clone()), request.clone(), self.reply),
        ];
        paired::sample(repeating(client, request, self.reply), stacks, 1, PER_SETUP).await
    }

    fn measure(&self) -> [Added; 4] {
        let mut pooled = [const { Vec::new() }; 4];
        for _ in 0..SETUPS {
            for (pooled, samples) in pooled.iter_mut().zip(run(self.clone().sample())) {
                pooled.extend(samples);
            }
        }
        pooled.map(|samples| Added::of(&samples))
    }

    /// seatbelt's added time over ours, and whether that meets the target wherever the two medians lie.
    fn compare(&self, seatbelt: &Added, ours: &Added) -> [String; 2] {
        let verdict = match (seatbelt.interval, ours.interval) {
            ([least, _], [_, most]) if least >= self.target * most => "met",
            ([_, most], [least, _]) if most < self.target * least => "MISSED",
            _ => "too close to call",
        };
        let ratio = (ours.median > 0.0).then(|| format!("{:.2}x", seatbelt.median / ours.median));
        [ratio.unwrap_or_else(|| "-".into()), format!("{}x: {verdict}", self.target)]
    }
}

/// Measures and prints the rows that `filter` admits.
pub fn report(filter: &Filter) {
    let mut lines = Vec::new();
    for row in ROWS.iter().filter(|row| filter.admits(row.name)) {
        eprintln!("{}", row.name);
        let [control, seatbelt, whole, four] = &row.measure();
        let measured = [(control, false), (seatbelt, false), (whole, true), (four, true)];
        for (stack, (added, is_ours)) in STACKS.into_iter().zip(measured) {
            let [ratio, target] =
                if is_ours { row.compare(seatbelt, added) } else { ["-"; 2].map(String::from) };
            lines.push([
                row.name.into(),
                stack.into(),
                format!("{:.1}", added.bare_micros),
                format!("{:.0}", added.median),
                format!("{:.0} to {:.0}", added.interval[0], added.interval[1]),
                added.pairs.to_string(),
                ratio,
                target,
            ]);
        }
    }
    let header =
        ["row", "stack", "bare us", "added ns", "95% interval", "pairs", "seatbelt / ours", "target"];
    table::print("Time added to a hyper call on loopback", header, &lines);
    if !lines.is_empty() {
        println!("{LEGEND}");
    }
}
