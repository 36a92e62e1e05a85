//! What the planner refuses to do. Each test stops a calm cluster at one step, and spoils one thing.

use std::fs;

use super::cluster::Cluster;
use super::scenario::Scenario;
use super::tree::{self, ADMIN_CONF, API_SERVER, ETCD_CA, ETCD_PEER};
use crate::names::Component;
use crate::observe::rotation::observation::RotationObservation;
use crate::observe::rotation::probes::Probes;
use crate::plan::rotation::facts::NodeFacts;
use crate::plan::rotation::planner::{RotationPlan, plan_step};
use crate::rotation::key_ring::KeyRing;
use crate::rotation::signer::Signer;
use crate::rotation::state::Purpose;
use crate::rotation::step::Step;

/// The control-plane node.
const NODE: usize = 0;

type Spoil<'a> = &'a dyn Fn(&mut RotationObservation);

#[test]
fn a_node_removes_trust_only_on_its_own_evidence() {
    let cluster = cluster_at(Step::Distrust, None);
    assert!(plan(&cluster, |_| {}).writes_files());

    let old = cluster.original[NODE].clone();
    let old_leaf = |file| old.chains[file].leaf().clone();
    let cases: [(&str, Spoil<'_>); 7] = [
        ("its listeners have not been probed", &|it| (it.probes, it.processes) = (None, None)),
        ("because etcd is not ready", &|it| probes(it).faults.push("etcd is not ready".into())),
        ("because no API server answers", &|it| drop(probes(it).servers.remove(0))),
        ("uses the retired cluster CA", &|it| probes(it).servers[0].leaf = old_leaf(API_SERVER)),
        ("uses the retired etcd CA", &|it| probes(it).servers[1].leaf = old_leaf(ETCD_PEER)),
        ("uses the retired service-account key", &|it| {
            probes(it).servers[0].token_signer = Some(old.keys().token_signer.id());
        }),
        ("because kubelet holds an old certificate", &|it| {
            let mut processes = it.processes.iter_mut().flatten();
            let kubelet = processes.find(|it| it.component == Component::Kubelet);
            kubelet.unwrap().has_old_certificate = true;
        }),
    ];
    for (reason, spoil) in cases {
        assert_refuses(&plan(&cluster, spoil), reason);
    }

    for file in [ADMIN_CONF, API_SERVER, ETCD_CA, &tree::manifest_of(&Component::Scheduler)] {
        let root = cluster.nodes[NODE].root().to_owned();
        let content = fs::read_to_string(root.join(file)).unwrap();
        tree::write(&root, file, "[damaged");
        let plan = plan(&cluster, |_| {});
        assert_refuses(&plan, file);
        assert_eq!(plan.restarts(), [], "{file}");
        tree::write(&root, file, &content);
    }
}

#[test]
fn a_node_without_the_keys_changes_nothing() {
    for (abort_at, reason) in [
        (None, "it has not received the new keys"),
        // The node has only the new keys in its files by then.
        (Some(Step::Wait), "has no key on this node"),
    ] {
        let mut cluster = cluster_at(Step::Switch, abort_at);
        assert!(plan(&cluster, |_| {}).writes_files());

        cluster.nodes[NODE].journal.as_mut().unwrap().local.keys = KeyRing::default();
        let plan = plan(&cluster, |_| {});
        assert_refuses(&plan, reason);
        assert_eq!(plan.restarts(), [], "{reason}");
    }
}

#[test]
fn a_signer_whose_key_is_missing_is_an_obstacle() {
    let cluster = cluster_at(Step::Enrol, None);
    let node = &cluster.nodes[NODE];
    for (signer, file) in [
        (Signer::Cluster, tree::CLUSTER_CA_KEY),
        (Signer::Etcd, &tree::key_of(ETCD_CA)),
        (Signer::FrontProxy, &tree::key_of(tree::FRONT_PROXY_CA)),
        (Signer::ServiceAccount, tree::TOKEN_KEY),
    ] {
        let content = fs::read_to_string(node.root().join(file)).unwrap();
        fs::remove_file(node.root().join(file)).unwrap();
        let facts = NodeFacts::of(&RotationObservation::of_files(&node.kubeadm()).unwrap());
        let blocked = facts.signers.iter().filter(|(_, it)| it.obstacle.is_some());
        assert_eq!(blocked.map(|(signer, _)| *signer).collect::<Vec<_>>(), [signer]);
        tree::write(node.root(), file, &content);
    }
}

/// Returns a cluster that has just reached `step`, on its way back if it aborts.
fn cluster_at(step: Step, abort_at: Option<Step>) -> Cluster {
    let scenario = Scenario {
        control_planes: 1,
        purpose: Purpose::Rotate,
        signers: Signer::ALL.into(),
        restarts_api_servers: true,
        abort_at,
        kill_chance: 0.0,
        disturbances_per_step: 0,
    };
    let mut cluster = Cluster::new(0, scenario);
    cluster.run_until(|it| {
        it.rotation().step == step && it.rotation().is_aborting == abort_at.is_some()
    });
    cluster.follow(NODE);
    cluster
}

fn plan(cluster: &Cluster, spoil: impl Fn(&mut RotationObservation)) -> RotationPlan {
    let node = &cluster.nodes[NODE];
    let mut observation = RotationObservation::of_files(&node.kubeadm()).unwrap();
    cluster.add_probes(NODE, &mut observation);
    spoil(&mut observation);
    plan_step(&observation, node.journal.as_ref().unwrap().assignment(), None)
}

fn probes(observation: &mut RotationObservation) -> &mut Probes {
    observation.probes.as_mut().unwrap()
}

#[track_caller]
fn assert_refuses(plan: &RotationPlan, reason: &str) {
    assert!(!plan.writes_files(), "it writes files, where it should say: {reason}");
    assert!(plan.lagging.iter().any(|it| it.contains(reason)), "{reason}: {:?}", plan.lagging);
}
