//! When a watch resumes, when it lists again, and what its health says meanwhile.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use certshift_kube::watch::{SummaryCache, WatchHealth, WatchIndex};
use certshift_kube::{ApiClient, Kind, ListFilter};
use serde_json::json;
use testkit::wait;

use crate::server::{Answer, Requests, connect, count, page, secret};

/// The server gives `answers` in turn, and then keeps each watch open.
async fn scripted(answers: Vec<Answer>) -> (ApiClient, Requests) {
    connect(move |n| answers.get(n).cloned().unwrap_or(Answer::OpenWatch)).await
}

fn watch(client: &ApiClient) -> SummaryCache<()> {
    let (index, all) = (WatchIndex::default(), ListFilter::default());
    SummaryCache::watch_metadata(client, &index, Kind::Secret, all, |_| Some(()))
}

fn added(name: &str, version: &str) -> Answer {
    Answer::Json(json!({ "type": "ADDED", "object": secret(name, version) }))
}

fn error_event(code: u16, message: &str) -> Answer {
    Answer::Json(json!({ "type": "ERROR", "object": { "code": code, "message": message } }))
}

fn names(cache: &SummaryCache<()>) -> Vec<String> {
    cache.all().into_iter().map(|(object, _)| object.name).collect()
}

fn lists(requests: &Requests) -> usize {
    requests.lock().unwrap().iter().filter(|request| !request.contains("watch=true")).count()
}

fn is_failing(cache: &SummaryCache<()>) -> bool {
    matches!(cache.monitor.health(), WatchHealth::Failing { .. })
}

async fn wait_for_names(cache: &SummaryCache<()>, expected: &[&str]) {
    let is_current =
        async || names(cache) == expected && cache.monitor.health() == WatchHealth::Synced;
    wait::until_async("the cache is up to date", is_current).await;
}

#[tokio::test]
async fn a_watch_resumes_from_its_last_event_without_a_list() {
    let faults = [
        Answer::Close,
        Answer::CutWatch,
        Answer::Silence,
        Answer::Status(503),
        Answer::Status(401),
        error_event(500, "etcd has no leader"),
    ];
    let cases = faults.map(async |fault| {
        let script = vec![page("a", ""), added("b", "6"), fault, added("c", "7")];
        let (client, requests) = scripted(script).await;
        let cache = watch(&client.with_timeout(Duration::from_secs(3)));
        wait::until_async("the fault is reported", async || is_failing(&cache)).await;
        wait_for_names(&cache, &["a", "b", "c"]).await;
        assert_eq!(lists(&requests), 1);
        assert!(requests.lock().unwrap()[3].contains("resourceVersion=6"));
    });
    futures_util::future::join_all(cases).await;
}

#[tokio::test]
async fn a_watch_that_cannot_resume_lists_again() {
    for fault in [
        Answer::Status(410),
        error_event(410, "too old resource version"),
        error_event(504, "Timeout: Too large resource version: 5, current: 2"),
        Answer::Text("not JSON".to_owned()),
    ] {
        let (client, requests) = scripted(vec![page("old", ""), fault, page("new", "")]).await;
        wait_for_names(&watch(&client), &["new"]).await;
        assert_eq!(lists(&requests), 2);
    }
}

#[tokio::test]
async fn a_routine_list_is_not_a_failure() {
    let script = vec![page("old", ""), error_event(410, "too old"), page("new", "")];
    let cache = watch(&scripted(script).await.0);
    wait::until_async("the second list is in", async || {
        assert!(!is_failing(&cache));
        names(&cache) == ["new"]
    })
    .await;
}

#[tokio::test]
async fn a_list_that_hangs_is_reported_before_its_time_limit_and_repeated_after_it() {
    let script = vec![page("old", ""), Answer::Status(410), Answer::Silence, page("new", "")];
    let cache = watch(&scripted(script).await.0.with_timeout(Duration::from_secs(13)));
    wait::until_async("the list is reported", async || is_failing(&cache)).await;
    let problem = cache.monitor.require_synced().await.unwrap_err();
    assert!(problem.message.contains("a list has not finished"), "{problem}");
    wait_for_names(&cache, &["new"]).await;
}

