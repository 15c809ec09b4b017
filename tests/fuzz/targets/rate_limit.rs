//! A `RateLimit` hint is a `t` or a `reset` from the header, and junk on one line does not hide another line.
#![no_main]

use std::time::Duration;

use steadfast_fuzz::{fill, headers, heeded_hint};

libfuzzer_sys::fuzz_target!(|data: &str| {
    let text = fill(r#"<"day">;r=<9>;t=<900><, ><"minute">;<r>=<0>;<t>=<3><>"#, data);
    let line = ("ratelimit", text.as_bytes());
    let hint = heeded_hint(429, headers([line]));
    let may_hold_a_time = text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() >= 10);
    if let Some(hint) = hint.filter(|_| !may_hold_a_time) {
        assert!(text.contains("t=") && text.contains(&hint.as_secs().to_string()), "{hint:?}");
    }
    let with_another = heeded_hint(429, headers([line, ("ratelimit", br#""other";r=0;t=7"#)]));
    // The first line's hint still counts only if its quota is spent too.
    let other = Some(Duration::from_secs(7));
    assert!(may_hold_a_time || [other, hint.max(other)].contains(&with_another), "{with_another:?}");
});
