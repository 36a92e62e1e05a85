//! The agent from the .deb, under a real systemd.

use std::time::Instant;

use crate::expiry::leave_to_expire;
use crate::lab::{DIST, Lab, Size};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_unit_renews_a_node_and_revives_it_after_an_expiry() {
    let options = [("KUBELAB_INIT", "systemd"), ("KUBELAB_CERT_VALIDITY", "3m")];
    let lab = Lab::up_with("systemd", Size { nodes: 1, workers: 0 }, &options);
    let journal = || lab.on("cp1", "journalctl -u certshift-agent -o cat").expect(0).stdout;
    let turns = || journal().matches("its turn ends").count();

    let writes = lab.start_writes();
    let install = format!("dpkg --install {DIST}/certshift_{VERSION}_*.deb");
    let unit = |property: &str| {
        lab.on("cp1", &format!("systemctl show certshift-agent --value --property {property}"))
            .expect(0)
            .stdout
    };
    lab.on("cp1", &install).expect(0);
    assert_eq!([unit("ActiveState"), unit("UnitFileState")], ["inactive\n", "disabled\n"]);
    let enable = "echo 'CERTSHIFT_AGENT_ARGS=\"--lifetime keep\"' > /etc/default/certshift; systemctl enable --now certshift-agent";
    lab.on("cp1", enable).expect(0);
    lab.wait_until("the agent has renewed the node", || turns() > 0);
    writes.assert_none_failed();
    assert!(journal().contains("verified: kube-controller-manager runs on"), "{}", journal());
    lab.on("cp1", "! openssl x509 -in /etc/kubernetes/pki/apiserver.crt -noout -checkend 180")
        .expect(0);

    // A kubelet that runs rotates its certificate for as long as the API answers.
    lab.on("cp1", "systemctl stop certshift-agent").expect(0);
    leave_to_expire(&lab);
    let start = Instant::now();
    let restart = "echo 'CERTSHIFT_AGENT_ARGS=\"--lifetime 1y\"' > /etc/default/certshift; systemctl start certshift-agent";
    lab.on("cp1", restart).expect(0);
    let condition = r#"kubectl get node cp1 --request-timeout 5s -o jsonpath='{.status.conditions[?(@.type=="CertificatesExpiring")].message}'"#;
    let next_year = lab.beside("date -ud '365 days' +%Y-").stdout;
    lab.wait_until("the agent reports with its new credentials", || {
        lab.beside(condition).stdout.contains(next_year.trim())
    });
    println!("the unit revived the node and reported in {:.1?}", start.elapsed());
    assert!(journal().contains("going ahead alone"), "{}", journal());
    lab.assert_it_runs_pods("after-revival");
    lab.certshift("cp1", "check").expect(0);

    // An upgrade restarts the agent with its settings, and a purge leaves the backups.
    let before = unit("MainPID");
    lab.on("cp1", &format!("{install}; grep 1y /etc/default/certshift")).expect(0);
    assert!(unit("MainPID") != before && unit("ActiveState") == "active\n");
    lab.on(
        "cp1",
        "dpkg --purge certshift; ls /var/lib/certshift/backups/*; test ! -e /usr/bin/certshift",
    )
    .expect(0);
    assert_eq!([unit("ActiveState"), unit("LoadState")], ["inactive\n", "not-found\n"]);
}
