//! Webhook configurations and `ServiceCertificate`s, and a stream of requests that need them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::kube::{Client, unbase64};
use testkit::wait;

use crate::backend::SECRET;
use crate::space::{Space, definition, items, object};

pub(crate) const CERTIFICATE: &str = "certshift.dev/v1alpha1 ServiceCertificate";

impl Space<'_> {
    /// `spec` is added to one for the Service `hook`. Returns its path.
    pub(crate) fn certificate(&self, name: &str, spec: Value) -> String {
        let mut whole = json!({ "secretName": SECRET, "services": [{ "name": "hook" }] });
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        self.apply(CERTIFICATE, name, json!({ "spec": whole }))
    }

    pub(crate) fn client_config(&self, service: &str, path: &str) -> Value {
        json!({ "service": { "namespace": self.name, "name": service, "path": path } })
    }

    /// It judges the ConfigMaps of this namespace, with `failurePolicy: Fail`.
    pub(crate) fn webhook(&self, service: &str) -> Value {
        json!({
            "name": format!("{service}.{}.example.com", self.name),
            "clientConfig": self.client_config(service, "/admit"),
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"] }],
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": self.name } },
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
        })
    }

    /// `kind` is `Validating` or `Mutating`.
    pub(crate) fn configuration(&self, kind: &str, webhooks: &[Value]) -> Value {
        let kind = format!("admissionregistration.k8s.io/v1 {kind}WebhookConfiguration");
        object(&kind, &self.name, json!({ "webhooks": webhooks }))
    }

    pub(crate) fn api_service(&self) -> Value {
        let group = format!("{}.example.com", self.name);
        let service = json!({ "namespace": self.name, "name": "hook" });
        let spec = json!({ "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1, "service": service });
        object(
            "apiregistration.k8s.io/v1 APIService",
            &format!("v1.{group}"),
            json!({ "spec": spec }),
        )
    }

    /// Widgets, which are stored as v2 and converted for v1.
    pub(crate) fn converted_definition(&self) -> Value {
        let mut crd = definition(&format!("{}.example.org", self.name), "Widget", &["v1", "v2"]);
        let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": self.client_config("hook", "/convert") });
        crd["spec"]["conversion"] = json!({ "strategy": "Webhook", "webhook": webhook });
        crd
    }

    pub(crate) fn admit(&self) -> Result<Value, String> {
        admit(&self.api, &self.name)
    }

    /// Dry-run creates, from when the first has passed a webhook.
    pub(crate) fn admissions(&self, has_passed: impl Fn() -> bool) -> Traffic {
        wait::until("a create passes the webhook", || self.admit().is_ok() && has_passed());
        let (api, namespace) = (self.api.clone(), self.name.clone());
        Traffic::start(move || admit(&api, &namespace))
    }

    #[track_caller]
    pub(crate) fn wait_for_condition(&self, path: &str, kind: &str, reason: &str) -> Value {
        let has = |it: &Value| {
            items(&it["status"]["conditions"]).iter().any(|each| {
                each["type"] == kind
                    && each["reason"] == reason
                    && each["observedGeneration"] == it["metadata"]["generation"]
            })
        };
        self.api.wait_for(path, &format!("has {kind}: {reason}"), has)["status"].clone()
    }

    #[track_caller]
    pub(crate) fn wait_for_problem(&self, path: &str, code: &str) -> Value {
        let find = |it: &Value| {
            items(&it["status"]["problems"]).iter().find(|each| each["code"] == code).cloned()
        };
        find(&self.api.wait_for(path, &format!("has {code}"), |it| find(it).is_some())).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for_phase(&self, path: &str, phase: &str) -> Value {
        self.api.wait_for(path, &format!("is in {phase}"), |it| it["status"]["phase"] == phase)["status"].clone()
    }

    /// That of the first webhook.
    pub(crate) fn bundle(&self, configuration: &str) -> String {
        unbase64(&self.api.get(configuration)["webhooks"][0]["clientConfig"]["caBundle"])
    }
}

fn admit(api: &Client, namespace: &str) -> Result<Value, String> {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps?dryRun=All");
    api.call("POST", &path, Some(("json", &object("v1 ConfigMap", "probe", json!({})))))
}

pub(crate) struct Traffic {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<Vec<Result<(), String>>>>,
}

impl Traffic {
    pub(crate) fn start(request: impl Fn() -> Result<Value, String> + Send + 'static) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let flag = is_over.clone();
        let thread = std::thread::spawn(move || {
            let mut results = Vec::new();
            // The pause bounds the load; nothing waits on it.
            while !flag.load(Ordering::Relaxed) || results.len() < 10 {
                results.push(request().map(drop));
                std::thread::sleep(Duration::from_millis(50));
            }
            results
        });
        Self { is_over, thread: Some(thread) }
    }

    #[track_caller]
    pub(crate) fn assert_none_failed(mut self, what: &str) {
        self.is_over.store(true, Ordering::Relaxed);
        let results = self.thread.take().unwrap().join().unwrap();
        let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
        assert!(
            failures.is_empty(),
            "{} of {} failed, first with: {}",
            failures.len(),
            results.len(),
            failures[0]
        );
        println!("{what}: {} requests, 0 failed", results.len());
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}
