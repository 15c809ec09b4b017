//! A route pattern matches as an exhaustive search says, and a URL's origin keeps none of its secrets.
#![no_main]

use std::collections::BTreeSet;

use steadfast::protocol::Route;
use steadfast::{Origin, Selector};

/// Follows every place in `text` that the pattern so far could have reached.
fn matches(mut pattern: &[u8], text: &[u8]) -> bool {
    let mut places = BTreeSet::from([0]);
    while let [first, rest @ ..] = pattern {
        pattern = rest;
        places = match first {
            b'*' => places.first().map_or_else(BTreeSet::new, |first| (*first..=text.len()).collect()),
            b'{' => {
                pattern = &rest[1..];
                let length = |at: usize| text[at..].iter().take_while(|byte| **byte != b'/').count();
                places.into_iter().flat_map(|at| at + 1..=at + length(at)).collect()
            }
            _ => places.into_iter().filter(|at| text.get(*at) == Some(first)).map(|at| at + 1).collect(),
        };
    }
    places.contains(&text.len())
}

libfuzzer_sys::fuzz_target!(|data: &str| {
    let (pattern, text) = data.split_once('\n').unwrap_or((data, ""));
    let route = Route { origin: Origin::parse(text), method: "GET", path: &format!("/{text}") };
    let selector = Selector::from(pattern);
    let _must_not_panic = selector.clone().origin(pattern).widened();
    if selector.clone().narrowed().is_some_and(|narrow| narrow.matches(&route)) {
        assert!(
            selector.widened().iter().any(|wide| wide.matches(&route)),
            "allowing is wider than forbidding"
        );
    }
    // The search knows only `*` and `{}`.
    if !pattern.replace("{}", "").contains(|c: char| c.is_whitespace() || "{:<?#".contains(c)) {
        let selector = Selector::from(&*format!("get /{pattern}"));
        assert_eq!(selector.matches(&route), matches(pattern.as_bytes(), text.as_bytes()));
    }

    if let Ok(url) = format!("https://{pattern}@example.com/{text}").parse::<http::Uri>()
        && url.authority().is_some_and(|authority| authority.as_str().ends_with("@example.com"))
    {
        assert_eq!(Origin::parse(&url.to_string()).to_string(), "https://example.com");
    }
});
