//! A changed Secret or ConfigMap reaches the workloads that use it, and no others.

mod argo;
mod cost;
mod eviction;
mod new_pods;
mod policies;
mod undeliverable;

use serde_json::{Value, json};
use testkit::{net, wait};

use crate::space::{Operator, Space, object};

pub(crate) const DEPLOYMENT: &str = "apps/v1 Deployment";
const FINGERPRINT: &str = "certshift.dev/fingerprint";
/// No controller finishes a rollout here, so the cap is lifted.
const EAGER: &str = "--debounce 0s --max-rollouts 99";

/// `kind` is `secret` or `configMap`.
pub(crate) fn env(name: &str, kind: &str, source: &str, key: &str) -> Value {
    json!({ "name": name, "valueFrom": { format!("{kind}KeyRef"): { "name": source, "key": key } } })
}

/// `uses` has fields of the container, and may have a `volume` to mount, its `subPath`, and `init`.
pub(crate) fn template(name: &str, mut uses: Value) -> Value {
    let mut take = |field| uses.as_object_mut().unwrap().remove(field);
    let (volume, part, init) = (take("volume"), take("subPath"), take("init"));
    (uses["name"], uses["image"]) = (json!("app"), json!("none"));
    let mut spec = json!({ "containers": [{ "name": "main", "image": "none" }] });
    if let Some(mut volume) = volume {
        volume["name"] = json!("files");
        spec["volumes"] = json!([volume]);
        uses["volumeMounts"] = json!([{ "name": "files", "mountPath": "/files", "subPath": part.unwrap_or(json!("")) }]);
    }
    spec[if init.is_some() { "initContainers" } else { "containers" }] = json!([uses]);
    json!({ "metadata": { "labels": { "app": name } }, "spec": spec })
}

