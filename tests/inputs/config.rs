//! Config files as people type them, and as programs generate them.

use steadfast::Config;

use crate::support::*;

fn parse(text: &str) -> Config {
    toml::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn numbers_and_switches_may_be_quoted_and_counts_may_end_in_point_zero() {
    for (template, plain, spellings) in [
        ("retry.max_retries = @", "2", &["'2'", "2.0", "' 2.0 '"][..]),
        ("hedge.max_hedges = @", "2", &["'2'", "2.0"]),
        ("max_origins = @", "1000", &["'1000'", "1e3"]),
        ("hedge.quantile = @", "0.9", &["'0.9'"]),
        ("retry.budget = { tokens = @, per_second = @, per_success = @ }", "5", &["'5'", "5.0"]),
        ("hedge.budget = { tokens = @, per_second = @, per_success = @ }", "5", &["'5'", "5.0"]),
        ("retry.enabled = @\nhedge.enabled = @\nbreaker.enabled = @", "true", &["'true'", "'True'"]),
        ("routes.'/x'.retry.repeatable = @", "false", &["'false'", "' FALSE '"]),
        ("retry.replay_limit = @", "4096", &["'4096'", "4096.0"]),
        ("breaker.open_when = [{ consecutive = @ }]", "3", &["'3'", "3.0"]),
        (
            "breaker.open_when = [{ failure_rate = { rate = @, min_calls = @, window = '1s' } }]",
            "1",
            &["'1'"],
        ),
    ] {
        for spelling in spellings {
            assert_eq!(parse(&template.replace('@', spelling)), parse(&template.replace('@', plain)));
        }
    }
}

#[test]
fn a_value_that_is_not_of_its_kind_is_refused_by_key() {
    for (key, values) in [
        (
            "retry.max_retries",
            &["2.5", "'2.5'", "-1", "'-1'", "'two'", "''", "true", "nan", "inf", "5e9"][..],
        ),
        ("hedge.quantile", &["'most'", "'NaN'", "'0,9'", "true"]),
        ("retry.enabled", &["'maybe'", "''", "2"]),
        ("retry.replay_limit", &["0.5", "-1.0"]),
    ] {
        for value in values {
            let error = toml::from_str::<Config>(&format!("{key} = {value}")).unwrap_err().to_string();
            assert!(error.contains(&format!("`{key}`")), "{value}: {error}");
        }
    }
}

fn load(lines: impl Iterator<Item = String>) -> ResilienceLayer {
    ResilienceLayer::from_config(&parse(&lines.collect::<Vec<_>>().join("\n"))).unwrap()
}

async fn attempts(layer: &ResilienceLayer, url: &str) -> u32 {
    let client = mock(Reply::status(503)).0.under(layer.clone());
    report(&client.send(request(Method::GET, url)).await).attempts
}

#[tokio::test(start_paused = true)]
async fn a_hundred_origins_and_a_hundred_routes_may_each_set_a_retry_key() {
    let origins = (0..100).map(|n| format!("origins.'http://o{n}.test'.retry.max_retries = 1"));
    let routes = (0..100).map(|n| format!("routes.'/r{n}'.retry.max_retries = 2"));
    let layer = load(origins.chain(routes));
    assert_eq!(attempts(&layer, "http://o7.test/").await, 2);
    assert_eq!(attempts(&layer, "http://o8.test/r99").await, 3);
    assert_eq!(attempts(&layer, API).await, 4);
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_origins_load() {
    let layer = load((0..10_000).map(|n| format!("origins.'http://o{n}.test'.retry.max_retries = 1")));
    assert_eq!(attempts(&layer, "http://o9999.test/").await, 2);
    assert_eq!(attempts(&layer, API).await, 4);
}

#[tokio::test(start_paused = true)]
async fn routes_that_all_overlap_load() {
    let verbs = "Get List Watch Find Read Count Check Search Query Scan Fetch Lookup Describe Export";
    let layer = load(verbs.split(' ').map(|verb| format!("routes.'*/{verb}*'.retry.max_retries = 1")));
    assert_eq!(attempts(&layer, "http://a.test/shop.Shop/ExportItems").await, 2);
    assert_eq!(attempts(&layer, "http://b.test/shop.Shop/Buy").await, 4);
}
