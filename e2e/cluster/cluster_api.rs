//! The reset of Cluster API's expiry annotation. One API server plays both clusters, and no
//! Cluster API controller runs.

use serde_json::{Value, json};
use testkit::kube::ApiServer;
use testkit::{net, wait};

use crate::space::{Space, define, object};

const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
const OLD_DATE: &str = "2030-01-01T00:00:00Z";

struct Fleet<'a> {
    space: Space<'a>,
    version: &'static str,
}

impl Fleet<'_> {
    fn cluster(&self, name: &str, spec: Value, change: impl Fn(&mut Value)) {
        self.space.apply(
            &format!("cluster.x-k8s.io/{} Cluster", self.version),
            name,
            json!({ "spec": spec }),
        );
        let mut kubeconfig =
            serde_json::from_str(&self.space.server.kubeconfig("default", None)).unwrap();
        change(&mut kubeconfig);
        self.space.set(
            "Secret",
            &format!("{name}-kubeconfig"),
            json!({ "value": kubeconfig.to_string() }),
        );
    }

    /// With its KubeadmConfig and Node. Returns the Machine's path.
    fn machine(&self, name: &str, cluster: &str, mut metadata: Value) -> String {
        let (space, version) = (&self.space, self.version);
        let reference = |group: &str, kind: &str| match version {
            "v1beta1" => {
                json!({ "apiVersion": format!("{group}.cluster.x-k8s.io/v1beta1"), "kind": kind, "name": name })
            }
            _ => {
                json!({ "apiGroup": format!("{group}.cluster.x-k8s.io"), "kind": kind, "name": name })
            }
        };
        let config = json!({ "metadata": { "annotations": { EXPIRY: OLD_DATE } }, "spec": { "format": "cloud-config" } });
        space.apply(&format!("bootstrap.cluster.x-k8s.io/{version} KubeadmConfig"), name, config);
        metadata["labels"] = json!({ "cluster.x-k8s.io/control-plane": "" });
        let spec = json!({
            "clusterName": cluster,
            "bootstrap": { "configRef": reference("bootstrap", "KubeadmConfig") },
            "infrastructureRef": reference("infrastructure", "DockerMachine"),
        });
        let path = space.apply(
            &format!("cluster.x-k8s.io/{version} Machine"),
            name,
            json!({ "metadata": metadata, "spec": spec }),
        );
        space.api.patch(
            &format!("{path}/status"),
            &json!({ "status": { "nodeRef": { "name": format!("node-{name}") } } }),
        );
        space.api.apply(&object(
            "v1 Node",
            &format!("node-{name}"),
            json!({ "metadata": { "labels": { "node-role.kubernetes.io/control-plane": "" } } }),
        ));
        self.report(name, '0', None);
        path
    }

    /// As an agent does, in version 1 of the format.
    fn report(&self, machine: &str, digit: char, last_renewal: Option<&str>) {
        let time = "2099-01-01T00:00:00Z";
        let apiserver = digit.to_string().repeat(64);
        let bulletin = json!({ "version": 1, "checked": time, "earliest": "apiserver", "earliest_expiry": time, "ca_expiry": time, "apiserver": apiserver, "last_renewal": last_renewal });
        self.space.annotate(
            &format!("/api/v1/nodes/node-{machine}"),
            "certshift.dev/certificates",
            json!(bulletin.to_string()),
        );
    }

    /// As an agent does that has seen no renewal, on a node whose API server's certificate is new.
    fn report_lasting(&self, machine: &str, good_until: &str) {
        let time = "2099-01-01T00:00:00Z";
        let status = json!({ "version": 1, "checked": time, "earliest": "etcd-peer", "earliest_expiry": good_until, "apiserver": "1".repeat(64), "apiserver_expiry": time, "good_until": good_until });
        let node = format!("/api/v1/nodes/node-{machine}");
        self.space.annotate(&node, "certshift.dev/certificates", json!(status.to_string()));
    }

    fn config(&self, name: &str) -> String {
        self.space.path(&format!("bootstrap.cluster.x-k8s.io/{} KubeadmConfig", self.version), name)
    }

    fn has_date(&self, name: &str) -> bool {
        self.space.api.get(&self.config(name))["metadata"]["annotations"][EXPIRY].is_string()
    }
}

/// Leaves only `version` served and stored, as no conversion webhook runs here.
fn serve_only(server: &ApiServer, version: &str) {
    for (group, kind) in [
        ("cluster.x-k8s.io", "Cluster"),
        ("cluster.x-k8s.io", "Machine"),
        ("bootstrap.cluster.x-k8s.io", "KubeadmConfig"),
    ] {
        define(server, group, kind, &["v1beta1", "v1beta2"]);
        let plural = format!("{}s", kind.to_lowercase());
        let path =
            format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}");
        let mut versions = server.client.get(&path)["spec"]["versions"].take();
        for each in versions.as_array_mut().unwrap() {
            let is_wanted = json!(each["name"] == version);
            (each["served"], each["storage"]) = (is_wanted.clone(), is_wanted);
        }
        server.client.patch(&path, &json!({ "spec": { "versions": versions } }));
        let other = if version == "v1beta1" { "v1beta2" } else { "v1beta1" };
        server.client.wait_for(
            &format!("/apis/{group}/{other}/{plural}"),
            "is not served",
            Value::is_null,
        );
    }
}

