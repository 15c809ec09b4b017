//! Token buckets that bound extra attempts.

use steadfast_core::InvalidSetting;
use steadfast_core::kit::atomic::{AtomicU64, Ordering};
use steadfast_core::kit::{Entry, Key, Moment, Span, Table, Worth};
use steadfast_core::protocol::Throttle;

/// Tokens are counted in millionths, so that small earnings add up exactly.
const TOKEN: u64 = 1_000_000;

/// How many extra attempts an origin may get. Each costs one token.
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
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), InvalidSetting> {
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

/// A bucket that is not full. Its lock-free part is how far below full it stands.
#[derive(Debug)]
pub(crate) struct Bucket {
    refilled: Moment,
    per_second: f64,
}

impl Bucket {
    fn earned(&self, elapsed: Span) -> u64 {
        millionths(self.per_second * elapsed.duration().as_secs_f64())
    }
}

impl Entry for Bucket {
    type Hot = AtomicU64;

    fn worth(&self, debt: &AtomicU64, now: Moment) -> Worth {
        match debt.load(Ordering::Relaxed).saturating_sub(self.earned(now - self.refilled)) {
            0 => Worth::Idle,
            1..=10_000_000 => Worth::Healthy(self.refilled),
            _ => Worth::Troubled(self.refilled),
        }
    }
}

/// Lowers `debt`, and says whether that cleared it.
fn repay(debt: &AtomicU64, amount: u64) -> bool {
    let before =
        debt.try_update(Ordering::Relaxed, Ordering::Relaxed, |debt| Some(debt.saturating_sub(amount)));
    before.is_ok_and(|before| before <= amount)
}

/// One bucket for each origin. A full bucket takes no room.
#[derive(Debug, Default)]
pub(crate) struct Buckets(pub(crate) Table<Bucket>);

impl Buckets {
    /// Adds `tokens`. While every bucket is full, `key` is not asked.
    #[inline]
    pub(crate) fn deposit(&self, tokens: f64, key: impl FnOnce() -> Key) {
        if !self.0.is_empty() {
            self.deposit_to(key(), tokens);
        }
    }

    fn deposit_to(&self, key: Key, tokens: f64) {
        if self.0.peek(key, |debt| repay(debt, millionths(tokens))) == Some(true) {
            self.0.visit(key, Moment::now(), |_, _| ());
        }
    }

    /// Takes a token, if there is one.
    pub(crate) fn withdraw(&self, key: Key, budget: &RetryBudget, now: Moment) -> bool {
        let new = || Bucket { refilled: now, per_second: 0.0 };
        self.0.update(key, now, new, |bucket, debt| {
            bucket.per_second = budget.per_second;
            repay(debt, bucket.earned(now - bucket.refilled));
            bucket.refilled = bucket.refilled.max(now);
            let spend = |debt| Some(debt + TOKEN).filter(|debt| *debt <= u64::from(budget.tokens) * TOKEN);
            debt.try_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok()
        })
    }

    /// gRPC's throttling: a success earns the ratio.
    pub(crate) fn reward(&self, throttle: Throttle, key: impl FnOnce() -> Key) {
        self.deposit(f64::from(throttle.ratio) / 1000.0, key);
    }

    /// gRPC's throttling: a failure costs a token, whether or not it is retried.
    pub(crate) fn penalise(&self, throttle: Throttle, key: Key) {
        let now = Moment::now();
        let charge = |debt: u64| Some((debt + TOKEN).min(u64::from(throttle.max) * 1000));
        let new = || Bucket { refilled: now, per_second: 0.0 };
        let _always_ok = self
            .0
            .update(key, now, new, |_, debt| debt.try_update(Ordering::Relaxed, Ordering::Relaxed, charge));
    }

    /// gRPC's throttling: extra attempts go only while the bucket is more than half full.
    pub(crate) fn allows(&self, throttle: Throttle, key: Key) -> bool {
        self.0.peek(key, |debt| debt.load(Ordering::Relaxed)).unwrap_or(0) * 2
            < u64::from(throttle.max) * 1000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_come_from_successes_and_from_time() {
        let (buckets, key, start) = (Buckets::default(), Key::of(1), Moment::now());
        let spend_all =
            |now| (0..1000).take_while(|_| buckets.withdraw(key, &RetryBudget::default(), now)).count();
        assert_eq!(spend_all(start), 100);
        assert!(buckets.withdraw(Key::of(2), &RetryBudget::default(), start));
        (0..10).for_each(|_| buckets.deposit(0.2, || key));
        assert_eq!(spend_all(start), 2);
        assert_eq!(spend_all(start + Span::millis(3500)), 3);
        assert_eq!(spend_all(start + Span::millis(4000)), 1);
        assert_eq!(spend_all(start + Span::millis(9_000_000)), 100);
    }

    #[test]
    fn a_refilled_bucket_is_forgotten() {
        let (buckets, key) = (Buckets::default(), Key::of(1));
        assert!(buckets.withdraw(key, &RetryBudget::default(), Moment::now()));
        (0..5).for_each(|_| buckets.deposit(0.2, || key));
        assert!(buckets.0.is_empty());
    }

    #[test]
    fn throttling_stops_at_half() {
        let (buckets, key, throttle) = (Buckets::default(), Key::of(1), Throttle { max: 4000, ratio: 500 });
        buckets.penalise(throttle, key);
        assert!(buckets.allows(throttle, key));
        (0..9).for_each(|_| buckets.penalise(throttle, key));
        (0..4).for_each(|_| buckets.reward(throttle, || key));
        assert!(!buckets.allows(throttle, key), "exactly half is not enough");
        buckets.reward(throttle, || key);
        assert!(buckets.allows(throttle, key));
    }

    #[test]
    fn the_emptier_a_bucket_the_longer_it_is_kept() {
        let (start, debt) = (Moment::now(), AtomicU64::new(11 * TOKEN));
        let bucket = Bucket { refilled: start, per_second: 1.0 };
        let worths = [0, 1000, 11_000].map(|millis| bucket.worth(&debt, start + Span::millis(millis)));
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
