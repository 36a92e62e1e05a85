//! A namespace of a test's own, and the objects that tests put there.

use std::process::Command;

use serde_json::{Value, json};
use testkit::kube::{ApiServer, Client, unbase64};
use testkit::{Dir, Output, Process, certshift, net, output};

pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub(crate) struct Space<'a> {
    pub(crate) name: String,
    pub(crate) api: Client,
    pub(crate) server: &'a ApiServer,
    pub(crate) dir: Dir,
}

pub(crate) struct Operator {
    pub(crate) process: Process,
    pub(crate) admin: String,
}

impl Space<'static> {
    pub(crate) fn new(name: &str) -> Self {
        Self::on(ApiServer::shared(install_definitions), name)
    }
}

impl<'a> Space<'a> {
    pub(crate) fn on(server: &'a ApiServer, name: &str) -> Self {
        let space =
            Self { name: name.to_owned(), api: server.client.clone(), server, dir: Dir::new() };
        space.api.apply(
            &json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
        );
        space.act_as(None);
        space
    }

    /// For the commands that are started from now on.
    pub(crate) fn act_as(&self, user: Option<&str>) {
        self.dir.write("kubeconfig", self.server.kubeconfig(&self.name, user));
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = certshift(&self.dir, arguments);
        command.env("KUBECONFIG", self.dir.join("kubeconfig"));
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, arguments: &str) -> Output {
        output(&mut self.command(arguments))
    }

    /// Confined to this namespace, and leading.
    pub(crate) fn operator(&self, flags: &str) -> Operator {
        let operator = self.unconfined_operator(&format!("-n {} {flags}", self.name));
        operator.process.wait_for(if flags.contains("--dry-run") { "dry run" } else { "leading" });
        operator
    }

    pub(crate) fn unconfined_operator(&self, flags: &str) -> Operator {
        let admin = net::free_address();
        let process =
            Process::start(&mut self.command(&format!("operator --admin {admin} {flags}")));
        Operator { process, admin }
    }

    /// `kind` is such as `apps/v1 Deployment`.
    pub(crate) fn object(&self, kind: &str, name: &str, fields: Value) -> Value {
        let mut object = object(kind, name, fields);
        object["metadata"]["namespace"] = json!(self.name);
        object
    }

    /// Returns its path.
    #[track_caller]
    pub(crate) fn apply(&self, kind: &str, name: &str, fields: Value) -> String {
        self.api.apply(&self.object(kind, name, fields))
    }

    pub(crate) fn path(&self, kind: &str, name: &str) -> String {
        testkit::kube::path_of(&self.object(kind, name, json!({})))
    }

    /// Sets keys of a Secret or ConfigMap, and keeps the others. A null value removes its key.
    #[track_caller]
    pub(crate) fn set(&self, kind: &str, name: &str, mut data: Value) -> String {
        for value in data.as_object_mut().unwrap().values_mut().filter(|_| kind == "Secret") {
            *value = json!(value.as_str().map(testkit::kube::base64));
        }
        let (kind, fields) = (format!("v1 {kind}"), json!({ "data": data }));
        let path = self.path(&kind, name);
        if self.api.try_patch(&path, &fields).is_err() {
            self.apply(&kind, name, fields);
        }
        path
    }

    pub(crate) fn secret_key(&self, name: &str, key: &str) -> String {
        unbase64(&self.api.get(&self.path("v1 Secret", name))["data"][key])
    }

    /// The messages of the Events with this reason on the object of this name.
    pub(crate) fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={name},reason={reason}",
            self.name
        );
        let list = self.api.get(&path);
        items(&list["items"])
            .iter()
            .map(|event| event["message"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_event(&self, name: &str, reason: &str) -> String {
        testkit::wait::for_value(&format!("{name} has the Event {reason}"), || {
            self.events(name, reason).pop()
        })
    }
}

pub(crate) fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    let (version, kind) = kind.split_once(' ').unwrap();
    (fields["apiVersion"], fields["kind"]) = (json!(version), json!(kind));
    fields["metadata"]["name"] = json!(name);
    fields
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn install_definitions(server: &ApiServer) {
    server.shell(&format!("kubectl apply -f {REPOSITORY}/deploy/crds")).expect(0);
    define(server, "argoproj.io", "Rollout", &["v1alpha1"]);
    for kind in
        ["ScaledObject", "ScaledJob", "TriggerAuthentication", "ClusterTriggerAuthentication"]
    {
        define(server, "keda.sh", kind, &["v1alpha1"]);
    }
    server.shell("kubectl wait --for condition=Established crd --all").expect(0);
}

/// The project's own CRD, if `CERTSHIFT_TEST_CRDS` names a folder that has it, or else one that
/// takes any fields. The last version is the stored one.
pub(crate) fn define(server: &ApiServer, group: &str, kind: &str, versions: &[&str]) {
    let plural = format!("{}s", kind.to_lowercase());
    let real = std::env::var("CERTSHIFT_TEST_CRDS")
        .map(|folder| format!("{folder}/{group}_{plural}.yaml"));
    if let Some(file) = real.ok().filter(|file| std::fs::exists(file).unwrap()) {
        server.shell(&format!("kubectl apply --server-side -f {file}")).expect(0);
    } else {
        server.client.apply(&definition(group, kind, versions));
    }
    let path = format!("/apis/{group}/{}/{plural}", versions[0]);
    server.client.wait_for(&path, "is served", |list| !list.is_null());
}

pub(crate) fn definition(group: &str, kind: &str, versions: &[&str]) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version = |name| {
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        json!({ "name": name, "served": true, "storage": Some(name) == versions.last(), "schema": schema, "subresources": { "status": {} } })
    };
    let spec = json!({
        "group": group,
        "scope": if kind.starts_with("Cluster") && kind != "Cluster" { "Cluster" } else { "Namespaced" },
        "names": { "kind": kind, "plural": plural },
        "versions": versions.iter().map(version).collect::<Vec<_>>(),
    });
    object(
        "apiextensions.k8s.io/v1 CustomResourceDefinition",
        &format!("{plural}.{group}"),
        json!({ "spec": spec }),
    )
}
