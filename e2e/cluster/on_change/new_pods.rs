//! Pods that were created after a change are not restarted for it, and all others are.

use serde_json::json;

use super::{DEPLOYMENT, EAGER, restarted_at};
use crate::space::Space;

impl Space<'_> {
    /// Edits the template as a chart's checksum annotation does.
    fn upgrade(&self, workload: &str, checksum: &str) {
        let template = json!({ "metadata": { "annotations": { "checksum/secret": checksum } } });
        self.api.patch(workload, &json!({ "spec": { "template": template } }));
    }
}

#[test]
fn an_upgrade_delivers_its_own_change_but_not_one_that_comes_just_after() {
    let space = Space::new("upgrades");
    let _operator = space.operator("--debounce 2s --max-rollouts 99");
    space.password("one");
    let [after, before, paused] = ["after", "before", "paused"].map(|name| space.web(name));
    space.api.patch(&paused, &json!({ "spec": { "paused": true } }));
    let old_pods = [(&after, "a"), (&before, "b"), (&paused, "c")].map(|(path, pod)| {
        space.finish_rollout(path);
        space.pod_of(path, pod)
    });
    let fingerprint = space.fingerprint(&after);
    space.next_second();

    space.upgrade(&before, "two");
    space.pod_of(&before, "b2");
    space.password("two");
    space.upgrade(&after, "two");
    space.upgrade(&paused, "two");
    space.pod_of(&after, "a2");
    space.wait_for_restarts("before", 1);
    space.wait_for_restarts("paused", 1);
    space.settle();
    assert_eq!(space.verdict("secret/db"), "restart unknown: is in the middle of a rollout");

    space.api.delete(&old_pods[0]);
    space.finish_rollout(&after);
    space.fingerprint_other_than(&after, &fingerprint);
    assert!(restarted_at(&space.api.get(&after)).is_null());
    space.finish_rollout(&after);
    assert!(space.verdict("secret/db").starts_with("restart current"));
}

#[test]
fn pods_replaced_while_it_was_down_are_spared_unless_a_key_went_after_them() {
    let space = Space::new("replaced");
    let mut operator = space.operator(EAGER);
    let paths = ["changed", "removed"].map(|name| {
        space.set("Secret", name, json!({ "a": "1", "b": "1" }));
        let uses = json!({ "envFrom": [{ "secretRef": { "name": name } }] });
        space.workload(DEPLOYMENT, name, "auto", uses)
    });
    let fingerprints = paths.each_ref().map(|path| space.fingerprint(path));
    operator.process.stop();

    space.set("Secret", "changed", json!({ "a": "2" }));
    space.next_second();
    space.pod_of(&paths[0], "changed-1");
    space.pod_of(&paths[1], "removed-1");
    space.set("Secret", "removed", json!({ "b": null }));
    assert_eq!(space.verdict("secret/changed"), "auto current: started after the last write");
    assert_eq!(space.verdict("secret/removed"), "auto stale: has not been given the last change");

    let _operator = space.operator(EAGER);
    space.wait_for_restarts("removed", 1);
    space.fingerprint_other_than(&paths[0], &fingerprints[0]);
    assert!(restarted_at(&space.api.get(&paths[0])).is_null());
}
