use certshift_core::{Code, Problem};
use certshift_node::Signer::{Cluster as ClusterCa, Etcd, FrontProxy, ServiceAccount};
use certshift_node::{Purpose, Rotation, Signer, Step};

use super::fixtures::*;
use crate::rotation::policy::admission::Admitted;
use crate::rotation::records::Action;

/// Returns the code and the source of each problem, which is nothing if the request is admitted.
fn refusal(result: Result<Admitted, Vec<Problem>>) -> String {
    let problems = result.err().unwrap_or_default();
    problems.iter().map(|it| format!("{} {}", it.code, it.source)).collect::<Vec<_>>().join("; ")
}

fn without_key(cluster: &mut Cluster, node: &str, signer: Signer) {
    cluster.facts(node, signer).obstacle = Some(problem(Code::ExternalCa, "ca.crt"));
}

fn with_external_etcd(cluster: &mut Cluster) {
    for node in ["cp1", "cp2", "cp3"] {
        cluster.facts(node, Etcd).obstacle = Some(problem(Code::ExternalCa, "etcd"));
    }
}

#[test]
fn neither_a_rotation_nor_an_extension_begins_on_a_cluster_that_is_not_fit() {
    let cases: [(Edit, &str, &str); 21] = [
        (|_| {}, "", ""),
        (|it| without_key(it, "cp2", ClusterCa), "", "external-ca ca.crt on cp2"),
        (|it| without_key(it, "cp2", FrontProxy), "", "external-ca ca.crt on cp2"),
        (|it| without_key(it, "cp2", Etcd), "", "external-ca ca.crt on cp2"),
        (
            |it| ["cp1", "cp2", "cp3"].into_iter().for_each(|node| without_key(it, node, Etcd)),
            "",
            "external-ca ca.crt on cp1",
        ),
        (
            |it| (it.node("cp2").report, it.node("cp2").has_unsigned_report) = (None, true),
            "",
            "external-ca node/cp2",
        ),
        (|it| it.facts("cp3", Etcd).key_id = None, "", "ca-mismatch node/cp3"),
        (
            |it| {
                it.facts("w2", ClusterCa).key_id = None;
                it.members.reverse();
            },
            "",
            "ca-mismatch node/w2",
        ),
        (|it| it.node("w1").report = None, "", "not-running node/w1"),
        (|it| it.node("w1").report = None, "w1", ""),
        (|it| it.report("cp1").checked = minutes_ago(16), "", "not-running node/cp1"),
        (|it| it.switch_off("cp2"), "", "waiting-for-peers node/cp2"),
        (|it| it.switch_off("cp2"), "cp2", "waiting-for-peers node/cp2"),
        (|it| it.switch_off("w1"), "w1", ""),
        (|it| it.report("cp1").errors = vec![problem(Code::Expired, "a")], "", "expired a on cp1"),
        (|it| it.lag("w2"), "", "rotation-held node/w2"),
        (|it| it.node("w1").belongs_to_cluster_api = true, "w1", "not-ours node/w1"),
        (
            |it| {
                let fault = problem(Code::Unreadable, "manifest");
                it.report("cp3").facts.cannot_add_shutdown_delay = Some(fault);
            },
            "",
            "unreadable manifest on cp3",
        ),
        (|_| {}, "w9", "invalid-config --skip-node"),
        (|_| {}, "cp1 cp2 cp3", "not-found the cluster"),
        (|it| it.members.clear(), "", "not-found the cluster"),
    ];
    for (index, (edit, skipped, expected)) in cases.into_iter().enumerate() {
        for action in [rotate(&[]), EXTEND] {
            let result = Cluster::new(None).with(edit).admit(action, &format!("restart {skipped}"));
            assert_eq!(refusal(result), expected, "case {index}");
        }
    }
}

