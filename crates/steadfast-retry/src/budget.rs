//! Token buckets that bound extra attempts.

use steadfast_core::kit::{Entry, Instant, Table, Worth};
use steadfast_core::protocol::Throttle;
use steadfast_core::{InvalidSetting, Origin, OwnedOrigin};

/// Tokens are counted in millionths, so that small earnings add up exactly.
const TOKEN: u64 = 1_000_000;

/// How many extra attempts an origin may get. Each costs one token, which a retry gets back if it
/// succeeds or is never sent.
///
/// The default has 100 tokens, and earns 0.2 for each success and 1 each second. In an outage, retries
/// then add about one request a second however heavy the traffic is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryBudget {
    /// The most tokens that can be saved up, and the number to start with.
    pub tokens: u32,
    /// Tokens earned by each success.
    pub per_success: f64,
    /// Tokens earned each second.
    pub per_second: f64,
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self { tokens: 100, per_success: 0.2, per_second: 1.0 }
    }
}

impl RetryBudget {
    /// Refuses a budget that could never pay for an attempt, or never refill.
    pub(crate) fn validate(&self) -> Result<(), InvalidSetting> {
        let unless = InvalidSetting::unless;
        unless(self.tokens > 0, "tokens", "must be at least 1")?;
        unless(
            self.per_success.is_finite() && self.per_success >= 0.0,
            "per_success",
            "must be zero or more",
        )?;
        unless(self.per_second.is_finite() && self.per_second >= 0.0, "per_second", "must be zero or more")?;
        unless(self.per_success + self.per_second > 0.0, "per_second", "can't be zero while `per_success` is")
    }
}

fn millionths(tokens: f64) -> u64 {
    (tokens * TOKEN as f64).round() as u64
}

/// A bucket that is not full.
#[derive(Debug)]
struct Bucket {
    /// How far below full it stood when it was last refilled.
    debt: u64,
    refilled: Instant,
    per_second: f64,
}

impl Bucket {
    fn debt_at(&self, now: Instant) -> u64 {
        self.debt.saturating_sub(millionths(self.per_second * (now - self.refilled).as_secs_f64()))
    }
}

impl Entry for Bucket {
    fn worth(&self, now: Instant) -> Worth {
        match self.debt_at(now) {
            0 => Worth::Idle,
            1..=10_000_000 => Worth::Healthy(self.refilled),
            _ => Worth::Troubled(self.refilled),
        }
    }
}

/// One bucket for each origin. A full bucket takes no room.
#[derive(Debug, Default)]
pub(crate) struct Buckets(Table<OwnedOrigin, Bucket>);

