//! Reads, writes and watches against a server that answers with HTTP 429.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certshift_core::Problem;
use certshift_kube::client::RawBody;
use certshift_kube::patch::MergePatch;
use certshift_kube::watch::{SummaryCache, WatchHealth, WatchIndex};
use certshift_kube::{Kind, ListFilter};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use testkit::wait;

use crate::server::{Answer, connect, count, page, secret};

#[tokio::test]
async fn a_get_is_repeated_after_the_pause_that_the_server_asks_for() {
    let answer = |n| if n == 0 { Answer::Throttle(2) } else { Answer::Json(secret("b", "1")) };
    let ((client, requests), began) = (connect(answer).await, Instant::now());
    assert!(client.get_metadata(&Kind::Secret.named("a", "b")).await.unwrap().is_some());
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!(count(&requests), 2);
}

#[tokio::test]
async fn a_list_repeats_only_the_page_that_was_throttled() {
    let (client, requests) = connect(|n| match n {
        0 => page("one", "next"),
        1 => Answer::Throttle(0),
        _ => page("two", ""),
    })
    .await;
    assert_eq!(client.list_metadata(Kind::Secret, &ListFilter::default()).await.unwrap().len(), 2);
    assert!(requests.lock().unwrap().last().unwrap().contains("continue=next"));
}

#[tokio::test]
async fn a_raw_request_is_repeated_only_if_it_is_a_get() {
    for (method, status) in [("GET", 200), ("POST", 429), ("PATCH", 429), ("DELETE", 429)] {
        let (client, _) =
            connect(|n| if n == 0 { Answer::Throttle(0) } else { Answer::Json(json!({})) }).await;
        let request = http::Request::builder().method(method).uri("/metrics");
        assert_eq!(client.send(request, RawBody::Empty, 100).await.unwrap().status, status);
    }
}

#[tokio::test]
async fn a_write_is_sent_once() {
    let (client, requests) = connect(|_| Answer::Throttle(0)).await;
    let object = Kind::Secret.named("a", "b");
    assert_eq!(client.create(&object, Secret::default()).await.unwrap_err().status(), Some(429));
    let patched = client.merge_patch(&object, MergePatch::default()).await;
    assert_eq!(patched.unwrap_err().status(), Some(429));
    assert_eq!(count(&requests), 2);
}

#[tokio::test]
async fn retries_end_with_a_problem_that_names_throttling() {
    for (first, later, timeout, sent) in [
        (Answer::Throttle(0), Answer::Throttle(0), 30, 11),
        (Answer::Throttle(3600), Answer::Throttle(0), 30, 1),
        (Answer::Throttle(0), Answer::Silence, 3, 2),
    ] {
        let (client, requests) =
            connect(move |n| if n == 0 { first.clone() } else { later.clone() }).await;
        let client = client.with_timeout(Duration::from_secs(timeout));
        let error = client.get_metadata(&Kind::Secret.named("a", "b")).await.unwrap_err();
        assert_eq!(Problem::from(error).message, "is throttling requests (HTTP 429): slow down");
        assert_eq!(count(&requests), sent);
    }
}

#[test]
fn a_throttled_watch_is_reported_and_resumes_where_it_stood() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let is_throttling = Arc::new(Mutex::new(true));
    let switch = is_throttling.clone();
    let (client, requests) = runtime.block_on(connect(move |n| match n {
        0 => page("one", ""),
        1 => Answer::Json(json!({ "type": "ADDED", "object": secret("two", "6") })),
        2 => Answer::Json(json!({ "type": "ERROR", "object": { "code": 429, "message": "wait" } })),
        _ if *switch.lock().unwrap() => Answer::Throttle(0),
        _ => Answer::OpenWatch,
    }));
    let (index, all) = (WatchIndex::default(), ListFilter::default());
    let cache = SummaryCache::watch_metadata(&client, &index, Kind::Secret, all, |_| Some(()));
    wait::until("the watch reports its last 429", || {
        matches!(cache.monitor.health(), WatchHealth::Failing { problem, .. }
            if problem.message == "is throttling requests (HTTP 429): slow down")
    });
    *is_throttling.lock().unwrap() = false;
    wait::until("the watch has resumed", || cache.monitor.health() == WatchHealth::Synced);

    assert_eq!(cache.all().len(), 2);
    for request in requests.lock().unwrap().iter().skip(2) {
        assert!(
            request.contains("watch=true") && request.contains("resourceVersion=6"),
            "{request}"
        );
    }
}