#[test]
fn the_signers_are_selected_by_what_is_asked_and_allowed() {
    let verifies_kubelets: Edit = |it| it.facts("cp2", ClusterCa).needs_api_restart = true;
    let cannot_cross_sign: Edit = |it| {
        it.facts("cp1", ClusterCa).obstacle_to_rotation = Some(problem(Code::Nonconforming, "ca"));
    };
    // The signers, how many are left out, and whether the API servers are restarted.
    type Selected = Result<(&'static [Signer], usize, bool), &'static str>;
    let cases: [(Edit, Action, &str, Selected); 16] = [
        (|_| {}, rotate(&[]), "restart", Ok((&Signer::ALL, 0, true))),
        (|_| {}, rotate(&[]), "", Ok((&[ClusterCa, FrontProxy], 2, false))),
        (|_| {}, rotate(&[ClusterCa]), "restart", Ok((&[ClusterCa], 0, false))),
        (|_| {}, rotate(&[ClusterCa, Etcd]), "", Err("invalid-config the etcd CA")),
        (|_| {}, rotate(&[ServiceAccount]), "", Err("invalid-config the service-account key")),
        (|_| {}, EXTEND, "", Ok((&Signer::CAS, 0, false))),
        (|_| {}, EXTEND, "restart", Ok((&Signer::CAS, 0, true))),
        (verifies_kubelets, rotate(&[]), "", Ok((&[FrontProxy], 3, false))),
        (verifies_kubelets, rotate(&[ClusterCa]), "", Err("invalid-config the cluster CA")),
        (cannot_cross_sign, rotate(&[]), "", Err("nonconforming ca on cp1")),
        (cannot_cross_sign, EXTEND, "", Ok((&Signer::CAS, 0, false))),
        (with_external_etcd, rotate(&[Etcd]), "restart", Err("external-ca etcd on cp1")),
        (with_external_etcd, rotate(&[]), "restart", Err("external-ca etcd on cp1")),
        (with_external_etcd, rotate(&[]), "", Ok((&[ClusterCa, FrontProxy], 2, false))),
        (with_external_etcd, EXTEND, "", Ok((&[ClusterCa, FrontProxy], 1, false))),
        (|it| it.switch_off("cp2"), rotate(&[]), "cp2", Ok((&[ClusterCa, FrontProxy], 2, false))),
    ];
    for (index, (edit, action, flags, expected)) in cases.into_iter().enumerate() {
        let selected = match Cluster::new(None).with(edit).admit(action, flags) {
            Ok(Admitted { rotation, left_out }) => Ok((
                Vec::from_iter(rotation.signers),
                left_out.len(),
                rotation.restarts_api_servers,
            )),
            refused => Err(refusal(refused)),
        };
        let expected =
            expected.map(|(signers, count, restarts)| (signers.to_vec(), count, restarts));
        assert_eq!(selected, expected.map_err(str::to_owned), "case {index}");
    }
}

#[test]
fn the_refusal_for_an_external_etcd_names_the_flags_for_the_other_signers() {
    let cluster = Cluster::new(None).with(with_external_etcd);
    let problems = cluster.admit(rotate(&[]), "restart").err().unwrap();
    assert!(problems[0].fix.ends_with("--ca cluster --ca front-proxy --service-account-key"));
    assert!(cluster.admit(rotate(&[ClusterCa, FrontProxy, ServiceAccount]), "restart").is_ok());
}

#[test]
fn a_workers_report_can_have_a_request_refused_but_cannot_change_what_it_does() {
    let lying = Cluster::new(None).with(|it| it.facts("w1", ClusterCa).needs_api_restart = true);
    for (action, flags) in [(rotate(&[]), ""), (rotate(&[ClusterCa]), "restart")] {
        let honest = Cluster::new(None).admit(action.clone(), flags).unwrap();
        assert_eq!(lying.admit(action, flags).unwrap().rotation, honest.rotation);
    }
    let external = Some(problem(Code::ExternalCa, "etcd"));
    let lying = Cluster::new(None).with(|it| it.facts("w1", Etcd).obstacle = external);
    assert_eq!(refusal(lying.admit(EXTEND, "")), "external-ca etcd on w1");
    assert_eq!(lying.admit(EXTEND, "w1").unwrap().rotation.signers, Signer::CAS.into());
}

#[test]
fn the_first_state_has_what_was_asked() {
    let expected = Rotation {
        lifetime_seconds: LIFETIME.as_secs(),
        skipped: names("w2"),
        control_planes: 3,
        workers: 2,
        ..Rotation::new("r2".to_owned(), Purpose::Rotate, [FrontProxy].into(), now())
    };
    assert_eq!(Cluster::new(None).admit(rotate(&[FrontProxy]), "w2").unwrap().rotation, expected);
}

#[test]
fn a_state_is_not_replaced_while_a_node_still_needs_it() {
    fn leave_behind(cluster: &mut Cluster, node: &str) {
        cluster.report(node).position = Some(rotation(Step::Wait).position());
    }
    let cases: [(Edit, &str, &str); 6] = [
        (|_| {}, "", ""),
        (|it| leave_behind(it, "cp2"), "", "rotation-held node/cp2"),
        (|it| it.report("w1").position = None, "", "rotation-held node/w1"),
        (|it| leave_behind(it, "w1"), "w1", ""),
        (|it| it.rotation = None, "", ""),
        (
            |it| {
                it.rotation = None;
                leave_behind(it, "cp3");
            },
            "",
            "rotation-held node/cp3",
        ),
    ];
    for (index, (edit, skipped, expected)) in cases.into_iter().enumerate() {
        let cluster = Cluster::new(rotation(Step::Done)).with(edit);
        assert_eq!(refusal(cluster.admit(rotate(&[]), skipped)), expected, "case {index}");
    }
}

#[test]
fn a_new_state_keeps_the_counter_and_the_cross_signed_certificates_that_are_in_use() {
    let (cross, new) = (&CLUSTER_CA.cross_signed, &CLUSTER_CA.new.certificate);
    let mut aborted_extension = extension(Step::Done);
    (aborted_extension.is_aborting, aborted_extension.cross_signed) = (true, vec![cross.clone()]);
    let change = aborted_extension.cas.get_mut(&ClusterCa).unwrap();
    (change.old, change.new) = (new.clone(), new.clone());
    let expired = testkit::Ca::from_spec(&testkit::Ca::spec("ca").days(-9, -1), None);
    let expired = vec![issued(&expired.own).certificate];
    for (last, count) in [
        (rotation(Step::Done), 3),
        (aborting(Step::Done), 0),
        (aborted_extension, 1),
        (Rotation { cross_signed: expired, ..rotation(Step::Done) }, 0),
    ] {
        let next = Cluster::new(last).admit(rotate(&[]), "").unwrap().rotation;
        assert_eq!((next.counter, next.cross_signed.len(), next.cas.len()), (7, count, 0));
    }
}

#[test]
fn a_second_extension_remembers_the_certificates_from_before_the_first() {
    let first = extension(Step::Done);
    assert_eq!(Cluster::new(first.clone()).admit(EXTEND, "").unwrap().rotation.cas, first.cas);
}

#[test]
fn no_rotation_begins_while_an_extensions_restart_is_due_soon() {
    let lasting = |days| {
        let ca = testkit::Ca::from_spec(&testkit::Ca::spec("ca").days(-1, days), None);
        issued(&ca.own).certificate
    };
    for (old, node, expected) in [
        (lasting(31), "cp2", ""),
        (lasting(29), "cp2", "stale node/cp2"),
        (lasting(29), "w1", ""),
        (CLUSTER_CA.extended.clone(), "cp2", "stale node/cp2"),
    ] {
        let mut last = extension(Step::Done);
        last.cas.get_mut(&ClusterCa).unwrap().old = old;
        let mut cluster = Cluster::new(last);
        cluster.report(node).pending_restarts = vec!["etcd".to_owned()];
        assert_eq!(refusal(cluster.admit(rotate(&[]), "")), expected, "{node}");
        assert_eq!(refusal(cluster.admit(EXTEND, "restart")), "");
    }
}

#[test]
fn a_repeated_command_cannot_add_the_restarts() {
    for (state, action) in [(rotation(Step::Trust), rotate(&[])), (extension(Step::Trust), EXTEND)]
    {
        let cluster = Cluster::new(Rotation { restarts_api_servers: false, ..state });
        assert_eq!(refusal(cluster.admit(action.clone(), "")), "");
        assert_eq!(refusal(cluster.admit(action, "restart")), "wrong-phase the cluster");
    }
}

#[test]
fn finish_is_admitted_only_in_waiting_and_then_repeats() {
    for step in STEPS {
        let next = Cluster::new(rotation(step)).admit(FINISH, "").map(|it| it.rotation.step);
        let expected = match step {
            Step::Wait | Step::Distrust => Ok(Step::Distrust),
            Step::Prune => Ok(Step::Prune),
            _ => Err(Code::WrongPhase),
        };
        assert_eq!(next.map_err(|it| it[0].code), expected, "{step:?}");
    }
    for state in [None, Some(aborting(Step::Distrust)), Some(extension(Step::Kubelets))] {
        assert_eq!(refusal(Cluster::new(state).admit(FINISH, "")), "wrong-phase the cluster");
    }
}

#[test]
fn force_waives_the_dependants_and_never_a_node_that_is_behind() {
    let in_use: Edit = |it| it.report("w1").dependants = vec![problem(Code::OldCredential, "a")];
    let held = "rotation-held node/w1";
    // The nodes to skip, and the refusal without and with --force.
    let cases: [(Edit, &str, [&str; 2]); 10] = [
        (in_use, "", ["old-credential a on w1", ""]),
        (in_use, "w1", [""; 2]),
        (
            |it| it.report("w1").dependants = vec![problem(Code::OldCredential, "a").warning()],
            "",
            [""; 2],
        ),
        (|it| it.lag("w1"), "", [held; 2]),
        (|it| it.switch_off("w1"), "", [held; 2]),
        (|it| it.report("w1").position = Some(rotation(Step::Trust).position()), "", [held; 2]),
        (|it| it.node("w1").report = None, "", [held; 2]),
        (
            |it| {
                it.state().skipped = names("w1");
                it.lag("w1");
            },
            "",
            [held; 2],
        ),
        (|it| it.lag("w1"), "w1", [""; 2]),
        (|it| it.switch_off("cp2"), "cp2", ["waiting-for-peers node/cp2"; 2]),
    ];
    for (index, (edit, skipped, expected)) in cases.into_iter().enumerate() {
        let cluster = Cluster::new(rotation(Step::Wait)).with(edit);
        let refusals = [false, true]
            .map(|is_forced| refusal(cluster.admit(Action::Finish { is_forced }, skipped)));
        assert_eq!(refusals, expected, "case {index}");
    }
}

#[test]
fn abort_goes_back_from_each_step_before_retiring() {
    use Step::*;
    for (state, expected) in [
        (rotation(Enrol), Some(Done)),
        (rotation(Distribute), Some(Done)),
        (rotation(Configure), Some(Done)),
        (rotation(Trust), Some(Distrust)),
        (rotation(Switch), Some(Switch)),
        (rotation(Kubelets), Some(Switch)),
        (rotation(Wait), Some(Switch)),
        (rotation(Distrust), None),
        (rotation(Prune), None),
        (rotation(Done), None),
        (aborting(Kubelets), Some(Kubelets)),
        (extension(Configure), Some(Done)),
        (extension(Trust), None),
    ] {
        // A broken node is a reason to abort, and must not prevent it.
        let cluster = Cluster::new(state.clone()).with(|it| it.switch_off("cp2"));
        let next = cluster.admit(Action::Abort, "").map(|it| it.rotation);
        assert_eq!(
            next.map(|it| (it.step, it.is_aborting, it.id)).map_err(|it| it[0].code),
            expected.map(|step| (step, true, state.id.clone())).ok_or(Code::WrongPhase),
            "{:?}",
            state.position()
        );
    }
}

#[test]
fn a_repeated_command_only_adds_skipped_nodes_and_another_change_is_refused() {
    for (state, action, repeats) in [
        (rotation(Step::Switch), rotate(&[]), true),
        (rotation(Step::Wait), rotate(&Signer::ALL), true),
        (rotation(Step::Prune), FINISH, true),
        (extension(Step::Trust), EXTEND, true),
        (aborting(Step::Switch), Action::Abort, true),
        (rotation(Step::Switch), rotate(&[Etcd]), false),
        (rotation(Step::Wait), EXTEND, false),
        (extension(Step::Trust), rotate(&[]), false),
        (aborting(Step::Switch), rotate(&[]), false),
    ] {
        let cluster = Cluster::new(Rotation { skipped: names("w1"), ..state.clone() });
        let next = cluster.admit(action.clone(), "w2").map(|it| it.rotation);
        let expected = repeats.then(|| Rotation { skipped: names("w1 w2"), ..state });
        assert_eq!(next.map_err(|it| it[0].code), expected.ok_or(Code::WrongPhase), "{action:?}");
    }
}

#[test]
fn no_command_skips_the_whole_control_plane() {
    for (state, action, skipped) in [
        (rotation(Step::Trust), rotate(&[]), "cp1 cp2 cp3"),
        (Rotation { skipped: names("cp1 cp2"), ..rotation(Step::Trust) }, rotate(&[]), "cp3"),
        (rotation(Step::Wait), FINISH, "cp1 cp2 cp3"),
        (rotation(Step::Wait), Action::Abort, "cp1 cp2 cp3"),
    ] {
        assert_eq!(refusal(Cluster::new(state).admit(action, skipped)), "not-found the cluster");
    }
}
