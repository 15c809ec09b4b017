//! Times a piece of work at two sizes, and finds its peak memory at each.

use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use steadfast::BoxError;
use steadfast_benches::allocations::Tally;
use tokio::runtime::{Builder, Runtime};

const MOST_ROUNDS: u32 = 15;
/// No new round starts after this long, so work that grows badly is still reported soon.
const PATIENCE: Duration = Duration::from_secs(5);

/// Sets up work of the given size, and runs the part that counts under the meter. It fails if the library
/// refuses that size.
pub type Work = fn(usize, &mut Meter) -> Result<(), BoxError>;

#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    pub peak_bytes: i64,
}

/// Gathers the cost of one size over several runs.
pub struct Meter {
    /// Counting slows the allocator, so a run is either counted or timed.
    counting: bool,
    cost: Cost,
}

impl Meter {
    /// Runs `work` on a new runtime with a paused clock.
    pub fn run<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.run_repeats(1, work)
    }

    /// The same for work that does one thing `repeats` times over. It keeps the time of one.
    pub fn run_repeats<T>(&mut self, repeats: u32, work: impl Future<Output = T>) -> T {
        let runtime = runtime();
        let (tally, start) = (self.counting.then(Tally::start), ThreadTime::now());
        let output = runtime.block_on(work);
        match tally {
            Some(tally) => self.cost.peak_bytes = tally.take_peak(),
            None => self.cost.time = self.cost.time.min(start.elapsed() / repeats),
        }
        output
    }
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime can be built")
}

pub fn costs(work: Work, sizes: [usize; 2]) -> Result<[Cost; 2], BoxError> {
    let cost = Cost { time: Duration::MAX, peak_bytes: 0 };
    let mut meters = sizes.map(|size| (size, Meter { counting: false, cost }));
    let start = Instant::now();
    for _ in (0..MOST_ROUNDS).take_while(|_| start.elapsed() < PATIENCE) {
        meters.iter_mut().try_for_each(|(size, meter)| work(*size, meter))?;
    }
    for (size, meter) in &mut meters {
        meter.counting = true;
        work(*size, meter)?;
    }
    Ok(meters.map(|(_, meter)| meter.cost))
}
