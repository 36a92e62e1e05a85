use certshift_core::duration;
use certshift_node::{Signer, Step};

use super::fixtures::*;
use crate::rotation::policy::preview::{Preview, preview};
use crate::rotation::records::Action;

fn plan(cluster: &Cluster, action: Action, flags: &str) -> Preview {
    preview(&cluster.admit(action, flags).unwrap(), &cluster.members)
}

fn mentions(lines: &[String], words: &str) -> bool {
    lines.iter().any(|line| line.contains(words))
}

#[test]
fn the_plan_has_the_phases_that_are_left() {
    for (state, action, summary, phases) in [
        (
            None,
            rotate(&[]),
            "Replace the cluster CA and the front-proxy CA, on 3 control-plane nodes and 2 workers.",
            "Preparing Trusting Switching Waiting Retiring",
        ),
        (
            None,
            EXTEND,
            "Extend the cluster CA, the etcd CA and the front-proxy CA to ",
            "Preparing Trusting Switching",
        ),
        (Some(rotation(Step::Wait)), FINISH, "Finish replacing ", "Retiring"),
        (Some(rotation(Step::Wait)), Action::Abort, "Go back ", "Switching Retiring"),
        (Some(rotation(Step::Trust)), Action::Abort, "Go back ", "Retiring"),
        (Some(rotation(Step::Enrol)), Action::Abort, "Go back ", ""),
    ] {
        let plan = plan(&Cluster::new(state), action, "");
        let listed: Vec<_> = plan.phases.iter().map(|it| it.phase.to_string()).collect();
        assert!(plan.summary.starts_with(summary), "{}", plan.summary);
        assert_eq!(listed.join(" "), phases);
    }
}

#[test]
fn the_plan_counts_each_restart() {
    let components = ["kube-apiserver", "etcd", "kubelet"];
    for (nodes, action, flags, expected) in [
        ("cp1", rotate(&[]), "", [0, 0, 2]),
        ("cp1", rotate(&[Signer::FrontProxy]), "restart", [0, 0, 0]),
        ("cp1", rotate(&[Signer::Etcd]), "restart", [1, 1, 0]),
        ("cp1", rotate(&[Signer::ServiceAccount]), "restart", [2, 0, 1]),
        ("cp1", rotate(&[]), "restart", [2, 1, 2]),
        ("cp1 cp2 cp3", rotate(&[]), "restart", [4, 1, 2]),
        ("cp1", EXTEND, "", [0, 0, 1]),
        ("cp1", EXTEND, "restart", [1, 1, 1]),
    ] {
        let plan = plan(&Cluster::of(nodes, None), action.clone(), flags);
        let actions = plan.phases.iter().flat_map(|it| &it.actions);
        let restarts = actions.filter(|it| it.starts_with("restart"));
        let counts = components.map(|name| restarts.clone().filter(|it| it.contains(name)).count());
        assert_eq!(counts, expected, "{action:?} on {nodes}");
        let is_down = nodes == "cp1" && counts[0] > 0;
        assert_eq!(mentions(&plan.interruptions, "The API is down"), is_down, "{action:?}");
    }
}

#[test]
fn the_plan_has_each_edit_and_warning_only_where_it_applies() {
    fn configure(cluster: &mut Cluster) {
        for node in ["cp1", "cp2", "cp3"] {
            let facts = &mut cluster.report(node).facts;
            (facts.has_signer_flag, facts.has_shutdown_delay) = (true, true);
        }
    }
    let (steady, waiting) = (|| Cluster::new(None), || Cluster::new(rotation(Step::Wait)));
    let with_vip = steady().with(|it| it.report("cp1").facts.other_users = vec!["vip".to_owned()]);
    let extended = Cluster::new(extension(Step::Done))
        .with(|it| it.report("cp2").pending_restarts = vec!["etcd".to_owned()]);
    let text = |cluster: Cluster, action, flags| {
        serde_json::to_string(&plan(&cluster, action, flags)).unwrap()
    };
    let all = |cluster| text(cluster, rotate(&[]), "restart");
    // The words, a plan that has them, and one that does not.
    for (words, with, without) in [
        ("--cluster-signing-cert-file", all(steady()), all(steady().with(configure))),
        ("--shutdown-delay-duration", all(steady()), all(steady().with(configure))),
        ("a few requests can fail", all(steady()), all(Cluster::of("cp1", None))),
        ("etcd has no quorum", all(Cluster::of("cp1 cp2", None)), all(steady())),
        ("kube-controller-manager, vip", all(with_vip), all(steady())),
        ("on cp2 still has to restart", all(extended), all(steady())),
        ("does not evict an attacker", all(steady()), text(steady(), EXTEND, "")),
        ("the etcd CA, which needs --allow", text(steady(), rotate(&[]), ""), all(steady())),
        ("No step waits for w1.", text(steady(), rotate(&[]), "w1"), all(steady())),
        ("must restart before", text(steady(), EXTEND, ""), text(steady(), EXTEND, "restart")),
        ("no way back", text(waiting(), FINISH, ""), text(waiting(), Action::Abort, "")),
        ("new signers have issued stop", text(waiting(), Action::Abort, ""), all(steady())),
    ] {
        assert_eq!([with.contains(words), without.contains(words)], [true, false], "{words}");
    }
}

#[test]
fn the_plan_says_how_long_each_ca_will_last() {
    let end = duration::after(now(), LIFETIME).strftime("%F").to_string();
    // The state, the request, the days that the cluster CA has left, and the plan's words.
    for (state, action, days, expected) in [
        (None, rotate(&[]), 100, Some(format!("The new cluster CA lasts 20y, until {end}."))),
        (None, rotate(&[]), 7301, Some("That is less than the present one".to_owned())),
        (None, EXTEND, 100, Some(format!("will last until {end}"))),
        (None, EXTEND, 7298, Some(format!("will last until {end}"))),
        (None, EXTEND, 7299, Some("stays as it is".to_owned())),
        (None, EXTEND, 9000, Some("stays as it is".to_owned())),
        (None, rotate(&[Signer::FrontProxy]), 100, None),
        (Some(rotation(Step::Wait)), FINISH, 100, None),
        (
            Some(rotation(Step::Wait)),
            Action::Abort,
            100,
            Some("The old cluster CA lasts".to_owned()),
        ),
    ] {
        let mut cluster = Cluster::new(state);
        cluster.facts("cp1", Signer::Cluster).expires = Some(in_days(days));
        // Neither a worker nor a skipped node decides.
        for node in ["w1", "cp3"] {
            cluster.facts(node, Signer::Cluster).expires = Some(in_days(1));
        }
        let lines = plan(&cluster, action, "cp3").lifetimes;
        assert!(expected.map_or(lines.is_empty(), |it| mentions(&lines, &it)), "{days}: {lines:?}");
    }
}
