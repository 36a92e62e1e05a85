//! Holding a Lease on a server that is slow, fails, or has given it to another process.

use std::time::{Duration, Instant};

use certshift_kube::Kind;
use certshift_kube::lease::{LeaseHolder, LeaseLock};
use serde_json::json;
use testkit::wait;

use crate::server::{Answer, Requests, connect, count};

const DURATION: Duration = Duration::from_secs(6);

fn held_by(holder: &str) -> Answer {
    let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": 6 });
    Answer::Json(json!({ "metadata": { "name": "lock", "resourceVersion": "1" }, "spec": spec }))
}

/// The first two requests acquire the Lease.
async fn acquire(
    answer: impl Fn(usize) -> Answer + Clone + Send + 'static,
) -> (LeaseLock, Requests) {
    let (client, requests) = connect(answer).await;
    let object = Kind::Lease.named("a", "lock");
    let mut lock = LeaseLock::new(&client, object, "us".to_owned(), DURATION);
    assert_eq!(lock.try_acquire().await, Ok(LeaseHolder::Us));
    (lock, requests)
}

fn methods(requests: &Requests) -> Vec<String> {
    let method = |request: &String| request.split(' ').next().unwrap().to_owned();
    requests.lock().unwrap().iter().skip(2).map(method).collect()
}

#[tokio::test]
async fn a_slow_server_costs_no_lease_because_a_renewal_is_one_write() {
    let (mut lock, requests) = acquire(|_| Answer::After(DURATION / 4, held_by("us").into())).await;
    tokio::select! {
        () = lock.renew_until_lost() => panic!("the Lease was given up"),
        () = wait::until_async("it has lasted", async || count(&requests) == 7) => {}
    }
    assert_eq!(methods(&requests), ["PATCH"; 5]);
}

#[tokio::test]
async fn a_holder_that_cannot_renew_stops_before_its_lease_expires() {
    let cases = [Answer::Status(503), Answer::Silence].map(async |fault| {
        let began = Instant::now();
        let (mut lock, requests) =
            acquire(move |n| if n < 2 { held_by("us") } else { fault.clone() }).await;
        wait::done("it stops", lock.renew_until_lost()).await;
        assert!((DURATION * 2 / 3..DURATION).contains(&began.elapsed()));
        assert!(methods(&requests).len() > 1);
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_holder_that_was_replaced_stops_without_another_write() {
    for read in [held_by("other"), Answer::Status(503)] {
        let (mut lock, requests) = acquire(move |n| match n {
            0 | 1 => held_by("us"),
            2 => Answer::Status(409),
            _ => read.clone(),
        })
        .await;
        wait::done("it stops", lock.renew_until_lost()).await;
        assert_eq!(methods(&requests), ["PATCH", "GET"]);
    }
}
