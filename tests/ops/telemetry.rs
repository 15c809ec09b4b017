//! What reaches a subscriber and a recorder.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::sync::Once;

use metrics_exporter_prometheus::PrometheusBuilder;
use steadfast::{Scope, Tag};
use steadfast_test::{Reply, grpc};

use crate::scene::total;
use crate::support::{Client, configured, failing_over, grpc_request, request, secs};

thread_local!(static TRACES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TRACES.with_borrow_mut(|traces| traces.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The traces and the scrape that `work` leaves.
async fn observe(work: impl Future<Output = ()>) -> (String, String) {
    // tracing caches interest for the whole process, so subscribers for single threads would race.
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        subscriber.with_writer(|| ThisThread).with_ansi(false).without_time().init();
    });
    TRACES.take();
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    work.await;
    (String::from_utf8(TRACES.take()).unwrap(), recorder.handle().render())
}

/// Causes every kind of event, with "secret" wherever a request or a tag can hold one.
async fn every_event() {
    let layer = configured("breaker.open_when = [{ consecutive = 2 }]\nroutes.'/slow/*'.hedge.after = '1s'");
    let secretive = |path: &str| {
        let mut request = request(&format!("GET http://secret:secret@c/{path}/secret?secret=secret"));
        request.headers_mut().insert("authorization", "secret".parse().unwrap());
        request.extensions_mut().insert(Tag::new("secret"));
        request
    };
    let limited = Reply::status(429).header("retry-after", 1).header("x-secret", "secret").body("secret");
    Client::new(&layer, [Reply::stall(), Reply::ok()]).send(secretive("slow")).await.unwrap();
    Client::new(&layer, [limited, Reply::stall(), Reply::lost()]).send(secretive("x")).await.unwrap_err();
    Client::new(&layer, Reply::grpc_status(grpc::NOT_FOUND)).send(grpc_request("http://b")).await.unwrap();
    failing_over(&layer).call("GET /secret").await.unwrap();
    for tag in ["secret", "tenant://secret", "https://secret@c/secret?secret", "https://c/ secret"] {
        layer.control().pause(tag, secs(1));
        layer.control().abort(tag);
        layer.control().resume(tag);
    }
    layer.control().resume(Scope::All);
    layer.control().stop();
    Client::failing(&layer).send(secretive("x")).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn no_secret_reaches_a_trace_or_a_label() {
    let (traces, scrape) = observe(every_event()).await;
    assert!(
        traces.contains("steadfast.origin=http://c") && scrape.contains(r#"steadfast_origin="http://c""#)
    );
    assert!(!traces.contains("secret") && !scrape.contains("secret"), "{traces}{scrape}");
}

#[tokio::test(start_paused = true)]
async fn no_secret_reaches_a_listener_or_an_error() {
    let (told, heard) = std::sync::mpsc::channel();
    let layer = configured("breaker.open_when = [{ consecutive = 2 }]");
    let layer = layer.on_event(move |event| told.send(format!("{event:?}")).unwrap());
    let mut call = request("GET http://secret:secret@c/secret?secret=secret");
    call.headers_mut().insert("authorization", "secret".parse().unwrap());
    let limited = Reply::status(429).header("retry-after", 1).header("x-secret", "secret");
    let error = Client::new(&layer, [limited, Reply::stall(), Reply::lost()]).send(call).await.unwrap_err();

    let (states, scopes) = (layer.breaker_handle().states(), layer.control().inspect());
    let said = format!("{:?} {error} {error:?} {states:?} {scopes:?}", Vec::from_iter(heard.try_iter()));
    assert!(
        ["Pause", "Retry", "Timeout", "Breaker", "GaveUp"].iter().all(|kind| said.contains(kind)),
        "{said}"
    );
    assert!(!said.contains("secret"), "{said}");
}

#[tokio::test(start_paused = true)]
async fn the_manual_lists_exactly_what_is_emitted() {
    let (traces, scrape) = observe(every_event()).await;
    let page = include_str!("../../docs/telemetry.md");
    let rows =
        page.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').collect::<Vec<_>>());
    let (mut messages, mut metrics) = (BTreeSet::new(), BTreeSet::new());
    for cells in rows {
        match cells[1].trim().trim_matches('`') {
            message if message.starts_with('"') => messages.insert(message.trim_matches('"').to_owned()),
            metric if cells[2].contains("counter") || cells[2].contains("histogram") => {
                metrics.insert(metric.replace('.', "_"))
            }
            _ => false,
        };
    }
    let emitted =
        scrape.lines().filter_map(|line| Some(line.strip_prefix("# TYPE ")?.split(' ').next()?.to_owned()));
    assert_eq!(metrics, emitted.collect());

    let (mut said, mut fields) = (BTreeSet::new(), BTreeSet::new());
    for (_, line) in traces.lines().filter_map(|line| line.split_once(" steadfast: ")) {
        said.insert(line.split(' ').take_while(|word| !word.contains('=')).collect::<Vec<_>>().join(" "));
        fields.extend(line.split(' ').filter_map(|word| Some(word.split_once('=')?.0)));
    }
    assert_eq!(messages, said);
    fields.retain(|field| !page.contains(&format!("`{field}`")));
    assert!(fields.is_empty(), "{fields:?}");
}

#[tokio::test(start_paused = true)]
async fn attempts_follow_the_conventions_for_http_and_grpc() {
    let (traces, scrape) = observe(async {
        let layer = configured("retry.jitter = 'none'");
        let script = [Reply::status(503), Reply::refused(), Reply::ok()];
        Client::new(&layer, script).call("GET https://A.example/").await.unwrap();
        Client::new(&layer, Reply::status(777)).call("PURGE http://b/").await.unwrap();
        Client::new(&layer, Reply::grpc_status(grpc::UNAVAILABLE))
            .send(grpc_request("http://b"))
            .await
            .unwrap();
    })
    .await;
    let attempts =
        |labels: &str| total(&scrape, &labels.split(' ').chain(["steadfast_attempts{"]).collect::<Vec<_>>());
    assert_eq!(
        attempts(r#"server_address="a.example" server_port="443" http_request_method="GET""#),
        3,
        "{scrape}"
    );
    assert_eq!(
        attempts(r#"http_response_status_code="503" error_type="503" steadfast_outcome="ambiguous""#),
        1
    );
    assert_eq!(attempts(r#"error_type="connect" steadfast_outcome="failure""#), 1);
    assert_eq!((attempts(r#"steadfast_outcome="success""#), attempts("success error_type")), (1, 0));
    assert_eq!(
        attempts(r#"rpc_system_name="grpc" rpc_status_code="UNAVAILABLE" error_type="UNAVAILABLE""#),
        1
    );
    assert_eq!((attempts("PURGE"), attempts("777"), attempts(r#"status_code="599""#)), (0, 0, 1));
    assert!(
        scrape.lines().any(|line| line.starts_with("steadfast_retry_delay_sum") && line.ends_with(" 1.5"))
    );

    let resends = traces.lines().filter(|line| line.contains("attempt ended")).take(3);
    let resends: Vec<_> =
        resends.map(|line| line.split_once("resend_count=").map(|(_, rest)| &rest[..1])).collect();
    assert_eq!(resends, [None, Some("1"), Some("2")]);
    let gave_up = traces.lines().rfind(|line| line.contains("gave up")).unwrap();
    assert!(
        gave_up.contains("WARN") && gave_up.contains(r#"steadfast.reason="not_repeatable""#),
        "{gave_up}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_name_from_outside_stays_one_short_piece_of_text() {
    let name = format!("x\"}}\\\n\u{1b}[31m\u{202e}{}", "y".repeat(10_000));
    let (traces, scrape) = observe(async { configured("").breaker_handle().force_open(&name) }).await;
    for text in [traces, scrape] {
        let lines: Vec<_> = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        assert!(matches!(lines[..], [line] if line.contains("x?}???[31m?yyy") && line.len() < 500), "{text}");
    }
}
