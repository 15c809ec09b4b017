//! This process's memory, sockets and tasks, read from Linux's `/proc`.

use std::{fmt, fs};

use steadfast::BoxError;

/// Room for the allocator's own drift.
const MEMORY_SLACK_KIB: u64 = 3 * 1024;

#[derive(Clone, Copy)]
pub struct Gauges {
    /// Resident, leaving out the program's own code.
    memory_kib: u64,
    sockets: u64,
    tasks: u64,
}

impl Gauges {
    pub fn read() -> Result<Self, BoxError> {
        let status = fs::read_to_string("/proc/self/status")?;
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).ok_or("no RssAnon")?;
        let targets =
            fs::read_dir("/proc/self/fd")?.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        Ok(Self {
            memory_kib: resident.trim_end_matches("kB").trim().parse()?,
            sockets: targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as u64,
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64,
        })
    }

    /// Whether everything that the load opened is closed again.
    pub fn is_back_to(&self, start: &Self) -> bool {
        self.sockets <= start.sockets && self.tasks <= start.tasks
    }
}

/// What grew. The least of the last third is set against the most of the first, since a leak raises
/// the floor, and load only the peaks.
pub fn growth(samples: &[Gauges]) -> Vec<String> {
    let third = samples.len().div_ceil(3);
    let check = |name: &str, read: fn(&Gauges) -> u64, slack: u64| {
        let early = samples[..third].iter().map(read).max()?;
        let late = samples[samples.len() - third..].iter().map(read).min()?;
        (late > early + slack).then(|| format!("{name} grew from {early} to {late}"))
    };
    let checks = [
        check("memory (KiB)", |gauges| gauges.memory_kib, MEMORY_SLACK_KIB),
        check("sockets", |gauges| gauges.sockets, 20),
        check("tasks", |gauges| gauges.tasks, 40),
    ];
    checks.into_iter().flatten().collect()
}

impl fmt::Display for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:6} KiB {:4} sockets {:4} tasks", self.memory_kib, self.sockets, self.tasks)
    }
}
