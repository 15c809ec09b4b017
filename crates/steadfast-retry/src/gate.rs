//! May this request be sent again?
//!
//! Every retry and every hedge asks here, after any classifier has spoken.

use steadfast_core::protocol::{Advice, Delivery, Repeat, Verdict};

/// What allows a resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grounds {
    /// It is safe anywhere.
    Anywhere,
    /// It is safe only where its idempotency key is known.
    Key,
}

/// After an attempt that ended with `verdict`. `trust_rate_limits`: the user's word that this server
/// turns a request away before acting on it.
pub(crate) fn retry(repeat: Repeat, verdict: &Verdict, trust_rate_limits: bool) -> Option<Grounds> {
    let throttled = trust_rate_limits && verdict.rate_limited && verdict.delivery == Delivery::Failed;
    if verdict.delivery == Delivery::NotProcessed {
        return Some(Grounds::Anywhere);
    }
    while_it_may_run(repeat, throttled || verdict.advice == Advice::Authorised)
}

/// While an earlier attempt may have run or be running. `vouched`: the user or the service's owner
/// has declared a resend safe in this case.
pub(crate) fn while_it_may_run(repeat: Repeat, vouched: bool) -> Option<Grounds> {
    match repeat {
        Repeat::Forbidden => None,
        Repeat::Safe => Some(Grounds::Anywhere),
        _ if vouched => Some(Grounds::Anywhere),
        Repeat::Keyed => Some(Grounds::Key),
        Repeat::Unsafe => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Grounds::{Anywhere, Key};
    use super::*;

    #[test]
    fn the_whole_table() {
        let with = |mut verdict: Verdict, change: fn(&mut Verdict)| {
            change(&mut verdict);
            verdict
        };
        let authorised = with(Verdict::BROKEN, |verdict| verdict.advice = Advice::Authorised);
        let redirected_429 = with(Verdict::RATE_LIMITED, Verdict::doubt);
        let may_have_run = [Some(Anywhere), Some(Key), None, None];
        let vouched = [Some(Anywhere), Some(Anywhere), Some(Anywhere), None];
        for (verdict, trust_rate_limits, expected) in [
            (Verdict::UNREACHABLE, false, [Some(Anywhere); 4]),
            (Verdict::SUCCESS, true, may_have_run),
            (Verdict::DECLINED, true, may_have_run),
            (Verdict::BROKEN, true, may_have_run),
            (Verdict::RATE_LIMITED, false, may_have_run),
            (redirected_429, true, may_have_run),
            (Verdict::RATE_LIMITED, true, vouched),
            (authorised, false, vouched),
        ] {
            let repeats = [Repeat::Safe, Repeat::Keyed, Repeat::Unsafe, Repeat::Forbidden];
            assert_eq!(
                repeats.map(|repeat| retry(repeat, &verdict, trust_rate_limits)),
                expected,
                "{verdict:?}"
            );
        }
    }
}