impl Space<'_> {
    /// `action` may be empty. Returns its path.
    pub(crate) fn workload(&self, kind: &str, name: &str, action: &str, uses: Value) -> String {
        let annotations = if action.is_empty() {
            json!({})
        } else {
            json!({ "certshift.dev/on-change": action })
        };
        let spec = json!({ "selector": { "matchLabels": { "app": name } }, "template": template(name, uses) });
        self.apply(kind, name, json!({ "metadata": { "annotations": annotations }, "spec": spec }))
    }

    #[track_caller]
    pub(crate) fn fingerprint(&self, path: &str) -> Value {
        self.fingerprint_other_than(path, &Value::Null)
    }

    #[track_caller]
    pub(crate) fn fingerprint_other_than(&self, path: &str, old: &Value) -> Value {
        let of = |it: &Value| it["metadata"]["annotations"][FINGERPRINT].clone();
        of(&self.api.wait_for(path, "has a new fingerprint", |it| of(it) != *old))
    }

    pub(crate) fn annotate(&self, path: &str, name: &str, value: Value) {
        self.api.patch(path, &json!({ "metadata": { "annotations": { name: value } } }));
    }

    /// Returns once the operator has dealt with all that was written before.
    pub(crate) fn settle(&self) {
        let uses = json!({ "envFrom": [{ "secretRef": { "name": "sentinel", "optional": true } }, { "configMapRef": { "name": "sentinel", "optional": true } }] });
        let path = self.workload(DEPLOYMENT, "sentinel", "reload", uses);
        for kind in ["Secret", "ConfigMap"] {
            let old = self.fingerprint(&path);
            self.set(kind, "sentinel", json!({ "value": old }));
            self.fingerprint_other_than(&path, &old);
        }
    }

    fn restarts(&self, name: &str) -> usize {
        self.events(name, "Restarted").len()
    }

    #[track_caller]
    fn wait_for_restarts(&self, name: &str, count: usize) {
        wait::until(&format!("{name} has {count} restarts"), || self.restarts(name) == count);
    }

    fn finish_rollout(&self, path: &str) {
        let generation = self.api.get(path)["metadata"]["generation"].clone();
        let status = json!({ "observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1 });
        self.api.patch(&format!("{path}/status"), &json!({ "status": status }));
    }

    /// A Deployment that takes the key `password` of the Secret `db`, and has its fingerprint.
    fn web(&self, name: &str) -> String {
        let path = self.workload(
            DEPLOYMENT,
            name,
            "restart",
            json!({ "env": [env("PASSWORD", "secret", "db", "password")] }),
        );
        self.fingerprint(&path);
        path
    }

    /// A Pod with the present template of the workload at that path. Returns its own path.
    fn pod_of(&self, workload: &str, name: &str) -> String {
        self.apply("v1 Pod", name, self.api.get(workload)["spec"]["template"].take())
    }

    /// Returns once the API server's clock is in a later second than all that was written before.
    fn next_second(&self) {
        let (mut ticks, path) = (0, self.path("v1 ConfigMap", "clock"));
        let mut tick = || {
            ticks += 1;
            self.apply("v1 ConfigMap", "clock", json!({ "data": { "tick": ticks.to_string() } }));
            self.api.get(&path)["metadata"]["managedFields"][0]["time"].take()
        };
        tick();
        let before = tick();
        wait::until("a second has passed", || tick() != before);
    }

    /// What `status` says about the first user of `source`, as `MODE STATE: DETAIL`.
    fn verdict(&self, source: &str) -> String {
        let user = self.run(&format!("status {source} -o json")).json()["users"][0].take();
        let [mode, state, detail] =
            ["on_change", "state", "detail"].map(|it| user[it].as_str().unwrap());
        format!("{mode} {state}: {detail}")
    }

    fn password(&self, value: &str) -> String {
        self.set("Secret", "db", json!({ "password": value }))
    }
}

fn reports(operator: &Operator, source: &str) -> bool {
    net::metric(&operator.admin, "certshift_problems", source).is_some()
}

fn restarted_at(workload: &Value) -> &Value {
    &workload["spec"]["template"]["metadata"]["annotations"]["certshift.dev/restarted-at"]
}

#[test]
fn each_reference_path_restarts_its_consumer_once_and_no_neighbour() {
    let space = Space::new("paths");
    let _operator = space.operator(EAGER);
    let items = json!([{ "key": "used", "path": "dir/file" }]);
    // Each is named as its source is. Those with a true use one key, and must ignore another.
    let cases = [
        ("env", "Secret", true, DEPLOYMENT, json!({ "env": [env("A", "secret", "env", "used")] })),
        (
            "env-map",
            "ConfigMap",
            true,
            DEPLOYMENT,
            json!({ "env": [env("A", "configMap", "env-map", "used")] }),
        ),
        (
            "from",
            "Secret",
            false,
            "apps/v1 StatefulSet",
            json!({ "envFrom": [{ "secretRef": { "name": "from" } }] }),
        ),
        (
            "from-map",
            "ConfigMap",
            false,
            "apps/v1 DaemonSet",
            json!({ "envFrom": [{ "configMapRef": { "name": "from-map" } }] }),
        ),
        (
            "volume",
            "Secret",
            false,
            "argoproj.io/v1alpha1 Rollout",
            json!({ "volume": { "secret": { "secretName": "volume" } } }),
        ),
        (
            "items",
            "ConfigMap",
            true,
            DEPLOYMENT,
            json!({ "volume": { "configMap": { "name": "items", "items": items } } }),
        ),
        (
            "part",
            "Secret",
            true,
            DEPLOYMENT,
            json!({ "volume": { "secret": { "secretName": "part" } }, "subPath": "used" }),
        ),
        (
            "projected",
            "Secret",
            true,
            DEPLOYMENT,
            json!({ "volume": { "projected": { "sources": [{ "secret": { "name": "projected", "items": items } }] } } }),
        ),
        (
            "projected-map",
            "ConfigMap",
            false,
            DEPLOYMENT,
            json!({ "volume": { "projected": { "sources": [{ "configMap": { "name": "projected-map" } }] } } }),
        ),
        (
            "init",
            "Secret",
            true,
            DEPLOYMENT,
            json!({ "init": true, "env": [env("A", "secret", "init", "used")] }),
        ),
    ];
    for (name, source, _, kind, uses) in &cases {
        for source in ["Secret", "ConfigMap"] {
            space.set(source, name, json!({ "used": "1", "unused": "1" }));
        }
        space.fingerprint(&space.workload(kind, name, "restart", uses.clone()));
        // A namesake of the other kind is no concern of it.
        space.set(
            if *source == "Secret" { "ConfigMap" } else { "Secret" },
            name,
            json!({ "used": "2" }),
        );
    }
    let bystander = space.workload(DEPLOYMENT, "bystander", "", cases[0].4.clone());
    for (name, source, ..) in cases.iter().filter(|case| case.2) {
        let path = space.set(source, name, json!({ "unused": "2" }));
        space.api.patch(&path, &json!({ "metadata": { "labels": { "team": "a" } } }));
    }
    space.settle();
    for (index, (name, source, _, kind, _)) in cases.iter().enumerate() {
        assert!(
            cases[index..]
                .iter()
                .all(|case| restarted_at(&space.api.get(&space.path(case.3, case.0))).is_null()),
            "before {name}"
        );
        space.set(source, name, json!({ "used": "changed" }));
        space
            .api
            .wait_for(&space.path(kind, name), "is restarted", |it| restarted_at(it).is_string());
    }
    space.settle();
    assert_eq!(cases.iter().map(|case| space.restarts(case.0)).collect::<Vec<_>>(), [1; 10]);
    assert_eq!(
        space.events("env", "Restarted"),
        ["restart, because secret/paths/env (used) changed"]
    );
    assert_eq!(space.api.get(&bystander)["metadata"]["generation"], 1);
}

#[test]
fn only_a_change_of_content_restarts_even_one_made_while_it_was_down() {
    let space = Space::new("quiet");
    let mut operator = space.operator(EAGER);
    space.password("one");
    let web = space.web("web");
    let mut restart_operator = |meanwhile: &dyn Fn()| {
        operator.process.stop();
        meanwhile();
        operator = space.operator(EAGER);
        space.settle();
    };
    restart_operator(&|| ());

    space.annotate(&web, "certshift.dev/on-change", json!("ignore"));
    space.api.wait_for(&web, "has no fingerprint", |it| {
        it["metadata"]["annotations"][FINGERPRINT].is_null()
    });
    space.password("two");
    space.annotate(&web, "certshift.dev/on-change", json!("restart"));
    let before = space.fingerprint(&web);

    restart_operator(&|| space.api.delete(&space.path("v1 Secret", "certshift-fingerprint-key")));
    space.fingerprint_other_than(&web, &before);
    assert!(restarted_at(&space.api.get(&web)).is_null());

    restart_operator(&|| drop(space.password("three")));
    space.wait_for_restarts("web", 1);
    restart_operator(&|| ());
    assert_eq!(space.restarts("web"), 1);

    // The owner's next apply neither conflicts nor takes the restart back.
    let stamp = restarted_at(&space.api.get(&web)).clone();
    space.web("web");
    assert_eq!(*restarted_at(&space.api.get(&web)), stamp);
}

#[test]
fn it_holds_still_while_something_required_is_missing() {
    let space = Space::new("missing");
    let _operator = space.operator(EAGER);
    let secret = space.password("one");
    space.web("web");
    space.api.delete(&secret);
    assert!(
        space
            .wait_for_event("web", "MissingReference")
            .contains("needs secret/missing/db (password)")
    );
    space.password("one");
    space.settle();
    assert_eq!(space.restarts("web"), 0);
    space.set("Secret", "db", json!({ "password": null }));
    space.settle();
    assert_eq!(space.restarts("web"), 0);
    space.password("two");
    space.wait_for_restarts("web", 1);

    space.workload(DEPLOYMENT, "typo", "restrat", json!({}));
    assert!(
        space
            .wait_for_event("typo", "InvalidConfig")
            .contains("write restart, reload, auto, evict or ignore")
    );
}

#[test]
fn reload_updates_volumes_and_reports_env_while_auto_restarts_for_env() {
    let space = Space::new("reloads");
    let _operator = space.operator(EAGER);
    space.set("Secret", "db", json!({ "password": "one" }));
    space.set("Secret", "files", json!({ "token": "one" }));
    space.annotate("/api/v1/namespaces/reloads", "certshift.dev/on-change", json!("auto"));
    let uses = json!({ "env": [env("A", "secret", "db", "password")], "volume": { "secret": { "secretName": "files" } } });
    let paths =
        [("reload", "reload"), ("inherits", ""), ("ignores", "ignore")].map(|(name, action)| {
            let pod = space.apply("v1 Pod", name, template(name, uses.clone()));
            (space.workload(DEPLOYMENT, name, action, uses.clone()), pod)
        });
    paths[..2].iter().for_each(|(workload, _)| drop(space.fingerprint(workload)));

    space.set("Secret", "files", json!({ "token": "two" }));
    for name in ["reload", "inherits"] {
        assert!(space.wait_for_event(name, "Refreshed").contains("1 Pod"));
    }
    let is_refreshed = |pod| {
        space.api.get(pod)["metadata"]["annotations"]["certshift.dev/refreshed-at"].is_string()
    };
    assert_eq!(paths.each_ref().map(|(_, pod)| is_refreshed(pod)), [true, true, false]);
    assert_eq!(space.restarts("inherits"), 0);

    space.password("two");
    space.wait_for_restarts("inherits", 1);
    assert!(
        space.wait_for_event("reload", "NeverUpdates").contains("secret/reloads/db (password)")
    );
    assert_eq!(
        paths.each_ref().map(|(it, _)| restarted_at(&space.api.get(it)).is_string()),
        [false, true, false]
    );
}

#[test]
fn close_changes_make_one_rollout_and_rollouts_take_turns_across_a_fail_over() {
    let space = Space::new("storm");
    let flags = "--debounce 3s --max-rollouts 1";
    let mut operator = space.operator(flags);
    space.password("one");
    let names = ["a", "b", "c"];
    let paths = names.map(|name| space.web(name));
    let paused = space.web("paused");
    space.api.patch(&paused, &json!({ "spec": { "paused": true } }));
    // Otherwise a new leader would wait for their first rollouts, which may deliver the change.
    space.next_second();
    for value in ["two", "three", "four"] {
        space.password(value);
    }
    let rollouts = |operator: &Operator| {
        ["running", "waiting"]
            .map(|state| net::metric(&operator.admin, "certshift_rollouts", state))
    };
    let restarted = || (0..3).filter(|index| space.restarts(names[*index]) > 0).collect::<Vec<_>>();
    wait::until("one runs and two wait", || {
        rollouts(&operator) == [Some(1), Some(2)] && restarted().len() == 1
    });
    assert!(space.wait_for_event("paused", "Restarted").contains("since it is paused"));

    operator.process.stop();
    operator = space.operator(flags);
    wait::until("the new leader counts the same", || rollouts(&operator) == [Some(1), Some(2)]);
    let first = restarted()[0];
    space.finish_rollout(&paths[first]);
    space.wait_for_event(names[first], "RolledOut");
    wait::until("the second has its turn", || restarted().len() == 2);

    // One that is stuck does not keep the third waiting for ever.
    let second = restarted().into_iter().find(|index| *index != first).unwrap();
    operator.process.stop();
    let _operator = space.operator("--debounce 0s --max-rollouts 1 --rollout-timeout 8s");
    wait::until("the third has its turn", || restarted().len() == 3);
    space.wait_for_event(names[3 - first - second], "RolloutStuck");
    assert_eq!(names.map(|name| space.restarts(name)), [1; 3]);
    assert!(paths.iter().all(|path| space.api.get(path)["spec"]["paused"].is_null()));
}

#[test]
fn a_delay_is_kept_and_a_restart_that_is_undone_is_reported() {
    let space = Space::new("delayed");
    let _operator = space.operator(EAGER);
    space.password("one");
    let (late, prompt) = (space.web("late"), space.web("prompt"));
    space.annotate(&late, "certshift.dev/delay", json!("1h"));
    space.password("two");
    space.wait_for_restarts("prompt", 1);
    space.api.patch(
        &prompt,
        &json!({ "spec": { "template": { "metadata": { "annotations": null } } } }),
    );
    assert!(space.wait_for_event("prompt", "FieldConflict").contains("had its restart undone"));
    assert_eq!((space.restarts("late"), space.restarts("prompt")), (0, 1));
    space.finish_rollout(&prompt);
    assert!(space.run("status secret/db").stdout.contains("unknown: had its last restart undone"));
    space.annotate(&late, "certshift.dev/delay", json!("1s"));
    space.wait_for_restarts("late", 1);
}

#[test]
fn a_dry_run_only_reports() {
    let space = Space::new("dry-change");
    space.password("one");
    let web = space.workload(
        DEPLOYMENT,
        "web",
        "restart",
        json!({ "envFrom": [{ "secretRef": { "name": "db" } }] }),
    );
    let operator = space.operator("--dry-run --debounce 0s");
    wait::until("it is followed", || {
        net::metric(&operator.admin, "certshift_change_consumers", "") == Some(1)
    });
    space.password("two");
    operator
        .process
        .wait_for("deployment/dry-change/web: would restart, because secret/dry-change/db changed");
    assert_eq!(space.api.get(&web)["metadata"]["generation"], 1);
    assert!(space.api.get(&space.path("v1 Secret", "certshift-fingerprint-key")).is_null());
}

#[test]
fn reloaders_annotations_count_only_when_asked_for_and_the_switch_rolls_nothing() {
    let space = Space::new("reloader");
    let mut operator = space.operator(EAGER);
    space.password("one");
    let secret = space.set("Secret", "db-replica", json!({ "password": "one" }));
    let uses = json!({ "envFrom": [{ "secretRef": { "name": "db" } }], "env": [{ "name": "STAKATER_DB_SECRET", "value": "0a1b" }] });
    let rollout = "argoproj.io/v1alpha1 Rollout";
    let paths = [
        ("auto", DEPLOYMENT, "reloader.stakater.com/auto", "true"),
        ("named", DEPLOYMENT, "secret.reloader.stakater.com/reload", "other, db-.*"),
        ("in-place", rollout, "reloader.stakater.com/auto", "true"),
    ]
    .map(|(name, kind, annotation, value)| {
        let path = space.workload(kind, name, "", uses.clone());
        space.annotate(&path, annotation, json!(value));
        path
    });
    space.annotate(&paths[2], "reloader.stakater.com/rollout-strategy", json!("restart"));
    space.settle();
    assert!(
        paths
            .iter()
            .all(|path| space.api.get(path)["metadata"]["annotations"][FINGERPRINT].is_null())
    );

    operator.process.stop();
    let specs = || paths.each_ref().map(|path| space.api.get(path)["spec"].clone());
    let before = specs();
    let _operator = space.operator(&format!("{EAGER} --reloader-annotations"));
    paths.iter().for_each(|path| drop(space.fingerprint(path)));
    assert_eq!(specs(), before);

    space.password("two");
    space.wait_for_restarts("auto", 1);
    let in_place =
        space.api.wait_for(&paths[2], "is restarted", |it| it["spec"]["restartAt"].is_string());
    assert_eq!(in_place["spec"]["template"], before[2]["template"]);
    assert_eq!(space.restarts("named"), 0);
    space.set("Secret", "db-replica", json!({ "password": "two" }));
    space.wait_for_restarts("named", 1);
    space.annotate(&secret, "reloader.stakater.com/ignore", json!("true"));
    space.set("Secret", "db-replica", json!({ "password": "three" }));
    space.settle();
    assert_eq!(space.restarts("named"), 1);
}

#[test]
fn status_draws_who_uses_a_secret_with_no_operator() {
    let space = Space::new("tree");
    let mut operator = space.operator(EAGER);
    space.password("hunter2");
    space.finish_rollout(&space.web("web"));
    let uses = json!({ "volume": { "secret": { "secretName": "db" } } });
    space.workload("apps/v1 StatefulSet", "plain", "", uses.clone());
    // The API server's timestamps cannot order a write and a Pod of the same second.
    space.next_second();
    space.apply("v1 Pod", "job-1", template("job", uses));
    space.authentication("redis", json!({ "secretTargetRef": [{ "parameter": "password", "name": "db", "key": "password" }] }));
    space.fingerprint(&space.scaled(
        "ScaledObject",
        "queue",
        json!({ "authenticationRef": { "name": "redis" } }),
        json!({}),
    ));
    operator.process.stop();

    let expected = "\
secret/tree/db
├─ deployment/tree/web (restart)  current: was given every change since it opted in
│  └─ password: env PASSWORD of app
├─ statefulset/tree/plain (ignore)  unknown: may have an older content: certshift.dev/on-change is not set, or is ignore
│  └─ all keys: volume files of app
├─ scaledobject/tree/queue (auto)  current: was given every change since it opted in
│  └─ password: triggerauthentication/tree/redis
└─ pod/tree/job-1 (ignore)  current: started after the last write
   └─ all keys: volume files of app
";
    assert_eq!(space.run("status secret/db").expect(0).stdout, expected);
    let annotate = |change: &str| {
        space
            .server
            .shell(&format!("kubectl -n tree annotate statefulset plain {change}"))
            .expect(0)
    };
    annotate("certshift.dev/on-change=reboot");
    let report = space.run("status secret/db -o json").expect(1).json();
    let problem = &report["problems"][0];
    assert_eq!(problem["source"], "statefulset/tree/plain");
    assert!(problem["fix"].as_str().unwrap().contains("restart"), "{report}");
    annotate("certshift.dev/on-change-");
    space.password("changed");
    let states = |status| {
        space.run("status secret/db -o json").expect(status).json()["users"]
            .as_array()
            .unwrap()
            .iter()
            .map(|user| user["state"].clone())
            .collect::<Value>()
    };
    assert_eq!(states(1), json!(["stale", "unknown", "stale", "unknown"]));

    // Someone who may read no Secret sees the same tree, and no guess.
    let rules = json!([{ "apiGroups": ["", "apps", "keda.sh", "argoproj.io"], "verbs": ["get", "list"], "resources": ["pods", "deployments", "statefulsets", "daemonsets", "rollouts", "scaledobjects", "scaledjobs", "triggerauthentications"] }]);
    space.api.apply(&object(
        "rbac.authorization.k8s.io/v1 ClusterRole",
        "tree",
        json!({ "rules": rules }),
    ));
    space
        .server
        .shell("kubectl -n tree create rolebinding tree --clusterrole tree --user viewer")
        .expect(0);
    space.act_as(Some("viewer"));
    assert_eq!(states(0), json!(["unknown", "unknown", "unknown", "unknown"]));
}