fn the_expiry_is_reset_once_after_each_renewal(version: &'static str) {
    let server = ApiServer::start();
    serve_only(&server, version);
    let fleet = Fleet { space: Space::on(&server, "fleet"), version };
    let (space, marker) = (&fleet.space, fleet.space.dir.join("was-run"));
    fleet.cluster("main", json!({ "paused": false }), |_| ());
    fleet.cluster("paused", json!({ "paused": true }), |_| ());
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker] });
    let refused = [
        ("exec", "/users/0/user", "exec", exec),
        ("provider", "/users/0/user", "auth-provider", json!({ "name": "oidc", "config": {} })),
        ("token", "/users/0/user", "tokenFile", json!(marker)),
        ("key", "/users/0/user", "client-key", json!(marker)),
        ("proxy", "/clusters/0/cluster", "proxy-url", json!("http://127.0.0.1:1")),
        ("ca", "/clusters/0/cluster", "certificate-authority", json!(marker)),
    ];
    for (name, pointer, field, value) in &refused {
        fleet.cluster(name, json!({ "paused": false }), |config| {
            config.pointer_mut(pointer).unwrap()[field] = value.clone()
        });
        fleet.machine(name, name, json!({}));
    }
    for (name, cluster) in
        [("renewed", "main"), ("unrenewed", "main"), ("witness", "main"), ("paused", "paused")]
    {
        fleet.machine(name, cluster, json!({}));
    }
    fleet.machine("overridden", "main", json!({ "annotations": { EXPIRY: OLD_DATE } }));
    space.api.delete(&fleet.machine(
        "deleting",
        "main",
        json!({ "finalizers": ["machine.cluster.x-k8s.io/test"] }),
    ));
    let mut left_alone = vec!["paused", "overridden", "deleting"];
    left_alone.extend(refused.iter().map(|case| case.0));
    for name in left_alone.iter().chain(&["renewed"]) {
        fleet.report(name, '1', Some("2026-01-01T00:00:00Z"));
    }

    let operator = space.operator(
        "--cluster-api --cluster-api-interval 100ms --disable certificates --disable on-change",
    );
    space.wait_for_event("renewed", "ExpiryReset");
    assert!(
        !fleet.has_date("renewed")
            && !space.api.get(&fleet.config("renewed")).to_string().contains("2099")
    );
    assert!(
        space
            .wait_for_event("overridden", "ExpiryOverridden")
            .contains(&format!("annotate machine overridden {EXPIRY}-"))
    );
    for (name, _, field, _) in &refused {
        assert!(
            space
                .wait_for_event(name, "InvalidConfig")
                .contains(&format!("is refused for its {field}"))
        );
    }

    // Cluster API measures again. Two later resets of another Machine span the least time between two.
    space.annotate(&fleet.config("renewed"), EXPIRY, json!("2031-01-01T00:00:00Z"));
    for (count, digit) in [(1, '1'), (2, '2')] {
        fleet.report("witness", digit, Some("2026-01-01T00:00:00Z"));
        wait::until("the witness is reset", || {
            space.events("witness", "ExpiryReset").len() == count
        });
    }
    assert!(
        left_alone.iter().chain(&["renewed", "unrenewed"]).all(|name| fleet.has_date(name))
            && !marker.exists()
    );
    fleet.report("renewed", '2', Some("2026-02-01T00:00:00Z"));
    wait::until("it is reset again", || !fleet.has_date("renewed"));
    wait::until("four are counted", || {
        net::metric(&operator.admin, "certshift_machine_expiry_resets_total", "") == Some(4)
    });

    fleet.report_lasting("unrenewed", OLD_DATE);
    assert!(space.wait_for_event("unrenewed", "PartlyRenewed").contains("etcd-peer expires first"));
    assert!(fleet.has_date("unrenewed"));
    fleet.report_lasting("unrenewed", "2099-01-01T00:00:00Z");
    wait::until("a renewal from before the first report is passed on", || {
        !fleet.has_date("unrenewed")
    });

    fleet.cluster("down", json!({ "paused": false }), |config| {
        config["clusters"][0]["cluster"]["server"] = json!("https://127.0.0.1:1");
    });
    fleet.machine("down-1", "down", json!({}));
    assert!(space.wait_for_event("down", "Unreachable").contains("down-kubeconfig"));

    fleet.machine("orphan", "absent", json!({}));
    operator.process.wait_for("fleet/absent does not exist");
}

#[test]
fn with_v1beta1() {
    the_expiry_is_reset_once_after_each_renewal("v1beta1");
}

#[test]
fn with_v1beta2() {
    the_expiry_is_reset_once_after_each_renewal("v1beta2");
}