#[tokio::test]
async fn a_watch_that_is_accepted_but_has_expired_does_not_end_an_outage() {
    let expired = error_event(410, "too old");
    let script = vec![page("old", ""), Answer::Status(503), expired, Answer::Silence];
    let (client, requests) = scripted(script).await;
    let cache = watch(&client);
    wait::until_async("it lists again", async || count(&requests) == 4).await;
    assert!(is_failing(&cache));
}

#[tokio::test]
async fn a_deeply_nested_object_stops_no_list_watch_or_get() {
    let deep = |name| {
        let nested = format!("{}1{}", r#"{"a":["#.repeat(2000), "]}".repeat(2000));
        secret(name, "6").to_string().replacen('{', &format!(r#"{{"spec":{nested},"#), 1)
    };
    let list = format!(r#"{{"metadata":{{"resourceVersion":"5"}},"items":[{}]}}"#, deep("a"));
    let event = format!(r#"{{"type":"ADDED","object":{}}}"#, deep("b"));
    let (client, requests) =
        scripted(vec![Answer::Text(list), Answer::Text(event), added("c", "7")]).await;
    let (index, all) = (WatchIndex::default(), ListFilter::default());
    let summarize = |_: serde_json::Value| Some(());
    let cache = SummaryCache::watch(&client, &index, Kind::Secret, all, summarize, |_| Vec::new());
    wait_for_names(&cache, &["a", "b", "c"]).await;
    assert_eq!(lists(&requests), 1);

    let (client, _) = scripted(vec![Answer::Text(deep("a"))]).await;
    let found = client.get::<serde_json::Value>(&Kind::Secret.named("default", "a")).await;
    assert_eq!(found.unwrap().unwrap()["metadata"]["name"], "a");
}

#[tokio::test]
async fn a_watch_that_panics_is_reported_and_starts_again() {
    let (client, _) = scripted(vec![page("a", ""), added("b", "6"), page("b", "")]).await;
    let has_panicked = AtomicBool::new(false);
    let (index, all) = (WatchIndex::default(), ListFilter::default());
    let cache = SummaryCache::watch_metadata(&client, &index, Kind::Secret, all, move |object| {
        let panics = object.name.unwrap() == "b" && !has_panicked.swap(true, Relaxed);
        assert!(!panics, "this panic is intended");
        Some(())
    });
    wait::until_async("the panic is reported", async || is_failing(&cache)).await;
    wait_for_names(&cache, &["b"]).await;
}

#[tokio::test]
async fn a_kind_that_is_not_installed_is_asked_for_only_after_a_crd_has_changed() {
    let (index, all) = (WatchIndex::default(), ListFilter::default);
    let late = Answer::After(Duration::from_secs(17), Box::new(added("new", "6")));
    let (client, _) = scripted(vec![page("old", ""), late]).await;
    let kind = Kind::CustomResourceDefinition;
    let definitions = SummaryCache::watch_metadata(&client, &index, kind, all(), |_| Some(()));

    let first_answered = std::sync::Arc::new(AtomicUsize::new(usize::MAX));
    let installed_at = first_answered.clone();
    let (client, requests) = connect(move |n| match n.cmp(&installed_at.load(Relaxed)) {
        Ordering::Less => Answer::Status(404),
        Ordering::Equal => page("a", ""),
        Ordering::Greater => Answer::OpenWatch,
    })
    .await;
    let cache = SummaryCache::watch_metadata(&client, &index, Kind::Rollout, all(), |_| Some(()));
    wait_for_names(&definitions, &["new", "old"]).await;
    // It is listed at the start and after 5 s, and perhaps just as the CRDs count as settled.
    assert!(lists(&requests) <= 3, "{requests:?}");
    first_answered.store(count(&requests), Relaxed);
    wait_for_names(&cache, &["a"]).await;
}
