use certshift_core::issue::Issued;
use certshift_kube::annotations::ROTATION;
use certshift_kube::node_status::CONTROL_PLANE_LABEL;
use certshift_node::{Rotation, Signed, Step};
use serde_json::json;

use super::fixtures::*;
use crate::rotation::policy::member::{NOT_BEGUN, Role};
use crate::rotation::records::Report;

#[test]
fn a_node_holds_a_step_for_its_most_basic_fault() {
    let elsewhere = |state: Rotation| move |it: &mut Cluster| it.rotation = Some(state);
    let hold = |cluster: Cluster| {
        cluster.members[0]
            .reason_to_hold(&cluster.rotation.clone().unwrap(), now())
            .unwrap_or_default()
    };
    let cluster = || Cluster::of("cp1", rotation(Step::Switch));
    let other_id = Rotation { id: "r2".to_owned(), ..rotation(Step::Switch) };
    for state in [rotation(Step::Kubelets), aborting(Step::Switch), other_id] {
        assert_eq!(hold(cluster().with(elsewhere(state))), NOT_BEGUN);
    }
    let late = Rotation { progressed: minutes_ago(2), ..rotation(Step::Kubelets) };
    assert!(hold(cluster().with(elsewhere(late))).ends_with("may have stopped"));
    let cases: [(Edit, &str); 8] = [
        (|_| {}, ""),
        (|it| it.report("cp1").checked = minutes_ago(15), ""),
        (|it| it.report("cp1").checked = minutes_ago(16), "it has had no report from its agent"),
        (|it| it.node("cp1").report = None, "it has an agent that is older"),
        (
            |it| (it.node("cp1").report, it.node("cp1").has_had_agent) = (None, false),
            "it has no certshift agent",
        ),
        (
            |it| (it.node("cp1").report, it.node("cp1").has_unsigned_report) = (None, true),
            "it has no key of this cluster's CA",
        ),
        (|it| it.switch_off("cp1"), "it is not ready"),
        (|it| it.node("cp1").fault = Some("has etcd down".to_owned()), "it has etcd down"),
    ];
    for (edit, expected) in cases {
        let reason = hold(cluster().with(edit));
        assert!(
            reason.starts_with(expected) && reason.is_empty() == expected.is_empty(),
            "{reason}"
        );
    }
    let lagging = || cluster().with(|it| it.lag("cp1"));
    assert_eq!(hold(lagging()), "it has 1 file to write");
    assert_eq!(hold(lagging().with(|it| it.switch_off("cp1"))), "it is not ready");
}

#[test]
fn a_worker_cannot_fill_the_config_map_with_its_reason() {
    let mut cluster = Cluster::of("w1", rotation(Step::Trust));
    cluster.report("w1").lagging = vec!["é".repeat(100_000)];
    assert_eq!(
        cluster.members[0].reason_to_hold(&rotation(Step::Trust), now()),
        Some("é".repeat(1000))
    );
}

/// These call the reader of Nodes, which the policy itself may not import.
#[cfg(test)]
mod from_node {
    use super::*;
    use crate::rotation::members::member;

    #[test]
    fn a_control_plane_report_counts_only_if_the_cluster_ca_has_signed_it_for_that_node() {
        let signed = |node: &str, signers: &[&Issued]| {
            let report = Report { node: node.to_owned(), ..Report::default() };
            let keys: Vec<_> = signers.iter().map(|it| it.key.clone()).collect();
            Signed::new(report, &keys).unwrap().encode()
        };
        let (ca, other) = (&CLUSTER_CA.old, &CLUSTER_CA.new);
        let renamed = signed("cp1", &[ca]).replace("cp1", "n1");
        // Whether the Node has the label, and then its role and whether its report counts.
        let cases = [
            (signed("n1", &[ca]), true, (Role::ControlPlane, true)),
            (signed("n1", &[ca]), false, (Role::ControlPlane, true)),
            (signed("n1", &[]), true, (Role::ControlPlane, false)),
            (signed("n1", &[other]), true, (Role::ControlPlane, false)),
            (signed("cp1", &[ca]), true, (Role::ControlPlane, false)),
            (renamed.clone(), true, (Role::ControlPlane, false)),
            (signed("n1", &[]), false, (Role::Worker, true)),
            (signed("n1", &[other]), false, (Role::Worker, true)),
            (signed("cp1", &[ca]), false, (Role::Worker, false)),
            (renamed, false, (Role::Worker, true)),
            ("damaged".to_owned(), false, (Role::Worker, false)),
        ];
        for (index, (report, has_label, expected)) in cases.into_iter().enumerate() {
            let label = if has_label { CONTROL_PLANE_LABEL } else { "other" };
            let metadata =
                json!({"name": "n1", "labels": {label: ""}, "annotations": {ROTATION: report}});
            let node = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            let member = member(&node, &[], std::slice::from_ref(&ca.certificate));
            assert_eq!((member.role, member.report.is_some()), expected, "case {index}");
        }
    }
}
