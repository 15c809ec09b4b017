//! One grpcio server, one service config and the same faults, through grpcio's client and ours.
//!
//! `tests/interop/run` installs grpcio and runs this. `peer.py` explains the steps in `scripts.json`.

#[path = "../../examples/support/shop/mod.rs"]
mod shop;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::Deserialize;
use shop::shop_client::ShopClient;
use steadfast::grpc::ServiceConfig;
use steadfast::{Code, Resilience, ResilienceLayer};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};
use tower::Layer;

/// Each call's final code, and how many attempts the server saw.
type Results = Vec<(String, usize)>;

#[derive(Deserialize)]
struct Script {
    name: String,
    method: String,
    messages: Option<usize>,
    size: Option<usize>,
    /// The caller's own, in seconds.
    timeout: Option<u64>,
    expect: Results,
    /// Where grpcio differs. docs/tonic.md says why.
    grpcio: Option<Results>,
    /// That difference may depend on timing inside grpcio, so agreeing with us passes too.
    #[serde(default)]
    racy: bool,
}

/// An attempt, as the server saw it. Times are in seconds.
#[derive(Debug, Deserialize)]
struct Seen {
    call: String,
    previous: Option<String>,
    at: f64,
    left: Option<f64>,
    sizes: Vec<usize>,
    pushback: Option<String>,
}

fn peer() -> Command {
    let mut command = Command::new(std::env::var("INTEROP_PYTHON").expect("use tests/interop/run"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/peer.py")).stderr(Stdio::inherit());
    // Or each channel logs an error for the `maxAttempts` that is above five on purpose.
    command.env("GRPC_VERBOSITY", "NONE");
    command
}

fn through_grpcio(port: &str, number: usize) -> Vec<String> {
    let output = peer().args(["call", port, &number.to_string()]).output().unwrap();
    assert!(output.status.success());
    output.stdout.lines().map(Result::unwrap).collect()
}

async fn through_ours(port: &str, number: usize, script: &Script) -> Vec<String> {
    let config = ServiceConfig::from_json(include_str!("service_config.json")).unwrap();
    // grpcio has no breaker to compare with.
    let layer = ResilienceLayer::default().without_breaker().service_config(config);
    let channel = Endpoint::from_shared(format!("http://127.0.0.1:{port}")).unwrap().connect_lazy();
    let (mut client, mut codes) = (ShopClient::new(layer.layer(channel)), Vec::new());
    for index in 0..script.expect.len() {
        let result = call(&mut client, script, &format!("ours {number} {index}")).await;
        codes.push(Code::Grpc(result.map_or_else(|status| status.code() as u8, |()| 0)).to_string());
    }
    codes
}

async fn call(client: &mut ShopClient<Resilience<Channel>>, script: &Script, id: &str) -> Result<(), Status> {
    let mut one = Request::new(shop::item("x".repeat(script.size.unwrap_or(1))));
    one.metadata_mut().insert("call", id.parse().unwrap());
    if let Some(seconds) = script.timeout {
        one.set_timeout(Duration::from_secs(seconds));
    }
    let many = |item| tokio_stream::iter(vec![item; script.messages.unwrap_or(1)]);
    let mut replies = match &*script.method {
        "Get" => return client.get(one).await.map(drop),
        "Put" => return client.put(one).await.map(drop),
        "Buy" => return client.buy(one).await.map(drop),
        "Upload" => return client.upload(one.map(many)).await.map(drop),
        "List" => client.list(one).await?.into_inner(),
        _ => client.chat(one.map(many)).await?.into_inner(),
    };
    while replies.message().await?.is_some() {}
    Ok(())
}

/// What must hold of one call's attempts, whichever client made them.
fn check(attempts: &[&Seen]) {
    for (index, seen) in attempts.iter().enumerate() {
        assert_eq!(seen.previous, (index > 0).then(|| index.to_string()), "{attempts:?}");
        assert_eq!(seen.sizes, attempts[0].sizes, "{attempts:?}");
    }
    for pair in attempts.windows(2) {
        let Some(millis) = &pair[0].pushback else { continue };
        let wait = millis.parse::<f64>().unwrap() / 1000.0;
        assert!(pair[1].at - pair[0].at >= wait, "it came before its pushback: {attempts:?}");
        assert!(
            pair[1].left.is_none_or(|left| left < 3.0 - wait / 2.0),
            "the deadline restarted: {attempts:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Python and grpcio: use tests/interop/run"]
async fn grpcio_and_steadfast_make_the_same_attempts() {
    let scripts: Vec<Script> = serde_json::from_str(include_str!("scripts.json")).unwrap();
    // The server ends when its stdin closes, which also happens if this test panics.
    let mut server = peer().arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let port = lines.next().expect("the server prints its port");
    let log =
        std::thread::spawn(|| lines.map(|line| serde_json::from_str(&line).unwrap()).collect::<Vec<Seen>>());

    let mut codes = Vec::new();
    for (number, script) in scripts.iter().enumerate() {
        codes.push((through_grpcio(&port, number), through_ours(&port, number, script).await));
    }
    assert!(tokio::task::spawn_blocking(move || server.wait()).await.unwrap().unwrap().success());
    let log = log.join().unwrap();

    let mut wrong = Vec::new();
    for (number, (script, (theirs, ours))) in scripts.iter().zip(codes).enumerate() {
        let attempts = |client: &str, index: usize| -> Vec<_> {
            log.iter().filter(|seen| seen.call == format!("{client} {number} {index}")).collect()
        };
        let results = |client, codes: Vec<String>| -> Results {
            codes.into_iter().enumerate().map(|(index, code)| (code, attempts(client, index).len())).collect()
        };
        let (theirs, ours) = (results("grpcio", theirs), results("ours", ours));
        let verdict = if theirs == ours { "the same".into() } else { format!("grpcio has {theirs:?}") };
        println!("{}: {ours:?}; {verdict}", script.name);
        let as_documented = theirs == *script.grpcio.as_ref().unwrap_or(&script.expect);
        if ours != script.expect || !(as_documented || script.racy && theirs == ours) {
            wrong.push(&script.name);
        }
        for index in 0..ours.len() {
            let (theirs, ours) = (attempts("grpcio", index), attempts("ours", index));
            check(&theirs);
            check(&ours);
            assert_eq!(theirs[0].sizes, ours[0].sizes, "{}", script.name);
            // Both send a caller's timeout. grpcio keeps a config's to itself, and we send that too.
            let (callers, configs) = (script.timeout.is_some(), ["Get", "List"].contains(&&*script.method));
            assert!(theirs.iter().all(|seen| seen.left.is_some() == callers), "{theirs:?}");
            assert!(ours.iter().all(|seen| seen.left.is_some() == (callers || configs)), "{ours:?}");
        }
    }
    assert!(wrong.is_empty(), "not as scripts.json expects: {wrong:?}");
}
