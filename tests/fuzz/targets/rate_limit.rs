//! A `RateLimit` hint is a `t` from the header, and junk on one line does not hide another line.
#![no_main]

use std::time::Duration;

use steadfast_fuzz::{FOREVER, fill, headers, heeded_hint};

libfuzzer_sys::fuzz_target!(|data: &str| {
    let text = fill(r#"<"day">;r=<9>;t=<900><, ><"minute">;<r>=<0>;<t>=<3><>"#, data);
    let line = ("ratelimit", text.as_bytes());
    let hint = heeded_hint(429, headers([line]));
    if let Some(hint) = hint.filter(|hint| *hint < FOREVER) {
        assert!(text.contains("t=") && text.contains(&hint.as_secs().to_string()), "{hint:?}");
    }
    let with_another = heeded_hint(429, headers([line, ("ratelimit", br#""other";r=0;t=7"#)]));
    assert_eq!(with_another, hint.max(Some(Duration::from_secs(7))));
});
