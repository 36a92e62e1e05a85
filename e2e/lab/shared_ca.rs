//! One `ClusterAuthority` for real programs in three namespaces. It begins as `docs/shared-ca.md` does.

use std::time::Instant;

use testkit::Process;

use crate::lab::{Lab, REPOSITORY, Size};

const ROTATE: &str = "$CERTSHIFT rotate clusterauthority/internal";
/// The server that keeps a leaf from the first CA.
const FROZEN: &str = "frozen.data.svc:6379";

#[test]
fn programs_that_reload_restart_and_are_evicted_call_each_other_through_rotations() {
    let lab = Lab::up_with("shared-ca", Size { nodes: 1, workers: 0 }, &[("KUBELAB_DNS", "1")]);
    lab.image("nginx:1.28-alpine", "$(PATH=$PATH:/usr/sbin command -v nginx)");
    lab.image("lab/redis:1", "$(command -v redis-server redis-cli)");
    lab.image("lab/caller:1", &Process::built("examples/caller").display().to_string());
    lab.install("--set operator.evict=true --set 'operator.extraArgs={--debounce=1s}'");
    follow_the_guide(&lab);

    lab.beside(&format!(
        r#"kubectl apply -f {REPOSITORY}/e2e/lab/manifests/mtls-redis.yaml
        kubectl -n data wait svccert frozen --for condition=Ready --timeout 120s
        kubectl -n data delete svccert frozen
        for key in crt key; do kubectl -n data get secret frozen-tls -o "jsonpath={{.data.tls\.$key}}" | base64 -d > old.$key; done
        kubectl -n data wait statefulset redis --for jsonpath={{.status.readyReplicas}}=2 --timeout 300s
        kubectl -n data wait pod frozen --for condition=Ready --timeout 300s"#
    ))
    .expect(0);
    let (has_old_leaf, has_new_leaf) =
        ("--cert old.crt --key old.key", "--cert new.crt --key new.key");
    lab.wait_until("each server answers", || answers(&lab, has_old_leaf) == [true; 6]);
    lab.beside(&format!(
        "kubectl apply -f {REPOSITORY}/e2e/lab/manifests/mtls-caller.yaml
        kubectl -n web wait pod caller --for condition=Ready --timeout 300s"
    ))
    .expect(0);
    let caller =
        Process::start(&mut lab.command(&["run", "kubectl", "-n", "web", "logs", "-f", "caller"]));
    caller.wait_for(&format!("{FROZEN} +PONG"));

    let plain_rounds = if cfg!(feature = "full") { 2 } else { 0 };
    for round in 0..=plain_rounds {
        let start = Instant::now();
        if round == plain_rounds {
            rotate_while_leaders_are_killed(&lab);
        } else {
            lab.beside(&format!("{ROTATE} --wait --timeout 10m")).expect(0);
        }
        println!(
            "rotation {} of the shared CA, with a soak of 10s: {:.0?}",
            round + 1,
            start.elapsed()
        );
    }
    lab.beside("kubectl wait clusterauthority internal --for condition=Verified --timeout 120s")
        .expect(0);
    println!("{}", lab.beside("$CERTSHIFT status clusterauthority/internal").expect(0).stdout);

    let log = caller.log();
    let calls: Vec<_> = log
        .lines()
        .filter(|line| line.split(' ').next().is_some_and(|it| it.contains(".svc") && it != FROZEN))
        .collect();
    let failed: Vec<_> =
        calls.iter().filter(|it| !it.ends_with("200 OK") && !it.ends_with("+PONG")).collect();
    assert!(
        failed.is_empty() && calls.len() > 100,
        "{} calls, and these failed: {failed:#?}",
        calls.len()
    );
    println!("{} calls on new connections, 0 failed", calls.len());

    let last = log.lines().rfind(|line| line.starts_with(FROZEN)).unwrap();
    assert!(last.contains("failed") && last.contains("UnknownIssuer"), "{last}");
    lab.beside(r#"for key in crt key; do kubectl -n web get secret caller-tls -o "jsonpath={.data.tls\.$key}" | base64 -d > new.$key; done"#).expect(0);
    lab.wait_until("the old Pods are gone", || answers(&lab, has_new_leaf) == [true; 6]);
    assert_eq!(answers(&lab, has_old_leaf), [false; 6]);
    let restarts = lab.beside("kubectl -n shop get pods -o jsonpath={..restartCount}; kubectl -n shop get events --field-selector reason=Restarted -o name");
    assert_eq!(restarts.expect(0).stdout, "0 0 0 0");
}

/// Runs the guide's commands as they are written, other than the one that installs the chart.
fn follow_the_guide(lab: &Lab) {
    let guide = std::fs::read_to_string(format!("{REPOSITORY}/docs/shared-ca.md")).unwrap();
    let walk_through =
        guide.split("\n## ").find(|section| section.starts_with("From an empty")).unwrap();
    let blocks =
        walk_through.split("```sh\n").skip(2).map(|rest| rest.split("```").next().unwrap());
    let (script, start) = (blocks.collect::<String>(), Instant::now());
    let printed = lab.as_a_reader(&script).expect(0).stdout;
    println!("the guide, in {:.0?}:\n{printed}", start.elapsed());
    assert_eq!(printed.matches("billing answers CN=storefront.web.cert.invalid").count(), 2);
}

/// Whether each Pod of each server answers a client with `identity`. OpenSSL checks the server's name.
fn answers(lab: &Lab, identity: &str) -> Vec<bool> {
    let script = format!(
        r#"kubectl -n shop get configmap internal-ca -o 'jsonpath={{.data.ca\.crt}}' > ca.crt
        ask() {{
            for address in $(kubectl -n $1 get pods -l app=$2 -o jsonpath={{..status.podIP}}); do
                printf "$5" | timeout 20 openssl s_client -quiet -verify_return_error -CAfile ca.crt {identity} \
                    -verify_hostname $3 -connect $address:$4 2>/dev/null | grep -cE '200 OK|PONG' || true
            done
        }}
        ask shop billing billing.shop.svc 8443 'GET / HTTP/1.0\r\n\r\n'
        ask web storefront storefront.web.svc 8443 'GET / HTTP/1.0\r\n\r\n'
        ask data redis redis-0.pods.data.svc.cluster.local 6379 'PING\r\nQUIT\r\n'"#
    );
    lab.beside(&script).expect(0).stdout.lines().map(|count| count != "0").collect()
}

fn rotate_while_leaders_are_killed(lab: &Lab) {
    let reach = |phase: &str| {
        let wait = format!(
            "kubectl wait clusterauthority internal --for jsonpath={{.status.phase}}={phase} --timeout 600s"
        );
        lab.beside(&wait).expect(0)
    };
    lab.beside(ROTATE).expect(0);
    for phase in ["Trusting", "Switching", "Retiring"] {
        reach(phase);
        let pod = lab.kill_leader();
        reach(phase);
        lab.beside(&format!("kubectl -n certshift delete pod {pod} --wait=false")).expect(0);
    }
    reach("Steady");
}
