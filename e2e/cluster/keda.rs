//! The ways from a Secret to a ScaledObject or ScaledJob, and the nudges. No KEDA runs here.

use serde_json::{Value, json};
use testkit::wait;

use crate::on_change::{DEPLOYMENT, env, template};
use crate::space::{Space, items, object};

const MARKER: &str = "certshift.dev/nudging";
const PAUSED: &str = "autoscaling.keda.sh/paused";

impl Space<'_> {
    pub(crate) fn authentication(&self, name: &str, spec: Value) -> String {
        self.apply("keda.sh/v1alpha1 TriggerAuthentication", name, json!({ "spec": spec }))
    }

    /// An opted-in ScaledObject or ScaledJob whose target's container has `uses`. Returns its path.
    pub(crate) fn scaled(&self, kind: &str, name: &str, mut trigger: Value, uses: Value) -> String {
        trigger["type"] = json!("redis");
        trigger["metadata"]["listName"] = json!("jobs");
        let mut spec = json!({ "triggers": [trigger] });
        if kind == "ScaledJob" {
            spec["jobTargetRef"] = json!({ "template": { "spec": template(name, uses)["spec"] } });
        } else {
            self.workload(DEPLOYMENT, &format!("{name}-target"), "", uses);
            spec["scaleTargetRef"] = json!({ "name": format!("{name}-target") });
        }
        let metadata = json!({ "annotations": { "certshift.dev/on-change": "auto" } });
        self.apply(
            &format!("keda.sh/v1alpha1 {kind}"),
            name,
            json!({ "metadata": metadata, "spec": spec }),
        )
    }

    /// It has its fingerprint, and uses the key `password` of the Secret `db`.
    fn queue(&self, kind: &str, name: &str) -> String {
        self.authentication("redis", json!({ "secretTargetRef": [{ "parameter": "password", "name": "db", "key": "password" }] }));
        let path =
            self.scaled(kind, name, json!({ "authenticationRef": { "name": "redis" } }), json!({}));
        self.fingerprint(&path);
        path
    }

    /// Returns the object once the nudge has been taken back.
    #[track_caller]
    fn wait_for_nudges(&self, path: &str, count: usize) -> Value {
        let name = path.rsplit('/').next().unwrap();
        wait::until(&format!("{name} has {count} nudges"), || {
            self.events(name, "Nudged").len() == count
        });
        self.api
            .wait_for(path, "has no marker", |it| it["metadata"]["annotations"][MARKER].is_null())
    }

    fn keda_operator(&self, tag: &str) {
        let mut template = template("keda-operator", json!({}));
        template["spec"]["containers"][0]["image"] =
            json!(format!("registry.example.com:5000/kedacore/keda:{tag}"));
        let spec = json!({ "selector": { "matchLabels": { "app": "keda-operator" } }, "template": template });
        self.apply(
            DEPLOYMENT,
            "keda-operator",
            json!({ "metadata": { "labels": { "app": "keda-operator" } }, "spec": spec }),
        );
    }
}

