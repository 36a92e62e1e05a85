//! Three control-plane nodes and a worker, which replace all three CAs and the token key.

use std::time::{Duration, Instant};

use testkit::output;

use super::agents::Agents;
use super::load::{Load, now};
use super::old_credentials;
use crate::lab::{Lab, Size};

const SIZE: Size = Size { nodes: 3, workers: 1 };
const USE_LEGACY_TOKEN: &str = "curl -sSfk --noproxy '*' https://10.77.0.1:6443/api --oauth2-bearer $(kubectl get secret legacy -o jsonpath={.data.token} | base64 -d)";

/// `meanwhile` is called again and again, with the phase.
fn replace_all(lab: &Lab, agents: &Agents<'_>, mut meanwhile: impl FnMut(&str, &mut Load<'_>)) {
    old_credentials::save(lab);
    use_a_legacy_token(lab);
    let mut load = Load::start(lab);
    let (began, mut has_prepared) = (now(), false);
    let mut published = String::new();
    agents.order_with("rotate --allow-api-restart", |phase| {
        if phase == "Trusting" && !has_prepared {
            // Preparing has the restarts that add the shutdown delay.
            load.excuse(began..now());
            (has_prepared, published) = (true, agents.published());
        }
        meanwhile(phase, &mut load);
    });
    assert_eq!(agents.status()["phase"], "Waiting");
    old_credentials::assert_accepted(lab);

    let refusal = agents.cluster("finish --yes -o json");
    assert!(
        refusal.codes() == ["old-credential"] && refusal.stdout.contains("secret/default/legacy"),
        "{refusal:?}"
    );
    lab.beside(r#"kubectl -n default patch secret legacy -p '{"data":{"token":null}}'"#).expect(0);
    load.stop_old_kubeconfig();
    lab.renew_credentials();
    agents.order_with("finish", |phase| meanwhile(phase, &mut load));
    old_credentials::assert_refused(lab, &old_credentials::ALL);
    load.assert_none_failed();
    lab.beside(USE_LEGACY_TOKEN).expect(0);
    agents.assert_no_key_is_in(&(published + &agents.published() + &agents.logs()));
    agents.assert_every_node_checks_clean();
    lab.assert_it_runs_pods("after-the-rotation");
    lab.assert_it_serves_exec("load");
}

fn use_a_legacy_token(lab: &Lab) {
    lab.beside("kubectl create secret generic legacy --type kubernetes.io/service-account-token --dry-run=client -o yaml |
        kubectl annotate --local -f - kubernetes.io/service-account.name=leaked -o yaml | kubectl create -f -").expect(0);
    lab.wait_until("the token works", || lab.beside(USE_LEGACY_TOKEN).status == 0);
}

fn assert_kubeadm_still_works(lab: &Lab) {
    lab.on("cp1", "kubeadm certs renew all").expect(0);
    let patches = lab.path("cp1", "../../../patches");
    lab.on(
        "cp2",
        &format!("kubeadm upgrade node --skip-phases preflight,addon --patches {patches}"),
    )
    .expect(0);
    lab.on("w1", "kubeadm upgrade node --skip-phases preflight").expect(0);
    for node in ["w2", "cp4"] {
        output(&mut lab.command(&["join", node])).expect(0);
    }
    lab.assert_it_runs_pods("after-kubeadm");
    // kubeadm has left out the cross-signed certificate, which the Pod needs.
    for node in ["cp1", "cp2", "cp4"] {
        lab.wait_until("the agent has repaired the chain", || {
            lab.read(node, "kubernetes/pki/apiserver.crt").matches("BEGIN").count() == 2
        });
    }
}

#[test]
fn all_four_are_replaced_while_agents_are_killed() {
    let lab = Lab::up_with("cas-kills", SIZE, &[super::NO_BACK_OFF]);
    let (nodes, mut random) = (lab.all_nodes(), fastrand::Rng::with_seed(1));
    let (mut next, mut kills) = (Instant::now(), 0);
    replace_all(&lab, &Agents::on_hosts(&lab), |_, _| {
        if Instant::now() > next {
            let node = &nodes[random.usize(..nodes.len())];
            kills +=
                i32::from(lab.on(node, "pkill -KILL -f '^[^ ]*certshift node agent'").status == 0);
            next = Instant::now() + Duration::from_secs(random.u64(2..22));
        }
    });
    assert!(kills > 20);
    println!("agents killed: {kills}");
}

#[test]
fn a_node_that_is_switched_off_holds_the_rotation_and_then_catches_up() {
    let lab = Lab::up_with("cas-off", SIZE, &[super::NO_BACK_OFF]);
    let (agents, mut was_off) = (Agents::in_pods(&lab), false);
    replace_all(&lab, &agents, |phase, load| {
        if phase != "Switching" || std::mem::replace(&mut was_off, true) {
            return;
        }
        let off = now();
        output(&mut lab.command(&["power", "off", "cp3"])).expect(0);
        // The API's Service sends requests to the node until its entry has timed out.
        lab.wait_until("no request goes to the node", || {
            let rules = lab.on("w1", "iptables-save -t nat");
            rules.stdout.contains("10.77.0.11:6443") && !rules.stdout.contains("10.77.0.13:6443")
        });
        load.excuse(off - 5..now() + 1);
        lab.wait_until("the node is named as the cause", || {
            let status = agents.status();
            status["holds"][0]["name"] == "cp3" && status["holds"][0]["reason"] == "it is not ready"
        });
        assert_eq!(agents.status()["phase"], "Switching");
        output(&mut lab.command(&["power", "on", "cp3"])).expect(0);
    });
    assert!(was_off);
    assert_kubeadm_still_works(&lab);
}
