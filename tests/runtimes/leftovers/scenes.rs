//! Calls that end in every way, through layers that are dropped afterwards.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Weak;
use std::task::{Context, Wake, Waker};

use steadfast::{Config, ServerLayer};

use crate::subject::{Stack, Subject, failover, soon, subjects, throttled};
use crate::support::*;

/// Enough calls at once to fill a pool, and few enough for the hedge budget.
pub(super) const CALLS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) enum Scene {
    Healthy,
    Failed,
    TimedOut,
    Paused,
    Hedged,
    FailedOver,
    /// The settings come from a config with overrides, which is reloaded.
    Configured,
    /// The calls are made by handlers under a `ServerLayer`.
    Proxied,
    DroppedInFlight,
    DroppedInBackoff,
    DroppedInPause,
    DroppedInBody,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Served,
    Failed,
    Dropped,
}

/// Each scene, with each subject that has the layers for it.
pub(super) fn scenes() -> impl Iterator<Item = (Scene, Subject)> {
    use Scene::*;
    let cast =
        |scene, fits: fn(&Subject) -> bool| subjects().filter(fits).map(move |subject| (scene, subject));
    [
        cast(Healthy, |_| true),
        cast(Failed, |_| true),
        cast(TimedOut, Subject::has_timeout),
        cast(Paused, Subject::has_retry),
        cast(Hedged, Subject::has_retry),
        cast(FailedOver, |subject| subject.has_retry() && subject.is_http()),
        cast(Configured, |subject| subject.stack == Stack::Resilience && subject.is_http()),
        cast(Proxied, Subject::is_http),
        cast(DroppedInFlight, |_| true),
        cast(DroppedInBackoff, Subject::has_retry),
        cast(DroppedInPause, Subject::has_retry),
        cast(DroppedInBody, Subject::is_http),
    ]
    .into_iter()
    .flatten()
}

impl Scene {
    /// Builds the layers, makes `calls` calls at once, checks how they ended, and drops it all.
    pub(super) async fn play(self, subject: Subject, calls: usize, wakers: &Wakers) {
        let (client, expected) = self.stage(subject, calls);
        // Shorter than the first backoff, and longer than any limit.
        let patience = if expected == Ending::Dropped { millis(100) } else { secs(3600) };
        let call = async || {
            let request = with_header(request(Method::PUT, API), "authorization", "key");
            let Ok(response) = client.send(request).await else { return Ending::Failed };
            if response.status() == 200 && text(response).await.is_ok() {
                Ending::Served
            } else {
                Ending::Failed
            }
        };
        let endings =
            join_all((0..calls).map(|_| tokio::time::timeout(patience, wakers.watch(call())))).await;
        for ending in endings {
            assert_eq!(ending.unwrap_or(Ending::Dropped), expected);
        }
    }

    fn stage(self, subject: Subject, calls: usize) -> (Client, Ending) {
        let always = |reply: Reply| subject.around(&mock(reply).0);
        let at_first = |first: Reply| {
            mock(Script::from_head(move |request| if request.index < calls { first.clone() } else { soon() }))
                .0
        };
        match self {
            Self::Healthy => (always(soon().chunks(["a", "b"]).gap(millis(10))), Ending::Served),
            Self::Failed => (always(Reply::status(503).delay(millis(10))), Ending::Failed),
            Self::TimedOut => (always(Reply::stall()), Ending::Failed),
            Self::Paused => (subject.around(&at_first(throttled(1).delay(millis(10)))), Ending::Served),
            // The limit leaves no time for a retry, so only a hedge can succeed.
            Self::Hedged => {
                let subject = subject.hedge_after(millis(50)).limit(millis(100));
                (subject.around(&at_first(Reply::stall())), Ending::Served)
            }
            Self::FailedOver => (subject.around(&failover(Reply::refused(), soon()).0), Ending::Served),
            Self::Configured => (mock(soon()).0.under(configured()), Ending::Served),
            Self::Proxied => {
                let handler = always(soon().body("a")).0.map_response(|it| it.map(axum::body::Body::new));
                (ServerLayer::default().layer(handler).erase(), Ending::Served)
            }
            Self::DroppedInFlight => (always(Reply::stall()), Ending::Dropped),
            Self::DroppedInBackoff => (always(Reply::status(503).delay(millis(10))), Ending::Dropped),
            Self::DroppedInPause => (always(throttled(5).delay(millis(10))), Ending::Dropped),
            Self::DroppedInBody => (always(soon().body("a").stall_body()), Ending::Dropped),
        }
    }
}

fn configured() -> ResilienceLayer {
    let config = |limit: &str| -> Config {
        toml::from_str(&format!(
            "origins.'{API}'.timeout.call = '{limit}'\nroutes.'PUT /*'.retry.max_retries = 1"
        ))
        .unwrap()
    };
    let (layer, handle) = ResilienceLayer::from_config(&config("5s")).unwrap().reloadable();
    handle.reload(&config("10s")).unwrap();
    layer
}

/// Hands out wakers, and counts the clones of them that are still alive.
#[derive(Default)]
pub(super) struct Wakers(Mutex<Vec<Weak<Relay>>>);

struct Relay(Waker);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.0.wake_by_ref();
    }
}

impl Wakers {
    /// Polls `future` with a counted waker, which is a new one each time.
    pub(super) async fn watch<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let relay = Arc::new(Relay(cx.waker().clone()));
            self.0.lock().unwrap().push(Arc::downgrade(&relay));
            future.as_mut().poll(&mut Context::from_waker(&relay.into()))
        })
        .await
    }

    pub(super) fn alive(&self) -> usize {
        self.0.lock().unwrap().iter().map(Weak::strong_count).sum()
    }
}