#[test]
fn each_reference_path_nudges_its_consumer_once_and_leaves_its_spec_as_it_was() {
    let space = Space::new("keda-paths");
    let _operator = space.operator("--debounce 0s");
    let target = |name| json!([{ "parameter": "password", "name": name, "key": "used" }]);
    let [named, by_id] =
        ["name", "id"].map(|field| json!([{ "parameter": "password", field: "x" }]));
    let nested = |name| json!({ "valueFrom": { "secretKeyRef": { "name": name, "key": "used" } } });
    let vault = json!({ "vaultUri": "x", "secrets": named, "credentials": { "clientId": "x", "tenantId": "x", "clientSecret": nested("azure") } });
    let aws = json!({ "secrets": named, "credentials": { "accessKey": nested("aws"), "accessSecretKey": nested("aws") } });
    let joined = json!([env("PART", "secret", "expanded", "used"), { "name": "A", "value": "redis://:$(PART)@redis" }]);
    // Each is named as its source is, and has either an authentication or the variable A.
    let cases = [
        ("secret", "Secret", json!({ "secretTargetRef": target("secret") }), json!({})),
        ("map", "ConfigMap", json!({ "configMapTargetRef": target("map") }), json!({})),
        ("azure", "Secret", json!({ "azureKeyVault": vault }), json!({})),
        ("aws", "Secret", json!({ "awsSecretManager": aws }), json!({})),
        (
            "gcp",
            "Secret",
            json!({ "gcpSecretManager": { "secrets": by_id, "credentials": { "clientSecret": nested("gcp") } } }),
            json!({}),
        ),
        (
            "auth-env",
            "Secret",
            json!({ "env": [{ "parameter": "password", "name": "B" }] }),
            json!({ "env": [env("B", "secret", "auth-env", "used")] }),
        ),
        (
            "from-env",
            "Secret",
            Value::Null,
            json!({ "env": [env("A", "secret", "from-env", "used"), env("B", "secret", "from-env", "unused")] }),
        ),
        ("expanded", "Secret", Value::Null, json!({ "env": joined })),
        (
            "prefixed",
            "ConfigMap",
            Value::Null,
            json!({ "envFrom": [{ "prefix": "X_", "configMapRef": { "name": "prefixed" } }] }),
        ),
    ];
    let paths = cases.each_ref().map(|(name, source, authentication, uses)| {
        space.set(source, name, json!({ "used": "1", "unused": "1" }));
        let trigger = if authentication.is_null() {
            json!({ "metadata": { "passwordFromEnv": if *name == "prefixed" { "X_used" } else { "A" } } })
        } else {
            space.authentication(name, authentication.clone());
            json!({ "authenticationRef": { "name": name } })
        };
        let path = space.scaled("ScaledObject", name, trigger, uses.clone());
        space.fingerprint(&path);
        space.set(source, name, json!({ "unused": "2" }));
        path
    });
    space.settle();
    let generations = || {
        paths
            .iter()
            .map(|path| space.api.get(path)["metadata"]["generation"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    for (index, (name, source, ..)) in cases.iter().enumerate() {
        assert!(generations()[index..].iter().all(|generation| *generation == 1), "before {name}");
        let before = space.api.get(&paths[index])["spec"].clone();
        space.set(source, name, json!({ "used": "changed" }));
        assert_eq!(space.wait_for_nudges(&paths[index], 1)["spec"], before);
    }
    assert_eq!(generations(), [3; 9]);

    // An edit of the authentication or of the variable itself counts too, and the new source is followed.
    space.authentication("secret", json!({ "secretTargetRef": target("gcp") }));
    space.wait_for_nudges(&paths[0], 2);
    space.set("Secret", "gcp", json!({ "used": "again" }));
    space.wait_for_nudges(&paths[0], 3);
    space.workload(
        DEPLOYMENT,
        "from-env-target",
        "",
        json!({ "env": [{ "name": "A", "value": "literal" }] }),
    );
    space.wait_for_nudges(&paths[6], 2);
}

/// Needs an operator that manages all namespaces.
pub(crate) fn through_a_cluster_authentication(space: &Space<'_>) {
    let keda = Space::on(space.server, "autoscaling");
    keda.keda_operator("2.17.1");
    for each in [&keda, space] {
        each.set("Secret", "db", json!({ "password": "one" }));
    }
    let spec = json!({ "secretTargetRef": [{ "parameter": "password", "name": "db", "key": "password" }] });
    let kind = "ClusterTriggerAuthentication";
    space.api.apply(&object(&format!("keda.sh/v1alpha1 {kind}"), "redis", json!({ "spec": spec })));
    let global = space.scaled(
        "ScaledObject",
        "global",
        json!({ "authenticationRef": { "name": "redis", "kind": kind } }),
        json!({}),
    );
    space.fingerprint(&global);
    let local = space.queue("ScaledObject", "local");
    keda.set("Secret", "db", json!({ "password": "two" }));
    space.wait_for_nudges(&global, 1);
    space.set("Secret", "db", json!({ "password": "two" }));
    space.wait_for_nudges(&local, 1);
    space.wait_for_nudges(&global, 1);
    assert!(
        keda.run("status secret/db")
            .expect(0)
            .stdout
            .contains("scaledobject/outage/global (auto)  current")
    );
}

#[test]
fn a_scaled_job_keeps_its_spec_and_is_nudged_only_where_keda_is_known_to_keep_its_jobs() {
    let space = Space::new("keda-jobs");
    let mut operator = space.operator("--debounce 0s");
    space.set("Secret", "db", json!({ "password": "one" }));
    let (plain, declared) =
        (space.queue("ScaledJob", "plain"), space.queue("ScaledJob", "declared"));
    space.annotate(&declared, PAUSED, json!("false"));
    space.set("Secret", "db", json!({ "password": "two" }));
    assert!(space.wait_for_event("plain", "CannotNudge").contains("version is unknown"));
    space.keda_operator("2.14.1");
    wait::until("the old version is named", || {
        space.events("plain", "CannotNudge").concat().contains("this KEDA deletes Jobs")
    });

    operator.process.stop();
    space.keda_operator(
        "2.15.0@sha256:0000000000000000000000000000000000000000000000000000000000000000",
    );
    let version = space.api.get("/apis/keda.sh/v1alpha1/namespaces/keda-jobs/scaledjobs")["metadata"]["resourceVersion"].clone();
    let _operator = space.operator("--debounce 0s");
    for (path, before, during) in
        [(plain, Value::Null, "false"), (declared, json!("false"), "False")]
    {
        let after = space.wait_for_nudges(&path, 1);
        assert_eq!(
            (&after["metadata"]["annotations"][PAUSED], &after["metadata"]["generation"]),
            (&before, &json!(1))
        );
        let (list, name) = path.rsplit_once('/').unwrap();
        let watch = format!(
            "{list}?watch&timeoutSeconds=1&fieldSelector=metadata.name={name}&resourceVersion={}",
            version.as_str().unwrap()
        );
        let seen = space.api.try_call("GET", &watch, None).unwrap().1;
        assert!(seen.contains(&format!("\"{PAUSED}\":\"{during}\"")), "{seen}");
    }
}

#[test]
fn a_half_done_nudge_is_finished_and_what_users_set_stays() {
    let space = Space::new("keda-care");
    let mut operator = space.operator("--debounce 0s --keda-version 2.17");
    space.set("Secret", "db", json!({ "password": "one" }));
    let [crashed, paused, tuned, full] =
        ["crashed", "paused", "tuned", "full"].map(|name| space.queue("ScaledObject", name));
    let job = space.queue("ScaledJob", "job");
    operator.process.stop();

    let as_operator = |path: &str, patch: Value| {
        space
            .api
            .call(
                "PATCH",
                &format!("{path}?fieldManager=certshift"),
                Some(("merge-patch+json", &patch)),
            )
            .unwrap()
    };
    as_operator(
        &crashed,
        json!({ "metadata": { "annotations": { MARKER: "initialCooldownPeriod" } }, "spec": { "initialCooldownPeriod": 0 } }),
    );
    as_operator(
        &job,
        json!({ "metadata": { "annotations": { MARKER: "paused=", PAUSED: "false" } } }),
    );
    space.annotate(&job, PAUSED, json!("true"));
    space.annotate(&paused, "autoscaling.keda.sh/paused-replicas", json!("0"));
    let tuning = json!({ "initialCooldownPeriod": 60, "cooldownPeriod": 10, "pollingInterval": 5 });
    let tuned_spec = space.api.patch(&tuned, &json!({ "spec": tuning }))["spec"].clone();
    space.api.patch(&full, &json!({ "spec": tuning }));
    space.api.patch(
        &full,
        &json!({ "spec": { "advanced": { "restoreToOriginalReplicaCount": true } } }),
    );
    let _operator = space.operator("--debounce 0s --keda-version 2.17");
    assert!(space.wait_for_nudges(&crashed, 0)["spec"]["initialCooldownPeriod"].is_null());
    assert_eq!(space.wait_for_nudges(&job, 0)["metadata"]["annotations"][PAUSED], "true");

    let before = space.fingerprint(&paused);
    space.set("Secret", "db", json!({ "password": "two" }));
    let after = space.wait_for_nudges(&tuned, 1);
    assert_eq!((&after["spec"], &after["metadata"]["generation"]), (&tuned_spec, &json!(4)));
    assert!(space.wait_for_event("full", "CannotNudge").contains("sets every field"));
    space.fingerprint_other_than(&paused, &before);
    assert_eq!(space.api.get(&paused)["metadata"]["generation"], 1);
}

#[test]
fn a_nudge_leaves_each_field_with_its_owner_even_after_a_crash() {
    let space = Space::new("keda-owners");
    let flags = "--debounce 0s --keda-version 2.17";
    let mut operator = space.operator(flags);
    space.set("Secret", "db", json!({ "password": "one" }));
    let (job, object) = (space.queue("ScaledJob", "job"), space.queue("ScaledObject", "object"));
    let declare = |value: &str| {
        let metadata = json!({ "annotations": { PAUSED: value } });
        let body =
            space.object("keda.sh/v1alpha1 ScaledJob", "job", json!({ "metadata": metadata }));
        let path = format!("{job}?fieldManager=helm");
        space.api.call("PATCH", &path, Some(("apply-patch+yaml", &body))).unwrap();
    };
    let owners = |object: &Value, field: &str| {
        let entries = items(&object["metadata"]["managedFields"]).iter();
        let owning = entries.filter(|entry| entry["fieldsV1"].to_string().contains(field));
        owning.map(|entry| entry["manager"].clone()).collect::<Value>()
    };
    declare("false");
    space.set("Secret", "db", json!({ "password": "two" }));
    assert_eq!(owners(&space.wait_for_nudges(&job, 1), PAUSED), json!(["helm"]));
    assert_eq!(owners(&space.wait_for_nudges(&object, 1), "f:spec"), json!(["gitops"]));

    operator.process.stop();
    let former = json!({ "version": 1, "owners": [{ "manager": "helm", "operation": "Apply", "apiVersion": "keda.sh/v1alpha1", "fieldsType": "FieldsV1" }] });
    let annotations = json!({ MARKER: "paused=false", PAUSED: "False", "certshift.dev/nudged-owners": former.to_string() });
    let first_write = json!({ "metadata": { "annotations": annotations } });
    let path = format!("{job}?fieldManager=certshift");
    space.api.call("PATCH", &path, Some(("merge-patch+json", &first_write))).unwrap();
    let _operator = space.operator(flags);
    let after = space.wait_for_nudges(&job, 1);
    assert_eq!(after["metadata"]["annotations"][PAUSED], "false");
    assert_eq!(owners(&after, PAUSED), json!(["helm"]));
    declare("true");
}

#[test]
fn a_refused_nudge_is_reported_as_such_and_tried_again() {
    let space = Space::new("keda-refused");
    let _operator = space.operator("--debounce 0s");
    space.set("Secret", "db", json!({ "password": "one" }));
    let path = space.queue("ScaledObject", "queue");
    let rule = json!({ "apiGroups": ["keda.sh"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["scaledobjects"] });
    let validation =
        json!({ "expression": "request.namespace != 'keda-refused'", "message": "no cpu request" });
    let kind = "admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy";
    let spec =
        json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] });
    space.api.apply(&object(kind, "keda-refused", json!({ "spec": spec })));
    let spec = json!({ "policyName": "keda-refused", "validationActions": ["Deny"] });
    let binding = space.api.apply(&object(
        &format!("{kind}Binding"),
        "keda-refused",
        json!({ "spec": spec }),
    ));
    wait::until("writes are refused", || space.api.try_patch(&path, &json!({})).is_err());

    space.set("Secret", "db", json!({ "password": "two" }));
    assert!(space.wait_for_event("queue", "CannotNudge").contains("no cpu request"));
    space.api.delete(&binding);
    space.wait_for_nudges(&path, 1);
}

#[test]
fn a_key_that_was_never_there_is_optional_but_one_that_vanishes_stops_the_nudges() {
    let space = Space::new("keda-absent");
    let _operator = space.operator("--debounce 0s");
    space.set("Secret", "db", json!({ "password": "one", "host": "one" }));
    let keys = ["password", "username", "host"]
        .map(|key| json!({ "parameter": key, "name": "db", "key": key }));
    space.authentication("redis", json!({ "secretTargetRef": keys }));
    let trigger = json!({ "authenticationRef": { "name": "redis" } });
    let path = space.scaled("ScaledObject", "queue", trigger, json!({}));
    space.fingerprint(&path);
    space.set("Secret", "db", json!({ "password": "two" }));
    space.wait_for_nudges(&path, 1);
    assert!(space.events("queue", "MissingReference").is_empty());

    space.set("Secret", "db", json!({ "password": null, "host": "two" }));
    assert!(space.wait_for_event("queue", "MissingReference").contains("db (password)"));
    space.settle();
    assert_eq!(space.events("queue", "Nudged").len(), 1);
    space.set("Secret", "db", json!({ "password": "three" }));
    space.wait_for_nudges(&path, 2);

    space.set("Secret", "db-2", json!({ "password": "four", "host": "two" }));
    let keys = ["password", "username", "host"]
        .map(|key| json!({ "parameter": key, "name": "db-2", "key": key }));
    space.authentication("redis", json!({ "secretTargetRef": keys }));
    space.wait_for_nudges(&path, 3);
}
