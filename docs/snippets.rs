//! Compiles and runs the snippets in the README and the manual, as doctests.
#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme: "../README.md",
    guide: "guide.md",
    hyper: "hyper.md",
    tonic: "tonic.md",
    axum: "axum.md",
    reqwest: "reqwest.md",
    custom: "custom.md",
    control: "control.md",
    failover: "failover.md",
    configuration: "configuration.md",
    telemetry: "telemetry.md",
    testing: "testing.md",
    migrating: "migrating.md",
}
