//! A breaker closes again although its probe needs another call through the same breaker.

use std::ops::Range;

use crate::harness::*;

const OUTAGE: Range<Duration> = secs(5)..secs(25);

/// A token that expires during the outage, and stays good once it is renewed.
#[derive(Clone)]
struct Token(Arc<Mutex<Option<Instant>>>);

impl Token {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Instant::now() + secs(10)))))
    }

    fn has_expired(&self) -> bool {
        self.0.lock().unwrap().is_some_and(|expiry| expiry <= Instant::now())
    }

    fn renew(&self) {
        *self.0.lock().unwrap() = None;
    }
}

/// Makes ten calls a second, until 10 s after the outage.
async fn service_resumes_within_five_seconds<F>(call: impl FnMut(u32) -> F)
where
    F: Future<Output = Ending> + Send + 'static,
{
    let calls = every(millis(100), 350, call).await;
    assert!(calls.iter().any(|call| call.ending == SHED), "the outage did not open the breaker");
    let late = calls.iter().filter(|call| call.began >= OUTAGE.end + secs(5));
    assert_all_served(late, "calls from 5 s after the outage");
}

/// How an auth layer awaits its token call, and passes on the error.
#[derive(Clone, Copy)]
enum Nesting {
    Inline,
    /// On a task of its own, where nothing ties it to the call that needs it.
    Spawned,
    /// Only the error's text is passed on, so nothing shows that a breaker made it.
    ErrorAsText,
}

fn with_auth(server: Client, token_client: Client, nesting: Nesting) -> Client {
    let token = Token::new();
    let authorize = move |request: Text| {
        let (server, token) = (server.clone(), token.clone());
        let renewal = token.has_expired().then(|| token_client.send(get_at("/token")));
        async move {
            if let Some(renewal) = renewal {
                let response = match nesting {
                    Nesting::Inline => renewal.await?,
                    Nesting::Spawned => tokio::spawn(renewal).await.unwrap()?,
                    Nesting::ErrorAsText => renewal.await.map_err(|error| format!("no token: {error}"))?,
                };
                if !response.status().is_success() {
                    return Err(BoxError::from("the token was not renewed"));
                }
                token.renew();
            }
            let call = server.0.oneshot(request).boxed();
            call.await
        }
    };
    service_fn(authorize).erase()
}

async fn a_token_is_renewed_after_an_outage(nesting: Nesting) {
    for fault in [Reply::refused(), reply(503)] {
        on_each_stack(async |stack| {
            let (start, fault) = (Instant::now(), fault.clone());
            let (server, _) = mock(Script::from_head(move |request| {
                if OUTAGE.contains(&(request.at - start)) { fault.clone() } else { reply(200) }
            }));
            let client = stack.around(&with_auth(server.clone(), stack.around(&server), nesting));
            service_resumes_within_five_seconds(|_| client.fetch(get_at("/orders"))).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_call_inside_the_probe_does_not_keep_the_breaker_open() {
    a_token_is_renewed_after_an_outage(Nesting::Inline).await;
}

#[tokio::test(start_paused = true)]
async fn a_spawned_token_call_does_not_keep_the_breaker_open() {
    a_token_is_renewed_after_an_outage(Nesting::Spawned).await;
}

#[tokio::test(start_paused = true)]
async fn a_token_call_whose_error_becomes_text_does_not_keep_the_breaker_open() {
    a_token_is_renewed_after_an_outage(Nesting::ErrorAsText).await;
}

#[tokio::test(start_paused = true)]
async fn execute_inside_execute_does_not_keep_the_breaker_open() {
    let (layer, token, start) = (whole(), Token::new(), Instant::now());
    let query = move || async move {
        let is_down = OUTAGE.contains(&start.elapsed());
        sleep(LATENCY).await;
        if is_down { Err(Error::not_sent("connection refused")) } else { Ok(()) }
    };
    service_resumes_within_five_seconds(|_| {
        let (layer, token) = (layer.clone(), token.clone());
        async move {
            let operation = || async {
                if token.has_expired() {
                    layer.execute(query).await?;
                    token.renew();
                }
                query().await
            };
            layer.execute(operation).await.map_or_else(|error| Ending::Error(error.kind()), |()| SERVED)
        }
    })
    .await;
}
