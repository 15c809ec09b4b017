//! What is wrong with one endpoint does not hold up the calls that another can serve.

use steadfast::{Endpoint, Failover, Plain};
use tower::util::BoxCloneSyncService;

use crate::harness::*;

const A: &str = "http://a.test";
const B: &str = "http://b.test";

/// Failover that prefers [`A`] to [`B`], and each one's ledger.
fn endpoints(a: Reply, b: Reply) -> (Client, [Ledger; 2]) {
    let (a, b) = (Mock::new(a), Mock::new(b));
    let ledgers = [a.ledger().clone(), b.ledger().clone()];
    let failover = Failover::new([(A, a), (B, b)].map(|(url, mock)| Endpoint::from_url(url, mock).unwrap()));
    (failover.unwrap().breaker(CircuitBreakerLayer::default().seed(3)).erase(), ledgers)
}

/// No call took longer than one answer from each endpoint.
#[track_caller]
fn assert_served_at_once(calls: &[Call]) {
    assert_all_served(calls, "calls");
    let slowest = calls.iter().map(|call| call.ended - call.began).max().unwrap();
    assert!(slowest <= 2 * LATENCY, "a call took {slowest:?}");
}

async fn a_throttled_endpoint_costs_no_call_and_no_wait(throttled: Reply) {
    // More calls than the retry budget has tokens, in one burst and then spread out.
    for gap in [Duration::ZERO, millis(50)] {
        on_each_stack(async |stack| {
            let client = stack.around(&endpoints(throttled.clone(), reply(200)).0);
            assert_served_at_once(&every(gap, 400, |_| client.fetch(get())).await);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_with_no_hint_moves_the_call_on_at_once() {
    a_throttled_endpoint_costs_no_call_and_no_wait(reply(429)).await;
}

#[tokio::test(start_paused = true)]
async fn a_429_with_a_long_hint_moves_the_call_on_at_once() {
    a_throttled_endpoint_costs_no_call_and_no_wait(reply(429).header("retry-after", 600)).await;
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_back_only_the_endpoint_that_sent_it() {
    on_each_stack(async |stack| {
        let (failover, [a, b]) = endpoints(reply(429).header("retry-after", 30), reply(200));
        let client = stack.around(&failover);
        assert_served_at_once(&every(millis(100), 290, |_| client.fetch(get())).await);
        assert_eq!((a.arrived(), b.arrived()), (1, 290));
    })
    .await;
}

/// A POST that reaches the hung endpoint can go nowhere else, so each probe costs a call, and a worker
/// for as long as it hangs.
#[tokio::test(start_paused = true)]
async fn a_hung_endpoint_costs_few_posts_and_little_throughput() {
    const WORKERS: usize = 8;
    const IDEAL_EACH: usize = 3000;
    on_each_stack(async |stack| {
        let (failover, [hung, _]) = endpoints(Reply::stall(), Reply::ok().delay(millis(100)));
        let (client, end) = (stack.around(&failover), Instant::now() + secs(300));
        let work = async || {
            let mut endings = Vec::new();
            // Counted as well as timed, since calls that fail at once would never move the clock.
            while Instant::now() < end && endings.len() < IDEAL_EACH {
                endings.push(client.fetch(post()).await);
            }
            endings
        };
        let endings = join_all((0..WORKERS).map(|_| work())).await.concat();
        let served = endings.iter().filter(|ending| **ending == SERVED).count();
        let (percent, lost) = (served * 100 / (WORKERS * IDEAL_EACH), endings.len() - served);
        assert!(percent >= 75 && lost <= 16, "{percent}% of the ideal throughput, and {lost} calls lost");
        assert_eq!(hung.arrived(), lost, "only the calls that reached the hung endpoint fail");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_paused_endpoint_is_passed_over_until_its_pause_ends() {
    on_each_stack(async |stack| {
        let (failover, [a, b]) = endpoints(reply(200), reply(200));
        let client = stack.around(&failover);
        stack.control().pause(A, secs(10));
        assert_served_at_once(&every(secs(1), 10, |_| client.fetch(post())).await);
        assert_eq!((a.arrived(), b.arrived()), (0, 10));

        sleep(secs(2)).await;
        assert_eq!((client.fetch(post()).await, a.arrived()), (SERVED, 1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_aborted_endpoint_is_passed_over_until_it_is_resumed() {
    on_each_stack(async |stack| {
        let (failover, [a, b]) = endpoints(reply(200), reply(200));
        let client = stack.around(&failover);
        stack.control().abort(A);
        assert_served_at_once(&every(secs(1), 10, |_| client.fetch(post())).await);
        assert_eq!((a.arrived(), b.arrived()), (0, 10));

        stack.control().resume(A);
        assert_eq!((client.fetch(post()).await, a.arrived()), (SERVED, 1));
    })
    .await;
}

/// The names of the endpoints that got a request, in order.
type Visits = Arc<Mutex<Vec<&'static str>>>;

/// Endpoints `a` and `b`, for any type of request. `answer` is told whether it is the first of all.
fn named_endpoints<Req: 'static, Res: Send + 'static>(
    answer: fn(bool) -> Result<Res, Error>,
) -> (Failover<BoxCloneSyncService<Req, Res, Error>>, Visits) {
    let visits = Visits::default();
    let endpoints = ["a", "b"].map(|name| {
        let visits = visits.clone();
        let serve = move |_: Req| {
            let mut visits = visits.lock().unwrap();
            visits.push(name);
            std::future::ready(answer(visits.len() == 1))
        };
        Endpoint::new(name, BoxCloneSyncService::new(service_fn(serve)))
    });
    (Failover::new(endpoints).unwrap(), visits)
}

#[tokio::test(start_paused = true)]
async fn a_plain_services_retry_goes_at_once_to_another_endpoint() {
    let plain = Plain::repeatable;
    let breaker = || CircuitBreakerLayer::default().seed(2).protocol(plain());
    for by_hand in [false, true] {
        let (failover, visits) =
            named_endpoints(|first| if first { Err(Error::transient("busy")) } else { Ok(7) });
        let failover = failover.breaker(breaker());
        let (answer, took) = if by_hand {
            let retry = RetryLayer::default().seed(1).protocol(plain());
            let layers = (timeout(30).protocol(plain()), retry, breaker(), timeout(15).protocol(plain()));
            timed(layers.layer(failover).oneshot("key")).await
        } else {
            timed(whole().protocol(plain()).layer(failover).oneshot("key")).await
        };
        assert_eq!((answer.unwrap(), took), (7, Duration::ZERO), "by hand: {by_hand}");
        assert_eq!(*visits.lock().unwrap(), ["a", "b"], "by hand: {by_hand}");
    }
}

/// Sends a reqwest request whose first attempt gets a 503. Gives where it went, and how long it took.
async fn through_reqwest(stack: &Stack, method: Method, key: Option<&str>) -> (Vec<&'static str>, Duration) {
    let mut request = reqwest::Request::new(method, API.parse().unwrap());
    if let Some(key) = key {
        request.headers_mut().insert("idempotency-key", key.parse().unwrap());
        *request.body_mut() = Some("10 EUR".into());
    }
    let (failover, visits) = named_endpoints(|first| {
        let response = Response::builder().status(if first { 503 } else { 200 }).body("");
        Ok(reqwest::Response::from(response.unwrap()))
    });
    let (response, took) = match stack {
        Stack::Whole(layer) => timed(layer.layer(failover).oneshot(request)).await,
        Stack::ByHand(layers) => timed(layers.layer(failover).oneshot(request)).await,
    };
    assert_eq!(response.unwrap().status(), 200);
    (visits.lock().unwrap().clone(), took)
}

#[tokio::test(start_paused = true)]
async fn a_reqwest_retry_goes_at_once_to_another_endpoint() {
    on_each_stack(async |stack| {
        assert_eq!(through_reqwest(&stack, Method::GET, None).await, (vec!["a", "b"], Duration::ZERO));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_keyed_reqwest_post_stays_at_the_endpoint_that_saw_its_key() {
    on_each_stack(async |stack| {
        let (visits, took) = through_reqwest(&stack, Method::POST, Some("order-1")).await;
        assert_eq!(visits, ["a", "a"]);
        assert!(took >= millis(250), "it went again after only {took:?}");
    })
    .await;
}