impl Buckets {
    /// Adds `tokens`. While every bucket is full, `origin` is not asked.
    #[inline]
    pub(crate) fn deposit<'a>(&self, tokens: f64, origin: impl FnOnce() -> Origin<'a>) {
        if !self.0.is_empty() {
            self.repay(tokens, origin());
        }
    }

    #[cold]
    fn repay(&self, tokens: f64, origin: Origin<'_>) {
        let repay = |bucket: &mut Bucket| bucket.debt = bucket.debt.saturating_sub(millionths(tokens));
        self.0.visit(&origin.to_owned(), Instant::now(), repay);
    }

    fn update<R>(
        &self,
        origin: Origin<'_>,
        max_origins: usize,
        now: Instant,
        change: impl FnOnce(&mut Bucket) -> R,
    ) -> R {
        self.0.update(
            &origin.to_owned(),
            now,
            max_origins,
            || Bucket { debt: 0, refilled: now, per_second: 0.0 },
            change,
        )
    }

    /// Takes a token, if there is one.
    pub(crate) fn withdraw(
        &self,
        origin: Origin<'_>,
        budget: &RetryBudget,
        max_origins: usize,
        now: Instant,
    ) -> bool {
        self.update(origin, max_origins, now, |bucket| {
            bucket.per_second = budget.per_second;
            (bucket.debt, bucket.refilled) = (bucket.debt_at(now), bucket.refilled.max(now));
            let has_token = bucket.debt + TOKEN <= u64::from(budget.tokens) * TOKEN;
            bucket.debt += if has_token { TOKEN } else { 0 };
            has_token
        })
    }

    /// gRPC's throttling: a success earns the ratio.
    pub(crate) fn reward(&self, throttle: Throttle, origin: Origin<'_>) {
        self.deposit(f64::from(throttle.ratio) / 1000.0, || origin);
    }

    /// gRPC's throttling: a failure costs a token, whether or not it is retried.
    pub(crate) fn penalise(&self, throttle: Throttle, origin: Origin<'_>, max_origins: usize) {
        let charge =
            |bucket: &mut Bucket| bucket.debt = (bucket.debt + TOKEN).min(u64::from(throttle.max) * 1000);
        self.update(origin, max_origins, Instant::now(), charge);
    }

    /// gRPC's throttling: extra attempts go only while the bucket is more than half full.
    pub(crate) fn allows(&self, throttle: Throttle, origin: Origin<'_>) -> bool {
        let debt = self.0.visit(&origin.to_owned(), Instant::now(), |bucket| bucket.debt);
        debt.unwrap_or(0) * 2 < u64::from(throttle.max) * 1000
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn tokens_come_from_successes_and_from_time() {
        let (buckets, key, start) = (Buckets::default(), Origin::named("a"), Instant::now());
        let spend_all =
            |now| (0..1000).take_while(|_| buckets.withdraw(key, &RetryBudget::default(), 9, now)).count();
        assert_eq!(spend_all(start), 100);
        assert!(buckets.withdraw(Origin::named("b"), &RetryBudget::default(), 9, start));
        (0..10).for_each(|_| buckets.deposit(0.2, || key));
        assert_eq!(spend_all(start), 2);
        assert_eq!(spend_all(start + Duration::from_millis(3500)), 3);
        assert_eq!(spend_all(start + Duration::from_millis(4000)), 1);
        assert_eq!(spend_all(start + Duration::from_millis(9_000_000)), 100);
    }

    #[test]
    fn a_refilled_bucket_is_forgotten() {
        let (buckets, key) = (Buckets::default(), Origin::named("a"));
        assert!(buckets.withdraw(key, &RetryBudget::default(), 9, Instant::now()));
        (0..5).for_each(|_| buckets.deposit(0.2, || key));
        assert!(buckets.0.is_empty());
    }

    #[test]
    fn throttling_stops_at_half() {
        let (buckets, key, throttle) =
            (Buckets::default(), Origin::named("a"), Throttle { max: 4000, ratio: 500 });
        buckets.penalise(throttle, key, 9);
        assert!(buckets.allows(throttle, key));
        (0..9).for_each(|_| buckets.penalise(throttle, key, 9));
        (0..4).for_each(|_| buckets.reward(throttle, key));
        assert!(!buckets.allows(throttle, key), "exactly half is not enough");
        buckets.reward(throttle, key);
        assert!(buckets.allows(throttle, key));
    }

    #[test]
    fn the_emptier_a_bucket_the_longer_it_is_kept() {
        let start = Instant::now();
        let bucket = Bucket { debt: 11 * TOKEN, refilled: start, per_second: 1.0 };
        let worths = [0, 1000, 11_000].map(|millis| bucket.worth(start + Duration::from_millis(millis)));
        assert_eq!(worths, [Worth::Troubled(start), Worth::Healthy(start), Worth::Idle]);
    }

    #[test]
    fn a_budget_that_cannot_work_is_refused_by_name() {
        let check =
            |tokens, per_success, per_second| RetryBudget { tokens, per_success, per_second }.validate();
        for (checked, setting) in [
            (check(0, 1.0, 1.0), "tokens"),
            (check(1, -0.1, 1.0), "per_success"),
            (check(1, f64::INFINITY, 1.0), "per_success"),
            (check(1, 1.0, -0.1), "per_second"),
            (check(1, 1.0, f64::INFINITY), "per_second"),
            (check(1, 0.0, 0.0), "per_second"),
        ] {
            assert!(checked.unwrap_err().to_string().contains(setting), "{setting}");
        }
        assert!(check(1, 0.0, 0.1).and(check(1, 0.1, 0.0)).is_ok());
    }
}
