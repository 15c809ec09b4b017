//! Runs rows in short interleaved rounds, and keeps each side's fastest.

use std::time::Duration;

use steadfast_benches::filter::Filter;

use crate::row::{Meter, Row, Side};

pub const HEADER: [&str; 8] = ["row", "per", "ns", "allocs", "beside", "ns", "allocs", "added ns"];

const ROUND: Duration = Duration::from_millis(1);
/// Over this many passes, a side gets a round for each [`ROUND`] of its share of the time.
const PASSES: u32 = 200;
/// The fewest rounds for a side, however slow.
const MIN_ROUNDS: u32 = 7;

struct Sampler {
    side: Side,
    operations: u64,
    fastest: Duration,
}

impl Sampler {
    /// Warms the side up, and finds how many operations fill a round.
    async fn new(side: Side) -> Self {
        let mut sampler = Self { side, operations: 1, fastest: Duration::MAX };
        loop {
            // Twice, since the first may be cold, or lose the processor.
            sampler.sample().await;
            sampler.sample().await;
            if sampler.fastest >= ROUND * 2 / 3 {
                return sampler;
            }
            (sampler.operations, sampler.fastest) = (sampler.operations * 2, Duration::MAX);
        }
    }

    async fn round(&mut self, mut meter: Meter) -> Meter {
        // Lets the runtime turn its timer wheel, and renews the task's budget.
        tokio::task::yield_now().await;
        self.side.run(self.operations, &mut meter).await;
        meter
    }

    async fn sample(&mut self) {
        self.fastest = self.fastest.min(self.round(Meter::default()).await.time);
    }

    fn is_due(&self, pass: u32) -> bool {
        let every = self.fastest.div_duration_f64(ROUND) as u32;
        pass.is_multiple_of(every.clamp(1, PASSES / MIN_ROUNDS))
    }

    /// Nanoseconds and allocations for each of the `units` in an operation.
    async fn cost(&mut self, units: usize) -> (f64, f64) {
        let allocations = self.round(Meter { allocations: Some(0), ..Meter::default() }).await.allocations;
        let units = self.operations as f64 * units as f64;
        (self.fastest.as_nanos() as f64 / units, allocations.unwrap_or_default() as f64 / units)
    }
}

/// Measures the rows that `filter` admits, and gives their lines of the table.
pub async fn lines(rows: Vec<Row>, filter: &Filter) -> Vec<[String; 8]> {
    let mut measured = Vec::new();
    for Row { name, unit, ours, other } in rows.into_iter().filter(|row| filter.admits(&row.name)) {
        measured.push((name, unit, other.0, [Sampler::new(ours).await, Sampler::new(other.1).await]));
    }
    for pass in 0..PASSES {
        for sampler in measured.iter_mut().flat_map(|(.., samplers)| samplers) {
            if sampler.is_due(pass) {
                sampler.sample().await;
            }
        }
    }
    let mut lines = Vec::new();
    for (name, (unit, units), beside, [mut ours, mut other]) in measured {
        let (ours, other) = (ours.cost(units).await, other.cost(units).await);
        lines.push([
            name,
            unit.into(),
            format!("{:.0}", ours.0),
            format!("{:.2}", ours.1),
            beside.into(),
            format!("{:.0}", other.0),
            format!("{:.2}", other.1),
            format!("{:+.0}", ours.0 - other.0),
        ]);
    }
    lines
}
