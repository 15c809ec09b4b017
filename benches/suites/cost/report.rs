//! The tables that end a run.

use steadfast_benches::table;

use crate::measure::Row;
use crate::targets::{Rivalry, rivalries};

/// A net time below this is lost in the noise of the floor, and would give a meaningless ratio.
const MIN_NET_NANOS: f64 = 1.0;

const LEGEND: &str = "
Times are per call on each thread. \"net\" and \"allocs\" leave out the bare backend in the same shape.
A ratio is the peer's time over ours. A speed target is met only if the total and the net ratio both reach it.";

pub fn print(rows: &[Row<'_>]) {
    if rows.is_empty() {
        return;
    }
    let costs: Vec<_> = rows.iter().map(cost_line).collect();
    table::print(
        "Cost of a healthy call",
        ["shape", "contender", "ns", "net ns", "allocs", "future bytes"],
        &costs,
    );

    let mut ratios = Vec::new();
    for ours in rows.iter().filter(|row| row.contender.is_ours()) {
        for rivalry in rivalries(ours.contender.work, ours.shape) {
            ratios.extend(fastest(rows, ours, &rivalry).map(|peer| ratio_line(ours, peer, rivalry.target)));
        }
    }
    let header = [
        "shape",
        "ours",
        "ns",
        "peer",
        "ns",
        "ratio",
        "net ratio",
        "target",
        "speed",
        "allocs",
        "future bytes",
    ];
    table::print("Ours against the fastest peer that ran", header, &ratios);
    println!("{LEGEND}");
}

fn fastest<'a>(rows: &'a [Row<'a>], ours: &Row<'_>, rivalry: &Rivalry) -> Option<&'a Row<'a>> {
    rows.iter()
        .filter(|row| row.shape == ours.shape && row.contender.work == rivalry.work)
        .filter(|row| rivalry.peers.contains(&row.contender.name))
        .min_by(|a, b| a.net.nanos.total_cmp(&b.net.nanos))
}

fn cost_line(row: &Row<'_>) -> [String; 6] {
    [
        row.shape.to_string(),
        row.contender.to_string(),
        format!("{:.1}", row.total.nanos),
        format!("{:.1}", row.net.nanos),
        allocations(row),
        row.contender.future_size.to_string(),
    ]
}

fn ratio_line(ours: &Row<'_>, peer: &Row<'_>, target: Option<f64>) -> [String; 11] {
    let ratio = peer.total.nanos / ours.total.nanos;
    let net_ratio = peer.net.nanos / ours.net.nanos.max(MIN_NET_NANOS);

    [
        ours.shape.to_string(),
        ours.contender.to_string(),
        format!("{:.1}", ours.total.nanos),
        peer.contender.to_string(),
        format!("{:.1}", peer.total.nanos),
        format!("{ratio:.2}x"),
        format!("{net_ratio:.2}x"),
        target.map_or("-".into(), |target| format!("{target}x")),
        target.map_or("-", |target| verdict(ratio.min(net_ratio) >= target)).into(),
        allocations(ours),
        ours.contender.future_size.to_string(),
    ]
}

fn allocations(row: &Row<'_>) -> String {
    format!("{:.1}", row.net.allocations.max(0.0))
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
